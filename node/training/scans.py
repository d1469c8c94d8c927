"""Opens the scan that a cohort row names, as serving would."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from handlers.contract.volume import Volume
from handlers.locating import locate
from models.errors import HyoidError
from models.locator.locator import Locator
from node.assessment import Located
from node.dicom.folders import open_studies
from node.dicom.reading import DicomFile
from node.dicom.series_choice import rank_series
from node.nifti import is_nifti, read_nifti
from node.pipeline.locating import locate_best_series


@contextmanager
def located_scan(path: Path, locator: Locator) -> Iterator[Located]:
    if is_nifti(path):
        volume = read_nifti(path)
        yield Located(volume, locate(volume, locator), "NIfTI")
    else:
        with _one_study(path) as files:
            yield locate_best_series(files, locator)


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
