"""The patient's midline, found level by level, as a neck may be bent and a head turned."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from handlers.geometry.images import Scan
from handlers.geometry.masks import Mask
from handlers.geometry.symmetry import MirrorPlane, mirror_plane
from models.grid import Array, Grid

LEFT, RIGHT, MIDLINE = "left", "right", "midline"
VOXEL_MM, LEVEL_MM = 3.0, 21.0
"""A plane is found at each level, from the slab that reaches to the levels above and below."""
WIDEST_MM = 510.0
DOUBT_MM, DOUBT_WITHOUT_BONE_MM, MOST_DOUBT_MM = 3.0, 6.0, 8.0
"""How far the midline may be from a plane. With more doubt, nothing is called midline."""
CENTRAL = 0.15
"""A structure is in the midline if its centre is within this share of its width."""


@dataclass(frozen=True)
class Laterality:
    """Where a structure lies. A field is None if it is in doubt."""

    side: str | None = None
    crosses: bool | None = None
    lesser_reach_mm: float = 0.0
    """How far it certainly extends on both sides."""


class Midline:
    """One scan's midline. A level is worked out only when it is needed."""

    def __init__(self, scan: Scan) -> None:
        volume, self._larynx = scan.volume, scan.anatomy.whole.get("larynx")
        # Levels follow the slices, or the slabs at the ends of a tilted scan would be wedges.
        back = np.cross(volume.normal, (1, 0, 0))
        back = back / np.linalg.norm(back)
        self._axes = axes = np.column_stack([np.cross(back, volume.normal), back, volume.normal])
        upright = replace(
            volume,
            origins=volume.origins @ axes,
            row_step=volume.row_step @ axes,
            column_step=volume.column_step @ axes,
        )
        self._coarse = upright.averaged_to(VOXEL_MM).thinned_to(VOXEL_MM)
        self._plane_at = lru_cache(None)(self._find_plane)
        self._layer = lru_cache(None)(self._read_layer)
        low, high = upright.bounds
        half = np.minimum(high - low, WIDEST_MM) / 2
        start, stop = (low + high) / 2 - half, (low + high) / 2 + half
        self._x, self._y = (np.arange(start[i], stop[i] + 1e-3, VOXEL_MM) for i in (0, 1))

    def laterality(self, mask: Mask, centre: Array) -> Laterality:
        offsets, doubts = self.offsets(mask.rim.reshape(-1, 3))
        (middle,), (doubt,) = self.offsets(centre[None])
        known = ~np.isnan(offsets)
        if np.isnan(middle) or known.mean() < 0.5:
            return Laterality()
        offsets, doubts = offsets[known], doubts[known]
        reach = float(min((offsets - doubts).max(), (-offsets - doubts).max()))
        is_clear = known.all() and ((offsets > doubts).all() or (offsets < -doubts).all())
        crosses = True if reach > 0 else False if is_clear else None
        width = np.ptp(offsets)
        if abs(middle) > max(doubt, CENTRAL * width):
            side = LEFT if middle > 0 else RIGHT
        elif doubt <= MOST_DOUBT_MM and (crosses or abs(middle) <= CENTRAL * width):
            side = MIDLINE
        else:
            side = None
        return Laterality(side, crosses, max(reach, 0.0))

    def offsets(self, positions: Array) -> tuple[Array, Array]:
        """How far each position is to the left, and by how much that may be wrong. NaN if unknown.

        It takes the planes of two levels, those on each side or else the next two. The more they
        differ at the position, the greater is the doubt.
        """
        positions = positions @ self._axes
        offsets, doubts = np.full((2, len(positions)), np.nan)
        below, share = np.divmod(positions[:, 2] / LEVEL_MM, 1)
        for level in np.unique(below):
            here = below == level
            for first in (level, level - 1, level + 1):
                lower, upper = self._plane_at(int(first)), self._plane_at(int(first) + 1)
                if lower and upper:
                    one, other = (plane.offsets(positions[here]) for plane, _ in (lower, upper))
                    offsets[here] = one + (share[here] + level - first).clip(0, 1) * (other - one)
                    doubt = max(lower[1], upper[1]) + (0 if first == level else DOUBT_MM)
                    doubts[here] = doubt + np.abs(other - one) / 2
                    break
        return offsets, doubts

    def _find_plane(self, level: int) -> tuple[MirrorPlane, float] | None:
        """The plane, and the doubt about it."""
        hu = np.concatenate([self._layer(level - 1), self._layer(level)])
        origin = np.array([self._x[0], self._y[0], (level - 1) * LEVEL_MM + VOXEL_MM / 2])
        if not (plane := mirror_plane(Grid(hu, origin, np.full(3, VOXEL_MM)))):
            return None
        doubt = DOUBT_MM if plane.follows_bone else DOUBT_WITHOUT_BONE_MM
        # A tumour can push the larynx aside, and then the bones do not show its midline.
        if self._larynx:
            larynx = self._larynx.voxels @ self._axes
            if larynx[:, 2].min() <= level * LEVEL_MM <= larynx[:, 2].max():
                doubt = max(doubt, abs(float(plane.offsets(larynx).mean())) + DOUBT_MM / 2)
        return plane, doubt

    def _read_layer(self, level: int) -> Array:
        """The HU between this level and the next."""
        z = level * LEVEL_MM + np.arange(VOXEL_MM / 2, LEVEL_MM, VOXEL_MM)
        return self._coarse.sample_lattice(self._x, self._y, z, np.nan)
