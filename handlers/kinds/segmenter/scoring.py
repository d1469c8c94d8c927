"""Compares what a segmenter outlined in one patient with that patient's contours."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from handlers.contract.case import NOT_READ
from handlers.contract.outlines import Drawn, Outline
from handlers.geometry.agreement import SurfaceDistance, dice, share_inside, surface_distance, union
from handlers.geometry.images import Scan
from handlers.geometry.masks import Mask
from handlers.kinds.segmenter.outlining import measured_outlines
from models.locator.scoring import MISSED_MM
from models.segmenter.settings import Label, Role

LEAST_SHARE = 0.1
"""A lesion is matched if this share of it lies in the other party's outlines of that name."""
PAIRED_MM = 20.0
OPPOSITE = {"left": "right", "right": "left"}

Sizes = dict[str, float]
"""By the keys of `SIZES`."""
SIZES = {
    "long_axis_mm": "long axis, mm",
    "short_axis_mm": "short axis, mm",
    "volume_ml": "volume, mL",
}


@dataclass(frozen=True)
class PatientScore:
    """One structure in one patient. It holds no mask, so a whole cohort's fit in memory."""

    row: int
    is_contoured: bool
    """False if the structure is truly absent."""
    is_outlined: bool
    dice: float | None
    distance: SurfaceDistance | None
    """This and `dice` are None only if the structure is absent and the model agrees."""
    contoured: int
    missed: int
    outlined: int
    false: int
    """These four count lesions, and are 0 for normal anatomy."""
    is_wrong_side: bool | None
    """None unless the contours lie on one side and the model outlined something."""
    sizes: Sequence[tuple[Sizes, Sizes]]
    """The contour's and the model's, for each lesion or structure that the model found."""


def score_structure(
    row: int, label: Label, scan: Scan, truth: Mask | None, outlines: Sequence[Outline]
) -> PatientScore:
    """`outlines` are those of this label that a report would give."""
    contours = _measured(label, scan, truth) if truth else ()
    drawn = joined(outlines)
    overlap: float | None = None
    distance = None
    if truth and drawn:
        overlap, distance = dice(truth, drawn), surface_distance(truth, drawn)
    elif truth or drawn:
        overlap, distance = 0.0, SurfaceDistance(MISSED_MM, MISSED_MM)
    if label.role == Role.ANATOMY:
        found, counts = list(contours) if drawn else [], (0, 0, 0, 0)
    else:
        found, real = _matched(contours, drawn), _matched(outlines, truth)
        counts = len(contours), len(contours) - len(found), len(outlines), len(outlines) - len(real)
    sizes = [(_sizes(each), _sizes(_likest(each, outlines))) for each in found]
    is_wrong_side = _is_wrong_side(contours, outlines, scan)
    return PatientScore(
        row, bool(truth), bool(drawn), overlap, distance, *counts, is_wrong_side, sizes
    )


def joined(outlines: Sequence[Outline]) -> Mask | None:
    return union([each.mask for each in outlines])


def _measured(label: Label, scan: Scan, truth: Mask) -> Sequence[Outline]:
    """Contours are split into lesions and measured by the same rules as the model's outlines."""
    drawn = [Drawn(label.name, label.role, truth)]
    measure = partial(measured_outlines, drawn, {}, scan, None, NOT_READ)
    # Stray voxels beside a lesion are not lesions, but a tiny contour that stands alone is one.
    return measure().structures or measure(keeps_specks=True).structures


def _matched(lesions: Sequence[Outline], others: Mask | None) -> list[Outline]:
    return [each for each in lesions if others and share_inside(each.mask, others) >= LEAST_SHARE]


def _likest(contour: Outline, outlines: Sequence[Outline]) -> Outline:
    return max(outlines, key=lambda each: share_inside(contour.mask, each.mask))


def _sizes(outline: Outline) -> Sizes:
    size = outline.size
    values = size.long_axis.length_mm, size.short_axis.length_mm, size.volume_ml
    return dict(zip(SIZES, values, strict=True))


def _is_wrong_side(
    contours: Sequence[Outline], outlines: Sequence[Outline], scan: Scan
) -> bool | None:
    """The model's first outline decides, because a report leads with it."""
    sides = {_side(each, scan) for each in contours}
    if not outlines or len(sides) != 1 or (side := sides.pop()) not in OPPOSITE:
        return None
    return _side(outlines[0], scan) == OPPOSITE[side]


def _side(outline: Outline, scan: Scan) -> str | None:
    """Normal anatomy has a side only if it is one of a pair, well away from the midline."""
    if outline.role != Role.ANATOMY:
        return outline.side
    offset = outline.size.centre[0] - scan.anatomy.midline
    return None if abs(offset) < PAIRED_MM else "left" if offset > 0 else "right"
