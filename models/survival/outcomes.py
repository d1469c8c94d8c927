"""Follow-up, in five yearly steps. A curve is the chance of being alive at the end of each."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from models.grid import Array

YEAR_ENDS = np.arange(12, 61, 12)
CLASSES = tuple(
    f"{span} months" for span in ("0-12", "13-24", "25-36", "37-48", "49-60", "over 60")
)
UNKNOWN_CLASS = -1


@dataclass(frozen=True)
class Outcomes:
    """Each patient's months of follow-up, and whether it ended in death."""

    months: Array
    died: Array

    def __len__(self) -> int:
        return len(self.months)

    def __getitem__(self, which: Array) -> Self:
        return type(self)(self.months[which], self.died[which])

    @property
    def classes(self) -> Array:
        """Each patient's index in CLASSES. It is unknown if last seen alive within five years."""
        of_death = np.searchsorted(YEAR_ENDS, self.months)
        of_life = np.where(self.months >= YEAR_ENDS[-1], len(YEAR_ENDS), UNKNOWN_CLASS)
        return np.where(self.died, of_death, of_life)

    @property
    def deaths(self) -> Array:
        """(patients, years): whether the death fell in that year."""
        return self.classes[:, None] == np.arange(len(YEAR_ENDS))

    @property
    def lived(self) -> Array:
        """(patients, years): the share of each year that was followed; 0 in the year of death."""
        return (self.months[:, None] / 12 - np.arange(len(YEAR_ENDS))).clip(0, 1) * ~self.deaths


def class_probabilities(curves: Array) -> Array:
    return -np.diff(curves, prepend=1, append=0)


def curves_from_classes(probabilities: Array) -> Array:
    return (1 - probabilities.cumsum(axis=-1)[..., :-1]).clip(0, 1)


def risk(curves: Array) -> Array:
    """Higher for a patient who is expected to live for less of the five years."""
    return -curves.sum(axis=-1)
