"""Matches the planes that contours were drawn on with the slices of a CT.

A height is a distance along the planes' normal, and each list of heights is in rising order.
"""

import numpy as np

from models.grid import Array

ON_A_SLICE = 0.25
"""A plane within this share of the spacing from a slice was drawn on that slice."""
SAME_PLANE_MM = 0.15
NEXT_PLANE = 1.5
"""Planes are neighbours up to this many times their spacing. Further apart, there is a gap."""
TIE_MM = 1e-3
"""A slice that is just between two planes always goes to the same side, whatever the rounding."""


def nearest(heights: Array, to: Array) -> Array:
    """For each of `to`, the index of the nearest of `heights`."""
    return np.asarray(np.searchsorted((heights[1:] + heights[:-1]) / 2, to - TIE_MM))


def spacing_at(slices: Array, heights: Array) -> Array:
    """The gap between the two slices that each height lies between."""
    gaps = np.diff(slices)
    return np.asarray(gaps[(np.searchsorted(slices, heights) - 1).clip(0, len(gaps) - 1)])


def least_spacing_at(slices: Array, heights: Array) -> Array:
    """The smaller of the gaps on both sides of the slice that is nearest to each height."""
    gaps, k = np.diff(slices), nearest(slices, heights)
    return np.asarray(np.minimum(gaps[(k - 1).clip(0)], gaps[k.clip(0, len(gaps) - 1)]))


def are_on_slices(slices: Array, heights: Array) -> Array:
    off = np.abs(slices[nearest(slices, heights)] - heights)
    return np.asarray(off <= ON_A_SLICE * least_spacing_at(slices, heights))


def grouped(heights: Array) -> tuple[Array, Array]:
    """The distinct planes among heights in any order, and the plane of each height."""
    order = np.argsort(heights)
    plane_of = np.empty(len(heights), int)
    plane_of[order] = np.cumsum(np.diff(heights[order], prepend=heights.min()) > SAME_PLANE_MM)
    return np.bincount(plane_of, heights) / np.bincount(plane_of), plane_of


def plane_at(planes: Array, thickness: Array, heights: Array) -> Array:
    """The plane whose slab holds each of `heights`, or -1. Neighbouring slabs always meet."""
    gaps = np.diff(planes)
    are_neighbours = gaps <= NEXT_PLANE * np.minimum(thickness[1:], thickness[:-1])
    below = np.where([False, *are_neighbours], np.inf, thickness / 2)
    above = np.where([*are_neighbours, False], np.inf, thickness / 2)
    found = nearest(planes, heights)
    off = heights - TIE_MM - planes[found]
    return np.where((off > -below[found]) & (off <= above[found]), found, -1)
