"""A `StudyResult` without its images: an entry in results.json, which the database also keeps.

The console, the command line and monitoring read it. A key that some release did not write has a
default, so that every stored entry opens.
"""

import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from handlers.contract.brief import Brief
from node.registry.model_info import SURVIVAL
from node.storage.database.schema import Study
from node.storage.keys import SiteKey
from node.storage.overview import results_context


class OpenEntry(BaseModel):
    """Keeps the keys that it does not declare, as attributes."""

    model_config = ConfigDict(extra="allow")


class FindingEntry(OpenEntry):
    """One finding. Its other keys come from the renderer of its `kind`."""

    kind: str = "classification"
    handler: str
    model: str
    version: str
    model_state: str
    question: str
    label: str
    answer: str = Field(default_factory=lambda fields: fields["label"])
    possible: list[str] = []
    probabilities: dict[str, float] = {}
    inputs: str = ""
    remarks: list[str] = []
    assumptions: list[str] = []
    performance: str = ""
    disagrees: bool = False
    """It differs from the stage that the chart documents."""


class PrognosisEntry(OpenEntry):
    """One survival estimate. Its other keys are the fields of a `Prognosis`."""

    model: str
    version: str
    question: str
    answer: str
    assumptions: list[str]
    risk_group: str | None = None


class BriefEntry(OpenEntry):
    """The whole clinical brief, and the model that gave it."""

    model: str
    version: str
    model_state: str
    stamp: str
    remarks: list[str]
    content: Brief


class NotAssessedEntry(OpenEntry):
    """A question with no answer, and the model that gave none, if one is installed."""

    handler: str
    reason: str
    model: str | None = None
    version: str | None = None
    entry: str | None = None
    """The entry in the chart that is the cause."""


class ChartSummary(OpenEntry):
    """What was read in the patient's chart."""

    status: str
    detail: str = ""
    documented: dict[str, str] = {}
    remarks: list[str] = []


class StudyEntry(OpenEntry):
    """All that was concluded about one study."""

    study_uid: str | None
    series_uid: str | None
    series: str | None = None
    state: str
    reason: str = ""
    reason_code: str | None = None
    stamp: str = ""
    anatomy: dict[str, dict[str, Any] | None] = {}
    anatomy_missing: dict[str, str] = {}
    indications: list[dict[str, str]] = []
    record: ChartSummary
    findings: list[FindingEntry]
    prognoses: list[PrognosisEntry]
    """Kept apart so that none is shown by mistake. The JSON lists them among the findings."""
    not_assessed: list[NotAssessedEntry]
    brief: list[dict[str, Any]] = []
    """The name, value, source, date, from_text and confirmed of each fact in the brief."""
    brief_details: BriefEntry | None = None
    files: list[str] = []
    """Those that a command wrote for it."""

    @classmethod
    def from_json(cls, stored: bytes) -> Self:
        entry = json.loads(stored)
        both = entry["findings"]
        entry["findings"] = [each for each in both if each["handler"] != SURVIVAL]
        entry["prognoses"] = [each for each in both if each["handler"] == SURVIVAL]
        return cls.model_validate(entry)

    @classmethod
    def stored_for(cls, study: Study, key: SiteKey) -> Self:
        """The study's latest entry. Raises DecryptionError if that is damaged or deleted."""
        return cls.from_json(key.decrypt(study.sealed_results or b"", results_context(study.uid)))

    @property
    def without_model(self) -> list[str]:
        """The tasks that no model is installed for."""
        return [each.handler for each in self.not_assessed if not each.model]

    def as_stored(self) -> dict[str, Any]:
        """With the brief's quotations, which only the database may hold, and only encrypted."""
        entry = self.as_json()
        if self.brief_details:
            quotations = [e.model_dump(mode="json") for e in self.brief_details.content.quotations]
            entry["brief_details"]["content"]["quotations"] = quotations
        return entry

    def as_json(self) -> dict[str, Any]:
        entry = self.model_dump(mode="json", exclude_unset=True)
        entry["findings"] += entry.pop("prognoses")
        return entry
