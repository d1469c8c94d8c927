"""What a survival bundle holds."""

from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from handlers.clinical.sites import Site
from handlers.kinds.survival.facts import Moment, SurvivalFacts, prepare
from models.bundle import WEIGHTS, Bundle
from models.survival.calibration import CalibrationGroup
from models.survival.inputs import Row
from models.survival.model import Fitted, SurvivalModel

FITTED = "survival.json"
CROSS_VALIDATION, TEST, RECALIBRATION = "cross_validation", "test", "recalibration"
"""The evaluations that a bundle may hold."""


class SurvivalSettings(BaseModel):
    """What a survival model's bundle.json says of it."""

    moment: Moment
    treatment: str
    """What the cohort was given, as it follows "Assumes"."""
    clock: str
    """Where the cohort's months start."""
    sites: dict[Site, int]
    """With the patients of each."""
    ages: tuple[int, int]
    ajcc_edition: int | None
    performance: str = ""
    recalibration: str = ""
    """On whom, and with what result."""

    def row(self, facts: SurvivalFacts) -> Row:
        return prepare(facts, self.moment, self.ajcc_edition)[0]


@dataclass(frozen=True)
class TrainedSurvival:
    """A survival model, with what is known of its calibration."""

    settings: SurvivalSettings
    model: SurvivalModel
    cohort_groups: tuple[CalibrationGroup, ...] = ()
    """Its own cohort by predicted survival, against which a patient gets a risk group."""
    known_error: CalibrationGroup | None = None
    """From the cross-validation of its recalibration, or else from its test at training."""

    @classmethod
    def read(cls, bundle: Bundle) -> Self:
        fitted = Fitted.model_validate_json(bundle.contents[FITTED])
        evaluations = bundle.manifest.evaluation
        groups = evaluations[CROSS_VALIDATION]["calibration"]
        tested = evaluations.get(RECALIBRATION) or evaluations.get(TEST, {})
        overall = map(CalibrationGroup.model_validate, tested.get("calibration_of_all", []))
        wrong = [each for each in overall if each.is_shown_wrong]
        return cls(
            SurvivalSettings.model_validate(bundle.manifest.settings),
            SurvivalModel.load(fitted, bundle.contents[WEIGHTS]),
            tuple(map(CalibrationGroup.model_validate, groups)),
            wrong[-1] if wrong else None,
        )
