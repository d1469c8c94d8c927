"""Figures of merit, with 95 % intervals for those that are reported."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy import stats

from models.grid import Array


class Estimate(BaseModel):
    value: float
    low: float
    high: float
    n: int

    def describe(self, form: str = ".2f") -> str:
        return f"{self.value:{form}} (95% CI {self.low:{form}} to {self.high:{form}}, n={self.n})"


def proportion(outcomes: Sequence[bool]) -> Estimate:
    """With Wilson's interval."""
    hits, n = int(sum(outcomes)), len(outcomes)
    low, high = stats.binomtest(hits, n).proportion_ci(method="wilson")
    return Estimate(value=hits / n, low=low, high=high, n=n)


def median(values: Sequence[float]) -> Estimate:
    """With a percentile bootstrap interval."""
    resampled = np.random.default_rng(0).choice(values, (2000, len(values)))
    low, high = np.percentile(np.median(resampled, axis=1), (2.5, 97.5))
    return Estimate(value=float(np.median(values)), low=low, high=high, n=len(values))


def log_loss(probabilities: Array, classes: Array) -> float:
    return float(-np.log(probabilities[np.arange(len(classes)), classes].clip(1e-6)).mean())
