"""Opens the images and masks that a cohort row names, as serving would."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from pydicom import Dataset

from handlers.clinical.sites import Site
from handlers.geometry.volume import Volume
from models.errors import HyoidError
from models.grid import Array, Grid
from models.locator.anatomy import STRUCTURES
from models.locator.crops import ContouredScan
from models.locator.locator import Locator
from node.analysis.exams import exam_in_nifti, exam_in_photos, exam_in_study
from node.analysis.result import Exam
from node.base.progress import each_with_progress
from node.cohort.folder import EncryptedScan
from node.cohort.table import TableRow, parse_rows, read_table
from node.imaging.folders import NoStudyError, open_studies
from node.imaging.nifti import is_nifti, read_nifti
from node.imaging.photos import photos_at
from node.imaging.reading import DicomFile
from node.imaging.series_choice import rank_series
from node.training.masks import read_drawn, resampled

COLUMNS = ("patient_id", "path", *(f"mask_{name}" for name in STRUCTURES))
FINEST_MM = (2.0, 2.0, 1.0)
"""A contoured cohort is held in memory, and the locator sees nothing finer."""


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
    with only_series(path) as (volume, _):
        yield volume


@contextmanager
def only_series(path: Path) -> Iterator[tuple[Volume, Dataset | None]]:
    """For a scan with contours, where choosing among series could choose the wrong one.

    Gives the volume and, if it is DICOM, the header of one slice.
    """
    if is_nifti(path):
        yield read_nifti(path), None
    else:
        with _one_study(path) as files:
            usable, _ = rank_series(files)
            if len(usable) != 1:
                raise HyoidError(f"{path} holds {len(usable)} usable CT series; it must hold one")
            yield usable[0].volume, usable[0].stack.header


@contextmanager
def _one_study(path: Path) -> Iterator[list[DicomFile]]:
    with open_studies(path) as studies:
        if len(studies) > 1:
            raise HyoidError(f"{path} holds {len(studies)} studies; it must hold one")
        yield next(iter(studies.values()))


def read_contoured(table: Path) -> list[tuple[Path, ContouredScan]]:
    """Each scan with its path. Rows that name no mask are skipped."""
    rows = [row for row in read_table(table, COLUMNS) if any(map(row.optional, COLUMNS[2:]))]
    if not rows:
        raise HyoidError(f"{table} names no mask in {' or '.join(COLUMNS[2:])}.")
    cohort = parse_rows(each_with_progress(f"Reading {table.name}", rows), _contoured)
    return sorted(cohort, key=lambda each: (each[1].patient_id, each[0]))


def _contoured(row: TableRow) -> tuple[Path, ContouredScan]:
    with only_volume(row.path("path")) as volume:
        ct = _at_own_spacing(volume)
    masks = {}
    for name in STRUCTURES:
        if row.optional(f"mask_{name}"):
            masks[name] = _mask_on(ct, row.path(f"mask_{name}"))
            if not masks[name].any():
                raise HyoidError(f"mask_{name} is empty, or lies outside the scan")
    return row.path("path"), ContouredScan(row.required("patient_id"), ct, masks)


def _mask_on(ct: Grid, path: Path) -> Array:
    values, drawn = np.zeros(ct.values.shape, bool), read_drawn(path)
    if drawn and (mask := resampled(drawn, Volume.of_grid(ct))):
        values[mask.box] = mask.values
    return values


def _at_own_spacing(volume: Volume) -> Grid:
    steps = volume.column_step, volume.row_step, np.median(np.diff(volume.heights))
    grid = volume.resample(np.maximum([np.linalg.norm(step) for step in steps], FINEST_MM))
    return grid.with_values(np.rint(grid.values).astype(np.int16))
