"""A CT as a regular array with an affine, which is what NIfTI files and segmenters hold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from handlers.geometry.volume import Volume
from models.grid import AIR_HU, Array
from models.threads import in_threads

REGULAR_WITHIN = 0.1
"""A slice may lie this share of a voxel from its place in a regular stack."""
MOST_PLANES_A_SLICE = 3
"""A few very close slices must not multiply the memory that the whole scan takes."""


@dataclass(frozen=True)
class Lattice:
    """Its axes are the volume's columns, rows and slices, in that order, and at right angles.

    Evenly spaced slices without gantry tilt are used as they are. Others are interpolated, as a
    network has not learnt sheared or stretched anatomy.
    """

    volume: Volume

    @cached_property
    def is_native(self) -> bool:
        """Whether its voxels are the volume's own."""
        volume, count = self.volume, len(self.volume.origins)
        gap = np.ptp(volume.heights) / (count - 1)
        regular = volume.origins[0] + np.arange(count)[:, None] * gap * volume.normal
        off = (volume.origins - regular) @ np.linalg.inv(self._steps(gap))
        return bool(np.abs(off).max() <= REGULAR_WITHIN)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._frame[0]

    @property
    def affine(self) -> Array:
        """From indices to RAS millimetres."""
        _, origin, steps = self._frame
        to_lps = np.vstack([np.column_stack([*steps, origin]), [0, 0, 0, 1]])
        return np.diag([-1.0, -1.0, 1.0, 1.0]) @ to_lps

    def read(self) -> Array:
        """The HU of every voxel."""
        columns, rows, count = self.shape
        values = np.empty((count, rows, columns), np.float32)

        def fill(k: int) -> None:
            values[k] = self.volume.decode(k) if self.is_native else self._interpolated(k)

        in_threads(fill, list(range(count)))
        return values.T

    def on_the_slices(self, labels: Array) -> Array:
        """Labels on this lattice, as (slices, rows, columns) of the volume."""
        if self.is_native:
            return np.ascontiguousarray(labels.T)
        rows, columns = self.volume.slice_shape
        starts = np.rint(self._starts).astype(int).clip(0)
        last = self.shape[2] - 1
        return np.stack(
            [labels[i : i + columns, j : j + rows, min(k, last)].T for i, j, k in starts]
        )

    def from_the_slices(self, labels: Array) -> Array:
        """The reverse of `on_the_slices`. Each plane takes the labels of the nearest slice."""
        if self.is_native:
            return labels.T
        rows, columns = self.volume.slice_shape
        placed = np.zeros(self.shape, labels.dtype)
        for k in range(self.shape[2]):
            nearest = int(np.abs(self._starts[:, 2] - k).argmin())
            i, j = np.rint(self._starts[nearest, :2]).astype(int).clip(0)
            placed[i : i + columns, j : j + rows, k] = labels[nearest].T
        return placed

    def _steps(self, gap: float) -> Array:
        volume = self.volume
        return np.array([volume.column_step, volume.row_step, gap * volume.normal])

    @cached_property
    def _frame(self) -> tuple[tuple[int, ...], Array, Array]:
        """The shape, the position of the first voxel, and the step along each axis."""
        volume, (rows, columns) = self.volume, self.volume.slice_shape
        count, length = len(volume.origins), np.ptp(volume.heights)
        if self.is_native:
            return (columns, rows, count), volume.origins[0], self._steps(length / (count - 1))
        finest = np.percentile(np.diff(volume.heights), 25)
        count = min(round(length / finest) + 1, MOST_PLANES_A_SLICE * count)
        steps = self._steps(length / (count - 1))
        shifts = ((volume.origins - volume.origins[0]) @ np.linalg.inv(steps))[:, :2]
        wider = np.ceil(np.ptp(shifts, axis=0).round(3)).astype(int)
        origin = volume.origins[0] + shifts.min(0) @ steps[:2]
        return (columns + int(wider[0]), rows + int(wider[1]), count), origin, steps

    @cached_property
    def _starts(self) -> Array:
        """The fractional index of each slice's first pixel."""
        _, origin, steps = self._frame
        return np.asarray((self.volume.origins - origin) @ np.linalg.inv(steps))

    def _interpolated(self, k: int) -> Array:
        at = np.interp(k, self._starts[:, 2], np.arange(len(self._starts)))
        below, share = int(at), at % 1
        plane = self._shifted(below)
        return plane + share * (self._shifted(below + 1) - plane) if share > 1e-3 else plane

    def _shifted(self, k: int) -> Array:
        """The volume's slice `k`, in its place in a plane of the lattice."""
        pixels = self.volume.decode(k).astype(np.float32)
        offset, shape = -self._starts[k, 1::-1].round(3), self.shape[1::-1]
        return scipy.ndimage.affine_transform(
            pixels, np.ones(2), offset, shape, order=1, mode="grid-constant", cval=AIR_HU
        )
