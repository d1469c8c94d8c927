"""How well two masks on one CT agree. Tilt and uneven gaps between slices are allowed for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from handlers.geometry.masks import Mask
from models.grid import Array


@dataclass(frozen=True)
class SurfaceDistance:
    """Between the centres of the two masks' outermost voxels, as MONAI measures it."""

    hd95_mm: float
    """The 95th percentile, in whichever direction it is larger."""
    mean_mm: float
    """Over both surfaces together."""


def dice(a: Mask, b: Mask) -> float:
    return 2 * _shared(a, b) / (_shared(a, a) + _shared(b, b))


def share_inside(a: Mask, b: Mask) -> float:
    """The share of `a`'s volume that lies in `b`."""
    return _shared(a, b) / _shared(a, a)


def surface_distance(a: Mask, b: Mask) -> SurfaceDistance:
    of_a, of_b = _surface(a), _surface(b)
    there, _ = scipy.spatial.KDTree(of_b).query(of_a)
    back, _ = scipy.spatial.KDTree(of_a).query(of_b)
    hd95 = max(np.percentile(there, 95), np.percentile(back, 95))
    return SurfaceDistance(float(hd95), float(np.concatenate([there, back]).mean()))


def union(masks: Sequence[Mask]) -> Mask | None:
    if not masks:
        return None
    low = np.min([each.start for each in masks], axis=0)
    high = np.max([np.add(each.start, each.values.shape) for each in masks], axis=0)
    values = np.zeros(high - low, bool)
    for each in masks:
        first = each.start - low
        values[tuple(map(slice, first, first + each.values.shape))] |= each.values
    return Mask.of(masks[0].volume, values, tuple(low))


def _shared(a: Mask, b: Mask) -> float:
    """The volume that is in both, in mL."""
    return float(a.shared_with(b) @ a.voxels_ml)


def _surface(mask: Mask) -> Array:
    edge = mask.values & ~scipy.ndimage.binary_erosion(mask.values)
    return mask.positions(np.argwhere(edge))
