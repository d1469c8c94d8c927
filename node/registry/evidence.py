"""The evaluations that were run with a node's settings, as its ledger keeps them."""

from datetime import date

from pydantic import BaseModel
from sqlalchemy import select

from node.storage import audit
from node.storage.database.schema import StoredEvaluation
from node.storage.overview import evidence_context
from node.storage.store import Store

LEAST_OF_A_CLASS = 10


class PredictionOutcome(BaseModel):
    label: str | None = None
    """None where the model abstained."""
    possible: list[str] = []
    probabilities: dict[str, float] = {}
    truth: str | None = None
    traits: dict[str, str] = {}


class Evidence(BaseModel):
    made_on: date
    by: str
    data: str
    cases: dict[str, int]
    """The patients of each class who were given an answer."""
    headline: str
    beats_chance: bool
    calibration_fault: str | None = None
    """Of a survival model: empty if its calibration was acceptable, and None if not checked."""
    flaw: str = ""
    """Why it is no held-out test of this very model."""
    locator: str | None = None
    """The hash of the one that found the anatomy, if any did."""
    results: str
    """In Markdown."""
    replies: list[PredictionOutcome] = []

    @property
    def counts(self) -> str:
        return ", ".join(f"{name}: {number}" for name, number in self.cases.items())

    def describe(self) -> str:
        return f"{self.data}, on {self.made_on} ({self.counts}): {self.headline}"

    def why_no_test(self, least: int, locator: str) -> str:
        if self.flaw:
            return self.flaw
        if self.locator not in (None, locator):
            return "it was made with another locator"
        if min(self.cases.values()) < least:
            return f"each class needs {least} patients with an answer"
        return ""


def latest_calibration(store: Store, sha256: str) -> Evidence | None:
    """A survival model's latest held-out test, with enough deaths to show anything."""
    checked = (each for each in evidence_for(store, sha256) if each.calibration_fault is not None)
    return next((each for each in checked if not each.why_no_test(LEAST_OF_A_CLASS, "")), None)


def keep(store: Store, name: str, sha256: str, evidence: Evidence) -> None:
    encrypted = store.key.encrypt(evidence.model_dump_json().encode(), evidence_context(sha256))
    told = {"model": name, "sha256": sha256, "evidence": evidence.describe(), "by": evidence.by}
    with store.database.writing() as session:
        session.add(StoredEvaluation(model_sha256=sha256, sealed_evidence=encrypted))
        audit.record(session, store.key, "model evaluated", **told)


def evidence_for(store: Store, sha256: str) -> list[Evidence]:
    """Newest first."""
    rows = select(StoredEvaluation.sealed_evidence).filter_by(model_sha256=sha256)
    with store.database.reading() as session:
        return [
            Evidence.model_validate_json(store.key.decrypt(encrypted, evidence_context(sha256)))
            for encrypted in session.scalars(rows.order_by(StoredEvaluation.id.desc()))
        ]
