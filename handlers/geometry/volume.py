"""A CT in Hounsfield units and patient axes, whose slices are decoded when they are needed."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from handlers.geometry.interpolation import at_points, on_lattice
from models.grid import AIR_HU, Array, Grid

EDGE = 0.5 + 1e-3
"""A voxel reaches this far, in voxels, beyond its centre."""


@dataclass(frozen=True)
class SourceImage:
    """The DICOM instance, and the frame in it, that a slice or a photograph came from."""

    series_uid: str
    sop_class_uid: str
    sop_instance_uid: str
    instance_number: int | None
    frame: int | None = None
    has_burned_in_text: bool | None = None
    """What the header declares. None if the header does not say."""


@dataclass(frozen=True)
class Volume:
    """Parallel slices, from inferior to superior, each with a position of its own.

    This is how a scanner stores them, so gantry tilt and uneven gaps need no special case.
    Positions are LPS millimetres.
    """

    origins: Array
    """The position of each slice's first pixel."""
    row_step: Array
    column_step: Array
    """The vectors from a pixel to its neighbour in the next row, and in the next column."""
    slice_shape: tuple[int, int]
    thickness_mm: float
    decode: Callable[[int], Array]
    """Returns slice k in HU. Several threads may call it at once."""
    sources: tuple[SourceImage, ...] = ()
    """One for each slice; none for a volume that did not come from DICOM."""

    @classmethod
    def of_grid(cls, grid: Grid) -> Self:
        values, (dx, dy, dz) = grid.values, grid.spacing
        return cls(
            origins=grid.origin + np.arange(len(values))[:, None] * (0, 0, dz),
            row_step=np.array([0, dy, 0]),
            column_step=np.array([dx, 0, 0]),
            slice_shape=(values.shape[1], values.shape[2]),
            thickness_mm=dz,
            decode=lambda k: values[k].astype(np.float32),
        )

    @cached_property
    def normal(self) -> Array:
        return upward_normal(self.row_step, self.column_step)

    @cached_property
    def heights(self) -> Array:
        return self.origins @ self.normal

    @property
    def spacing(self) -> Array:
        """Between columns, rows and slices. For slices it is the median."""
        steps = self.column_step, self.row_step, np.median(np.diff(self.heights))
        return np.array([np.linalg.norm(step) for step in steps])

    @property
    def tilt_degrees(self) -> float:
        return float(np.degrees(np.arccos(min(1.0, self.normal[2]))))

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The lowest and highest voxel centres along each patient axis."""
        rows, columns = self.slice_shape
        ends = itertools.product((0, rows - 1), (0, columns - 1))
        edges = [self.origins + r * self.row_step + c * self.column_step for r, c in ends]
        corners = np.concatenate(edges)
        return corners.min(0), corners.max(0)

    def index(self, positions: Array) -> Array:
        """Fractional (slice, row, column) indices of patient positions of any shape (..., 3)."""
        slices = _extrapolate(positions @ self.normal, self.heights, np.arange(len(self.heights)))
        to_pixels = self._to_pixels
        shifts = [np.interp(slices, np.arange(len(s)), s) for s in (self.origins @ to_pixels).T]
        return np.concatenate([slices[..., None], positions @ to_pixels - np.stack(shifts, -1)], -1)

    def covers(self, positions: Array) -> Array:
        return self._holds(self.index(positions))

    def nearest_slice(self, position: Array) -> int:
        return int(np.abs(self.heights - position @ self.normal).argmin())

    def on_nearest_slice(self, position: Array) -> Array:
        """The point straight above or below that lies in an acquired slice."""
        distance = self.heights[self.nearest_slice(position)] - position @ self.normal
        return position + np.array([0, 0, distance / self.normal[2]])

    def source_of(self, position: Array) -> tuple[SourceImage, int, int]:
        """The source image nearest to a patient position, and the row and column in it."""
        nearest = self.nearest_slice(position)
        row, column = np.rint((position - self.origins[nearest]) @ self._to_pixels)
        return self.sources[nearest], int(row), int(column)

    def has_its_own_number(self, source: SourceImage) -> bool:
        """Some scanners give every image the same number, which sends a reader to the wrong one."""
        alike = (each for each in self.sources if each.instance_number == source.instance_number)
        return len({each.sop_instance_uid for each in alike}) == 1

    def sample(self, positions: Array, outside: float = AIR_HU) -> Array:
        """The linearly interpolated HU at patient positions of any shape (..., 3)."""
        index = np.round(self.index(positions), 4).reshape(-1, 3)
        values = np.full(len(index), outside, np.float32)
        inside = self._holds(index)
        values[inside] = at_points(self.decode, index[inside].clip(0, self._last_index))
        return values.reshape(positions.shape[:-1])

    def sample_lattice(self, x: Array, y: Array, z: Array, outside: float = AIR_HU) -> Array:
        """Like `sample`, at every combination of these coordinates. The result is (z, y, x)."""
        if not self._is_square:
            return self.sample(np.stack(np.meshgrid(z, y, x, indexing="ij")[::-1], -1), outside)
        inside, lines = [], []
        for axis, (line, last) in enumerate(zip((z, y, x), self._last_index, strict=True)):
            positions = np.tile(np.array([x[0], y[0], z[0]], float), (len(line), 1))
            positions[:, 2 - axis] = line
            index = np.round(self.index(positions)[:, axis], 4)
            inside.append((index >= -EDGE) & (index <= last + EDGE))
            lines.append(index[inside[-1]].clip(0, last))
        values = np.full((len(z), len(y), len(x)), outside, np.float32)
        if all(map(len, lines)):
            values[np.ix_(*inside)] = on_lattice(self.decode, *lines)
        return values

    def resample(self, spacing: Array, outside: float = AIR_HU) -> Grid:
        """The whole scan on a regular grid along the patient's axes."""
        low, high = self.bounds
        shape = np.floor((high - low) / spacing + 1e-3).astype(int)[::-1] + 1
        grid = Grid(np.empty(shape, np.float32), low, np.asarray(spacing, float))
        coarse = self.averaged_to(min(spacing[:2])).thinned_to(spacing[2])
        x = low[0] + np.arange(shape[2]) * grid.spacing[0]
        y = low[1] + np.arange(shape[1]) * grid.spacing[1]
        for first in range(0, shape[0], 64):
            slab = grid.values[first : first + 64]
            z = low[2] + first * grid.spacing[2] + np.arange(len(slab)) * grid.spacing[2]
            slab[:] = coarse.sample_lattice(x, y, z, outside)
        return grid

    def averaged_to(self, pixel_mm: float) -> Self:
        """A copy with pixels averaged in blocks of up to `pixel_mm`, which prevents aliasing."""
        down = _block_size(pixel_mm, self.row_step, self.slice_shape[0])
        across = _block_size(pixel_mm, self.column_step, self.slice_shape[1])
        rows, columns = self.slice_shape[0] // down, self.slice_shape[1] // across

        def decode(k: int) -> Array:
            pixels = self.decode(k)[: rows * down, : columns * across]
            strips = pixels.reshape(rows, down, -1).mean(1)
            return strips.reshape(rows, columns, across).mean(2)

        shift = (down - 1) / 2 * self.row_step + (across - 1) / 2 * self.column_step
        return replace(
            self,
            origins=self.origins + shift,
            row_step=self.row_step * down,
            column_step=self.column_step * across,
            slice_shape=(rows, columns),
            decode=decode,
        )

    def thinned_to(self, gap_mm: float) -> Self:
        """A copy with the fewest slices that leave no new gap wider than `gap_mm`."""
        kept = [0]
        for k in range(1, len(self.heights) - 1):
            if self.heights[k + 1] - self.heights[kept[-1]] > gap_mm + 1e-3:
                kept.append(k)
        kept.append(len(self.heights) - 1)
        return replace(
            self,
            origins=self.origins[kept],
            decode=lambda k: self.decode(kept[k]),
            sources=tuple(self.sources[k] for k in kept) if self.sources else (),
        )

    def thickened_to(self, thickness_mm: float) -> Self:
        """A copy in which each slice is the mean of a slab, like a scanner's thicker slices."""
        reach, decoded = np.gradient(self.heights) / 2, lru_cache(32)(self.decode)

        def decode(k: int) -> Array:
            low, high = self.heights[k] + np.array([-0.5, 0.5]) * thickness_mm
            shares = np.minimum(self.heights + reach, high) - np.maximum(self.heights - reach, low)
            within = np.flatnonzero(shares > 0)
            mean = np.average([decoded(int(j)) for j in within], 0, shares[within])
            return np.asarray(mean, np.float32)

        return replace(self, decode=decode)

    def gaps_between(self, bottom: Array, top: Array) -> Array:
        """The distances between the slices that span two positions."""
        return np.diff(self.heights)[self._spanning(bottom, top)]

    def lacks_slices_between(self, bottom: Array, top: Array) -> bool:
        """A gap is wider than the spacing on both sides. A change of spacing is not a gap."""
        gaps = np.diff(self.heights)
        for k in np.flatnonzero(self._spanning(bottom, top)):
            below, above = gaps[max(0, k - 3) : k], gaps[k + 1 : k + 4]
            sides = [side.min() for side in (below, above) if len(side)]
            if sides and gaps[k] > 1.6 * max(sides):
                return True
        return False

    def _spanning(self, bottom: Array, top: Array) -> Array:
        return (self.heights[1:] > bottom @ self.normal) & (self.heights[:-1] < top @ self.normal)

    @cached_property
    def _is_square(self) -> bool:
        """Whether it is aligned with the patient's axes: x is the column, y the row, z the
        slice."""
        askew = (*self.row_step[[0, 2]], *self.column_step[1:], *np.ptp(self.origins[:, :2], 0))
        return bool(np.abs(askew).max() < 1e-12)

    @cached_property
    def _to_pixels(self) -> Array:
        return np.linalg.pinv(np.stack([self.row_step, self.column_step]))

    @property
    def _last_index(self) -> Array:
        return np.array([len(self.origins), *self.slice_shape]) - 1

    def _holds(self, index: Array) -> Array:
        return np.asarray(((index >= -EDGE) & (index <= self._last_index + EDGE)).all(-1))


def upward_normal(row_step: Array, column_step: Array) -> Array:
    normal = np.cross(row_step, column_step)
    return normal / np.linalg.norm(normal) * (1 if normal[2] >= 0 else -1)


def _block_size(pixel_mm: float, step: Array, pixels: int) -> int:
    return max(1, min(int(pixel_mm / np.linalg.norm(step) + 1e-3), pixels))


def _extrapolate(x: Array, known_x: Array, known_y: Array) -> Array:
    under = np.minimum(x - known_x[0], 0) / (known_x[1] - known_x[0])
    over = np.maximum(x - known_x[-1], 0) / (known_x[-1] - known_x[-2])
    return np.interp(x, known_x, known_y) + under + over
