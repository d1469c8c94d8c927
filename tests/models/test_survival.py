"""The survival model and its metrics, on simulated patients whose truth is known."""

import numpy as np
import pytest
from lifelines.utils import concordance_index

from models.survival import metrics
from models.survival.cox import Cox
from models.survival.explanation import explain
from models.survival.fitting import SurvivalRecipe, fit_network
from models.survival.inputs import Encoder, Input
from models.survival.model import COX, ENSEMBLE, FUZZY, SurvivalModel
from models.survival.networks import FuzzyNet
from models.survival.outcomes import YEAR_ENDS, Outcomes, class_probabilities
from models.survival.validation import out_of_fold_curves

QUICK = SurvivalRecipe(members=4, penalties=(1,), epochs=120)
INPUTS = [Input(name="x", kind="number"), Input(name="t", kind="ordered", levels=("a", "b", "c"))]


def simulated(log_hazards, seed=0):
    """Exponential lives, most of them censored; and their true curves."""
    random, monthly = np.random.default_rng(seed), np.exp(log_hazards) / 60
    death, last_seen = random.exponential(1 / monthly), random.uniform(0, 100, len(monthly))
    outcomes = Outcomes(np.minimum(death, last_seen).round(1), death <= last_seen)
    return outcomes, np.exp(-np.outer(monthly, YEAR_ENDS))


def cohort(count):
    random = np.random.default_rng(1)
    x, t = random.normal(size=count), random.integers(3, size=count)
    return [{"x": a, "t": ("abc"[b],)} for a, b in zip(x, t, strict=True)], x, t


def test_the_classes_and_what_a_censored_patient_counts_for():
    outcomes = Outcomes(np.array([12, 12.1, 18, 60, 60, 80]), np.array([1, 1, 0, 1, 0, 1], bool))
    assert outcomes.classes.tolist() == [0, 1, -1, 4, 5, 5]
    assert outcomes.lived[[1, 2, 5]].tolist() == [[1, 0, 0, 0, 0], [1, 0.5, 0, 0, 0], [1] * 5]
    assert class_probabilities(np.array([0.9, 0.7, 0.6, 0.6, 0.5])) == pytest.approx(
        [0.1, 0.2, 0.1, 0, 0.1, 0.5]
    )


def test_both_halves_recover_the_true_curves_under_heavy_censoring():
    x = np.random.default_rng(1).normal(size=(3000, 1)) / 2
    outcomes, truth = simulated(1.5 * x[:, 0] - 0.5)
    network, _ = fit_network(FuzzyNet, x, outcomes, QUICK)
    fuzzy = network.curves(x).mean(dim=0).numpy()
    assert abs(fuzzy - truth).mean() < 0.025
    assert abs(Cox.fit(x, outcomes, 1).curves(x) - truth).mean() < 0.025


def test_the_fuzzy_network_finds_what_cox_cannot_and_explains_it():
    rows, x, _ = cohort(900)
    outcomes, _ = simulated(1.5 * abs(x) - 1.5)
    model = SurvivalModel.fit(INPUTS, rows[:600], outcomes[np.arange(600)], QUICK, False)
    curves, unseen = model.curves(rows[600:]), outcomes[np.arange(600, 900)]
    assert metrics.c_index(curves[FUZZY], unseen).low > metrics.c_index(curves[COX], unseen).high
    explanation = explain(model, {"x": 2.0, "t": ("a",)}, ["x", "t"])
    assert explanation.rules[0].conditions[0] == "x" and explanation.rules[0].risk >= 3
    assert explanation.drivers["x"] < -0.1


def test_a_missing_value_is_the_mean_of_those_it_could_be_at_its_site():
    rows = [{"site": ("north",), "t": (level,)} for level in "aabc" * 5]
    encoder = Encoder.fit(INPUTS[1:], [*rows, *[{"site": ("south",), "t": ("c",)}] * 20])
    asked = [{"site": ("north",)}, {"site": ("north",), "t": ("b", "c")}, {"site": ("south",)}]
    assert (encoder.encode(asked) + encoder.centre).tolist() == [[0.5, 0.25], [1, 0.5], [1, 1]]


def test_no_prediction_depends_on_an_outcome_in_its_own_fold():
    rows, x, _ = cohort(120)
    (outcomes, _), folds = simulated(x), np.arange(120) % 2
    changed = Outcomes(np.where(folds == 0, outcomes.months[::-1], outcomes.months), outcomes.died)
    recipe = QUICK.model_copy(update={"epochs": 5})
    first, second = (
        out_of_fold_curves(INPUTS, rows, each, folds, recipe, lambda _: None)
        for each in (outcomes, changed)
    )
    for name in first:
        assert np.array_equal(first[name][folds == 0], second[name][folds == 0]), name
    assert not np.allclose(first[ENSEMBLE][folds == 1], second[ENSEMBLE][folds == 1])


def test_the_scores_against_lifelines_and_against_what_no_censoring_would_give():
    _, x, t = cohort(1500)
    outcomes, truth = simulated(x.round(1) + t - 1.5)
    scores = metrics.score({ENSEMBLE: truth, COX: truth[::-1]}, outcomes)
    own = scores.models[ENSEMBLE]
    assert own.c_index.value == pytest.approx(
        concordance_index(outcomes.months, truth.sum(1), outcomes.died), abs=1e-5
    )
    expected = (truth * (1 - truth)).mean(axis=0)
    assert own.integrated_brier.value == pytest.approx(
        (expected.sum() - expected[-1] / 2) / 5, abs=0.01
    )
    assert scores.differences[0].c_index.low > 0.2
    assert all(abs(each.predicted - each.observed.value) < 0.07 for each in scores.calibration)
