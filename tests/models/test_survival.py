"""The survival model and its metrics, on simulated patients whose truth is known."""

import numpy as np
import pytest
from lifelines.utils import concordance_index
from sklearn.isotonic import isotonic_regression

from models.estimates import Estimate
from models.survival import metrics
from models.survival.calibration import CalibrationGroup, calibration_fault
from models.survival.cox import Cox
from models.survival.explanation import main_factors, rules_in
from models.survival.fitting import SurvivalRecipe, fit_network
from models.survival.inputs import Encoder, Input
from models.survival.model import COX, ENSEMBLE, FUZZY, SurvivalModel, never_rising
from models.survival.networks import FuzzyNet
from models.survival.outcomes import YEAR_ENDS, Outcomes, class_probabilities
from models.survival.recalibration import hazard_ratio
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
    assert main_factors(model, {"x": 2.0, "t": ("a",)}, ["x", "t"])["x"] < -0.1
    assert sum(rule.strength for rule in rules_in(model, rows)) == pytest.approx(1, abs=1e-4)


def test_the_ordering_is_isotonic_regression():
    random = np.random.default_rng(0)
    values, weights = random.uniform(size=(50, 6)), random.uniform(0.01, 1, (50, 6))
    expected = [
        isotonic_regression(each, sample_weight=weight, increasing=False)
        for each, weight in zip(values, weights, strict=True)
    ]
    assert never_rising(values, weights) == pytest.approx(np.array(expected))


def test_a_model_that_learnt_the_wrong_order_does_not_give_it():
    rows, _, t = cohort(600)
    outcomes, _ = simulated(np.array([0, 1, -1])[t].astype(float))
    model = SurvivalModel.fit(INPUTS, rows, outcomes, QUICK, False)
    curves = model.curves([{"x": 0.0, "t": (level,)} for level in "abc"])
    assert curves[COX][2, -1] > curves[COX][1, -1] + 0.2
    assert (np.diff(curves[ENSEMBLE], axis=0) <= 1e-12).all()


def test_recalibration_finds_a_known_hazard_ratio():
    _, x, _ = cohort(4000)
    outcomes, truth = simulated(x - 0.5)
    assert hazard_ratio(truth**2, outcomes) == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize(
    ("predicted", "low", "high", "is_acceptable"),
    [
        (0.74, 0.68, 0.72, True),
        (0.62, 0.66, 0.74, False),
        (0.62, 0.6, 0.8, True),
        (0.55, 0.4, 0.9, False),
    ],
)
def test_acceptable_calibration(predicted, low, high, is_acceptable):
    observed = Estimate(value=0.7, low=low, high=high, n=100)
    groups = [
        CalibrationGroup(years=y, predicted=predicted, observed=observed, followed=30)
        for y in (2, 5)
    ]
    assert (not calibration_fault(groups)) == is_acceptable
    assert calibration_fault(groups[:1])  # with no follow-up to five years, it cannot pass
    assert calibration_fault([groups[0], groups[1].model_copy(update={"followed": 1})])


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
