from dataclasses import replace

import needs
import numpy as np
import pytest
from samples import phantom
from shapes import ball, empty_volume, positions

from handlers.geometry.images import Scan
from handlers.geometry.measurements import volume_and_centre
from handlers.geometry.midline import Laterality, Midline
from models.grid import Grid
from models.locator.anatomy import Anatomy, Structure
from node.analysis.exams import exam_in_study
from node.imaging.folders import open_studies
from scripts.midline_accuracy import check, moved

UNLOCATED = Anatomy({}, {})


def where(midline, mask):
    found = midline.laterality(mask, volume_and_centre(mask)[1])
    return found.side, found.crosses


@pytest.mark.parametrize(("turn", "bend", "shift"), [(0, 0, 0), (30, 0, 50), (-25, 12, -40)])
def test_the_midline_follows_the_patient(turn, bend, shift):
    straight = phantom().volume()
    volume = moved(straight, turn, bend, shift)
    midline = Midline(Scan(volume, UNLOCATED))
    for centre, radius, expected in (
        ((16, -45, 70), 6, ("left", False)),
        ((-16, -45, 70), 6, ("right", False)),
        ((-18, 70, 20), 6, ("right", False)),
        ((10, 0, 60), 20, ("left", True)),
        ((10, 0, 60), 10, ("left", None)),
        ((0, -40, 70), 14, ("midline", True)),
    ):
        assert where(midline, replace(ball(straight, centre, radius), volume=volume)) == expected


def test_a_head_may_be_turned_on_a_straight_neck():
    straight = phantom().volume()
    turned, at = moved(straight, 30, 0, 0), positions(straight)
    is_head = straight.heights > 35
    hu = [turned.sample(at[k]) if is_head[k] else straight.decode(k) for k in range(len(at))]
    volume = replace(straight, decode=hu.__getitem__)
    midline = Midline(Scan(volume, UNLOCATED))
    # The chin has swung to the left, so this lies left of the larynx but in the right of the mouth.
    assert where(midline, ball(volume, (12, -48, 85), 5)) == ("right", False)
    assert where(midline, ball(volume, (12, -10, -20), 5)) == ("left", False)


def test_a_displaced_larynx_leaves_its_midline_in_doubt():
    volume = phantom().volume()
    lesion = ball(volume, (9, 0, 0), 4)
    larynx = Structure(Grid(np.ones((10, 5, 5)), np.array([8.0, -8, -18]), np.full(3, 4.0)))
    assert where(Midline(Scan(volume, UNLOCATED)), lesion) == ("left", False)
    assert where(Midline(Scan(volume, Anatomy({"larynx": larynx}, {}))), lesion) == (None, None)


def test_without_bone_the_outline_of_the_body_is_used():
    volume = empty_volume((30, 80, 100), (3, 3), 3)
    x, y, _ = np.moveaxis(positions(volume), -1, 0)
    hu = np.where(np.hypot(x - 60, y) < 60, 40.0, -1000.0)
    midline = Midline(Scan(replace(volume, decode=hu.__getitem__), UNLOCATED))
    assert where(midline, ball(volume, (35, 10, 0), 8)) == ("right", False)


@pytest.mark.parametrize("spread", [0, 600])
def test_air_and_noise_have_no_midline(spread):
    volume = empty_volume((30, 60, 60), (3, 3), 3)
    hu = np.random.default_rng(0).normal(-1000 + 2 * spread, spread, (30, 60, 60))
    midline = Midline(Scan(replace(volume, decode=hu.__getitem__), UNLOCATED))
    assert midline.laterality(ball(volume, (30, 0, 0), 8), np.array([30, 0, 0])) == Laterality()


@pytest.mark.slow
def test_a_real_cord_is_in_the_midline_and_the_parotids_are_not():
    sides, (offsets, _) = check(needs.data("openkbp/validation/pt_201"), turn=25)
    assert [sides[name] for name in ("parotid_left", "parotid_right", "mandible")] == [
        "left",
        "right",
        "midline",
    ]
    assert np.nanpercentile(np.abs(offsets), 90) < 4


@pytest.mark.slow
def test_the_real_neck_has_its_larynx_to_one_side(real_ct, locator):
    with open_studies(real_ct("neck-picker")) as studies:
        scan = exam_in_study(*studies.values(), locator).scan
        centres = np.array([scan.anatomy.whole[name].centre for name in ("larynx", "mandible")])
        (larynx, mandible), doubts = Midline(scan).offsets(centres)
    assert abs(mandible) < 3 and doubts[1] < 6
    assert 5 < -larynx < doubts[0]
