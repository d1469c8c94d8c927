"""Chooses the series: the best by its headers in which the anatomy is whole."""

from collections.abc import Sequence

from handlers.locating import locate
from models.errors import HyoidError
from models.locator.anatomy import STRUCTURES
from models.locator.locator import Locator
from node.assessment import Located
from node.dicom.reading import DicomFile, UnreadableError
from node.dicom.series_choice import rank_series, series_name


class NoSeriesError(HyoidError):
    pass


def locate_best_series(files: Sequence[DicomFile], locator: Locator) -> Located:
    candidates, unusable = rank_series(files)
    tried = []
    for candidate in candidates:
        try:
            anatomy = locate(candidate.volume, locator)
        except UnreadableError as fault:
            unusable.append(f"{series_name(candidate.stack.header)}: {fault}")
            continue
        tried.append(
            Located(candidate.volume, anatomy, candidate.describe(), candidate.stack.header)
        )
        if _completeness(tried[-1]) == (len(STRUCTURES), True):
            break
    if not tried:
        raise NoSeriesError(
            f"no usable axial CT series ({'; '.join(unusable[:3]) or 'no CT slices'})"
        )
    return max(tried, key=_completeness)


def _completeness(located: Located) -> tuple[int, bool]:
    whole = located.anatomy.whole.values()
    has_holes = any(located.volume.lacks_slices_between(each.low, each.high) for each in whole)
    return len(whole), not has_holes
