"""Ranks a study's CT stacks by their headers, to choose the one that the models read."""

import math
from bisect import bisect_left
from collections.abc import Iterable

import numpy as np
from pydicom import Dataset

from handlers.contract.finding import counted
from models.errors import HyoidError
from node.base.limits import MAX_SLICES, require_human_size
from node.imaging.frames import LeftOut
from node.imaging.reading import DicomFile, number
from node.imaging.stacks import Stack, stacks_in
from node.imaging.technique import Sharpness

FEWEST_SLICES = 10
STEEPEST_TILT_DEGREES = 35
WIDEST_SPACING_MM = 10.0
PROJECTIONS = {
    *("MIP", "MINIP", "MAXIMUM", "MINIMUM", "MAX_IP", "MIN_IP"),
    *("VRT", "PROJECTION", "VOLUME_RENDER", "SURFACE_RENDER"),
}

COARSE_PIXEL_MM = 1.5
"""No model takes its views with larger pixels than this."""
PIXEL_STEPS_MM = (0.8, 1.1)
"""At 512 pixels across, these separate a neck's field from a trunk's and a PET scanner's."""
LOW_DOSE, REDUCED_DOSE = 1 / 3, 2 / 3
USUAL_KEV, USUAL_KV = 70.0, 120.0
"""Iodine is about equally bright at this energy and at this tube voltage."""
KV_PER_KEV = 2.5
NEAR_KEV = 10.0
HIGHEST_IODINE_KEV = 80.0


class Candidate:
    """A stack that a model could read, with its slices' techniques summed up for ranking."""

    def __init__(self, stack: Stack) -> None:
        self.stack, self.volume = stack, stack.volume()
        slices = [frame.technique for frame in stack.frames]
        self.kind = {word for each in slices for word in each.kind}
        self.is_derived = "DERIVED" in self.kind
        self.is_map = any(each.spectrum.is_map for each in slices)
        self.is_lossy = any(each.is_lossy for each in slices)
        self.sharpness = max(each.sharpness for each in slices)
        self.is_sharp = self.sharpness == Sharpness.SHARP

        self.spacing_mm = float(np.median(np.diff(self.volume.heights)))
        self.thickness_mm = max(self.spacing_mm, self.volume.thickness_mm)
        self.is_thick = self.thickness_mm > 5.05
        steps = self.volume.row_step, self.volume.column_step
        self.pixel_mm = round(float(np.linalg.norm(steps, axis=1).max()), 2)
        self.is_coarse = self.pixel_mm > COARSE_PIXEL_MM

        is_called_low_dose = any(each.is_called_low_dose for each in slices)
        self.is_low_dose = is_called_low_dose or _median_dose(e.dose for e in slices) < LOW_DOSE
        self.is_reduced_dose = _median_dose(each.least_dose for each in slices) < REDUCED_DOSE

        self.kilovolts = max(each.kilovolts for each in slices)
        self.is_monoenergetic = any(each.spectrum.is_monoenergetic for each in slices)
        self.kev = max(each.spectrum.kev or 0 for each in slices) or None
        self.hides_iodine = (self.kev or 0) > HIGHEST_IODINE_KEV
        self._stated_contrast = {each.has_contrast for each in slices} - {None}
        self._is_contrast_in_doubt = any(each.is_contrast_in_doubt for each in slices)

    @property
    def kev_from_usual(self) -> float:
        """A low tube voltage is not penalised, because it is chosen to show iodine."""
        if self.is_monoenergetic:
            return abs(self.kev - USUAL_KEV) if self.kev else math.inf
        return max(self.kilovolts - USUAL_KV, 0) / KV_PER_KEV

    @property
    def has_contrast(self) -> bool | None:
        """Whether contrast shows in these images, and not only whether it was given."""
        if self.hides_iodine or self._stated_contrast == {False}:
            return False
        is_energy_known = self.kev or not self.is_monoenergetic
        is_sure = is_energy_known and not self._is_contrast_in_doubt
        return True if is_sure and self._stated_contrast == {True} else None

    @property
    def is_diagnostic(self) -> bool:
        """Whether it has the quality at which a radiologist would assess a tumour."""
        is_poor = self.is_thick or self.is_coarse or self.is_low_dose
        return not is_poor and self.has_contrast is not False

    def rank(self) -> tuple[object, ...]:
        """A sort key that puts the best candidate first. Earlier items matter more."""
        return (
            self.is_thick,
            self.is_coarse,
            self.hides_iodine,
            self.is_sharp,
            self.has_contrast is False,
            self.is_low_dose,
            self.has_contrast is None,
            True not in self._stated_contrast,
            self._is_contrast_in_doubt,
            max(self.kev_from_usual, NEAR_KEV),
            self.is_lossy,
            self.is_derived,
            self.thickness_mm > 3.05,  # the limit for cartilage and resectability
            bisect_left(PIXEL_STEPS_MM, self.pixel_mm),
            self.is_reduced_dose,
            self.sharpness,
            max(round(self.thickness_mm, 1), 1.0),  # thinner than this adds noise and no detail
            self.kev_from_usual,
            self.is_monoenergetic,
            any(source.has_burned_in_text for source in self.volume.sources),
            -len(self.stack.frames),
            self.stack.frames[0].source.series_uid,
            self.stack.frames[0].source.sop_instance_uid,  # never the order of arrival
        )

    def describe(self) -> str:
        contrast = "contrast" if self.has_contrast else "no contrast recorded"
        if self.is_monoenergetic and not self.kev:
            energy = "monoenergetic at an unstated energy, which may not show iodine"
        elif self.hides_iodine:
            energy = f"{self.kev:g} keV, too high to show iodine"
        elif self.kev:
            energy = f"{self.kev:g} keV, {contrast}"
        else:
            energy = f"{self.kilovolts:g} kV, {contrast}" if self.kilovolts else contrast
        traits = {
            f"{len(self.stack.frames)} slices {self.spacing_mm:.3g} mm apart": True,
            energy: True,
            f"{self.pixel_mm:g} mm pixels": self.is_coarse,
            "low dose": self.is_low_dose,
            "sharp kernel": self.is_sharp,
            "lossy compression": self.is_lossy,
            "derived": self.is_derived,
        }
        named = (trait for trait, holds in traits.items() if holds)
        return f"{series_name(self.stack.header)}: {', '.join(named)}"


