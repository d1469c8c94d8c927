"""Says in plain words what a classifier's test shows, and what to do next."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np
from pydantic import BaseModel

from models.estimates import Estimate
from models.evaluation.baseline import Baseline
from models.evaluation.chance import (
    CHANCE_AUC,
    TOO_FEW_FROM,
    auc_by_luck,
    expected_auc_by_luck,
)
from models.evaluation.learning_curve import SMALL_GAIN, LearningCurve, Trend
from models.evaluation.metrics import mean_auc
from models.evaluation.outcomes import PatientOutcome

USEFUL_AUC = 0.7
USE_FOLDS = "Add patients, or give --folds 5 so that every patient is tested."
TRENDS = {
    Trend.RISING: "The learning curve is still rising, so more patients are likely to help.",
    Trend.FLAT: "The learning curve is flat, so a few more patients are unlikely to help.",
    Trend.ROSE: "The learning curve rose, but its last step is uncertain: more patients may help.",
    Trend.UNCLEAR: "The learning curve does not show whether more patients would help.",
}


class Result(StrEnum):
    """What a test shows."""

    TOO_FEW = "too_few_to_tell"
    CHANCE = "no_better_than_chance"
    BASELINE = "no_better_than_baseline"
    BETTER = "better"


class ModelVerdict(BaseModel):
    """A test's result, as a code and in words."""

    result: Result
    auc_by_luck: float
    text: str
    next_step: str

    @property
    def is_good(self) -> bool:
        return self.result == Result.BETTER


def verdict_on(
    outcomes: Sequence[PatientOutcome],
    baseline: Baseline | None = None,
    curve: LearningCurve | None = None,
    is_cross_validated: bool = False,
    is_of_training: bool = False,
) -> ModelVerdict:
    answered = [each for each in outcomes if each.source]
    truth = np.array([each.truth for each in answered])
    probabilities = np.array([each.verdict.probabilities for each in answered])
    auc = mean_auc(truth, probabilities)
    luck = auc_by_luck(truth, probabilities, is_cross_validated)
    more = USE_FOLDS if is_of_training and not is_cross_validated else "Test it on more patients."
    if is_cross_validated:
        more = "Add patients, and train again."

    def verdict(result: Result, text: str, next_step: str) -> ModelVerdict:
        return ModelVerdict(result=result, auc_by_luck=luck, text=text, next_step=next_step)

    if auc is None or expected_auc_by_luck(truth, is_cross_validated) > TOO_FEW_FROM:
        text = (
            "This test cannot tell whether the model is better than chance, as its "
            f"{len(answered)} patients include too few of a class."
        )
        return verdict(Result.TOO_FEW, text, more)

    if auc.value <= luck or auc.low <= CHANCE_AUC:
        text = (
            f"In this test, the model is no better than chance: its AUC is {auc.describe()}, and "
            f"luck alone can give {luck:.2f}."
        )
        if auc.high >= USEFUL_AUC:
            step = f"The test is too small to rule out a useful model. {more}"
        else:
            step = "Do not use it. Check the labels, and whether the model's input can show them."
        return verdict(Result.CHANCE, text, step)

    if baseline and baseline.model_gain.low <= 0:
        is_ahead = baseline.model_gain.value >= SMALL_GAIN
        text = (
            f"In this test, the model is better than chance, but "
            f"{'not clearly' if is_ahead else 'no'} better than {named(baseline.facts)} alone: "
            f"{_beside(auc, baseline)}."
        )
        step = more if is_ahead else "Do not use it yet, as it adds nothing to those facts."
        if curve and not is_ahead:
            step = f"{step} {TRENDS[curve.trend]}"
        return verdict(Result.BASELINE, text, step)

    if baseline:
        text = f"than {named(baseline.facts)} alone: {_beside(auc, baseline)}"
        text = f"The model is better than chance, and better {text}."
    else:
        text = f"The model is better than chance: its AUC is {auc.describe()}."
    step = "Judge from its sensitivity and specificity whether it is good enough for your purpose."
    return verdict(Result.BETTER, text, f"{step} {TRENDS[curve.trend]}" if curve else step)


def named(facts: Sequence[str]) -> str:
    """Such as "age, sex and hospital"."""
    return " and ".join(filter(None, (", ".join(facts[:-1]), facts[-1])))


def _beside(auc: Estimate, baseline: Baseline) -> str:
    return f"its AUC is {auc.describe()}, against {baseline.auc.value:.2f}"
