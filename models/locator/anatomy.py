"""What the locator found."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from models.grid import Array, Grid

STRUCTURES = ("larynx", "mandible")


@dataclass(frozen=True)
class Structure:
    probability: Grid
    """Zero away from the structure; the structure is where it passes one half."""

    @cached_property
    def voxels(self) -> Array:
        """The patient position of each of its voxels."""
        return self.probability.position(np.argwhere(self.probability.values > 0.5))

    @property
    def centre(self) -> Array:
        return self.voxels.mean(0)

    @property
    def low(self) -> Array:
        return self.voxels.min(0) - self.probability.spacing / 2

    @property
    def high(self) -> Array:
        return self.voxels.max(0) + self.probability.spacing / 2

    @property
    def volume_ml(self) -> float:
        return len(self.voxels) * self.probability.voxel_ml

    @property
    def confidence(self) -> float:
        values = self.probability.values
        return float(values[values > 0.5].mean())


@dataclass(frozen=True)
class Anatomy:
    whole: dict[str, Structure]
    missing: dict[str, str]
    """For each structure that is not whole, why: words that follow its name."""

    @property
    def midline(self) -> float:
        """Its x, for anatomy in which something is whole."""
        return float(np.mean([each.centre[0] for each in self.whole.values()]))

    def describe_missing(self, *names: str) -> str:
        """Of the structures named, or of all. Empty when they are whole."""
        lacking = (name for name in names or self.missing if name in self.missing)
        return "; ".join(f"{name} {self.missing[name]}" for name in lacking)
