"""What a handler gives."""

from dataclasses import dataclass

import numpy as np

from handlers.contract.record import DocumentedStage
from handlers.contract.sites import Site
from handlers.contract.volume import axial_plane
from models.grid import Array


@dataclass(frozen=True)
class Question:
    code: str
    """In Hyoid's private coding scheme: a prediction never takes the code of a clinician's."""
    wording: str


@dataclass(frozen=True)
class Attention:
    """Grad-CAM on axial slices, from superior to inferior; rows run back, columns to the left."""

    maps: Array
    """(slices, rows, columns), scaled so that the peak over all slices is 1."""
    centres: Array
    """The patient position of the middle of each slice."""
    field_mm: float
    window: tuple[float, float]
    """The level and width at which the CT is best shown beneath it."""

    @property
    def peak(self) -> Array:
        """The patient position of the strongest attention."""
        k, row, column = np.unravel_index(self.maps.argmax(), self.maps.shape)
        return axial_plane(self.centres[k], self.field_mm, self.maps.shape[-1])[row, column]


@dataclass(frozen=True)
class Finding:
    question: Question
    site: Site
    label: str
    probabilities: dict[str, float]
    inputs: str
    """What the answer rests on, in words."""
    assumptions: tuple[str, ...]
    performance: str
    """How the model did on patients that it had not seen."""
    attention: Attention | None = None
    documented: DocumentedStage | None = None
    comparison: str = ""
    """Empty when nothing is documented."""
    disagrees: bool = False


class NotAssessedError(Exception):
    """Its message is the reason, as the report prints it after "not assessed:"."""
