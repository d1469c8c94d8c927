"""The value that a segmenter gives, and that contours from a planning system give."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import ClassVar

from handlers.contract.finding import counted
from handlers.errors import NotAssessedError
from handlers.geometry.lesions import MOST_LESIONS
from handlers.geometry.masks import Mask
from handlers.geometry.measurements import Measurements
from handlers.geometry.midline import LEFT, RIGHT
from handlers.geometry.volume import Volume
from models.grid import Array
from models.segmenter.settings import Role


@dataclass(frozen=True, eq=False)
class Drawn:
    """A structure before it is measured, under the name that its model or author gave it."""

    name: str
    role: Role
    mask: Mask
    title: str = ""
    """What a report calls it, if not its name or, for a lesion, "Primary tumour" or "Node"."""


@dataclass(frozen=True, eq=False)
class Outline:
    """One lesion, or one whole anatomical structure, with its measurements."""

    name: str
    """The model's or the author's own. Several lesions may share it."""
    title: str
    """Unique in its finding: "Primary tumour", "Node 2", or the name of normal anatomy."""
    role: Role
    mask: Mask
    size: Measurements
    side: str | None = None
    """One of "left", "right" and "midline". None if the midline was not found."""
    crosses_midline: bool | None = None
    """None if the midline was not found, or the lesion ends too near it to tell."""
    distances_mm: Mapping[str, float] = field(default_factory=dict)
    """For a lesion, to each anatomical outline by its title, nearest first. 0 if they touch."""
    is_implausible: bool = False
    """A lesion that is not in the head or neck, or is absurdly large. A note says which."""
    may_include_nodes: bool = False
    """A contour such as a bare GTV, which does not say that it is the primary tumour alone."""


@dataclass(frozen=True)
class ContourSource:
    """The RTSTRUCT or SEG that came with the study."""

    modality: str
    series_uid: str
    sop_class_uid: str
    sop_instance_uid: str
    frame_of_reference_uid: str
    credit: str
    """Such as "RTSTRUCT series 4 of 2026-03-02, made with Eclipse". It names no person."""
    made_on: date | None = None


@dataclass(frozen=True, eq=False)
class Outlines:
    """Measured outlines on one CT series."""

    kind: ClassVar[str] = "outlines"

    volume: Volume
    """The series that they lie on. Contours may be on another than the models read."""
    structures: tuple[Outline, ...]
    """Primary tumours by falling volume, then nodes by falling short axis, then anatomy.

    An implausible lesion comes after the others of its role.
    """
    not_outlined: Mapping[str, Role] = field(default_factory=dict)
    """The names that a model knows and did not draw. That does not exclude them."""
    prompts: tuple[str, ...] = ()
    """Sizes set against the site's T and N thresholds. They are never a stage."""
    comparison: str = ""
    """How the sizes compare with the stage in the chart. Empty when none is documented."""
    disagrees: bool = False
    lower_limits: tuple[str, ...] = ()
    """The categories that the prompts name, such as "T3"."""
    notes: tuple[str, ...] = ()
    """What a reader must know about these measurements, such as that specks were left out."""
    unmeasured: str = ""
    """A sentence about lesions that were drawn and are not among the structures."""
    source: ContourSource | None = None
    """None for a model's outlines."""
    label_map: Array | None = None
    """A model's own label numbers, (slices, rows, columns) of `volume`."""

    @property
    def lesions(self) -> tuple[Outline, ...]:
        return tuple(each for each in self.structures if each.role != Role.ANATOMY)

    @property
    def anatomy(self) -> tuple[Outline, ...]:
        return tuple(each for each in self.structures if each.role == Role.ANATOMY)

    @property
    def answer(self) -> str:
        primaries, nodes = self._plausible(Role.PRIMARY), self._plausible(Role.NODE)
        sought = {*self.not_outlined.values(), *(each.role for each in self.lesions)}
        parts = [_of_primaries(primaries)] if primaries else []
        is_capped = sum(each.role == Role.NODE for each in self.structures) >= MOST_LESIONS
        parts += [_of_nodes(nodes, is_capped)] if nodes else []
        if implausible := len(self.lesions) - len(primaries) - len(nodes):
            parts.append(f"{counted(implausible, 'implausible outline')} not counted")
        lacking = [
            words
            for role, words in ((Role.PRIMARY, "primary tumour"), (Role.NODE, "node"))
            if role in sought and not self._plausible(role)
        ]
        if self.unmeasured:
            parts.append("some lesions were not measured or not counted")
        elif lacking:
            parts.append(f"no {' or '.join(lacking)} was outlined, which does not exclude one")
        if self.anatomy and not self.lesions:
            parts.append(f"{counted(len(self.anatomy), 'anatomical structure')} outlined")
        answer = "; ".join(parts) or "nothing was outlined, which does not exclude disease"
        return answer[0].upper() + answer[1:]

    @property
    def label(self) -> str:
        if self._plausible(Role.PRIMARY):
            return "primary and nodes" if self._plausible(Role.NODE) else "primary only"
        if self._plausible(Role.NODE):
            return "nodes only"
        return "anatomy only" if self.anatomy else "nothing outlined"

    @property
    def claim(self) -> object:
        """What was outlined, on which side, and the prompts. A size changes with one voxel."""
        sides = [each.side for each in self._plausible(Role.PRIMARY)[:1]]
        node_sides = {each.side for each in self._plausible(Role.NODE)} & {LEFT, RIGHT}
        return [self.label, sides, sorted(map(str, node_sides)), self.lower_limits]

    @property
    def numbers(self) -> Iterable[float]:
        for size in (each.size for each in self.structures):
            yield from (size.volume_ml, size.long_axis.length_mm, size.short_axis.length_mm)

    def _plausible(self, role: Role) -> list[Outline]:
        return [each for each in self.structures if each.role == role and not each.is_implausible]


class RefusedOutlinesError(NotAssessedError):
    """A model ran, and what it drew must not be reported."""

    def __init__(self, reason: str, unmeasured: Outlines) -> None:
        super().__init__(reason)
        self.unmeasured = unmeasured
        """It holds only the label map, so that the model's builder can see what went wrong."""


def _of_primaries(parts: list[Outline]) -> str:
    noun, size = parts[0].title.rstrip("0123456789 "), parts[0].size
    axes = f"{_at_least(size)}{size.long_axis.length_mm:.0f} x {size.short_axis.length_mm:.0f} mm"
    words = ", ".join(filter(None, (noun, parts[0].side, axes)))
    return f"{words} (the largest of {len(parts)} parts)" if parts[1:] else words


def _of_nodes(nodes: list[Outline], is_capped: bool) -> str:
    size = nodes[0].size
    which = "the largest " if nodes[1:] else ""
    short = f"{_at_least(size)}{size.short_axis.length_mm:.0f} mm"
    count = f"{'at least ' if is_capped else ''}{counted(len(nodes), 'node')}"
    return f"{count}, {which}{short} in short axis"


def _at_least(size: Measurements) -> str:
    return "at least " if size.is_cut_off else ""
