"""The verdict on a test, the baseline and the learning curve, on answers whose worth is known."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

from handlers.kinds.classifier.split_plan import split_plan_for
from handlers.kinds.classifier.verdict import Result, verdict_on
from models.classifier.calibration import Verdict
from models.classifier.model import PredictionSource
from models.classifier.patient import TrainingPatient
from models.evaluation.baseline import Baseline, baseline_answers, facts_of
from models.evaluation.chance import auc_by_luck, expected_auc_by_luck
from models.evaluation.learning_curve import Answers, LearningCurve, Trend, smaller_splits
from models.evaluation.outcomes import PatientOutcome

CLASSES = ["a", "b"]


def as_probabilities(scores):
    return np.stack([special.expit(-scores), special.expit(scores)], axis=1)


def answers(truth, strength, seed=0):
    noise = np.random.default_rng(seed).normal(size=len(truth))
    return as_probabilities(strength * truth + noise)


def cohort(count, years_older=0):
    ages = np.random.default_rng(1).normal(60, 10, count)
    return [
        TrainingPatient(f"p{n}", CLASSES[n % 2], age=age + n % 2 * years_older)
        for n, age in enumerate(ages)
    ]


def truth_of(patients):
    return np.array([CLASSES.index(each.label) for each in patients])


def outcomes_of(patients, probabilities):
    source = PredictionSource.IMAGE
    return [
        PatientOutcome(each, k, 0, source, {source: Verdict(row, row.argmax(), ())}, {}, None)
        for each, k, row in zip(patients, truth_of(patients), probabilities, strict=True)
    ]


@pytest.mark.parametrize(("rare", "common"), [(8, 8), (15, 15), (6, 60)])
def test_luck_is_the_critical_value_of_the_mann_whitney_test(rare, common):
    truth = np.array([1] * rare + [0] * common)
    deviation = np.sqrt((rare + common + 1) / (12 * rare * common))
    expected = 0.5 + stats.norm.ppf(0.975) * deviation
    assert expected_auc_by_luck(truth, False) == pytest.approx(expected, abs=0.02)


def test_cross_validation_on_noise_seldom_beats_luck():
    rng, truth, wins = np.random.default_rng(0), np.arange(60) % 2, 0
    for _ in range(100):
        noise = rng.normal(size=(60, 10))
        found = cross_val_predict(LogisticRegression(), noise, truth, method="predict_proba")
        wins += roc_auc_score(truth, found[:, 1]) > auc_by_luck(truth, found, True)
    assert wins <= 5


def test_answers_at_random_are_nearly_always_no_better_than_chance():
    patients = cohort(30)
    results = Counter(
        verdict_on(outcomes_of(patients, answers(truth_of(patients), 0, seed))).result
        for seed in range(100)
    )
    assert results[Result.CHANCE] >= 95


@pytest.mark.parametrize("labels", ["ab" * 4, "a" * 60 + "b", "a" * 30])
def test_perfect_answers_for_too_few_of_a_class_tell_nothing(labels):
    patients = [TrainingPatient(f"p{n}", label) for n, label in enumerate(labels)]
    verdict = verdict_on(outcomes_of(patients, answers(truth_of(patients), 20)))
    assert verdict.result == Result.TOO_FEW and "cannot tell" in verdict.text


def test_only_a_large_test_rules_a_model_out():
    small, large = (
        verdict_on(outcomes_of(each, answers(truth_of(each), 0)), is_of_training=True)
        for each in (cohort(14), cohort(300))
    )
    assert small.result == large.result == Result.CHANCE
    assert "--folds 5" in small.next_step and "Do not use it" in large.next_step


def test_a_model_that_only_reads_age_is_no_better_than_the_baseline():
    patients = cohort(200, years_older=12)
    plan = split_plan_for(patients, "patient", 5, 0)

    def verdict(probabilities):
        outcomes = outcomes_of(patients, probabilities)
        baseline = Baseline.of(patients, CLASSES, plan.tested, outcomes)
        assert baseline.auc.value == pytest.approx(of_age, abs=0.02)
        return verdict_on(outcomes, baseline, is_cross_validated=True)

    ages = np.array([each.age for each in patients])
    of_age = roc_auc_score(truth_of(patients), ages)
    by_age = verdict(answers(ages - 66, 0.5))
    assert by_age.result == Result.BASELINE and "no better than age alone" in by_age.text
    assert verdict(answers(truth_of(patients), 3)).result == Result.BETTER


def test_the_baseline_learns_only_from_the_training_patients_and_bears_gaps():
    patients = [
        replace(each, age=each.age if n % 3 else None, groups={"site": f"h{n}"} if n % 5 else {})
        for n, each in enumerate(cohort(60, years_older=12))
    ]
    assert facts_of(patients) == ["age", "hospital"]
    split = split_plan_for(patients, "patient", None, 0).final
    spoilt = [each if each.id in split.training else replace(each, label="?") for each in patients]
    one, other = (baseline_answers(each, CLASSES, [split]) for each in (patients, spoilt[::-1]))
    assert one.keys() == split.test
    assert all(np.array_equal(one[each], other[each]) for each in one)
    assert facts_of([replace(each, age=None, groups={"sex": "male"}) for each in patients]) == []


def test_the_curves_cohorts_are_nested_keep_each_class_and_share_the_test():
    patients = [TrainingPatient(f"p{n}", "rare" if n < 4 else "ab"[n % 2]) for n in range(200)]
    strata = {each.id: each.label for each in patients}
    whole = split_plan_for(patients, "patient", None, 0).final
    (quarter,), (half,) = smaller_splits([whole], strata, 0)
    assert quarter.training < half.training < whole.training
    assert quarter.validation < half.validation < whole.validation
    for split, share in ((quarter, 0.25), (half, 0.5)):
        assert split.test == whole.test
        assert len(split.training) == pytest.approx(share * len(whole.training), abs=2)
        for part in (split.training, split.validation):
            assert {strata[each] for each in part} == {"a", "b", "rare"}


@pytest.mark.parametrize(
    ("count", "strengths", "trend"),
    [
        (300, (0.3, 0.8, 2), Trend.RISING),
        (300, (3, 3, 3), Trend.FLAT),
        (60, (0, 1.8, 2), Trend.ROSE),
        (20, (0.5, 0.5, 0.5), Trend.UNCLEAR),
    ],
)
def test_a_curve_claims_only_what_its_intervals_show(count, strengths, trend):
    truth, splits = np.arange(count) % 2, split_plan_for(cohort(20), "patient", None, 0).tested
    sizes = [Answers(splits, truth, answers(truth, each, k)) for k, each in enumerate(strengths)]
    assert LearningCurve.of(sizes).trend == trend
