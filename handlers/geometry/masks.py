"""A structure's voxels on the slices of a CT."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from handlers.geometry.volume import Volume
from models.grid import Array

RIM_DIRECTIONS = 64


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

    @cached_property
    def filled_slices(self) -> Array:
        """Those of `slices` on which it has a voxel."""
        return self.start[0] + np.flatnonzero(self.values.any(axis=(1, 2)))

    def on_slice(self, k: int) -> Array:
        """The whole of the volume's slice `k`, as booleans."""
        plane = np.zeros(self.volume.slice_shape, bool)
        if k in self.slices:
            plane[self.box[1:]] = self.values[k - self.start[0]]
        return plane

    def shared_with(self, other: "Mask") -> Array:
        """On each of its slices, how many voxels are also in another mask on the same volume."""
        counts = np.zeros(len(self.values), int)
        low = np.maximum(self.start, other.start)
        high = np.minimum(*(np.add(each.start, each.values.shape) for each in (self, other)))
        if (high > low).all():
            own, theirs = (tuple(map(slice, low - e.start, high - e.start)) for e in (self, other))
            counts[own[0]] = np.count_nonzero(self.values[own] & other.values[theirs], axis=(1, 2))
        return counts

    @property
    def lacks_slices(self) -> bool:
        """A gap beside its first or last slice counts too, as the structure may go on into it."""
        origins = self.volume.origins[max(0, self.start[0] - 1) : self.slices.stop + 1]
        return self.volume.lacks_slices_between(origins[0], origins[-1])

    def positions(self, index: Array) -> Array:
        """Patient positions of (slice, row, column) indices into `values`, of any shape (..., 3).

        Rows and columns may be fractional.
        """
        at, volume = index + self.start, self.volume
        steps = np.array([volume.row_step, volume.column_step])
        return np.asarray(volume.origins[at[..., 0].astype(int)] + at[..., 1:] @ steps)

    @property
    def voxels_ml(self) -> Array:
        """The volume of a voxel on each of its slices. It reaches halfway to the next slices."""
        volume = self.volume
        pixel = np.linalg.norm(np.cross(volume.row_step, volume.column_step))
        return np.asarray(pixel * np.gradient(volume.heights)[self.box[0]] / 1000)

    @cached_property
    def rim(self) -> Array:
        """On each slice, the centre of the outermost voxel in each of many directions.

        These few positions, (filled slices, directions, 3), give its extent in any
        direction. The second half of the directions is opposite to the first.
        """
        volume, columns = self.volume, self.values.shape[2]
        steps = np.array([volume.row_step, volume.column_step])
        turns = np.linspace(0, 2 * np.pi, RIM_DIRECTIONS, endpoint=False)
        ways = np.linalg.norm(steps, axis=1)[:, None] * [np.cos(turns), np.sin(turns)]
        rims = []
        for k, plane in enumerate(self.values):
            if len(rows := np.flatnonzero(plane.any(axis=1))):
                filled = plane[rows]
                ends = [filled.argmax(axis=1), columns - 1 - filled[:, ::-1].argmax(axis=1)]
                index = np.column_stack(
                    [np.full(2 * len(rows), k), np.tile(rows, 2), np.ravel(ends)]
                )
                rims.append(index[(index[:, 1:] @ ways).argmax(axis=0)])
        return self.positions(np.array(rims))
