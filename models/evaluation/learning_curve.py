"""How a classifier's AUC on the same test patients grows with the patients that it learns from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np
from pydantic import BaseModel

from models.classifier.model import Classifier
from models.classifier.patient import TrainingPatient
from models.estimates import Estimate
from models.evaluation.metrics import auc_gain, mean_auc
from models.grid import Array
from models.splits import Split, Strata, held_out_patients

SHARES = (0.25, 0.5)
FEWEST_TO_LEARN_FROM = 10
SMALL_GAIN = 0.05
"""In AUC, for twice the patients."""


class Trend(StrEnum):
    """What a curve shows of the use of more patients."""

    RISING = "rising"
    """The last doubling gained."""
    FLAT = "flat"
    """The last doubling cannot have gained much."""
    ROSE = "rose"
    """The whole curve gained, and its last doubling is uncertain."""
    UNCLEAR = "unclear"


class Point(BaseModel):
    """One size of cohort, and the AUC that it gave."""

    patients: int
    """Those that the model learnt from. With folds, the mean."""
    auc: Estimate


@dataclass(frozen=True)
class Answers:
    """What the models of one size said of the test patients."""

    splits: Sequence[Split]
    truth: Array
    probabilities: Array

    def point(self) -> Point:
        auc = mean_auc(self.truth, self.probabilities)
        assert auc is not None, "a curve needs test patients of two classes"
        return Point(patients=round(np.mean([len(s.training) for s in self.splits])), auc=auc)


class LearningCurve(BaseModel):
    """The points run from the fewest patients to all of them. The gains are paired."""

    points: list[Point]
    last_gain: Estimate
    trend: Trend

    @classmethod
    def of(cls, sizes: Sequence[Answers]) -> Self:
        truth, best = sizes[-1].truth, sizes[-1].probabilities
        whole, last = (auc_gain(truth, best, sizes[k].probabilities) for k in (0, -2))
        assert whole and last
        # A large fall is the luck of one training, and no sign of a plateau.
        if last.low > -2 * SMALL_GAIN and last.high < SMALL_GAIN:
            trend = Trend.FLAT
        elif last.low > 0:
            trend = Trend.RISING
        else:
            trend = Trend.ROSE if whole.low > 0 else Trend.UNCLEAR
        return cls(points=[each.point() for each in sizes], last_gain=last, trend=trend)


def smaller_splits(splits: Sequence[Split], strata: Strata, seed: int) -> list[list[Split]]:
    """The splits for each point before the last, smallest first.

    Every part but the test is cut, as in a smaller cohort. It keeps each class, and each size holds
    the patients of the size before it.
    """

    def cut(part: frozenset[str], share: float) -> frozenset[str]:
        return part - held_out_patients({each: strata[each] for each in part}, 1 - share, seed, 0)

    sizes = [
        [
            Split(
                cut(s.training, share), cut(s.validation, share), cut(s.calibration, share), s.test
            )
            for s in splits
        ]
        for share in SHARES
    ]
    return [size for size in sizes if all(len(s.training) >= FEWEST_TO_LEARN_FROM for s in size)]


def forced_answer(model: Classifier, classes: int, patient: TrainingPatient) -> Array:
    """Probabilities even where the model would abstain, so that every point has the same test."""
    verdict = (
        replace(model, out_of_distribution=None).predict(patient.pixels, patient.record).verdict
    )
    return verdict.probabilities if verdict else np.full(classes, 1 / classes)
