"""Fits a model's overall level of risk to another hospital's patients."""

import numpy as np

from models.grid import Array
from models.survival.outcomes import YEAR_ENDS, Outcomes


def hazard_ratio(curves: Array, outcomes: Outcomes) -> float:
    """Deaths within five years, over the number that the curves expect in the same follow-up.

    That is the maximum-likelihood multiplier of the hazard. Raising each curve to this power
    changes the level of risk and leaves the order of the patients.
    """
    hazards = -np.log(curves.clip(1e-9))
    expected = sum(
        np.interp(months, [0, *YEAR_ENDS], [0, *each])
        for months, each in zip(outcomes.months, hazards, strict=True)
    )
    return float(outcomes.deaths.sum() / expected)


def held_out_ratios(curves: Array, outcomes: Outcomes, folds: Array) -> Array:
    """For each patient, the ratio that was fitted without their fold."""
    ratios = np.zeros(len(outcomes))
    for fold in np.unique(folds):
        ratios[folds == fold] = hazard_ratio(curves[folds != fold], outcomes[folds != fold])
    return ratios
