"""Joins the image model's and the record model's probabilities."""

from enum import StrEnum
from typing import Self

import numpy as np
from pydantic import BaseModel

from models.estimates import log_loss
from models.grid import Array

UNCAST_SHARE = 0.1
"""The weight of the classes that a model did not vote for, so that none gets zero."""
EVEN_PATIENTS = 1
"""A prior of this many patients for each model, so that few patients cannot give 0 or 1."""


class FusionRule(StrEnum):
    """Whether the two models' probabilities are averaged, or the models vote."""

    MEAN = "mean"
    VOTE = "vote"


class Fusion(BaseModel):
    """A rule, with the weight that it gives to the image model."""

    rule: FusionRule
    image_weight: float

    def fuse(self, image: Array, record: Array) -> Array:
        if self.rule == FusionRule.VOTE:
            image, record = _ballot(image), _ballot(record)
        joined = self.image_weight * image + (1 - self.image_weight) * record
        return joined / joined.sum(-1, keepdims=True)

    @classmethod
    def fit(cls, rule: FusionRule, image: Array, record: Array, classes: Array) -> Self:
        """Fits the weight to the validation patients. Neither model can get a weight of zero."""
        if rule == FusionRule.VOTE:
            by_image = int((image.argmax(1) == classes).sum()) + 1
            by_record = int((record.argmax(1) == classes).sum()) + 1
            return cls(rule=rule, image_weight=by_image / (by_image + by_record))

        def misfit(fusion: "Fusion") -> float:
            prior = -EVEN_PATIENTS * np.log(fusion.image_weight * (1 - fusion.image_weight))
            return len(classes) * log_loss(fusion.fuse(image, record), classes) + float(prior)

        tried = (cls(rule=rule, image_weight=tenths / 10) for tenths in range(1, 10))
        return min(tried, key=misfit)


def _ballot(probabilities: Array) -> Array:
    """A vote for the likeliest class, as strong as the voter's confidence."""
    is_chosen = probabilities == probabilities.max(-1, keepdims=True)
    return probabilities * np.where(is_chosen, 1, UNCAST_SHARE)
