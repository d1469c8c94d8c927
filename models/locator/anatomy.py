"""What the locator found."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from models.grid import Array, Grid

STRUCTURES = ("larynx", "mandible")


@dataclass(frozen=True)
class Structure:
    """One anatomical structure, with its measurements in patient coordinates."""

    probability: Grid
    """The structure is where this is over 0.5. Away from the structure it is zero."""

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
    """The structures that were found whole in a scan, and the reason for each of the others."""

    whole: dict[str, Structure]
    missing: dict[str, str]
    """For each other structure, the reason, as words that can follow its name."""

    @property
    def midline(self) -> float:
        """The x position of the midline. At least one structure must be whole."""
        return float(np.mean([each.centre[0] for each in self.whole.values()]))

    def describe_missing(self, *names: str) -> str:
        """Says which of these structures (by default, all) are not whole. Otherwise it is ""."""
        lacking = (name for name in names or self.missing if name in self.missing)
        return "; ".join(f"{name} {self.missing[name]}" for name in lacking)
