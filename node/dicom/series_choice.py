"""Ranks a study's CT stacks by their headers. Descriptions are free text, and are not read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from handlers.contract.finding import counted
from handlers.contract.volume import Volume
from models.errors import HyoidError
from node.dicom.frames import LeftOut
from node.dicom.reading import DicomFile, number
from node.dicom.stacks import Stack, stacks_in
from node.limits import MAX_SLICES, require_human_size

FEWEST_SLICES = 10
STEEPEST_TILT_DEGREES = 35
WIDEST_SPACING_MM = 10.0
PROJECTIONS = {
    *("MIP", "MINIP", "MAXIMUM", "MINIMUM", "MAX_IP", "MIN_IP"),
    *("VRT", "PROJECTION", "VOLUME_RENDER", "SURFACE_RENDER"),
}
COMPUTED_MAPS = {
    *("MAT_SPECIFIC", "MAT_REMOVED", "MAT_FRACTIONAL", "MAT_VALUE_BASED", "MAT_MODIFIED"),
    *("EFF_ATOMIC_NUM", "ELECTRON_DENSITY", "VNC", "SUBTRACTION"),
}

_SHARP_KERNEL = re.compile(
    r"BONE|LUNG|EDGE|SHARP"  # GE, and others that use words
    r"|\b[A-Z]{1,2}(?<!FC)[6-9]\d"  # Siemens: B70f, Hr64
    r"|\bFC(3[015]|5[0-6]|8[0-6])\b"  # Canon
    r"|^(D|L|Y[A-F])$"  # Philips
)


@dataclass(frozen=True)
class Candidate:
    stack: Stack
    volume: Volume

    @property
    def spacing_mm(self) -> float:
        return float(np.median(np.diff(self.volume.heights)))

    @property
    def has_contrast(self) -> bool | None:
        stated = {frame.technique.has_contrast for frame in self.stack.frames} - {None}
        return stated.pop() if len(stated) == 1 else None

    @property
    def is_sharp(self) -> bool:
        kernels = {frame.technique.kernel for frame in self.stack.frames}
        return any(_SHARP_KERNEL.search(word) for each in kernels for word in each.split("\\"))

    @property
    def is_lossy(self) -> bool:
        return any(frame.technique.is_lossy for frame in self.stack.frames)

    @property
    def kind(self) -> set[str]:
        return {word for frame in self.stack.frames for word in frame.technique.kind}

    @property
    def is_derived(self) -> bool:
        return "DERIVED" in self.kind

    def rank(self) -> tuple[object, ...]:
        thickness = max(self.spacing_mm, self.volume.thickness_mm)
        return (
            thickness > 5.05,
            self.is_sharp,
            (True, None, False).index(self.has_contrast),
            self.is_lossy,
            self.is_derived,
            max(round(thickness, 1), 1.0),  # thinner than this adds noise and no detail
            -len(self.stack.frames),
            self.stack.series_uid,
            self.stack.frames[0].source.sop_instance_uid,  # never the order of arrival
        )

    def describe(self) -> str:
        traits = [
            f"{len(self.stack.frames)} slices {self.spacing_mm:.3g} mm apart",
            "contrast" if self.has_contrast else "no contrast recorded",
            *["sharp kernel"] * self.is_sharp,
            *["lossy compression"] * self.is_lossy,
            *["derived"] * self.is_derived,
        ]
        return f"{series_name(self.stack.header)}: {', '.join(traits)}"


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
    candidate = Candidate(stack, stack.volume())
    if PROJECTIONS & candidate.kind:
        raise HyoidError("a projection")
    if COMPUTED_MAPS & candidate.kind:
        raise HyoidError("a subtraction or material map")
    if candidate.volume.tilt_degrees > STEEPEST_TILT_DEGREES:
        raise HyoidError("not axial")
    if max(candidate.spacing_mm, candidate.volume.thickness_mm) > WIDEST_SPACING_MM:
        raise HyoidError(f"slices over {WIDEST_SPACING_MM:.0f} mm thick or apart")
    require_human_size(candidate.volume)
    return candidate
