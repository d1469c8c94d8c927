"""What a survival bundle holds."""

from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from handlers.contract.sites import Site
from handlers.survival.facts import Facts, Moment, prepare
from models.bundle import WEIGHTS, Bundle
from models.survival.inputs import Row
from models.survival.model import Fitted, SurvivalModel

FITTED = "survival.json"


class SurvivalSettings(BaseModel):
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

    def row(self, facts: Facts) -> Row:
        return prepare(facts, self.moment, self.ajcc_edition)[0]


@dataclass(frozen=True)
class TrainedSurvival:
    settings: SurvivalSettings
    model: SurvivalModel

    @classmethod
    def read(cls, bundle: Bundle) -> Self:
        fitted = Fitted.model_validate_json(bundle.contents[FITTED])
        return cls(
            SurvivalSettings.model_validate(bundle.manifest.settings),
            SurvivalModel.load(fitted, bundle.contents[WEIGHTS]),
        )
