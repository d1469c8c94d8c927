"""Scores the locator against contours."""

import hashlib
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from models.estimates import Estimate, median, proportion
from models.grid import Array, Grid
from models.locator.anatomy import Structure

NEAR_MM = 15.0
MISSED_MM = 1000.0
"""The centre error of a structure that was not found. Such misses count in every figure."""


@dataclass(frozen=True)
class Agreement:
    """How well one located structure matches its contour."""

    dice: float
    centre_error_mm: float


class StructureScore(BaseModel):
    """One structure's scores over a cohort."""

    found: Estimate
    median_dice: Estimate
    median_centre_error_mm: Estimate
    centre_within_15_mm: Estimate


def agreement(found: Structure | None, contour: Grid) -> Agreement:
    """Compares on the contour's own grid."""
    if found is None:
        return Agreement(0.0, MISSED_MM)
    predicted = found.probability.sample(contour.positions()) > 0.5
    dice = 2 * (predicted & contour.values).sum() / (predicted.sum() + contour.values.sum())
    error = np.linalg.norm(found.centre - Structure(contour).centre)
    return Agreement(float(dice), float(error))


def score(agreements: list[Agreement]) -> StructureScore:
    errors = [each.centre_error_mm for each in agreements]
    return StructureScore(
        found=proportion([error != MISSED_MM for error in errors]),
        median_dice=median([each.dice for each in agreements]),
        median_centre_error_mm=median(errors),
        centre_within_15_mm=proportion([error <= NEAR_MM for error in errors]),
    )


def score_table(scores: dict[str, StructureScore]) -> str:
    rows = [
        f"| {name} | {each.found.describe('.0%')} | {each.median_dice.describe()} "
        f"| {each.median_centre_error_mm.describe('.1f')} "
        f"| {each.centre_within_15_mm.describe('.0%')} |"
        for name, each in scores.items()
    ]
    header = "| structure | found | median Dice | median centre error, mm | centre within 15 mm |"
    return "\n".join([header, "|---|---|---|---|---|", *rows])


def scan_hash(hu: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(hu).data).hexdigest()[:16]
