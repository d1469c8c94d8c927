"""The images that a handler is given, and the views that it takes of them."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from pydantic import BaseModel, ConfigDict

from handlers.geometry.volume import SourceImage, Volume
from models.grid import Array
from models.locator.anatomy import Anatomy


class Modality(StrEnum):
    """The kind of images that a model reads."""

    CT = "CT"
    ENDOSCOPY = "endoscopy"


@dataclass(frozen=True)
class Scan:
    """A CT volume, with the anatomy that was located in it."""

    volume: Volume
    anatomy: Anatomy
    has_contrast: bool | None = None
    hides_iodine: bool = False
    """It is monoenergetic, at too high an energy to show any contrast that was given."""


@dataclass(frozen=True)
class Photo:
    """A photograph. `decode` gives (rows, columns, 3) in 8-bit RGB."""

    decode: Callable[[], Array]
    source: SourceImage | None = None
    has_burned_in_text: bool | None = None


@dataclass(frozen=True)
class Endoscopy:
    """The stills of one endoscopy. `is_nasal` is None if their headers do not say."""

    photos: tuple[Photo, ...]
    is_nasal: bool | None = None


@dataclass(frozen=True)
class Collage:
    """Four slices of a CT in one picture. `decode` gives (rows, columns, 3) in 8-bit RGB."""

    decode: Callable[[], Array]


Images = Scan | Endoscopy | Collage


class Orientation(StrEnum):
    """The anatomical plane of a view."""

    AXIAL = "axial"
    CORONAL = "coronal"
    SAGITTAL = "sagittal"


ACROSS_AND_DOWN = {
    Orientation.AXIAL: ((1, 0, 0), (0, 1, 0)),
    Orientation.CORONAL: ((1, 0, 0), (0, 0, -1)),
    Orientation.SAGITTAL: ((0, 1, 0), (0, 0, -1)),
}
"""As radiologists view them: the patient's left on the right, and anterior up or on the left."""


@dataclass(frozen=True)
class Plane:
    """A square view, centred on a position in the patient."""

    centre: Array
    field_mm: float
    orientation: Orientation = Orientation.AXIAL

    def positions(self, pixels: int) -> Array:
        offsets, (across, down) = self._offsets(pixels), ACROSS_AND_DOWN[self.orientation]
        return self.centre + offsets[None, :, None] * across + offsets[:, None, None] * down

    def cut_from(self, volume: Volume, pixels: int) -> Array:
        """The HU at its `positions`."""
        ways = np.add(*ACROSS_AND_DOWN[self.orientation])
        lines = [self._offsets(pixels) * way if way else np.zeros(1) for way in ways]
        x, y, z = self.centre
        hu = volume.sample_lattice(x + lines[0], y + lines[1], z + lines[2])
        return hu.reshape(pixels, pixels)

    def _offsets(self, pixels: int) -> Array:
        return ((np.arange(pixels) + 0.5) / pixels - 0.5) * self.field_mm


@dataclass(frozen=True)
class Tile:
    """A quarter of a collage. Where it lies in the patient is not known."""

    description: str
    grey: Array


Places = tuple[Plane, ...] | tuple[Photo, ...] | tuple[Tile, ...]


class ViewPlan(BaseModel):
    """How many views are taken, and how large. Only CT views have a field and a fixed count."""

    model_config = ConfigDict(frozen=True)

    pixels: int
    count: int = 1
    field_mm: float = 0.0
    gap_mm: float = 0.0
    """The distance between axial views. With 0, they are spread over the anatomy."""


@dataclass(frozen=True)
class Views:
    """The pixels that a model reads, and the place that each view was taken from."""

    pixels: Array
    """(views, rows, columns) in HU, or (views, rows, columns, 3) in RGB."""
    places: Places
    remarks: tuple[str, ...] = ()
    """What the report must say about these views."""
