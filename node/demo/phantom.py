"""A synthetic head and neck with a lesion of known size and side.

The larynx is at the origin; x runs to the patient's left, y to the back and z to the head.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np

from handlers.geometry.volume import Volume
from models.grid import AIR_HU, Array, Grid

FAT, MUSCLE, BRAIN, LESION, THYROID, VESSEL = -90, 50, 32, 120, 180, 220
NODE = 85
CARTILAGE, MARROW, BONE, TOOTH = 260, 380, 900, 1700

DIAMETERS_MM = {"T1": (16, 19), "T2": (26, 33), "T3": (42, 47)}
"""Oropharyngeal T category goes by size, with steps at 2 and 4 cm."""
PLACED = {
    "T4": ((32, -2, 58), (50, 56)),
    "no invasion": ((7, 4, 2), (10, 12)),
    "invasion": ((13, -4, 2), (16, 20)),
    "resectable upfront": ((48, -15, 72), (30, 36)),
    "borderline": ((48, -15, 106), (30, 36)),
}
"""The centre of a left-sided lesion, and its least and greatest diameter.

A T4 reaches the mandible. An invading lesion crosses the thyroid cartilage, and a borderline one
lies above the sigmoid notch.
"""

CAROTID_PATH, CAROTID_RADIUS = [(22, 22, -90), (25, 22, 20), (27, 28, 110)], 3.5
NODES = (((45, 38, 40), 9.5), ((43, 38, 6), 6.5), ((-44, 38, 30), 5.5))
"""The centre and usual radius of each node, for a left-sided lesion."""


class Part(IntEnum):
    """What a phantom's true label map shows."""

    PRIMARY = 1
    NODE = 2
    CAROTID = 3


@dataclass(frozen=True)
class Lesion:
    """The truth about a phantom's lesion."""

    label: str
    side: str
    centre: Array
    diameter_mm: float

    def describe(self) -> str:
        return f"{self.diameter_mm:.0f} mm, {self.side}-sided: {self.label}"


@dataclass(frozen=True)
class Phantom:
    """A synthetic CT, and the lesion in it."""

    ct: Grid
    lesion: Lesion

    def volume(self) -> Volume:
        return Volume.of_grid(self.ct)


Point = Sequence[float]


class Canvas:
    """Paints solids into a CT. Sizes are a standard neck's millimetres, multiplied by `scale`."""

    def __init__(
        self, grid: Grid, scale: float, over: tuple[float, float] = (-np.inf, np.inf)
    ) -> None:
        """Only voxels whose HU is within `over` are painted."""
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
        """Paints a tube through the points. `height` stretches it upwards into a plate."""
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


class Neck:
    """A healthy synthetic neck, to which any lesion can be added."""

    def __init__(self, seed: int, pixel_mm: float = 1.5, slice_mm: float = 3.0) -> None:
        self._rng = rng = np.random.default_rng(seed)
        spacing = np.array([pixel_mm, pixel_mm, slice_mm])
        origin = np.array([-114.0, -108.0, -78.0]) + rng.uniform(-4, 4, 3)
        shape = (np.array([228, 228, 234]) / spacing).astype(int)[::-1]
        self._grid = Grid(np.full(shape, AIR_HU, np.float32), origin, spacing)
        self._scale = rng.uniform(0.94, 1.04)
        body = Canvas(self._grid, self._scale)
        for part in (_soft_tissue, _vessels, _skull, _jaws, _spine, _throat):
            part(body)
        # As in a scanner, finer pixels are noisier.
        self._noise = rng.standard_normal(shape, np.float32) * rng.uniform(7.5, 15) / pixel_mm

    def without_lesion(self) -> Grid:
        return self._scanned(self._grid)

    def with_lesion(self, label: str, side: str) -> Phantom:
        rng = self._rng
        if label in DIAMETERS_MM:
            diameter = rng.uniform(*DIAMETERS_MM[label])
            place = np.array([11 + 0.42 * diameter, rng.uniform(-6, 3), rng.uniform(52, 68)])
        else:
            diameter = rng.uniform(*PLACED[label][1])
            place = PLACED[label][0] + rng.uniform(-1.5, 1.5, 3)
        centre = place * (1 if side == "left" else -1, 1, 1) * self._scale
        grid = self._grid.with_values(self._grid.values.copy())
        # A lesion spares air and bone. It spares cartilage too, unless it is an invading one.
        grows_in = (-200, CARTILAGE + 1 if label == "invasion" else VESSEL + 1)
        hu = LESION + rng.uniform(-8, 8)
        Canvas(grid, 1.0, grows_in).ellipsoid(tuple(centre), (diameter / 2,) * 3, hu)
        return Phantom(self._scanned(grid), Lesion(label, side, centre, diameter))

    def with_nodes(self, label: str, side: str) -> tuple[Phantom, Array]:
        """An oropharyngeal lesion and three nodes, with the true `Part` of each voxel."""
        phantom = self.with_lesion(label, side)
        lesion, spared = phantom.lesion, self._grid.values
        parts = np.zeros(spared.shape, np.uint8)
        Canvas(solid := self._blank(), self._scale).pair(CAROTID_PATH, CAROTID_RADIUS, 1)
        parts[solid.values > 0.5] = Part.CAROTID
        radii = (lesion.diameter_mm / 2,) * 3
        Canvas(solid := self._blank(), 1.0).ellipsoid(tuple(lesion.centre), radii, 1)
        # The mandible would cut the lesion in two, so the lesion ends there.
        x = self._grid.origin[0] + self._grid.spacing[0] * np.arange(spared.shape[2])
        is_medial = np.abs(x) < 43 * self._scale
        hu = np.where(is_medial, phantom.ct.values, (spared + self._noise).clip(-1024))
        parts[(solid.values > 0.5) & is_medial & (spared > -200) & (spared <= VESSEL)] = (
            Part.PRIMARY
        )
        nodes = Canvas(solid := self._blank(), self._scale)
        for (lateral, y, z), radius in NODES:
            size = radius * self._rng.uniform(0.9, 1.1) * np.array([0.85, 1.1, 1.4])
            nodes.ellipsoid((lateral if side == "left" else -lateral, y, z), tuple(size), 1)
        cover = solid.values * ((spared > -200) & (spared < LESION) & (parts == 0))
        parts[cover > 0.5] = Part.NODE
        hu = np.rint(hu + cover * (NODE - spared)).astype(np.int16)
        return Phantom(phantom.ct.with_values(hu), lesion), parts

    def _scanned(self, grid: Grid) -> Grid:
        return grid.with_values(np.rint(grid.values + self._noise).clip(-1024).astype(np.int16))

    def _blank(self) -> Grid:
        return self._grid.with_values(np.zeros(self._grid.values.shape, np.float32))


