"""How well curves rank patients, and how near they come to what happened."""

from collections.abc import Mapping

import numpy as np
from lifelines import KaplanMeierFitter
from pydantic import BaseModel

from models.estimates import RESAMPLES, Estimate, from_resamples, mean, proportion
from models.grid import Array
from models.survival.calibration import CALIBRATED_YEARS, CalibrationGroup
from models.survival.model import COX, ENSEMBLE, FUZZY, STAGE_ALONE
from models.survival.outcomes import UNKNOWN_CLASS, YEAR_ENDS, Outcomes, class_probabilities, risk

COMPARISONS = ((ENSEMBLE, COX), (ENSEMBLE, STAGE_ALONE), (FUZZY, COX))
PATIENTS_A_GROUP, MOST_GROUPS = 40, 5


class Score(BaseModel):
    """One model's scores."""

    c_index: Estimate
    integrated_brier: Estimate | None
    """None unless some patients were followed for five years."""
    accuracy: Estimate | None


class Difference(BaseModel):
    """How much better one model ranks the same patients than another."""

    model: str
    against: str
    c_index: Estimate


class SurvivalScores(BaseModel):
    """The scores of a survival model and of the models that it is compared with."""

    n: int
    deaths: int
    models: dict[str, Score]
    differences: list[Difference]
    majority_rate: float | None
    brier_of_one_curve: float | None
    """Of giving every patient the Kaplan-Meier curve of them all."""
    calibration: list[CalibrationGroup]
    calibration_of_all: list[CalibrationGroup]


def score(curves: Mapping[str, Array], outcomes: Outcomes) -> SurvivalScores:
    concordances = {name: _concordances(risk(each), outcomes) for name, each in curves.items()}
    known, n = outcomes.classes != UNKNOWN_CLASS, len(outcomes)
    truth, is_long = outcomes.classes[known], (outcomes.months > YEAR_ENDS[-1]).any()
    everyone = kaplan_meier(outcomes.months, outcomes.died).predict(YEAR_ENDS).to_numpy()
    groups = int(np.clip(n // PATIENTS_A_GROUP, 1, MOST_GROUPS))
    return SurvivalScores(
        n=n,
        deaths=int(outcomes.died.sum()),
        models={
            name: Score(
                c_index=_estimate(concordances[name], n),
                integrated_brier=mean(brier_scores(each, outcomes)) if is_long else None,
                accuracy=proportion(class_probabilities(each[known]).argmax(axis=1) == truth)
                if known.any()
                else None,
            )
            for name, each in curves.items()
        },
        differences=[
            Difference(model=a, against=b, c_index=_estimate(concordances[a] - concordances[b], n))
            for a, b in COMPARISONS
            if a in curves and b in curves
        ],
        majority_rate=np.bincount(truth).max() / len(truth) if known.any() else None,
        brier_of_one_curve=brier_scores(everyone, outcomes).mean() if is_long else None,
        calibration=calibration(curves[ENSEMBLE], outcomes, groups),
        calibration_of_all=calibration(curves[ENSEMBLE], outcomes, 1),
    )


def c_index(curves: Array, outcomes: Outcomes) -> Estimate:
    return _estimate(_concordances(risk(curves), outcomes), len(outcomes))


def can_be_ranked(outcomes: Outcomes) -> bool:
    return bool((outcomes.died & (outcomes.months < outcomes.months.max(initial=0))).any())


def brier_scores(curves: Array, outcomes: Outcomes) -> Array:
    """Each patient's, weighted for censoring, by the trapezium rule over years 0 to 5."""
    still_seen = kaplan_meier(outcomes.months, ~outcomes.died)
    at_death = still_seen.predict(outcomes.months - 1e-6).fillna(1).to_numpy()[:, None]
    at_year_end = still_seen.predict(YEAR_ENDS).to_numpy()
    is_alive = outcomes.months[:, None] > YEAR_ENDS
    is_dead = outcomes.died[:, None] & ~is_alive
    yearly = is_dead * curves**2 / at_death + is_alive * (1 - curves) ** 2 / at_year_end
    return np.asarray((yearly.sum(axis=1) - yearly[:, -1] / 2) / len(YEAR_ENDS))


def _concordances(risks: Array, outcomes: Outcomes) -> Array:
    """Harrell's C, and then that of each resample. Every model gets the same resamples."""
    n, months = len(outcomes), outcomes.months
    resamples = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), RESAMPLES)
    weights = np.vstack([np.ones(n), resamples]).astype(np.float32)
    pairs, right = np.zeros((2, len(weights)))
    dead = np.flatnonzero(outcomes.died)
    for some in np.array_split(dead, 1 + len(dead) // 500):
        when = months[some, None]
        outlived = ((months > when) | ((months == when) & ~outcomes.died)).astype(np.float32)
        ranked = ((np.sign(risks[some, None] - risks) + 1) / 2).astype(np.float32)
        pairs += ((weights @ outlived.T) * weights[:, some]).sum(axis=1)
        right += ((weights @ (outlived * ranked).T) * weights[:, some]).sum(axis=1)
    return np.asarray(right / np.where(pairs > 0, pairs, np.nan))


def _estimate(values: Array, n: int) -> Estimate:
    return from_resamples(values[0], values[1:], n)


def calibration(curves: Array, outcomes: Outcomes, count: int) -> list[CalibrationGroup]:
    """In `count` groups of equal size, by predicted survival."""
    groups = []
    for years in CALIBRATED_YEARS:
        predicted, months = curves[:, years - 1], 12 * years
        for group in np.array_split(np.argsort(predicted, kind="stable"), count):
            fitted = kaplan_meier(outcomes.months[group], outcomes.died[group])
            alive = fitted.predict(months)
            if outcomes.months[group].max() >= months or alive == 0:
                low, high = fitted.confidence_interval_.asof(months)
                seen = Estimate(value=alive, low=low, high=high, n=len(group))
                followed = int((outcomes.months[group] >= months).sum())
                groups.append(
                    CalibrationGroup(
                        years=years,
                        predicted=predicted[group].mean(),
                        observed=seen,
                        followed=followed,
                    )
                )
    return groups


def kaplan_meier(months: Array, happened: Array) -> KaplanMeierFitter:
    return KaplanMeierFitter().fit(months, happened)
