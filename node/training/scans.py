"""Opens the images that a cohort row names, as serving would."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from handlers.clinical.sites import Site
from handlers.geometry.volume import Volume
from models.errors import HyoidError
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
    """For a scan with contours, where choosing among series could choose the wrong one."""
    if is_nifti(path):
        yield read_nifti(path)
    else:
        with _one_study(path) as files:
            usable, _ = rank_series(files)
            if len(usable) != 1:
                raise HyoidError(f"{path} holds {len(usable)} usable CT series; it must hold one")
            yield usable[0].volume


@contextmanager
def _one_study(path: Path) -> Iterator[list[DicomFile]]:
    with open_studies(path) as studies:
        if len(studies) > 1:
            raise HyoidError(f"{path} holds {len(studies)} studies; it must hold one")
        yield next(iter(studies.values()))
