"""The value that a segmenter gives, and that contours from a planning system give."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import ClassVar

from handlers.geometry.masks import Mask
from handlers.geometry.measurements import Measurements
from handlers.geometry.volume import Volume
from models.grid import Array
from models.segmenter.settings import Role


@dataclass(frozen=True, eq=False)
class Drawn:
    """A structure before it is measured, under the name that its model or author gave it."""

    name: str
    role: Role
    mask: Mask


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
    """Primary tumours by falling volume, then nodes by falling short axis, then anatomy."""
    not_outlined: Mapping[str, Role] = field(default_factory=dict)
    """The names that a model knows and did not draw. That does not exclude them."""
    prompts: tuple[str, ...] = ()
    """Sizes set against the site's T and N thresholds. They are never a stage."""
    comparison: str = ""
    """How the sizes compare with the stage in the chart. Empty when none is documented."""
    disagrees: bool = False
    notes: tuple[str, ...] = ()
    """What a reader must know about these measurements, such as that specks were left out."""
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
        return ", ".join(each.title for each in self.structures) or "nothing was outlined"

    @property
    def label(self) -> str:
        return "outlined" if self.structures else "nothing outlined"

    @property
    def claim(self) -> object:
        return [[each.title, each.side] for each in self.structures]

    @property
    def numbers(self) -> Iterable[float]:
        return (each.size.volume_ml for each in self.structures)
