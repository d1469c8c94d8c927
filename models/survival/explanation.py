"""What drove one patient's estimate, and what the fuzzy network's rules stand for in a cohort."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models.survival.inputs import SITE, Row, Value
from models.survival.model import SurvivalModel

FACTORS_SHOWN, CONDITIONS_SHOWN = 4, 3
LEAST_SHIFT, LEAST_PATIENTS = 0.01, 10


@dataclass(frozen=True)
class FuzzyRule:
    """One rule of the fuzzy network, described by the patients that activate it."""

    conditions: dict[str, Value]
    """The categories whose patients activate the rule the most."""
    strength: float
    """The mean activation over the cohort."""
    risk: int
    """The rule's rank, from 0 for the best survival. One rule alone is not an estimate."""


def main_factors(model: SurvivalModel, row: Row, names: Sequence[str]) -> dict[str, float]:
    """How far each fact moved five-year survival, against what is usual for the site."""
    known = [name for name in names if name in row and name != SITE]
    rows = [row, *({k: v for k, v in row.items() if k != name} for name in known)]
    five_years = model.survival(rows)[:, -1]
    shifts = five_years[0] - five_years[1:]
    largest = np.argsort(-abs(shifts))[:FACTORS_SHOWN]
    return {known[k]: float(shifts[k]) for k in largest if abs(shifts[k]) >= LEAST_SHIFT}


def rules_in(model: SurvivalModel, rows: Sequence[Row]) -> list[FuzzyRule]:
    """Describes the network's rules in these patients, from the lowest risk to the highest."""
    strengths, patients = model.strengths(rows), defaultdict(list)
    for number, row in enumerate(rows):
        for each in model.fitted.encoder.inputs:
            if each.levels and each.name in row:
                patients[each.name, row[each.name]].append(number)
    gains = {
        fact: strengths[numbers].mean(axis=0) - strengths.mean(axis=0)
        for fact, numbers in patients.items()
        if len(numbers) >= LEAST_PATIENTS
    }
    rules = []
    for risk, rule in enumerate(model.network.conclusions.mean(dim=1).argsort().tolist()):
        conditions: dict[str, Value] = {}
        for (name, value), gain in sorted(gains.items(), key=lambda item: -item[1][rule]):
            if gain[rule] >= LEAST_SHIFT and len(conditions) < CONDITIONS_SHOWN:
                conditions.setdefault(name, value)
        rules.append(FuzzyRule(conditions, float(strengths[:, rule].mean()), risk))
    return rules
