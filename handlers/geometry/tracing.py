"""Traces the pixels of one slice as closed polygons, for a radiotherapy structure set."""

import numpy as np
from skimage.measure import find_contours

from models.grid import Array

LEVEL = 0.52
"""A polygon runs a fiftieth of a pixel inside the pixels' edges.

Some readers test each pixel's centre, and others round each point to a pixel and fill up to it.
Both then get the mask back exactly.
"""
Point = tuple[float, float]


def polygons_of(plane: Array, most_points: int) -> list[Array]:
    """Each is (points, 2), as rows and columns. None overlaps another.

    A hole is joined to the polygon around it by a channel of no width (DICOM's keyhole method),
    since not every reader takes a polygon inside another for a hole.
    """
    padded = np.pad(plane, 1)
    polygons = [_corners(np.array(each)) - 1 for each in _with_keyholes(padded)]
    if all(len(each) <= most_points for each in polygons):
        return polygons
    half = len(plane) // 2
    lower = polygons_of(plane[half:], most_points)
    return [
        *polygons_of(plane[:half], most_points),
        *(each + np.array([half, 0]) for each in lower),
    ]


def _with_keyholes(padded: Array) -> list[list[Point]]:
    traced = find_contours(padded.astype(float), LEVEL)
    rings = [[(row, column) for row, column in each[:-1].round(2).tolist()] for each in traced]
    ring_with = {point: ring for ring in rings for point in ring}
    outer = []
    # A hole is joined to the next ring above it, so the lowest is taken first.
    for ring in sorted(rings, key=min, reverse=True):
        top = min(ring)
        row, column = int(top[0]), int(top[1])
        if not padded[row, column]:
            outer.append(ring)
            continue
        while padded[row - 1, column]:
            row -= 1
        mouth = round(row - 1 + LEVEL, 2), float(column)
        bend = (top[0] + mouth[0]) / 2, column + 0.25  # keeps the channel off the pixels' centres
        above, start = ring_with[mouth], ring.index(top)
        at = above.index(mouth)
        above[at:at] = [mouth, bend, *ring[start:], *ring[:start], top, bend]
    return outer


def _corners(ring: Array) -> Array:
    """Without the points that lie on a straight line between their neighbours."""
    before, after = ring - np.roll(ring, 1, 0), np.roll(ring, -1, 0) - ring
    turn = before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]
    return ring[(np.abs(turn) > 1e-9) | ((before * after).sum(1) < 0)]
