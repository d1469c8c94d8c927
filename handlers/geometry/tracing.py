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
    polygons = [np.array(each) - 1 for each in _with_keyholes(padded)]
    if all(len(each) <= most_points for each in polygons):
        return polygons
    if plane.shape[1] > len(plane):  # the longer side is the one to halve
        return [each[:, ::-1] for each in polygons_of(plane.T, most_points)]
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
        # It passes just beside each pixel's centre, where no reader can be in doubt.
        channel = [(float(each), column + 0.25) for each in range(row, int(top[0]) + 1)]
        above, start = ring_with[mouth], ring.index(top)
        at = above.index(mouth)
        above[at:at] = [mouth, *channel, *ring[start:], *ring[:start], top, *channel[::-1]]
    return outer
