"""What the pipeline concluded about one study: all that a report is made from."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Self

from pydicom import Dataset

from handlers.contract.case import Indication
from handlers.contract.finding import Finding, Question
from handlers.contract.record import ClinicalRecord
from handlers.contract.volume import Volume
from models.locator.anatomy import Anatomy

NO_MODEL = "no model"


class ModelState(StrEnum):
    DEMO = "demo"
    SHADOW = "shadow"
    APPROVED = "approved"
    RETIRED = "retired"


@dataclass(frozen=True)
class ModelInfo:
    name: str
    task: str
    sha256: str
    state: ModelState
    note: str = ""

    @property
    def version(self) -> str:
        return self.sha256[:12]


@dataclass(frozen=True)
class Answer:
    handler: str
    question: Question
    model: ModelInfo | None
    finding: Finding | None = None
    not_assessed: str = ""


@dataclass(frozen=True)
class Located:
    """The series that serves every handler."""

    volume: Volume
    anatomy: Anatomy
    description: str
    header: Dataset | None = None
    """Of one of its images; None for NIfTI."""


@dataclass(frozen=True)
class Assessment:
    study_uid: str | None
    assessed_at: datetime
    locator: ModelInfo
    record: ClinicalRecord
    answers: tuple[Answer, ...]
    located: Located | None = None
    indications: tuple[Indication, ...] = ()
    scanned_at: datetime | None = None
    held: str = ""
    """Why nothing may be reported: the patient's identity is in doubt."""
    skipped: str = ""
    """Why there is nothing to report."""

    @property
    def findings(self) -> list[tuple[ModelInfo, Finding]]:
        return [(each.model, each.finding) for each in self.answers if each.model and each.finding]

    @property
    def models(self) -> list[ModelInfo]:
        return [*(each.model for each in self.answers if each.model), self.locator]

    @property
    def state(self) -> ModelState:
        """That of its least trusted content."""
        states = {model.state for model in self.models}
        order = (ModelState.DEMO, ModelState.SHADOW)
        return next((state for state in order if state in states), ModelState.APPROVED)

    def approved_only(self) -> Self:
        approved = [a for a in self.answers if a.model and a.model.state == ModelState.APPROVED]
        return replace(self, answers=tuple(approved))
