"""Figures of merit, with 95 % intervals for those that are reported."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy
from pydantic import BaseModel

from models.grid import Array

RESAMPLES = 2000
LEAST_PROBABILITY = 1e-6


class Estimate(BaseModel):
    """A figure with its 95% confidence interval, from `n` patients."""

    value: float
    low: float
    high: float
    n: int

    def interval(self, form: str = ".2f") -> str:
        """Resamples that all agree show that there were too few, not that the value is exact."""
        return "" if self.low == self.high else f"{self.low:{form}} to {self.high:{form}}"

    def describe(self, form: str = ".2f") -> str:
        interval = f"95% CI {self.interval(form)}" if self.interval() else "too few for an interval"
        return f"{self.value:{form}} ({interval}, n={self.n})"


def proportion(outcomes: Sequence[bool] | Array) -> Estimate:
    """With Wilson's interval."""
    hits, n = int(sum(outcomes)), len(outcomes)
    low, high = scipy.stats.binomtest(hits, n).proportion_ci(method="wilson")
    return Estimate(value=hits / n, low=low, high=high, n=n)


def bootstrap(statistic: Callable[[Array], Array], n: int) -> Estimate | None:
    """With a percentile interval. None where it is not defined.

    `statistic` takes (samples, n) indices of patients, and gives a value or NaN for each sample.
    """
    (value,) = statistic(np.arange(n)[None])
    if np.isnan(value):
        return None
    samples = np.random.default_rng(0).integers(n, size=(RESAMPLES, n))
    values = np.concatenate([statistic(part) for part in np.array_split(samples, 10)])
    return from_resamples(value, values, n)


def from_resamples(value: float, resampled: Array, n: int) -> Estimate:
    low, high = np.nanpercentile(resampled, (2.5, 97.5))
    return Estimate(value=value, low=low, high=high, n=n)


def mean(values: Array) -> Estimate:
    return _of_values(np.mean, values)


def median(values: Sequence[float]) -> Estimate:
    return _of_values(np.median, np.asarray(values))


def log_losses(probabilities: Array, classes: Array) -> Array:
    return -np.log(probabilities[np.arange(len(classes)), classes].clip(LEAST_PROBABILITY))


def log_loss(probabilities: Array, classes: Array) -> float:
    return float(log_losses(probabilities, classes).mean())


def _of_values(average: Callable[..., Array], values: Array) -> Estimate:
    estimate = bootstrap(lambda samples: average(values[samples], axis=1), len(values))
    assert estimate is not None
    return estimate
