import time

import numpy as np
import pytest
from shapes import KINDS, ball, empty_volume, positions, solid

from handlers.geometry.distances import Surface
from handlers.geometry.lesions import MOST_LESIONS, split_lesions
from handlers.geometry.masks import Mask
from handlers.geometry.measurements import measure

SEEDS = range(40)


def assert_calipers_are_on_the_edge(mask, size):
    """Each end is on the key slice, within a pixel's corner of an inside and an outside pixel."""
    index = mask.volume.index(np.array([*size.long_axis.ends, *size.short_axis.ends]))
    assert index[:, 0] == pytest.approx(size.key_slice, abs=1e-6)
    plane = np.pad(mask.on_slice(size.key_slice), 1)
    for pixels in (np.argwhere(plane) - 1, np.argwhere(~plane) - 1):
        assert np.abs(index[:, None, 1:] - pixels).max(axis=2).min(axis=1).max() <= 1.5
    assert np.abs(index[:, None, 1:] - np.argwhere(plane) + 1).max(axis=2).min(axis=1).max() < 1
    long, short = (np.diff(each.ends, axis=0)[0] for each in (size.long_axis, size.short_axis))
    assert long @ short == pytest.approx(0, abs=1e-6)
    assert 0 < size.short_axis.length_mm <= size.long_axis.length_mm <= size.greatest_mm


@pytest.mark.parametrize("kind", KINDS)
def test_solids_are_measured_within_a_pixel_on_awkward_scans(kind):
    errors = []
    for truth in (solid(kind, seed) for seed in SEEDS):
        size = measure(truth.mask)
        assert_calipers_are_on_the_edge(truth.mask, size)
        assert not size.is_cut_off
        if truth.craniocaudal_mm:
            assert abs(size.craniocaudal_mm - truth.craniocaudal_mm) < truth.gap_mm
            assert np.linalg.norm(size.centre - truth.centre) < truth.pixel_mm / 2
        assert -1.5 < (size.greatest_mm - truth.greatest_mm) / truth.gap_mm < 1
        long, short = size.long_axis.length_mm, size.short_axis.length_mm
        in_pixels = np.array([long - truth.long_mm, short - truth.short_mm]) / truth.pixel_mm
        errors.append([*in_pixels, 100 * (size.volume_ml / truth.volume_ml - 1)])
    bias, worst = np.mean(errors, axis=0), np.abs(errors).max(axis=0)
    print(f"\n{kind}: long, short, volume: mean {bias.round(2)}, worst {worst.round(2)}")
    assert (worst < (1, 1, 3)).all() and (np.abs(bias) < (0.2, 0.2, 0.5)).all()


@pytest.mark.parametrize(("slice_mm", "smallest_mm"), [(1, 10), (3, 25)])
def test_balls_on_clinical_scans(slice_mm, smallest_mm):
    rng, errors = np.random.default_rng(0), []
    for diameter in np.geomspace(smallest_mm, 45, 20):
        shape = (int(diameter / slice_mm) + 5, *[int(2 * diameter) + 10] * 2)
        volume = empty_volume(shape, (0.5, 0.5), slice_mm)
        size = measure(ball(volume, rng.uniform(-0.5, 0.5, 3) * (1, 1, slice_mm), diameter / 2))
        lengths = np.array([size.long_axis.length_mm, size.short_axis.length_mm]) - diameter
        errors.append([*lengths, 100 * (size.volume_ml * 6000 / np.pi / diameter**3 - 1)])
    worst = np.abs(errors).max(axis=0)
    print(f"\n{slice_mm} mm slices: long, short, volume: worst {worst.round(2)}")
    assert (worst < (0.5, 0.5, 3)).all()


def test_any_scatter_of_voxels_has_calipers():
    rng = np.random.default_rng(0)
    for _ in range(150):
        volume = empty_volume((3, 6, 6), rng.uniform(0.4, 2, 2), 2, rng.uniform(-20, 20), 30)
        if mask := Mask.of(volume, rng.random((3, 6, 6)) < rng.choice([0.01, 0.05, 0.4, 1])):
            size = measure(mask)
            assert 0 < size.short_axis.length_mm <= size.long_axis.length_mm <= size.greatest_mm
            assert size.key_slice in mask.filled_slices


