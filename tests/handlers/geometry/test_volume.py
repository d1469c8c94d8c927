from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from handlers.geometry.images import Orientation, Plane
from handlers.geometry.volume import SourceImage, Volume


def ramp_volume(heights, tilt=0.0, decoded=None):
    """Its value is a linear function of patient position, so every sample has a known answer."""
    axes = Rotation.from_euler("x", tilt, degrees=True).as_matrix()
    origins = np.array([(-20.0, -30.0, z) for z in heights])
    row_step, column_step = axes[:, 1] * 1.5, axes[:, 0] * 1.0
    rows, columns = np.indices((40, 50))

    def decode(k):
        if decoded is not None:
            decoded.append(k)
        return ramp(origins[k] + rows[..., None] * row_step + columns[..., None] * column_step)

    sources = tuple(SourceImage("2", "1", f"1.{k}", k) for k in range(len(heights)))
    return Volume(origins, row_step, column_step, (40, 50), 1.0, decode, sources)


def ramp(positions):
    return (positions @ (1.0, -2.0, 3.0)).astype(np.float32)


@pytest.mark.parametrize("tilt", [0, 18.5, -25])
def test_samples_are_right_under_tilt_and_uneven_gaps(tilt):
    volume = ramp_volume([*range(-60, 0, 2), *range(0, 70, 5)], tilt)
    positions = np.random.default_rng(0).uniform((-12, -20, -20), (20, 10, 20), (500, 3))
    assert volume.sample(positions) == pytest.approx(ramp(positions), abs=0.01)

    grid = volume.resample(np.array([3.5, 3.5, 3.0]), outside=np.nan)
    assert grid.sample(positions) == pytest.approx(ramp(positions), abs=0.05)


def test_any_position_maps_back_to_its_source_pixel():
    volume = ramp_volume(range(0, 60, 3), tilt=15)
    position = volume.origins[7] + 11 * volume.row_step + 23 * volume.column_step
    source, row, column = volume.source_of(position + 0.3)
    assert (source.sop_instance_uid, row, column) == ("1.7", 11, 23)


def test_only_the_slices_touched_are_decoded():
    decoded = []
    volume = ramp_volume(range(100), decoded=decoded)
    volume.sample(np.array([[0, 0, 10.0], [1, 1, 10.0], [0, 0, 50.5]]))
    assert sorted(decoded) == [10, 50, 51]
    decoded.clear()
    volume.sample_lattice(np.zeros(1), np.zeros(1), np.array([50.5, 10.0, 200]))
    assert sorted(decoded) == [10, 50, 51]


@pytest.mark.parametrize("orientation", Orientation)
@pytest.mark.parametrize(("tilt", "way"), [(0, 1), (0, -1), (12, 1)])
def test_a_plane_is_cut_as_its_points_are_sampled(orientation, tilt, way):
    """To the bit: a model knows the scans that it learnt from by a hash of these."""
    rng = np.random.default_rng(0)
    noise = rng.integers(-1000, 3000, (44, 40, 50)).astype(np.float32)
    volume = ramp_volume([*range(-60, 0, 2), *range(0, 70, 5)], tilt)
    volume = replace(volume, decode=noise.__getitem__, column_step=way * volume.column_step)
    for centre in ((-20, 0, 0), (-12.3, 4.5, 61.7), (0, 0, 500)):
        plane = Plane(np.array(centre), 70, orientation)
        expected = volume.sample(plane.positions(56))
        np.testing.assert_array_equal(np.rint(plane.cut_from(volume, 56)), np.rint(expected))


def test_beyond_the_scan_is_not_invented():
    assert np.isnan(
        ramp_volume(range(10)).sample(np.array([[0, 0, 9.7], [99, 0, 5]]), np.nan)
    ).all()


@pytest.mark.parametrize(
    ("heights", "lacks"),
    [
        ([*range(0, 20, 2), *range(20, 60, 5)], False),
        ([z for z in range(60) if z != 30], True),
        ([z for z in range(60) if z not in (30, 32)], True),
        ([z for z in range(60) if z != 55], False),
    ],
)
def test_a_missing_slice_is_told_from_a_change_of_spacing(heights, lacks):
    bottom, top = np.array([0, 0, 10.0]), np.array([0, 0, 45.0])
    assert ramp_volume(heights).lacks_slices_between(bottom, top) == lacks
