"""Which of a patient's facts drove an estimate, found by withholding each in turn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models.survival.inputs import SITE, Row
from models.survival.model import ENSEMBLE, SurvivalModel

RULES_SHOWN, CONDITIONS_SHOWN, DRIVERS_SHOWN = 3, 3, 4
LEAST_STRENGTHENING, LEAST_SHIFT = 0.005, 0.01


@dataclass(frozen=True)
class Rule:
    conditions: tuple[str, ...]
    """The inputs that did most to make it fire."""
    strength: float
    risk: int
    """From 0, for the rule with the best outlook. Alone a rule is an extreme, not an estimate."""


@dataclass(frozen=True)
class Explanation:
    rules: tuple[Rule, ...]
    drivers: dict[str, float]
    """How far each input moved five-year survival, against what is usual for the site."""


def explain(model: SurvivalModel, row: Row, names: Sequence[str]) -> Explanation:
    known = [name for name in names if name in row and name != SITE]
    rows = [row, *({k: v for k, v in row.items() if k != name} for name in known)]
    strengths, five_years = model.strengths(rows), model.curves(rows)[ENSEMBLE][:, -1]
    risks = model.network.conclusions.mean(dim=1).argsort().argsort()
    rules = []
    for rule in np.argsort(-strengths[0])[:RULES_SHOWN]:
        gains = strengths[0, rule] - strengths[1:, rule]
        strongest = np.argsort(-gains)[:CONDITIONS_SHOWN]
        conditions = tuple(known[k] for k in strongest if gains[k] >= LEAST_STRENGTHENING)
        rules.append(Rule(conditions, float(strengths[0, rule]), int(risks[rule])))
    shifts = five_years[0] - five_years[1:]
    largest = np.argsort(-abs(shifts))[:DRIVERS_SHOWN]
    drivers = {known[k]: float(shifts[k]) for k in largest if abs(shifts[k]) >= LEAST_SHIFT}
    return Explanation(tuple(rules), drivers)
