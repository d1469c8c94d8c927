"""The value that a classifier gives."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from handlers.clinical.chart import DocumentedStage
from handlers.geometry.images import Places, Plane
from models.grid import Array


@dataclass(frozen=True)
class Attention:
    """Grad-CAM on each view that the model was given."""

    maps: Array
    """(views, rows, columns), scaled so that the peak over all views is 1."""
    places: Places
    window: tuple[float, float]
    """The level and width at which a CT is best shown beneath the maps."""

    @property
    def peak(self) -> Array | None:
        """The patient position of the strongest attention. A photograph has none."""
        k, row, column = np.unravel_index(self.maps.argmax(), self.maps.shape)
        if isinstance(place := self.places[k], Plane):
            return np.asarray(place.positions(self.maps.shape[-1])[row, column])
        return None


@dataclass(frozen=True)
class Classification:
    """A choice among classes, and how it compares with the stage in the chart."""

    kind: ClassVar[str] = "classification"

    label: str
    """The class that the model leans to, even where the answer is indeterminate."""
    possible: tuple[str, ...]
    """The classes that cannot be ruled out. The label is one of them."""
    probabilities: dict[str, float]
    attention: Attention | None = None
    documented: DocumentedStage | None = None
    comparison: str = ""
    """Empty when no stage is documented."""
    disagrees: bool = False

    @property
    def is_indeterminate(self) -> bool:
        return len(self.possible) > 1

    @property
    def answer(self) -> str:
        if not self.is_indeterminate:
            return self.label
        return f"indeterminate: {', '.join(self.possible[:-1])} or {self.possible[-1]}"

    @property
    def claim(self) -> object:
        return sorted(self.possible)

    @property
    def numbers(self) -> Iterable[float]:
        return self.probabilities.values()
