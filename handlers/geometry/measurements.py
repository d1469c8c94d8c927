"""The size of a mask, as a radiologist would measure it."""

from dataclasses import dataclass

import numpy as np

from models.grid import Array


@dataclass(frozen=True, eq=False)
class Caliper:
    """A line on one acquired slice."""

    ends: Array
    """Two patient positions, (2, 3)."""

    @property
    def length_mm(self) -> float:
        return float(np.linalg.norm(self.ends[1] - self.ends[0]))


@dataclass(frozen=True, eq=False)
class Measurements:
    """Positions are LPS millimetres."""

    volume_ml: float
    centre: Array
    key_slice: int
    """The volume's slice that has the longest diameter. Both calipers lie on it."""
    long_axis: Caliper
    short_axis: Caliper
    """The widest line at right angles to the long axis."""
    craniocaudal_mm: float
    is_cut_off: bool
    """It reaches the edge of what was scanned or computed, so it may be larger."""
