"""Finds the plane about which a slab of the body is most nearly its own mirror image."""

import itertools
from dataclasses import dataclass

import numpy as np
import scipy

from models.grid import Array, Grid

BODY_HU, BONE_HU = -400, (130, 400)
"""A coarse voxel counts as bone more and more between these two values."""
LEAST_BONE_ML = 5.0
LEAST_BODY_MM2 = 4000.0
"""A slim adult neck has about twice this cross-section."""
REACH_MM = 80.0
"""Tissue farther than this from the body's middle, such as a shoulder, is not compared."""
TURNS, TILTS, SHIFTS_MM = np.arange(-42, 43, 7), (-14, 0, 14), np.arange(-24, 25, 4)
"""The first search. Turns and tilts are in degrees."""
LEAST_LIKENESS = {"bone": 0.55, "body": 0.85}


@dataclass(frozen=True, eq=False)
class MirrorPlane:
    """A plane of symmetry."""

    point: Array
    to_the_left: Array
    """Its unit normal."""
    follows_bone: bool = True
    """If not, only the body's outline placed it."""

    def offsets(self, positions: Array) -> Array:
        """How far each position is to its left, in millimetres."""
        return np.asarray((positions - self.point) @ self.to_the_left)


def mirror_plane(slab: Grid) -> MirrorPlane | None:
    """None if the slab is not symmetrical. Its values are HU, and NaN outside the scan."""
    body = _body(slab.values)
    if body.sum(axis=(1, 2)).max() * np.prod(slab.spacing[:2]) < LEAST_BODY_MM2:
        return None
    middle = slab.position(np.argwhere(body).mean(axis=0))
    bone = np.interp(np.nan_to_num(slab.values), BONE_HU, (0, 1)) * body
    parts = {"body": _Tissue(slab, body, middle)}
    if bone.sum() * slab.voxel_ml >= LEAST_BONE_ML:
        parts["bone"] = _Tissue(slab, bone, middle)
    if not all(each.is_near_the_middle for each in parts.values()):
        return None

    def cost(poses: Array, points: int) -> Array:
        likeness = sum(each.likeness(*_planes(poses, middle), points) for each in parts.values())
        # A round neck is alike about any plane, and is then taken to lie straight.
        return np.asarray(2e-5 * (poses[:, :2] ** 2).sum(axis=1) - likeness)

    poses = np.array(list(itertools.product(TURNS, TILTS, SHIFTS_MM)), float)
    pose = poses[cost(poses, 150).argmin()]
    moves = np.array(list(itertools.product((0, -1, 1), repeat=3))) * (4, 6, 2)
    for scale in (1, 1, 0.5, 0.5, 0.25, 0.125):
        poses = pose + scale * moves
        pose = poses[cost(poses, 600).argmin()]
    points, normals = _planes(pose[None], middle)
    if any(each.likeness(points, normals) < LEAST_LIKENESS[name] for name, each in parts.items()):
        return None
    return MirrorPlane(points[0], normals[0], "bone" in parts)


def _body(hu: Array) -> Array:
    """The largest solid part. An opening first parts it from the couch and a treatment mask."""
    solid = scipy.ndimage.binary_opening(hu > BODY_HU, np.ones((1, 3, 3)))
    parts, count = scipy.ndimage.label(solid)
    if not count:
        return np.asarray(solid)
    sizes = np.bincount(parts.ravel())[1:]
    # Two legs, or two raised arms, are two parts of about the same size.
    return np.isin(parts, 1 + np.flatnonzero(sizes > sizes.max() / 2))


def _planes(poses: Array, middle: Array) -> tuple[Array, Array]:
    """A point on each plane and its normal, from its turn, tilt and shift."""
    turn, tilt = np.radians(poses[:, :2].T)
    normals = np.column_stack([*(np.cos(tilt) * [np.cos(turn), np.sin(turn)]), np.sin(tilt)])
    return middle + poses[:, 2:] * normals, normals


class _Tissue:
    """One kind of tissue in a slab, and a sample of the places where it is."""

    def __init__(self, slab: Grid, share: Array, middle: Array) -> None:
        blurred = scipy.ndimage.gaussian_filter(share.astype(np.float32), (0, 0.7, 0.7))
        self._grid = slab.with_values(np.where(np.isnan(slab.values), np.nan, blurred))
        index = np.random.default_rng(0).permutation(np.argwhere(share > 0.3))
        index = index[np.linalg.norm((slab.position(index) - middle)[:, :2], axis=1) < REACH_MM]
        self._points, self._own = slab.position(index), blurred[tuple(index.T)]
        self.is_near_the_middle = len(index) > 0

    def likeness(self, on_planes: Array, normals: Array, most: int = 3000) -> Array:
        """For each plane, the share of the tissue that meets the same in its mirror image."""
        points, own = self._points[:most], self._own[:most]
        offsets = normals @ points.T - (normals * on_planes).sum(axis=1, keepdims=True)
        mirrored = points - 2 * offsets[..., None] * normals[:, None]
        index = np.moveaxis(self._grid.index(mirrored), -1, 0)
        other = scipy.ndimage.map_coordinates(self._grid.values, index, order=1, cval=np.nan)
        seen = ~np.isnan(other)
        shared = np.where(seen, np.minimum(own, other), 0).sum(axis=1)
        return np.asarray(shared / np.maximum(seen @ own, own.sum() / 2))
