"""The distance between the surfaces of two masks."""

from functools import cached_property

import numpy as np
import scipy

from handlers.geometry.masks import Mask
from models.grid import Array


class Surface:
    """The middle of each face of a mask's voxels that looks out of the mask."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask

    def distance_mm(self, other: "Surface") -> float:
        """The shortest distance. It is 0 if they touch or overlap, or one is inside the other."""
        if self._mask.shared_with(other._mask).any():
            return 0.0
        few, many = sorted((self, other), key=lambda each: len(each._points))
        # A search from afar is slow, unless a near pair is known that most points cannot beat.
        shortest = np.inf
        for stride in (4096, 128, 1):
            found, _ = many._tree.query(few._points[::stride], distance_upper_bound=shortest)
            shortest = min(shortest, found.min())
        return float(shortest)

    @cached_property
    def _tree(self) -> "scipy.spatial.KDTree":
        return scipy.spatial.KDTree(self._points, leafsize=32, balanced_tree=False)

    @cached_property
    def _points(self) -> Array:
        mask, faces = self._mask, []
        last = len(mask.volume.origins) - 1 - mask.start[0]
        for axis, step in enumerate(np.eye(3, dtype=int)):
            changes = np.diff(mask.values, axis=axis, prepend=False, append=False)
            after = np.transpose(np.unravel_index(np.flatnonzero(changes), changes.shape))
            sides = np.array([after - step, after])
            sides[..., 0] = sides[..., 0].clip(-mask.start[0], last)
            faces.append(mask.positions(sides).mean(axis=0))
        return np.concatenate(faces)