def _median_dose(doses: Iterable[float | None]) -> float:
    """As a share of the usual dose, which is assumed if no slice states its dose."""
    return float(np.median([each for each in doses if each] or [1]))


def series_name(header: Dataset) -> str:
    series_number = number(header, "SeriesNumber")
    return "unnumbered series" if series_number is None else f"series {series_number:.0f}"


def rank_series(files: Iterable[DicomFile]) -> tuple[list[Candidate], list[str]]:
    """The usable stacks, best first, and why each of the others is not usable."""
    usable, unusable = [], []
    for stack in stacks_in(files):
        if isinstance(stack, LeftOut):
            unusable.append(f"{series_name(stack.header)}: {stack.reason}")
            continue
        try:
            usable.append(_candidate(stack))
        except HyoidError as fault:
            unusable.append(f"{series_name(stack.header)}: {fault}")
    return sorted(usable, key=Candidate.rank), list(dict.fromkeys(unusable))


def _candidate(stack: Stack) -> Candidate:
    if (count := len(stack.frames)) < FEWEST_SLICES:
        raise HyoidError(f"{counted(count, 'slice')}, where {FEWEST_SLICES} are needed")
    if count > MAX_SLICES:
        raise HyoidError(f"{count:,} slices, and the limit is {MAX_SLICES:,}")
    candidate = Candidate(stack)
    if PROJECTIONS & candidate.kind:
        raise HyoidError("a projection")
    if candidate.is_map:
        raise HyoidError("a subtraction or material map")
    if candidate.volume.tilt_degrees > STEEPEST_TILT_DEGREES:
        raise HyoidError("not axial")
    if candidate.thickness_mm > WIDEST_SPACING_MM:
        raise HyoidError(f"slices over {WIDEST_SPACING_MM:.0f} mm thick or apart")
    require_human_size(candidate.volume)
    return candidate
