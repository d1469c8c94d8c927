"""The long and short axis of a mask on one acquired slice."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from handlers.geometry.masks import Mask
from models.grid import Array

TIP_PIXELS = 2.9
POINTED_TIP = 15
"""An end with this many pixels within that depth reaches half a pixel beyond the last centre."""
SMOOTHING_PIXELS = 1.2
LEAST_CONTRAST = 0.1
"""Smoothing leaves each pixel at least this far on its own side of the edge's level, 0.5."""
MARGIN = 2
LINES = 101
"""How many lines at right angles to the long axis are tried."""


@dataclass(frozen=True, eq=False)
class Caliper:
    """A line on one acquired slice."""

    ends: Array
    """Two patient positions, (2, 3)."""

    @property
    def length_mm(self) -> float:
        return float(np.linalg.norm(self.ends[1] - self.ends[0]))


@dataclass(frozen=True, eq=False)
class CrossSection:
    """A mask on the volume's slice `k`, where it must not be empty."""

    mask: Mask
    k: int

    @property
    def long_axis(self) -> Caliper:
        return self._axes[0]

    @property
    def short_axis(self) -> Caliper:
        return self._axes[1]

    @cached_property
    def _axes(self) -> list[Caliper]:
        """In a round shape, the line across may come out as the longer by part of a pixel."""
        return sorted((self.longest, self._across), key=lambda each: -each.length_mm)

    @cached_property
    def longest(self) -> Caliper:
        """Through the two pixels that are farthest apart, and on to the edge.

        Some pixel's centre lies very near a broad, round end, while a pointed end reaches to the
        far side of its last pixel. To add half a pixel to both would make round shapes too long.
        """
        mask, k = self.mask, self.k - self.mask.start[0]
        steps = np.array([mask.volume.row_step, mask.volume.column_step])
        ends = farthest_pair(mask.rim[np.searchsorted(mask.filled_slices, self.k)])
        along = ends[1] - ends[0] if (ends[0] != ends[1]).any() else steps[1]
        along = along / np.linalg.norm(along)
        pixel = np.sqrt(np.linalg.norm(np.cross(*steps)))
        to_far_side = 0.5 / np.abs(along @ np.linalg.pinv(steps)).max()
        reach = np.argwhere(mask.values[k]) @ (steps @ along)
        depths = np.array([reach - reach.min(), reach.max() - reach])
        in_tip = np.count_nonzero(depths < TIP_PIXELS * pixel, axis=1)
        beyond = np.minimum(pixel * (POINTED_TIP / in_tip) ** 1.5 / 2, to_far_side)
        return Caliper(ends + (beyond * (-1, 1))[:, None] * along)

    @property
    def _across(self) -> Caliper:
        """The widest line at right angles to the longest.

        As a reader's would, it may cross a hole or a notch, but it never joins two islands.
        """
        start, end = self.longest.ends
        along = (end - start) / self.longest.length_mm
        axes = np.array([along, np.cross(self.mask.volume.normal, along)])
        lines = (_widest_line((edge - start) @ axes.T) for edge in self._edges)
        return Caliper(start + max(lines, key=lambda ends: np.ptp(ends[:, 1])) @ axes)

    @cached_property
    def _edges(self) -> list[Array]:
        """The closed outer edge of each island, as patient positions.

        The widest line would find the steps of the pixels' staircase. So the edge is smoothed, but
        it still passes between each pixel that is inside and its neighbour that is outside.
        """
        from skimage.measure import find_contours

        k = self.k - self.mask.start[0]
        inside = np.pad(self.mask.values[k], MARGIN)
        inside = scipy.ndimage.binary_fill_holes(inside)
        once = scipy.ndimage.gaussian_filter(inside.astype(float), SMOOTHING_PIXELS)
        # A blur shrinks a curved edge. Taking away a second blur's effect undoes that.
        level = 2 * once - scipy.ndimage.gaussian_filter(once, SMOOTHING_PIXELS)
        level = np.where(
            inside, level.clip(0.5 + LEAST_CONTRAST), level.clip(0, 0.5 - LEAST_CONTRAST)
        )
        edges = find_contours(level, 0.5, fully_connected="high")
        return [self.mask.positions(np.insert(each - MARGIN, 0, k, axis=1)) for each in edges]


def farthest_pair(points: Array) -> Array:
    apart = scipy.spatial.distance.cdist(points, points)
    return points[list(np.unravel_index(apart.argmax(), apart.shape))]


def _widest_line(polygon: Array) -> Array:
    """The ends of the longest line of constant x across a closed polygon of (x, y) points."""
    (x, y), (dx, dy) = polygon[:-1].T, np.diff(polygon, axis=0).T
    at = np.linspace(x.min(), x.max(), LINES + 2)[1:-1]
    share = (at[:, None] - x) / np.where(dx == 0, np.nan, dx)
    crossings = np.where((share >= 0) & (share <= 1), y + share * dy, np.nan)
    low, high = np.nanmin(crossings, axis=1), np.nanmax(crossings, axis=1)
    # Where the sides are parallel, the middle line is the one that a reader would draw.
    widest = np.flatnonzero(high - low >= (high - low).max() - 1e-6)
    best = widest[len(widest) // 2]
    return np.array([[at[best], low[best]], [at[best], high[best]]])
