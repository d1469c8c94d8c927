"""The staging model's input. Training and serving both come through here."""

import re
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict

from handlers.contract.finding import NotAssessedError
from handlers.contract.sites import Site
from handlers.contract.volume import Volume, axial_plane
from models.grid import HU_RANGE, Array
from models.locator.anatomy import Anatomy
from models.neighbours import RecordRow

BELOW_LARYNX_MM = 20.0
LEAST_BELOW_LARYNX_MM = 10.0
"""Any less, and a larynx that the scan cuts short could pass for a small whole one."""
THICKEST_SLICE_MM = 5.0
SMALLEST_LARYNX_ML = 3.0

_CATEGORY = r"[TNM]\s?[-:=]?\s?(?:[0-4X]|is)[a-d]?"
_NUMBER = r"(?:IV|I{1,3}|[0-4]|one|two|three|four)\s?[ABC]?"
_STAGE_STRING = re.compile(
    rf"\b(?:[yr]?[cp]?{_CATEGORY}(?:[/-][0-4]?[a-d]?)?)+\b"
    r"|\b(?:stage[ds]?|staging|stadium|UICC|AJCC)\b"
    r"(?:\W+(?:stage|group|is|was|as|of|[78](?:th)?|edition|clinical|pathologic(?:al)?))*"
    rf"\W*[cp]?{_NUMBER}(?:\s?(?:[/-]|or|to)\s?{_NUMBER})?\b"
    r"|\b(?-i:IV[ABCabc]|III|II)\b",
    re.IGNORECASE,
)


class SlicePlan(BaseModel):
    model_config = ConfigDict(frozen=True)

    count: int = 24
    pixels: int = 96
    field_mm: float = 144.0


@dataclass(frozen=True)
class Slices:
    hu: Array
    """(slices, rows, columns): superior first, anterior at the top, the patient's left right."""
    centres: Array
    below_larynx_mm: float


def cut_slices(volume: Volume, anatomy: Anatomy, plan: SlicePlan) -> Slices:
    """Axial slices from the top of the mandible to below the larynx."""
    if anatomy.missing:
        raise NotAssessedError(anatomy.describe_missing())
    larynx, mandible = anatomy.whole["larynx"], anatomy.whole["mandible"]
    if larynx.volume_ml < SMALLEST_LARYNX_ML:
        raise NotAssessedError("only a trace of the larynx was found")
    x, y, _ = (2 * larynx.centre + mandible.centre) / 3
    top = np.array([x, y, mandible.high[2]])
    below_larynx = _scanned_below(volume, np.array([x, y, larynx.low[2]]))
    bottom = np.array([x, y, larynx.low[2] - below_larynx])
    _require_good_slices(volume, bottom, top)

    centres = np.array([volume.on_nearest_slice(at) for at in np.linspace(top, bottom, plan.count)])
    source = volume.averaged_to(plan.field_mm / plan.pixels)
    hu = [source.sample(axial_plane(centre, plan.field_mm, plan.pixels)) for centre in centres]
    return Slices(np.rint(np.clip(hu, *HU_RANGE)).astype(np.int16), centres, below_larynx)


def record_row(
    notes: list[str], age: float | None, sex: str | None, site: Site | None
) -> RecordRow:
    """With stage and TNM strings masked: the model must not read its answer."""
    masked = _STAGE_STRING.sub(" ", "\n".join(notes))
    return RecordRow(notes=" ".join(masked.split()), age=age, sex=sex, site=site)


def _scanned_below(volume: Volume, position: Array) -> float:
    depths = np.arange(BELOW_LARYNX_MM + 1)
    depth = depths[volume.covers(position - depths[:, None] * (0, 0, 1))].max(initial=0)
    if depth < LEAST_BELOW_LARYNX_MM:
        raise NotAssessedError(
            f"the scan ends less than {LEAST_BELOW_LARYNX_MM:.0f} mm below the larynx"
        )
    return float(depth)


def _require_good_slices(volume: Volume, bottom: Array, top: Array) -> None:
    if volume.lacks_slices_between(bottom, top):
        raise NotAssessedError("slices are missing through the neck")
    thickness = max(volume.thickness_mm, volume.gaps_between(bottom, top).max())
    if thickness > THICKEST_SLICE_MM + 0.05:
        raise NotAssessedError(
            f"slices are {thickness:.1f} mm thick or apart; the limit is {THICKEST_SLICE_MM:.0f} mm"
        )
