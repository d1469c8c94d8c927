import numpy as np
import pytest

from models.estimates import proportion
from models.fusion import best_image_weight, fuse
from models.neighbours import KnownPatients, RecordModel, RecordRow
from models.splits import held_out_patients


def test_the_weight_goes_to_the_model_that_is_right():
    right, wrong = np.array([[0.9, 0.1]]), np.array([[0.2, 0.8]])
    assert best_image_weight(right, wrong, np.array([0])) == 0.9
    assert best_image_weight(wrong, right, np.array([0])) == 0.1
    assert fuse(right, wrong, 0.75)[0] == pytest.approx([0.725, 0.275])


def test_neighbours_follow_the_words_and_rule_nothing_out():
    rows = [
        RecordRow(notes="mild hoarseness", age=50, sex="male"),
        RecordRow(notes="stridor and weight loss", sex="female"),
    ]
    model = RecordModel(KnownPatients(rows=rows, classes=[0, 2], class_count=3, neighbours=1))
    (answer,) = model.predict([RecordRow(notes="New STRIDOR.", age=50, sex="male", site="larynx")])
    assert answer == pytest.approx([0.2, 0.2, 0.6])


def test_wilsons_interval_matches_the_published_example():
    estimate = proportion([True] * 81 + [False] * 182)  # Newcombe 1998
    assert (estimate.low, estimate.high) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_a_split_is_stratified_and_ignores_row_order():
    strata = {f"p{n}": n % 4 == 0 for n in range(80)}
    held_out = held_out_patients(strata, 0.2, seed=1)
    assert sorted(strata[patient] for patient in held_out) == [False] * 12 + [True] * 4
    assert held_out == held_out_patients(dict(reversed(strata.items())), 0.2, seed=1)
