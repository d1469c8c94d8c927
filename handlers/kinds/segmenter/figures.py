"""One structure's figures over a cohort, and the floor that an approval needs them to reach."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from handlers.contract.evidence import LEAST_OF_A_CLASS
from handlers.kinds.segmenter.scoring import SIZES, PatientScore
from models.estimates import Estimate, median, proportion
from models.evaluation.bland_altman import BlandAltman
from models.grid import Array
from models.segmenter.settings import Role

LEAST_DICE, MOST_DISTANCE_MM, MOST_WRONG_SIDE, MOST_FALSE = 0.5, 15, 0.1, 0.5


class LesionFigures(BaseModel):
    """The intervals are for shares of patients, as one patient's lesions are not independent."""

    contoured: int
    missed: int
    outlined: int
    false: int
    patients_with_a_missed: Estimate | None
    patients_with_a_false: Estimate | None

    @classmethod
    def of(cls, scores: Sequence[PatientScore]) -> Self:
        return cls(
            contoured=sum(each.contoured for each in scores),
            missed=sum(each.missed for each in scores),
            outlined=sum(each.outlined for each in scores),
            false=sum(each.false for each in scores),
            patients_with_a_missed=_share([each.missed > 0 for each in scores if each.contoured]),
            patients_with_a_false=_share([each.false > 0 for each in scores]),
        )


class StructureFigures(BaseModel):
    """A figure is None where no patient gives it."""

    role: Role
    n: int
    """The patients who have a Dice: those with the structure, or with an outline of it."""
    median_dice: float | None
    present: int
    absent: int
    dice: Estimate | None
    hd95_mm: Estimate | None
    mean_surface_distance_mm: Estimate | None
    """These three are medians."""
    not_outlined: Estimate | None
    """Among the patients in whom it is present."""
    outlined_though_absent: Estimate | None
    wrong_side: Estimate | None
    lesions: LesionFigures | None
    size_error: dict[str, BlandAltman | None]

    @classmethod
    def of(cls, role: Role, scores: Sequence[PatientScore]) -> Self:
        dices = [each.dice for each in scores if each.dice is not None]
        distances = [each.distance for each in scores if each.distance]
        present = [each for each in scores if each.is_contoured]
        dice = _median(dices)
        return cls(
            role=role,
            n=len(dices),
            median_dice=dice.value if dice else None,
            present=len(present),
            absent=len(scores) - len(present),
            dice=dice,
            hd95_mm=_median([each.hd95_mm for each in distances]),
            mean_surface_distance_mm=_median([each.mean_mm for each in distances]),
            not_outlined=_share([not each.is_outlined for each in present]),
            outlined_though_absent=_share([e.is_outlined for e in scores if not e.is_contoured]),
            wrong_side=_share([e.is_wrong_side for e in scores if e.is_wrong_side is not None]),
            lesions=None if role == Role.ANATOMY else LesionFigures.of(scores),
            size_error={size: BlandAltman.of(size_pairs(scores, size)) for size in SIZES},
        )

    def shortfalls(self, name: str) -> list[str]:
        """How it falls below the floor, in words that can follow "as"."""
        found = []
        if self.dice and self.dice.value < LEAST_DICE:
            found.append(f"the median Dice of {name} is under {LEAST_DICE}")
        elif (apart := self.mean_surface_distance_mm) and apart.value > MOST_DISTANCE_MM:
            found.append(f"the surface distance of {name} is over {MOST_DISTANCE_MM} mm")
        if self.wrong_side and self.wrong_side.value > MOST_WRONG_SIDE:
            found.append(f"{name} is on the wrong side in over {MOST_WRONG_SIDE:.0%} of patients")
        if self.lesions and self.lesions.false > MOST_FALSE * self.lesions.outlined:
            found.append(f"over {MOST_FALSE:.0%} of the lesions outlined as {name} are false")
        return found

    def verdict(self, name: str) -> str:
        """Whether training learnt it, if these are the figures of the held-out test."""
        if not (self.present and self.dice):
            return f"{name} was NOT TESTED, as no assessed test patient has it."
        dice = f"Its median Dice was {self.dice.describe()}."
        if shortfalls := self.shortfalls(name):
            why = "" if self.dice.value < LEAST_DICE else f", as {', and '.join(shortfalls)}"
            return f"{name} was NOT LEARNT{why}. {dice}"
        is_sure = self.present >= LEAST_OF_A_CLASS
        return f"{name} {'was' if is_sure else 'seems to be'} learnt. {dice}"


def size_pairs(scores: Sequence[PatientScore], size: str) -> list[Array]:
    """For each patient who has any, (lesions, 2): the contour's size and the model's."""
    patients = (each.sizes for each in scores if each.sizes)
    return [np.array([(truth[size], drawn[size]) for truth, drawn in each]) for each in patients]


def _share(hits: Sequence[bool]) -> Estimate | None:
    return proportion(hits) if hits else None


def _median(values: Sequence[float]) -> Estimate | None:
    return median(values) if values else None
