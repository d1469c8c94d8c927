"""Fills the polygons of one plane. A pixel is inside if its centre is."""

from collections.abc import Sequence

import numpy as np

from models.grid import Array
from node.imaging.contours.contour_file import Patch, WorkLimit, box_around

HOLE_SHARE = 0.9
"""A contour is a hole if this share of it lies inside the others. Its edge may stray a little."""
CROSSING_COST = 50
"""Finding where an edge crosses a row takes about as long as filling this many pixels."""
MOST_CROSSINGS = 2_000_000


def filled(corners: Array, shape: tuple[int, int], pixels: WorkLimit) -> Patch | None:
    """`corners` are fractional (row, column). None if no pixel of the image is inside.

    It follows the even-odd rule, so the two sides of a keyhole's channel cancel out. A centre that
    is exactly on an edge counts on one side of the shape only, which keeps the area true.
    scikit-image counts both sides, and tests every pixel against every edge.
    """
    first = np.ceil(corners.min(0)).clip(0, shape).astype(int)
    rows, columns = (np.ceil(corners.max(0)).clip(0, shape).astype(int) - first).tolist()
    if not rows or not columns:
        return None
    start, end = corners - first, np.roll(corners, -1, axis=0) - first
    goes_up = start[:, :1] > end[:, :1]
    start, end = np.where(goes_up, end, start), np.where(goes_up, start, end)
    from_row, to_row = (np.ceil(each[:, 0]).clip(0, rows).astype(int) for each in (start, end))
    counts = to_row - from_row
    WorkLimit(MOST_CROSSINGS, "pixels along one contour").spend(total := int(counts.sum()))
    pixels.spend(rows * columns + CROSSING_COST * total)

    edge = np.repeat(np.arange(len(counts)), counts)
    row = np.arange(total) - (np.cumsum(counts) - counts - from_row)[edge]
    start, along = start[edge], (end - start)[edge]
    crossing = start[:, 1] + (row - start[:, 0]) * along[:, 1] / along[:, 0]
    column = np.ceil(crossing.round(6)).clip(0, columns).astype(int)
    flips = np.zeros((rows, columns + 1), np.uint8)
    np.bitwise_xor.at(flips, (row, column), 1)
    inside = np.bitwise_xor.accumulate(flips, axis=1)[:, :-1].astype(bool)
    return Patch(int(first[0]), int(first[1]), inside) if inside.any() else None


def combined(contours: Sequence[Patch], is_xor: bool, pixels: WorkLimit) -> Patch:
    """A contour inside another is a hole, and one inside a hole is an island.

    Unless the file asks for XOR, contours that only overlap are joined, and a copy is ignored.
    """
    top, left, shape = box_around(contours)
    pixels.spend(shape[0] * shape[1])
    whole = np.zeros(shape, bool)
    if not is_xor:
        distinct = {(e.top, e.left, e.bottom, np.packbits(e.values).tobytes()): e for e in contours}
        contours = sorted(distinct.values(), key=lambda each: -np.count_nonzero(each.values))
    for contour in contours:
        part = whole[contour.within(top, left)]
        if is_xor:
            part ^= contour.values
        else:
            part[contour.values] = part[contour.values].mean() < HOLE_SHARE
    return Patch(top, left, whole)


def overlap(one: Patch, other: Patch, pixels: WorkLimit) -> bool:
    top, left, shape = box_around((one, other))
    pixels.spend(shape[0] * shape[1])
    both = np.zeros(shape, bool)
    both[one.within(top, left)] = one.values
    return bool((both[other.within(top, left)] & other.values).any())
