"""Traced polygons, filled again by other people's libraries and by both usual rules."""

import numpy as np
import pytest
from matplotlib.path import Path
from scipy import ndimage
from skimage import draw

from handlers.geometry.tracing import polygons_of


def blobs(seed, sigma):
    """Holes, islands in holes, single pixels and pixels that meet at a corner."""
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(37, 45)), sigma) > -0.03


def by_centres(polygons, shape):
    """How many of the polygons hold each pixel's centre."""
    centres = np.indices(shape).reshape(2, -1).T
    return sum(Path(each).contains_points(centres).reshape(shape).astype(int) for each in polygons)


@pytest.mark.parametrize("sigma", [0, 0.7, 2])
@pytest.mark.parametrize("seed", range(6))
def test_polygons_give_back_their_pixels_and_never_overlap(seed, sigma):
    plane = blobs(seed, sigma)
    polygons = polygons_of(plane, 10**6)
    assert np.array_equal(by_centres(polygons, plane.shape), plane)
    rounded = np.zeros_like(plane)
    for each in polygons:
        rounded[draw.polygon(*np.rint(each).T, plane.shape)] = True
    assert np.array_equal(rounded, plane)


def test_a_ring_is_one_polygon_with_the_area_of_its_pixels():
    radius = np.hypot(*(np.indices((61, 61)) - 30))
    ring = (radius < 28) & (radius > 12)
    (polygon,) = polygons_of(ring, 2000)
    rows, columns = polygon.T
    area = abs(rows @ np.roll(columns, 1) - columns @ np.roll(rows, 1)) / 2
    assert area == pytest.approx(ring.sum(), rel=0.005)


def test_a_polygon_with_too_many_points_is_divided():
    plane = blobs(0, 0.7)
    assert max(map(len, polygons_of(plane, 10**6))) > 100
    polygons = polygons_of(plane, 100)
    assert max(map(len, polygons)) <= 100
    assert np.array_equal(by_centres(polygons, plane.shape), plane)


def test_an_empty_slice_has_none():
    assert polygons_of(np.zeros((3, 3), bool), 100) == []
