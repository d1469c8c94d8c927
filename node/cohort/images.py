"""Picks from a fetched study the series that the running node would read, and de-identifies it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from handlers.clinical.sites import Site
from handlers.contract import criteria
from handlers.contract.case import Case
from handlers.contract.task import DEFAULT, Task
from handlers.errors import NotAssessedError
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
HEADER_BYTES = 4096


def exam_in(
    files: Sequence[DicomFile], patient_id: str, locator: Locator, site: Site | None = None
) -> Exam:
    """Checks that the images are of this patient, and chooses the series."""
    if not (files := sift(files).usable):
        raise LeftOutError(Exclusion.IMAGES, "the PACS has rejected the images")
    identities = {Identity.of(file.header) for file in files}
    if any(each.patient_id != patient_id for each in identities):
        raise LeftOutError(Exclusion.IDENTITY, "the images and the PACS name different patients")
    if field := disagreement(identities):
        raise LeftOutError(Exclusion.IDENTITY, f"the images disagree about the patient's {field}")
    try:
        return exam_in_study(files, locator, site)
    except NoSeriesError:  # its message may hold a UID
        raise LeftOutError(Exclusion.IMAGES, NO_SERIES) from None
    except UnreadableError:
        raise LeftOutError(Exclusion.IMAGES, UNREADABLE) from None


def series_for(
    task: Task, case: Case, exam: Exam, files: Sequence[DicomFile], pseudonym: str, key: SiteKey
) -> list[bytes]:
    """The de-identified files. Raises LeftOutError if the node would not assess the series."""
    used = {source.sop_instance_uid for source in exam.sources}
    files = [file for file in files if text(file.header, "SOPInstanceUID") in used]
    if exam.has_burned_in_text:
        raise LeftOutError(Exclusion.IMAGES, "text is burned into the images")
    if sum(map(_decoded_bytes, files)) > MAX_FILE_BYTES:
        raise LeftOutError(Exclusion.IMAGES, TOO_LARGE)
    try:
        criteria.assumptions(case, task.criteria)
        task.prepare(case, task.presets[DEFAULT].plan)
        images = [pseudonymised(file, pseudonym, key) for file in files]
    except NotAssessedError as reason:
        raise LeftOutError(Exclusion.IMAGES, str(reason)) from None
    except UnreadableError:
        raise LeftOutError(Exclusion.IMAGES, UNREADABLE) from None
    if len(files) < len(exam.sources):
        _require_the_same_volume(images, case)
    return images


def _decoded_bytes(file: DicomFile) -> float:
    pixels = (number(file.header, "Rows") or 1) * (number(file.header, "Columns") or 1)
    return (number(file.header, "NumberOfFrames") or 1) * (2 * pixels + HEADER_BYTES)


def _require_the_same_volume(images: list[bytes], case: Case) -> None:
    """A multi-frame file may hold several passes that differ only in times, which were removed."""
    usable, _ = rank_series(DicomFile(partial(bytes, each)) for each in images)
    if not any(np.array_equal(each.volume.origins, case.scan.volume.origins) for each in usable):
        raise LeftOutError(Exclusion.IMAGES, "only its times tell the series from others")
