"""Opens the images and masks that a cohort row names, as serving would."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from pydicom import Dataset

from handlers.clinical.sites import Site
from handlers.geometry.images import Scan
from handlers.geometry.volume import Volume
from models.errors import HyoidError
from models.locator.anatomy import Anatomy
from models.locator.locator import Locator
from node.analysis.exams import exam_in_nifti, exam_in_photos, exam_in_study
from node.analysis.result import Exam
from node.cohort.folder import EncryptedScan
from node.imaging.folders import NoStudyError, open_studies
from node.imaging.nifti import is_nifti, read_nifti
from node.imaging.photos import photos_at
from node.imaging.reading import DicomFile
from node.imaging.series_choice import rank_series


@contextmanager
def open_exam(
    path: Path | EncryptedScan, locator: Locator, site: Site | None = None
) -> Iterator[Exam]:
    with ExitStack() as stack:
        if isinstance(path, EncryptedScan):
            exam = exam_in_study(path.files(), locator, site)
        elif is_nifti(path):
            exam = exam_in_nifti(path, locator)
        else:
            try:
                exam = exam_in_study(stack.enter_context(_one_study(path)), locator, site)
            except NoStudyError:
                if not (photos := photos_at(path)):
                    raise
                exam = exam_in_photos(photos)
        yield exam


@contextmanager
def only_volume(path: Path) -> Iterator[Volume]:
    with only_series(path) as (scan, _):
        yield scan.volume


@contextmanager
def only_series(path: Path | EncryptedScan) -> Iterator[tuple[Scan, Dataset | None]]:
    """For a scan with contours, where choosing among series could choose the wrong one.

    Gives the scan, in which nothing is located, and the header of one slice if it is DICOM.
    """
    unlocated = Anatomy({}, {})
    if isinstance(path, Path) and is_nifti(path):
        yield Scan(read_nifti(path), unlocated), None
        return
    with _one_study(path) if isinstance(path, Path) else nullcontext(path.files()) as files:
        usable, _ = rank_series(files)
        if len(usable) != 1:
            where = path if isinstance(path, Path) else path.path
            raise HyoidError(f"{where} holds {len(usable)} usable CT series; it must hold one")
        only = usable[0]
        yield Scan(only.volume, unlocated, only.has_contrast, only.hides_iodine), only.stack.header


@contextmanager
def _one_study(path: Path) -> Iterator[list[DicomFile]]:
    with open_studies(path) as studies:
        if len(studies) > 1:
            raise HyoidError(f"{path} holds {len(studies)} studies; it must hold one")
        yield next(iter(studies.values()))
