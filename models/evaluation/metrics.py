"""How well answers and probabilities agree with the truth. A figure that is undefined is None."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from pydantic import BaseModel, computed_field
from scipy import stats

from models.estimates import Estimate, bootstrap, log_losses, mean, proportion
from models.grid import Array

Statistic = Callable[[Array], Array]


class Rates(BaseModel):
    """How well one class is told from the rest."""

    sensitivity: Estimate | None
    specificity: Estimate | None
    ppv: Estimate | None
    npv: Estimate | None
    f1: Estimate | None
    auc: Estimate | None

    @computed_field
    def precision(self) -> Estimate | None:
        return self.ppv

    @computed_field
    def recall(self) -> Estimate | None:
        return self.sensitivity

    @computed_field
    def youden(self) -> float | None:
        if self.sensitivity is None or self.specificity is None:
            return None
        return self.sensitivity.value + self.specificity.value - 1


class ClassifierScores(Rates):
    """Its rates are the positive class's where there are two classes, and else their plain mean."""

    n: int
    accuracy: Estimate
    brier: Estimate | None
    log_loss: Estimate | None
    confusion: list[list[int]]
    """A row for each true class, and a column for each answer."""
    by_class: dict[str, Rates]


def score(
    classes: Sequence[str],
    truth: Array,
    answers: Array,
    probabilities: Array | None,
    positive: int | None,
) -> ClassifierScores:
    """A reader gives answers and no probabilities."""
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (truth, answers), 1)
    each = [
        _OneClass(truth == k, answers == k, None if probabilities is None else probabilities[:, k])
        for k in range(len(classes))
    ]
    by_class = [one.rates() for one in each]
    is_binary = len(classes) == 2 and positive is not None
    rates = by_class[positive or 0] if is_binary else _mean_rates(each, len(truth))
    return ClassifierScores(
        **{name: getattr(rates, name) for name in Rates.model_fields},
        n=len(truth),
        accuracy=proportion(truth == answers),
        brier=None if probabilities is None else mean(_brier(probabilities, truth)),
        log_loss=None if probabilities is None else mean(log_losses(probabilities, truth)),
        confusion=confusion.tolist(),
        by_class=dict(zip(classes, by_class, strict=True)),
    )


def mean_auc(truth: Array, probabilities: Array) -> Estimate | None:
    """Of each class against the rest."""
    return bootstrap(_mean_auc(truth, probabilities), len(truth))


def auc_gain(truth: Array, probabilities: Array, others: Array) -> Estimate | None:
    """In the mean AUC, on the same patients."""
    ours, theirs = _mean_auc(truth, probabilities), _mean_auc(truth, others)
    return bootstrap(lambda samples: ours(samples) - theirs(samples), len(truth))


def paired_gain(is_right: Array, other_is_right: Array) -> Estimate:
    """In accuracy, on the same patients."""
    return mean(is_right.astype(float) - other_is_right)


class _OneClass:
    """One class against the rest. Each statistic takes (samples, n) indices."""

    def __init__(self, actual: Array, called: Array, probabilities: Array | None) -> None:
        self._actual, self._called, self._probabilities = actual, called, probabilities
        self.shares = {
            "sensitivity": (called, actual),
            "specificity": (~called, ~actual),
            "ppv": (actual, called),
            "npv": (~actual, ~called),
        }
        self.takes_part = bool((actual | called).any())

    def rates(self) -> Rates:
        shares = {
            name: proportion(hits[among]) if among.any() else None
            for name, (hits, among) in self.shares.items()
        }
        n = len(self._actual)
        return Rates(**shares, f1=bootstrap(self.f1, n), auc=bootstrap(self.auc, n))

    def share(self, name: str, samples: Array) -> Array:
        hits, among = self.shares[name]
        shares = _ratio((hits & among)[samples].sum(1), among[samples].sum(1))
        if name == "ppv":  # a class that is there and is never called counts against the mean
            shares[np.isnan(shares) & self._actual[samples].any(1)] = 0
        return shares

    def f1(self, samples: Array) -> Array:
        actual, called = self._actual[samples], self._called[samples]
        return _ratio(2 * (actual & called).sum(1), actual.sum(1) + called.sum(1))

    def auc(self, samples: Array) -> Array:
        if self._probabilities is None:
            return np.full(len(samples), np.nan)
        actual = self._actual[samples]
        ranks = stats.rankdata(self._probabilities[samples], axis=1)
        positives = actual.sum(1)
        wins = (ranks * actual).sum(1) - positives * (positives + 1) / 2
        return _ratio(wins, positives * (actual.shape[1] - positives))


def _mean_rates(each: list[_OneClass], n: int) -> Rates:
    each = [one for one in each if one.takes_part]
    statistics: dict[str, list[Statistic]] = {
        **{name: [partial(one.share, name) for one in each] for name in each[0].shares},
        "f1": [one.f1 for one in each],
        "auc": [one.auc for one in each],
    }
    return Rates(**{name: bootstrap(partial(_mean_over, s), n) for name, s in statistics.items()})


def _mean_auc(truth: Array, probabilities: Array) -> Statistic:
    each = [_OneClass(truth == k, truth == k, column) for k, column in enumerate(probabilities.T)]
    return partial(_mean_over, [one.auc for one in each])


def _mean_over(statistics: Sequence[Statistic], samples: Array) -> Array:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of an all-NaN sample
        return np.nanmean([statistic(samples) for statistic in statistics], axis=0)


def _ratio(part: Array, whole: Array) -> Array:
    return np.where(whole > 0, part / np.maximum(whole, 1), np.nan)


def _brier(probabilities: Array, truth: Array) -> Array:
    """From 0 to 1 for two classes, as is usual, and from 0 to 2 for more."""
    count = probabilities.shape[1]
    return ((probabilities - np.eye(count)[truth]) ** 2).sum(1) / (2 if count == 2 else 1)
