"""Picks from a fetched study the series that the running node would read, and de-identifies it."""

import hashlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from handlers.clinical.sites import Site
from handlers.contract import criteria
from handlers.contract.case import Case
from handlers.contract.task import DEFAULT, Task
from handlers.errors import NotAssessedError
from handlers.geometry.volume import Volume
from models.grid import HU_RANGE
from models.locator.locator import Locator
from node.analysis.exams import NoSeriesError, exam_in_study
from node.analysis.result import Exam
from node.base.limits import MAX_FILE_BYTES
from node.cohort.outcomes import Exclusion, LeftOutError
from node.cohort.pseudonyms import pseudonymised
from node.imaging.identity import Identity, disagreement
from node.imaging.parsing import UnreadableError
from node.imaging.reading import DicomFile, number, text
from node.imaging.rejections import sift
from node.imaging.series_choice import rank_series
from node.storage.keys import SiteKey

NO_SERIES = "the study has no usable axial CT series"
UNREADABLE = "the images cannot be decoded"
TOO_LARGE = "the study is too large"
ONLY_BY_TIMES = "only its times tell the series from others"
HEADER_BYTES = 4096


def exam_in(
    files: Sequence[DicomFile], patient_id: str, locator: Locator, site: Site | None = None
) -> Exam:
    """Checks that the images are of this patient, and chooses the series."""
    files = usable_files(files, patient_id)
    try:
        return exam_in_study(files, locator, site)
    except NoSeriesError:  # its message may hold a UID
        raise LeftOutError(Exclusion.IMAGES, NO_SERIES) from None
    except UnreadableError:
        raise LeftOutError(Exclusion.IMAGES, UNREADABLE) from None


def usable_files(files: Sequence[DicomFile], patient_id: str) -> list[DicomFile]:
    """Those that the PACS has not rejected. They must all be of this patient."""
    if not (files := sift(files).usable):
        raise LeftOutError(Exclusion.IMAGES, "the PACS has rejected the images")
    identities = {Identity.of(file.header) for file in files}
    if any(each.patient_id != patient_id for each in identities):
        raise LeftOutError(Exclusion.IDENTITY, "the images and the PACS name different patients")
    if field := disagreement(identities):
        raise LeftOutError(Exclusion.IDENTITY, f"the images disagree about the patient's {field}")
    return files


def series_for(
    task: Task, case: Case, files: Sequence[DicomFile], pseudonym: str, key: SiteKey
) -> list[bytes]:
    """The de-identified files. Raises LeftOutError if the node would not assess the series."""
    files = files_of(case.scan.volume, files)
    try:
        criteria.assumptions(case, task.criteria)
        task.prepare(case, task.presets[DEFAULT].plan)
        images = [pseudonymised(file, pseudonym, key) for file in files]
    except NotAssessedError as reason:
        raise LeftOutError(Exclusion.IMAGES, str(reason)) from None
    except UnreadableError:
        raise LeftOutError(Exclusion.IMAGES, UNREADABLE) from None
    # A multi-frame file may hold several passes that differ only in times, which were removed.
    is_multi_frame = len(files) < len(case.scan.volume.sources)
    if is_multi_frame and not any(same_volumes(images, case.scan.volume)):
        raise LeftOutError(Exclusion.IMAGES, ONLY_BY_TIMES)
    return images


def files_of(volume: Volume, files: Sequence[DicomFile]) -> list[DicomFile]:
    """The volume's own files. Raises LeftOutError if a cohort cannot hold them."""
    used = {source.sop_instance_uid for source in volume.sources}
    files = [file for file in files if text(file.header, "SOPInstanceUID") in used]
    if any(source.has_burned_in_text for source in volume.sources):
        raise LeftOutError(Exclusion.IMAGES, "text is burned into the images")
    if sum(map(_decoded_bytes, files)) > MAX_FILE_BYTES:
        raise LeftOutError(Exclusion.IMAGES, TOO_LARGE)
    return files


def _decoded_bytes(file: DicomFile) -> float:
    pixels = (number(file.header, "Rows") or 1) * (number(file.header, "Columns") or 1)
    return (number(file.header, "NumberOfFrames") or 1) * (2 * pixels + HEADER_BYTES)


def same_volumes(images: list[bytes], volume: Volume) -> list[bool]:
    """For each volume in the de-identified files, whether it has the slices of `volume`."""
    usable, _ = rank_series(DicomFile(partial(bytes, each)) for each in images)
    found = (each.volume.origins for each in usable)
    return [e.shape == volume.origins.shape and np.allclose(e, volume.origins) for e in found]


def fingerprint_of(volume: Volume) -> str:
    """It is the same for a copy in another file format, or with its slices turned or mirrored."""
    digest = hashlib.sha256()
    for k in range(len(volume.origins)):
        hu = np.rint(volume.decode(k)).clip(*HU_RANGE).astype(np.int64)
        digest.update(np.bincount(hu.ravel() - HU_RANGE[0]).data)
    return digest.hexdigest()
