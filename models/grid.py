"""A 3D array laid out along the patient's axes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy  # its parts load when they are used, and `hyoid status` uses none
from numpy.typing import NDArray

Array = NDArray[Any]

AIR_HU = -1000.0
HU_RANGE = (-1024, 3071)


@dataclass(frozen=True)
class Grid:
    """A volume, `values[z, y, x]`. The indices rise towards superior, posterior and left.

    Positions and spacings are LPS millimetres in (x, y, z) order, as in DICOM.
    """

    values: Array
    origin: Array
    spacing: Array

    @property
    def voxel_ml(self) -> float:
        return float(np.prod(self.spacing)) / 1000

    def position(self, index: Array) -> Array:
        """Patient positions of (z, y, x) indices, which may be fractional."""
        return self.origin + np.asarray(index)[..., ::-1] * self.spacing

    def index(self, position: Array) -> Array:
        return ((np.asarray(position) - self.origin) / self.spacing)[..., ::-1]

    def with_values(self, values: Array) -> Self:
        return type(self)(values, self.origin, self.spacing)

    def sample(self, positions: Array, outside: float = 0.0) -> Array:
        """Linearly interpolated values at patient positions of any shape (..., 3)."""
        coordinates = np.moveaxis(self.index(positions), -1, 0)
        return scipy.ndimage.map_coordinates(
            self.values, coordinates, output=np.float32, order=1, mode="grid-constant", cval=outside
        )

    def positions(self) -> Array:
        """The patient position of every voxel, shaped (z, y, x, 3)."""
        return self.position(np.moveaxis(np.indices(self.values.shape, dtype=np.float32), 0, -1))

    def window(self, start: Array, shape: Array, outside: float) -> Self:
        """The block of `shape` at index `start`, filled with `outside` where it overhangs."""
        start, shape = np.asarray(start, int), np.asarray(shape, int)
        block = np.full(shape, outside, self.values.dtype)
        low, high = np.maximum(start, 0), np.minimum(start + shape, self.values.shape)
        if (high > low).all():
            inside = self.values[tuple(map(slice, low, high))]
            block[tuple(map(slice, low - start, high - start))] = inside
        return type(self)(block, self.position(start), self.spacing)