def test_a_cylinder_is_shown_on_its_middle_slice():
    volume = empty_volume((21, 30, 30), gaps=2)
    x, y, z = np.moveaxis(positions(volume), -1, 0)
    size = measure(Mask.of(volume, (np.hypot(x, y) < 8) & (np.abs(z) < 15)))
    assert (size.key_slice, size.craniocaudal_mm) == (10, 30)
    assert size.greatest_mm == pytest.approx(np.hypot(16, 30), abs=2)


def test_a_short_axis_does_not_join_two_islands():
    volume = empty_volume((5, 50, 50))
    x, y, z = np.moveaxis(positions(volume), -1, 0)
    long = np.hypot(x / 20, (y + 5) / 3) < 1
    size = measure(Mask.of(volume, (long | (np.hypot(x, y - 8) < 2)) & (z == 0)))
    assert size.short_axis.length_mm == pytest.approx(6, abs=1)


def test_both_axes_are_on_the_slice_with_the_longest_diameter():
    volume = empty_volume((40, 40, 50))
    x, y, z = np.moveaxis(positions(volume), -1, 0)
    tail = (np.abs(x) < 15) & (np.abs(y) < 2) & (z > 8) & (z < 14)
    mask = Mask.of(volume, (np.sqrt(x**2 + y**2 + z**2) < 9) | tail)
    size = measure(mask)
    assert size.short_axis.length_mm < 6 and size.long_axis.length_mm > 29
    assert_calipers_are_on_the_edge(mask, size)


@pytest.mark.parametrize("way", [*np.eye(3), *-np.eye(3)])
def test_what_reaches_an_edge_is_cut_off(way):
    volume, computed = empty_volume((40, 40, 40)), np.array([[-12] * 3, [12] * 3])
    assert measure(ball(volume, 16 * way, 6)).is_cut_off
    assert not measure(ball(volume, 7 * way, 6)).is_cut_off
    assert measure(ball(volume, 7 * way, 6), computed).is_cut_off
    assert not measure(ball(volume, 3 * way, 6), computed).is_cut_off


def test_a_mask_is_split_largest_first_without_its_specks():
    values = np.zeros((20, 40, 40), bool)
    values[2:6, 2:6, 2:6] = values[6:8, 6:8, 6:8] = True  # these meet at a corner
    values[10:15, 20:30, 20:30] = values[18, 2:5, 30:33] = True
    mask = Mask.of(empty_volume(values.shape), values)
    split = split_lesions(mask)
    assert [(each.start, each.values.sum()) for each in split.lesions] == [
        ((10, 20, 20), 500),
        ((2, 2, 2), 72),
    ]
    assert (split.specks, split.surplus) == (1, 0)
    assert len(split_lesions(mask, keeps_specks=True).lesions) == 3


def test_thousands_of_islands_are_counted_quickly():
    values = np.zeros((100, 200, 200), bool)
    values.reshape(20, 5, 40, 5, 40, 5)[:, :4, :, :4, :, :4] = True
    started = time.process_time()
    split = split_lesions(Mask.of(empty_volume(values.shape), values))
    assert (len(split.lesions), split.surplus) == (MOST_LESIONS, 32000 - MOST_LESIONS)
    assert time.process_time() - started < 5


def test_distances_are_between_surfaces():
    rng = np.random.default_rng(0)
    volume = empty_volume((50, 60, 70), (1, 0.8), rng.choice([1, 1.5], 50), tilt=15, turn=20)
    middle = Surface(ball(volume, 0, 8))
    for way in rng.normal(size=(6, 3)):
        other = Surface(ball(volume, 19 * way / np.linalg.norm(way), 5))
        assert middle.distance_mm(other) == other.distance_mm(middle) == pytest.approx(6, abs=1)
    assert middle.distance_mm(Surface(ball(volume, 0, 3))) == 0
    for axis in range(3):
        voxels = [
            Mask(volume, at, np.ones((1, 1, 1), bool))
            for at in ((0, 0, 0), tuple(np.eye(3, dtype=int)[axis]))
        ]
        assert Surface(voxels[0]).distance_mm(Surface(voxels[1])) == 0
