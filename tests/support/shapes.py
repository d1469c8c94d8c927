"""Seeded solids of known size, drawn on the slices of awkward scans."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume

KINDS = ("sphere", "ellipsoid", "box", "ring", "crescent")


def empty_volume(shape, pixel=(1.0, 1.0), gaps=1.0, tilt=0.0, turn=0.0):
    """Centred on the origin. As with a tilted gantry, the couch moves along z."""
    axes = Rotation.from_euler("zx", [turn, tilt], degrees=True).as_matrix().T
    row_step, column_step = axes[1] * pixel[0], axes[0] * pixel[1]
    z = np.cumsum(np.broadcast_to(gaps, shape[0]))
    corner = -(shape[1] - 1) / 2 * row_step - (shape[2] - 1) / 2 * column_step
    origins = corner + (z - (z[0] + z[-1]) / 2)[:, None] * (0, 0, 1)
    air = np.full(shape[1:], -1000, np.float32)
    return Volume(origins, row_step, column_step, shape[1:], float(np.min(gaps)), lambda k: air)


def positions(volume):
    rows, columns = np.indices(volume.slice_shape)[..., None]
    in_plane = rows * volume.row_step + columns * volume.column_step
    return volume.origins[:, None, None].astype(np.float32) + in_plane.astype(np.float32)


def ball(volume, centre, radii):
    return Mask.of(volume, np.linalg.norm((positions(volume) - centre) / radii, axis=-1) < 1)


@dataclass(frozen=True)
class Solid:
    """A mask, and the true size of what it was drawn from."""

    mask: Mask
    centre: np.ndarray
    volume_ml: float
    long_mm: float
    short_mm: float
    craniocaudal_mm: float | None
    greatest_mm: float
    pixel_mm: float
    gap_mm: float


def solid(kind, seed):
    """From 6 to 80 mm long, and from 24 to 48 pixels long, as finer scans suit smaller lesions."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    length = 6 * (80 / 6) ** rng.uniform()
    pixel = length / rng.uniform(24, 48) * np.array([1, rng.uniform(0.7, 1)])[rng.permutation(2)]
    gaps = pixel.max() * rng.uniform(0.7, 1.5) * rng.choice([1, 1, 1.5], 200)
    gaps /= 2 if kind == "ring" else 1  # it is flat, and a volume needs about eight slices
    tilt, across = rng.uniform(-25, 25), np.ceil(1.3 * length / pixel).astype(int)
    gaps = gaps[: np.searchsorted(gaps.cumsum(), 1.7 * length)]
    volume = empty_volume((len(gaps), *across), pixel, gaps, tilt, rng.uniform(0, 360))
    centre = rng.uniform(-1, 1, 3) * pixel.max()
    gantry = Rotation.from_euler("x", tilt, degrees=True)
    inside, truth = _DRAWERS[kind](positions(volume) - centre, length / 2, gantry, rng)
    return Solid(Mask.of(volume, inside), centre, *truth, pixel.max(), gaps.max())


def _sphere(at, r, gantry, rng):
    return np.linalg.norm(at, axis=-1) < r, (4 / 3 * np.pi * r**3 / 1000, *[2 * r] * 4)


def _ellipsoid(at, r, gantry, rng):
    radii = r * np.array([1, *rng.uniform(0.45, 1, 2)])
    to_ball = Rotation.random(rng=rng).as_matrix() / radii
    in_slice = 2 / np.linalg.svd(gantry.as_matrix().T[:2] @ to_ball)[1]
    height = 2 * np.linalg.norm(np.linalg.inv(to_ball)[:, 2])
    truth = 4 / 3 * np.pi * radii.prod() / 1000, in_slice.max(), in_slice.min(), height, 2 * r
    return np.linalg.norm(at @ to_ball, axis=-1) < 1, truth


def _box(at, r, gantry, rng):
    """It stands square to the patient, so tilted slices cut it obliquely."""
    a, b, c = r * np.array([0.8, rng.uniform(0.4, 0.6), rng.uniform(0.6, 0.8)])
    cut = b / gantry.as_matrix()[2, 2]
    long, short = 2 * np.hypot(a, cut), 2 * cut * np.hypot(a, cut) / a
    truth = 8 * a * b * c / 1000, long, short, 2 * c, 2 * np.linalg.norm([a, b, c])
    return (np.abs(at) < (a, b, c)).all(axis=-1), truth


def _ring(at, r, gantry, rng):
    """A torus that lies in the plane of the slices."""
    x, y, z = np.moveaxis(at @ gantry.as_matrix(), -1, 0)
    tube = r * rng.uniform(0.38, 0.45)
    height = 2 * tube + 2 * (r - tube) * np.sin(gantry.magnitude())
    truth = 2 * np.pi**2 * (r - tube) * tube**2 / 1000, 2 * r, 2 * r, height, 2 * r
    return np.hypot(np.hypot(x, y) - (r - tube), z) < tube, truth


def _crescent(at, r, gantry, rng):
    """A spheroid with a notch in one side, like a node's hilum. The notch is off its middle."""
    turned = gantry * Rotation.from_euler("z", rng.uniform(0, 360), degrees=True)
    x, y, z = np.moveaxis(at @ turned.as_matrix() / (r, 0.6 * r, 0.6 * r), -1, 0)
    bite, off = 0.45, np.radians(55)
    is_bitten = np.sqrt((x - np.cos(off)) ** 2 + (y - np.sin(off)) ** 2 + z**2) < bite
    lens = np.pi * bite**3 * (8 - 3 * bite) / 12
    truth = (4 / 3 * np.pi - lens) * 0.36 * r**3 / 1000, 2 * r, 1.2 * r, None, 2 * r
    return (x**2 + y**2 + z**2 < 1) & ~is_bitten, truth


_DRAWERS = dict(zip(KINDS, (_sphere, _ellipsoid, _box, _ring, _crescent), strict=True))
