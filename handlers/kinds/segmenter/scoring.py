"""Compares what a segmenter outlined in one patient with that patient's contours."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from handlers.contract.case import NOT_READ
from handlers.contract.outlines import Drawn, Outline
from handlers.geometry.agreement import SurfaceDistance, dice, share_inside, surface_distance
from handlers.geometry.images import Scan
from handlers.geometry.masks import Mask
from handlers.kinds.segmenter.outlining import measured_outlines
from models.locator.scoring import MISSED_MM
from models.segmenter.settings import Label, Role

LEAST_SHARE = 0.1
"""A lesion is matched if this share of it lies in the other party's outlines of that name."""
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
    is_wrong_side = _is_wrong_side(contours, outlines)
    return PatientScore(
        row, bool(truth), bool(drawn), overlap, distance, *counts, is_wrong_side, sizes
    )


def joined(outlines: Sequence[Outline]) -> Mask | None:
    masks = [each.mask for each in outlines]
    if not masks:
        return None
    low = np.min([each.start for each in masks], axis=0)
    high = np.max([np.add(each.start, each.values.shape) for each in masks], axis=0)
    values = np.zeros(high - low, bool)
    for each in masks:
        first = each.start - low
        values[tuple(map(slice, first, first + each.values.shape))] |= each.values
    return Mask.of(masks[0].volume, values, tuple(low))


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


def _is_wrong_side(contours: Sequence[Outline], outlines: Sequence[Outline]) -> bool | None:
    """The model's first outline decides, because a report leads with it."""
    sides = {each.side for each in contours}
    if not outlines or len(sides) != 1 or (side := sides.pop()) not in OPPOSITE:
        return None
    return outlines[0].side == OPPOSITE[side]
