"""Linear interpolation between slices, which decodes only the slices that it needs.

Indices are fractional, and must lie within the volume. Both functions give the same values.
"""

from collections.abc import Callable

import numpy as np
import scipy

from models.grid import Array
from models.threads import in_threads

Decode = Callable[[int], Array]

SLICES_AT_ONCE = 16


def at_points(decode: Decode, index: Array) -> Array:
    """Interpolates at scattered points. `index` has a slice, a row and a column for each."""
    values = np.empty(len(index), np.float32)
    below = index[:, 0].astype(np.int32)
    order = np.argsort(below, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(below[order])) + 1) if len(index) else []
    decoded: dict[int, Array] = {}

    def slices_of(group: Array) -> range:
        return range(below[group[0]], int(np.ceil(index[group, 0].max())) + 1)

    def interpolate(group: Array) -> None:
        pair = np.stack([decoded[k] for k in slices_of(group)])
        local = index[group] - (below[group[0]], 0, 0)
        values[group] = scipy.ndimage.map_coordinates(
            pair, local.T, np.float32, order=1, mode="nearest"
        )

    for first in range(0, len(groups), SLICES_AT_ONCE):
        some = groups[first : first + SLICES_AT_ONCE]
        needed = {k for group in some for k in slices_of(group)}
        decoded = {k: decoded[k] for k in needed & decoded.keys()}
        new = sorted(needed - decoded.keys())
        decoded |= zip(new, in_threads(decode, new), strict=True)
        in_threads(interpolate, some)
    return values


def on_lattice(decode: Decode, slices: Array, rows: Array, columns: Array) -> Array:
    """Interpolates at every combination of the indices, one axis at a time, which is far faster."""
    needed = np.union1d(np.floor(slices), np.ceil(slices)).astype(int)
    planes = in_threads(lambda k: _along(_along(decode(k), columns, 1), rows, 0), needed.tolist())
    among_needed = np.searchsorted(needed, np.floor(slices)) + slices % 1
    return _along(np.stack(planes), among_needed, 0).astype(np.float32)


def _along(values: Array, index: Array, axis: int) -> Array:
    below = values.take(np.floor(index).astype(int), axis)
    above = values.take(np.ceil(index).astype(int), axis)
    share = (index % 1).reshape(-1, *[1] * (values.ndim - axis - 1))
    return np.asarray(below * (1 - share) + above * share)
