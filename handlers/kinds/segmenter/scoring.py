"""Compares what a segmenter outlined in one patient with that patient's contours."""

from collections.abc import Sequence
from dataclasses import dataclass

from handlers.contract.case import NOT_READ
from handlers.contract.outlines import Drawn, Outline
from handlers.geometry.agreement import SurfaceDistance, dice, share_inside, surface_distance, union
from handlers.geometry.masks import Mask
from handlers.geometry.midline import LEFT, RIGHT
from handlers.kinds.common.contoured import ContouredPatient
from handlers.kinds.segmenter.outlining import measured_outlines
from models.locator.scoring import MISSED_MM
from models.segmenter.settings import Label, Role

LEAST_SHARE = 0.1
"""A lesion is matched if this share of it lies in the other party's outlines of that name."""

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


def measured_contours(
    patient: ContouredPatient, labels: Sequence[Label]
) -> dict[str, list[Outline]]:
    """Splits and measures each label's contour by the same rules as a model's outlines."""

    def measured(drawn: Sequence[Drawn], keeps_specks: bool = False) -> Sequence[Outline]:
        return measured_outlines(
            drawn, {}, patient.scan, None, NOT_READ, None, keeps_specks
        ).structures

    # They go by number, as a contour is taken to be true even if its name says the other side.
    contours = {
        label.name: Drawn(str(number), label.role, mask)
        for number, label in enumerate(labels)
        if (mask := patient.masks.get(label.name))
    }
    every = measured(list(contours.values()))
    # Stray voxels beside a lesion are not lesions, but a tiny contour that stands alone is one.
    return {
        name: [e for e in every if e.name == drawn.name] or [*measured([drawn], keeps_specks=True)]
        for name, drawn in contours.items()
    }


def score_structure(
    row: int,
    role: Role,
    truth: Mask | None,
    contours: Sequence[Outline],
    outlines: Sequence[Outline],
) -> PatientScore:
    """`contours` are the measured parts of `truth`, and `outlines` are what a report would give."""
    drawn = joined(outlines)
    overlap: float | None = None
    distance = None
    if truth and drawn:
        overlap, distance = dice(truth, drawn), surface_distance(truth, drawn)
    elif truth or drawn:
        overlap, distance = 0.0, SurfaceDistance(MISSED_MM, MISSED_MM)
    if role == Role.ANATOMY:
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
    return union([each.mask for each in outlines])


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
    if not outlines or sides not in ({LEFT}, {RIGHT}):
        return None
    return sides | {outlines[0].side} == {LEFT, RIGHT}
