"""Paints simple solids into a CT volume."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from models.grid import Array, Grid

Point = Sequence[float]


class Canvas:
    """Shapes are given in a standard neck's millimetres, and painted `scale` times as large."""

    def __init__(
        self, grid: Grid, scale: float, over: tuple[float, float] = (-np.inf, np.inf)
    ) -> None:
        """Only what is now within `over`, in HU, is painted on."""
        self._over = over
        self._values = grid.values
        self._axes = [
            ((grid.origin[axis] + grid.spacing[axis] * np.arange(size)) / scale).astype(np.float32)
            for axis, size in enumerate(grid.values.shape[::-1])
        ]

    def ellipsoid(self, centre: Point, radii: Point, hu: float) -> None:
        box, (x, y, z) = self._near(np.subtract(centre, radii), np.add(centre, radii))
        (cx, cy, cz), (rx, ry, rz) = centre, radii
        reach = np.sqrt(((x - cx) / rx) ** 2 + ((y - cy) / ry) ** 2 + ((z - cz) / rz) ** 2)
        self._paint(box, (reach - 1) * min(radii), hu)

    def tube(self, points: Sequence[Point], radius: float, hu: float, height: float = 0) -> None:
        """Along a line of points; `height` draws it upwards into a plate."""
        for start, end in pairwise(np.array(points, np.float32)):
            low, high = np.minimum(start, end) - radius, np.maximum(start, end) + radius
            box, (x, y, z) = self._near(low, high + np.array([0, 0, height]))
            dx, dy, dz = x - start[0], y - start[1], z - start[2]
            sx, sy, sz = end - start
            along = dx * sx + dy * sy + (0 if height else dz * sz)
            share = (along / (sx**2 + sy**2 + (0 if height else sz**2))).clip(0, 1)
            above = dz - share * sz
            above = above - above.clip(0, height)
            distance = np.sqrt((dx - share * sx) ** 2 + (dy - share * sy) ** 2 + above**2)
            self._paint(box, distance - radius, hu)

    def pair(self, points: Sequence[Point], radius: float, hu: float, height: float = 0) -> None:
        """A tube on the left, and its mirror image on the right."""
        self.tube(points, radius, hu, height)
        self.tube([(-x, y, z) for x, y, z in points], radius, hu, height)

    def _near(self, low: Array, high: Array) -> tuple[tuple[slice, ...], list[Array]]:
        sides = [
            slice(*np.searchsorted(axis, (low[k] - 2, high[k] + 2)))
            for k, axis in enumerate(self._axes)
        ]
        x, y, z = (axis[side] for axis, side in zip(self._axes, sides, strict=True))
        return tuple(sides[::-1]), [x[None, None], y[None, :, None], z[:, None, None]]

    def _paint(self, box: tuple[slice, ...], outside_mm: Array, hu: float) -> None:
        cover = (0.5 - outside_mm / 1.5).clip(0, 1)
        now = self._values[box]
        now += cover * ((self._over[0] < now) & (now < self._over[1])) * (hu - now)
