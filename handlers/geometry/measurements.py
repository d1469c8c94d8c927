"""The size of a mask, as a radiologist would measure it."""

from dataclasses import dataclass

import numpy as np

from handlers.geometry.calipers import Caliper, CrossSection, farthest_pair
from handlers.geometry.masks import Mask
from models.grid import Array

__all__ = ["Caliper", "Measurements", "measure"]

SLICES_TRIED = 5
"""Calipers are placed only on the slices that are the longest by a quick estimate."""


@dataclass(frozen=True, eq=False)
class Measurements:
    """Positions are LPS millimetres."""

    volume_ml: float
    centre: Array
    key_slice: int
    """The volume's slice that has the longest diameter. Both calipers lie on it."""
    long_axis: Caliper
    short_axis: Caliper
    """The widest line at right angles to the long axis."""
    craniocaudal_mm: float
    is_cut_off: bool
    """It reaches the edge of what was scanned or computed, so it may be larger."""
    greatest_mm: float
    """The greatest dimension in any direction, which is what T and N categories go by."""
    pixel_mm: float
    slice_mm: float
    """The scan's widest steps through it, which limit how exact these sizes are."""


def measure(mask: Mask, computed: Array | None = None) -> Measurements:
    """`computed` is the lowest and highest patient position that a model looked at."""
    sections = [CrossSection(mask, k) for k in _slices_by_length(mask)[:SLICES_TRIED]]
    key = max(sections, key=lambda each: round(each.longest.length_mm, 6))
    craniocaudal = _craniocaudal_mm(mask)
    greatest = max(key.long_axis.length_mm, craniocaudal, _oblique_mm(mask))
    volume, (volume_ml, centre) = mask.volume, volume_and_centre(mask)
    return Measurements(
        volume_ml=volume_ml,
        centre=centre,
        key_slice=key.k,
        long_axis=key.long_axis,
        short_axis=key.short_axis,
        craniocaudal_mm=craniocaudal,
        is_cut_off=_is_cut_off(mask, computed),
        greatest_mm=greatest,
        pixel_mm=float(np.linalg.norm([volume.row_step, volume.column_step], axis=1).max()),
        slice_mm=_widest_gap_mm(mask),
    )


def volume_and_centre(mask: Mask) -> tuple[float, Array]:
    in_rows, in_columns = (np.count_nonzero(mask.values, axis=axis) for axis in (2, 1))
    counts = in_rows.sum(axis=1)
    sums = [each @ np.arange(each.shape[1]) for each in (in_rows, in_columns)]
    middles = np.column_stack([np.arange(len(counts)), *(sums / counts.clip(1))])
    slabs_ml = counts * mask.voxels_ml
    return float(slabs_ml.sum()), np.average(mask.positions(middles), axis=0, weights=slabs_ml)


def _slices_by_length(mask: Mask) -> list[int]:
    """The slices that it is on, the longest first. Of equal ones, the middle comes first."""
    slices = mask.filled_slices
    one_side, other_side = np.split(mask.rim, 2, axis=1)
    lengths = np.linalg.norm(one_side - other_side, axis=2).max(axis=1).round(6)
    return list(map(int, slices[np.lexsort([np.abs(slices - slices.mean()), -lengths])]))


def _craniocaudal_mm(mask: Mask) -> float:
    """Each end lies halfway to the next slice. Tilted slices cut an end more finely than that."""
    volume, z = mask.volume, mask.rim[..., 2]
    gaps = np.diff(volume.heights)[
        np.clip([mask.slices[0] - 1, mask.slices[-1]], 0, len(volume.heights) - 2)
    ]
    slopes = np.ptp(z[[0, -1]], axis=1)
    return float(np.ptp(z) + (gaps / 2 / (1 + (slopes / gaps) ** 2 / 4)).sum())


def _oblique_mm(mask: Mask) -> float:
    """The longest line between the centres of two of its voxels."""
    points = mask.rim.reshape(-1, 3)
    outermost = {int(end) for way in _WAYS for end in _ends(points @ way)}
    return Caliper(farthest_pair(points[list(outermost)])).length_mm


def _ends(reach: Array) -> tuple[np.intp, np.intp]:
    return reach.argmin(), reach.argmax()


def _spread_over_a_hemisphere(count: int) -> Array:
    z, turns = (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.column_stack([*(np.sqrt(1 - z**2) * [np.cos(turns), np.sin(turns)]), z])


_WAYS = _spread_over_a_hemisphere(400)


def _widest_gap_mm(mask: Mask) -> float:
    return float(
        np.diff(mask.volume.heights[max(0, mask.start[0] - 1) : mask.slices.stop + 1]).max()
    )


def _is_cut_off(mask: Mask, computed: Array | None) -> bool:
    volume = mask.volume
    sizes = (len(volume.origins), *volume.slice_shape)
    if any(
        side.start == 0 or side.stop == size for side, size in zip(mask.box, sizes, strict=True)
    ):
        return True
    if computed is None:
        return False
    gap = _widest_gap_mm(mask)
    voxel = np.abs([volume.row_step, volume.column_step, gap * volume.normal]).sum(axis=0)
    points = mask.rim.reshape(-1, 3)
    return bool((points - voxel < computed[0]).any() or (points + voxel > computed[1]).any())
