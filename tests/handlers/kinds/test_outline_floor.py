"""The floor that a segmenter's figures must reach for an approval."""

from dataclasses import replace

import pytest

from handlers.geometry.agreement import SurfaceDistance
from handlers.kinds.segmenter.figures import StructureFigures
from handlers.kinds.segmenter.scoring import PatientScore
from models.segmenter.settings import Role

GOOD = PatientScore(2, True, True, 0.8, SurfaceDistance(5, 2), 1, 0, 1, 0, False, ())


@pytest.mark.parametrize(
    ("fault", "tolerated", "told"),
    [
        ({"dice": 0.3}, 5, "median Dice"),
        ({"distance": SurfaceDistance(90, 20)}, 5, "surface distance"),
        ({"is_wrong_side": True}, 1, "wrong side"),
        ({"outlined": 3, "false": 2}, 5, "are false"),
    ],
)
def test_each_limit_is_enough_to_fail_a_model(fault, tolerated, told):
    def shortfalls(bad):
        scores = [replace(GOOD, **fault)] * bad + [GOOD] * (10 - bad)
        return StructureFigures.of(Role.PRIMARY, scores).shortfalls("GTVp")

    assert not shortfalls(tolerated)
    (only,) = shortfalls(tolerated + 1)
    assert told in only
