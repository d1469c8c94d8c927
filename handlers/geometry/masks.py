"""A structure's voxels on the slices of a CT."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from handlers.geometry.volume import Volume
from models.grid import Array


@dataclass(frozen=True, eq=False)
class Mask:
    """Only the smallest box that holds the structure is kept. It is never empty."""

    volume: Volume
    start: tuple[int, int, int]
    """The slice, row and column of the box's first voxel."""
    values: Array
    """Booleans, (slices, rows, columns)."""

    @classmethod
    def of(cls, volume: Volume, values: Array, start: tuple[int, ...] = (0, 0, 0)) -> Self | None:
        """`values` is a block of the volume that begins at `start`. None if it is empty."""
        if not len(slices := np.flatnonzero(values.any(axis=(1, 2)))):
            return None
        flat = np.asarray(values[slices[0] : slices[-1] + 1].any(axis=0))
        rows, columns = np.flatnonzero(flat.any(axis=1)), np.flatnonzero(flat.any(axis=0))
        box = tuple(slice(each[0], each[-1] + 1) for each in (slices, rows, columns))
        k, row, column = (int(at + side.start) for at, side in zip(start, box, strict=True))
        return cls(volume, (k, row, column), values[box].astype(bool))

    @property
    def box(self) -> tuple[slice, ...]:
        """Where `values` lies in the volume."""
        sides = zip(self.start, self.values.shape, strict=True)
        return tuple(slice(first, first + count) for first, count in sides)

    @property
    def slices(self) -> range:
        return range(self.start[0], self.start[0] + len(self.values))

    def on_slice(self, k: int) -> Array:
        """The whole of the volume's slice `k`, as booleans."""
        plane = np.zeros(self.volume.slice_shape, bool)
        if k in self.slices:
            plane[self.box[1:]] = self.values[k - self.start[0]]
        return plane
