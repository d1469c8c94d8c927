"""Turns a model's scores into calibrated probabilities, and into an answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy import optimize, special

from models.estimates import log_loss
from models.grid import Array

TEMPERATURE_SPREAD = 0.7
"""The SD of a prior on log temperature. Without it, a few correct answers would give 0."""


@dataclass(frozen=True)
class Verdict:
    """A model's calibrated probabilities, and the class that it chose."""

    probabilities: Array
    choice: int
    possible: tuple[int, ...]
    """The conformal set: the choice, and other classes too if the answer is indeterminate."""


class Aims(BaseModel):
    """The coverage and the sensitivity that a calibration should reach."""

    model_config = ConfigDict(frozen=True)

    coverage: float = 0.9
    positive: int | None = None
    """The class that must not be missed. Over several frames, its highest probability counts."""
    sensitivity: float | None = None


class Calibration(BaseModel):
    """Temperature scaling, a threshold and conformal sets. The defaults change nothing."""

    positive: int | None = None
    temperature: float = 1.0
    offsets: list[float] | None = None
    """The log of each class's share, for a model that was trained as if the shares were equal."""
    threshold: float | None = None
    """The positive class is chosen from this probability up."""
    positives_seen: int = 0
    """The number of positive patients that the threshold was fitted to."""
    least_possible: float | None = None
    """A class with at least this probability cannot be ruled out."""
    coverage: float | None = None
    """The least share of patients whose set holds the true class."""
    rests_on_few: bool = False
    """There were too few patients for the requested coverage, so the sets are made wider."""

    def by_frame(self, logits: Array) -> Array:
        return np.asarray(special.softmax(logits / self.temperature + (self.offsets or 0), axis=1))

    def probabilities(self, logits: Array) -> Array:
        """Pools logits of (frames, classes) into one answer. A CT or a chart is one frame."""
        frames = self.by_frame(logits)
        pooled = frames.mean(0)
        if self.positive is not None and len(frames) > 1:
            highest = frames[:, self.positive].max()
            pooled[self.positive] = 0
            pooled *= (1 - highest) / max(pooled.sum(), np.finfo(float).tiny)
            pooled[self.positive] = highest
        return pooled

    def verdict(self, logits: Array) -> Verdict:
        probabilities = self.probabilities(logits)
        choice = int(probabilities.argmax())
        if self.positive is not None:
            leads_in_a_frame = self.positive in self.by_frame(logits).argmax(1)
            threshold = 1 if self.threshold is None else self.threshold
            if leads_in_a_frame or probabilities[self.positive] >= threshold:
                choice = self.positive
        return Verdict(
            probabilities, choice, tuple(sorted({choice, *self._conformal_set(probabilities)}))
        )

    def _conformal_set(self, probabilities: Array) -> list[int]:
        if self.least_possible is None or self.coverage is None:
            return []
        reached = np.flatnonzero(probabilities >= self.least_possible).tolist()
        if reached and not self.rests_on_few:
            return reached
        # An empty set would look like a firm answer, so the likeliest classes are added.
        order = np.argsort(-probabilities, kind="stable")
        enough = self.coverage if self.rests_on_few else min(self.least_possible, self.coverage)
        count = np.searchsorted(probabilities[order].cumsum(), enough) + 1
        return reached + order[:count].tolist()

    @classmethod
    def fit(
        cls, logits: Sequence[Array], classes: Array, aims: Aims, offsets: list[float] | None = None
    ) -> "Calibration":
        """Fits the temperature and the threshold to the validation patients."""

        def at(log_temperature: float) -> "Calibration":
            temperature = math.exp(log_temperature)
            return cls(positive=aims.positive, temperature=temperature, offsets=offsets)

        def cost(log_temperature: float) -> float:
            prior = (log_temperature / TEMPERATURE_SPREAD) ** 2 / 2
            return len(classes) * log_loss(at(log_temperature).of_each(logits), classes) + prior

        fitted = at(optimize.minimize_scalar(cost, bounds=(-3, 4)).x)
        if aims.sensitivity is not None and (is_positive := classes == aims.positive).any():
            scores = np.sort(fitted.of_each(logits)[is_positive, aims.positive])
            missed = len(scores) - math.ceil(aims.sensitivity * len(scores) - 1e-9)
            fitted.threshold, fitted.positives_seen = min(0.5, float(scores[missed])), len(scores)
        return fitted

    def with_sets(self, logits: Sequence[Array], classes: Array, coverage: float) -> Self:
        """Adds split conformal prediction, from patients who had no other part in the model.

        With n patients, the coverage can be at most n / (n + 1).
        """
        if not (n := len(classes)):
            return self
        rank = min(n, math.ceil((n + 1) * coverage - 1e-9))
        of_the_truth = np.sort(self.of_each(logits)[np.arange(n), classes])
        promised = min(coverage, n / (n + 1))
        return self.model_copy(
            update={
                "least_possible": float(of_the_truth[n - rank]),
                "coverage": promised,
                "rests_on_few": promised < coverage,
            }
        )

    def of_each(self, logits: Sequence[Array]) -> Array:
        return np.array([self.probabilities(each) for each in logits])


def as_logits(probabilities: Array) -> Array:
    return np.log(probabilities.clip(1e-12))[None]
