"""What a handler gives."""

from dataclasses import dataclass

import numpy as np

from handlers.clinical.chart import DocumentedStage
from handlers.clinical.sites import Site
from handlers.geometry.images import Places, Plane
from models.grid import Array


@dataclass(frozen=True)
class Question:
    code: str
    """In Hyoid's private coding scheme: a prediction never takes the code of a clinician's."""
    wording: str


@dataclass(frozen=True)
class Attention:
    """Grad-CAM on each view that the model was given."""

    maps: Array
    """(views, rows, columns), scaled so that the peak over all views is 1."""
    places: Places
    window: tuple[float, float]
    """The level and width at which a CT is best shown beneath it."""

    @property
    def peak(self) -> Array | None:
        """The patient position of the strongest attention. A photograph has none."""
        k, row, column = np.unravel_index(self.maps.argmax(), self.maps.shape)
        if isinstance(place := self.places[k], Plane):
            return np.asarray(place.positions(self.maps.shape[-1])[row, column])
        return None


@dataclass(frozen=True)
class Finding:
    question: Question
    site: Site | None
    label: str
    """The class that the model leans to, even where the answer is indeterminate."""
    possible: tuple[str, ...]
    """The classes that cannot be ruled out. The label is one of them."""
    probabilities: dict[str, float]
    inputs: str
    """What the answer rests on, in words."""
    assumptions: tuple[str, ...]
    performance: str
    """How the model did on patients that it had not seen."""
    remarks: tuple[str, ...] = ()
    """How to read this answer."""
    attention: Attention | None = None
    documented: DocumentedStage | None = None
    comparison: str = ""
    """Empty when nothing is documented."""
    disagrees: bool = False

    @property
    def is_indeterminate(self) -> bool:
        return len(self.possible) > 1

    @property
    def answer(self) -> str:
        if not self.is_indeterminate:
            return self.label
        return f"indeterminate: {', '.join(self.possible[:-1])} or {self.possible[-1]}"


def percent(probability: float) -> str:
    """Never 0 or 100: no model is that sure."""
    return (
        "<1%" if probability < 0.005 else ">99%" if probability >= 0.995 else f"{probability:.0%}"
    )


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
