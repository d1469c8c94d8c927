"""Chooses the images that the handlers are given. Serving and training both come through here."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from handlers.contract.finding import counted
from handlers.contract.images import Collage, Endoscopy, Scan
from handlers.locating import locate
from handlers.staging import BELOW_LARYNX_MM, LEAST_BELOW_LARYNX_MM
from models.errors import HyoidError
from models.grid import Array
from models.locator.anatomy import STRUCTURES
from models.locator.locator import Locator
from node.assessment import Exam
from node.dicom import endoscopy
from node.dicom.reading import DicomFile, UnreadableError
from node.dicom.series_choice import rank_series, series_name
from node.nifti import read_nifti
from node.photos import read_photo
from node.stopwatch import stage


class NoSeriesError(HyoidError):
    pass


def exam_in_study(files: Sequence[DicomFile], locator: Locator, stated_nasal: bool = False) -> Exam:
    """Its CT or, where it has none, its endoscopy."""
    try:
        return _best_series(files, locator)
    except NoSeriesError:
        if not any(endoscopy.is_endoscopic(file.header) for file in files):
            raise
    return _endoscopy(files, stated_nasal)


def exam_in_nifti(path: Path, locator: Locator) -> Exam:
    volume = read_nifti(path)
    description = f"a NIfTI volume of {len(volume.origins)} slices"
    return Exam(Scan(volume, locate(volume, locator)), description)


def exam_in_photos(paths: Sequence[Path]) -> Exam:
    description = counted(len(paths), "photograph")
    return Exam(Endoscopy(tuple(map(read_photo, paths))), description)


def exam_in_collage(decode: Callable[[], Array]) -> Exam:
    return Exam(Collage(decode), "a collage of four slices")


def _best_series(files: Sequence[DicomFile], locator: Locator) -> Exam:
    """The best by its headers in which the anatomy is whole."""
    with stage("headers"):
        candidates, unusable = rank_series(files)
    tried = []
    for candidate in candidates:
        try:
            with stage("locating"):
                anatomy = locate(candidate.volume, locator)
        except UnreadableError as fault:
            unusable.insert(0, f"{series_name(candidate.stack.header)}: {fault}")
            continue
        scan = Scan(candidate.volume, anatomy, candidate.has_contrast)
        tried.append(
            (_completeness(scan), Exam(scan, candidate.describe(), candidate.stack.header))
        )
        if tried[-1][0] == (len(STRUCTURES), True, True):
            break
    if not tried:
        raise NoSeriesError(
            f"no usable axial CT series ({'; '.join(unusable[:3]) or 'no CT slices'})"
        )
    return max(tried, key=lambda each: each[0])[1]


def _completeness(scan: Scan) -> tuple[int, bool, bool]:
    """Handlers read between the structures too, and on below the larynx."""
    whole = scan.anatomy.whole.values()
    if not whole:
        return 0, False, False
    x, y, _ = np.mean([each.centre for each in whole], axis=0)
    low, high = min(each.low[2] for each in whole), max(each.high[2] for each in whole)
    top, bottom = np.array([x, y, high]), np.array([x, y, low - BELOW_LARYNX_MM])
    has_holes = scan.volume.lacks_slices_between(bottom, top)
    goes_on_below = scan.volume.covers(np.array([x, y, low - LEAST_BELOW_LARYNX_MM]))
    return len(whole), not has_holes, bool(goes_on_below)


def _endoscopy(files: Sequence[DicomFile], stated_nasal: bool) -> Exam:
    stills = endoscopy.colour_stills(files)
    if not stills:
        raise NoSeriesError("no endoscopic still in 8-bit colour; video is not read")
    regions = [endoscopy.is_nasal(each.header) for each in stills]
    # One look at the throat and nose may be filed as a series for each.
    kept = [each for each, nasal in zip(stills, regions, strict=True) if nasal is not False]
    is_nasal = (True in regions or stated_nasal or None) if kept else False
    description = counted(len(kept or stills), "endoscopic image")
    if kept and len(kept) < len(stills):
        description += f"; {len(stills) - len(kept)} more, of another region, left out"
    photos = tuple(map(endoscopy.photo_in, kept or stills))
    return Exam(Endoscopy(photos, is_nasal), description, (kept or stills)[0].header)