def _soft_tissue(body: Canvas) -> None:
    for inset, hu in ((0, MUSCLE), (2, FAT), (7, MUSCLE)):  # skin, fat, and what lies beneath
        for centre, radii in (
            ((0, 33, 10), (60, 60, 170)),
            ((0, 45, -105), (190, 80, 72)),
            ((0, 12, 150), (78, 98, 95)),
            ((0, -18, 78), (70, 68, 62)),
        ):
            body.ellipsoid(centre, np.subtract(radii, inset).tolist(), hu)
    body.ellipsoid((0, -76, 116), (14, 16, 24), MUSCLE)
    body.pair([(34, 38, -60), (30, 26, 0), (30, 24, 60), (27, 14, 100)], 14, FAT)
    body.pair([(18, 8, -60), (42, 18, 0), (47, 42, 90)], 9, MUSCLE)
    body.pair([(20, 68, -50), (19, 68, 70)], 15, FAT)
    body.pair([(20, 68, -50), (19, 68, 70)], 12.5, MUSCLE)
    body.pair([(58, 52, -98), (66, 52, -140)], 32, -850)


def _vessels(body: Canvas) -> None:
    body.pair(CAROTID_PATH, CAROTID_RADIUS, VESSEL)
    body.pair([(33, 20, -90), (36, 27, 20), (37, 33, 110)], 5.5, VESSEL - 30)


def _skull(body: Canvas) -> None:
    body.ellipsoid((0, 18, 172), (68, 86, 62), BONE)
    body.ellipsoid((0, 18, 173), (62, 80, 56), BRAIN)
    body.pair([(12, 14, 122), (52, 32, 122), (55, 36, 106)], 8, 600)
    body.pair([(44, -50, 122), (60, -26, 126), (60, 4, 127)], 4, BONE)
    body.pair([(25, -42, 112), (25, -42, 122)], 17, 600)
    body.pair([(25, -42, 112), (25, -42, 122)], 14.5, AIR_HU)
    body.pair([(5, -78, 104), (5, 0, 104)], 3, AIR_HU, height=24)


def _jaws(body: Canvas) -> None:
    arch = [(0, -64, 38), (15, -59, 38), (29, -39, 43), (39, -16, 49), (45, 5, 56)]
    body.pair(arch, 5.5, BONE + 200, height=15)
    body.pair(arch, 2.5, MARROW + 100, height=15)
    body.pair([(41, -18, 62), (47, 6, 62)], 3.8, BONE + 100, height=38)
    body.pair([(47, 5, 98), (50, 10, 117)], 5.5, BONE)
    body.pair([(43, -17, 98), (45, -19, 112)], 3, BONE)
    teeth = [(0, -66), (14, -61), (23, -46), (28, -26)]
    body.pair([(x, y, 63 - (-66 - y) / 6) for x, y in teeth], 3.5, TOOTH, height=14)
    body.pair([(x, y, 86 - (-66 - y) / 8) for x, y in teeth], 5, 700, height=6)
    body.ellipsoid((0, -38, 96), (24, 28, 3), 700)


def _spine(body: Canvas) -> None:
    for z in range(-86, 100, 18):
        y = 34 + 0.002 * min(z - 15, 0) ** 2
        ring = [(10, y + 4, z), (18, y + 12, z), (13, y + 21, z), (0, y + 27, z)]
        body.pair(ring, 3.8, 600, height=5)
        body.tube([(0, y + 27, z), (0, y + 40, z - 5)], 3.5, 520, height=3)
        body.ellipsoid((0, y, z + 2), (13, 9.5, 9.5), 650)
        body.ellipsoid((0, y, z + 2), (10.5, 7, 7.5), MARROW)


def _throat(body: Canvas) -> None:
    body.pair([(0, -17, -8), (17, 2, -6), (21, 14, -4)], 2, CARTILAGE, height=20)
    body.tube([(0, 3, -20), (0, 4, -16)], 12.5, CARTILAGE)
    body.pair([(0, -17, 30), (13, -11, 31), (20, 12, 36)], 3, 550, height=2)
    body.pair([(16, 6, -44), (18, 10, -26)], 7, THYROID)
    body.tube([(0, 24, -110), (0, 7, -40), (0, 2, -19)], 8.5, AIR_HU)
    body.ellipsoid((0, -2, -3), (4, 11, 16), AIR_HU)
    body.tube([(0, 0, 12), (0, 6, 30), (0, 10, 60), (0, 10, 106)], 8, AIR_HU)
    body.pair([(13, 11, 10), (9, 11, 36), (4, 11, 60)], 4.5, AIR_HU)
