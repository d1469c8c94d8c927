"""A study's latest findings, as the console shows them, with what users made of each."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from node.registry.model_info import SURVIVAL
from node.storage import feedback
from node.storage.database.schema import Outcome, Study
from node.storage.feedback import Feedback
from node.storage.identities import PatientLabel
from node.storage.keys import DecryptionError, SiteKey
from node.storage.overview import results_context

Entry = dict[str, Any]
"""As in results.json."""


@dataclass(frozen=True)
class ShownFinding:
    told: Entry
    digest: str
    """Of the study, its patient, the model's version and the answer: what an opinion is of."""
    opinions: list[Feedback]

    def count(self, agrees: bool) -> int:
        return sum(each.agrees == agrees for each in self.opinions)


@dataclass(frozen=True)
class StudyFindings:
    entry: Entry
    assessed_at: float | None
    is_withdrawn: bool
    findings: list[ShownFinding]

    @property
    def not_assessed(self) -> list[Entry]:
        return [each for each in self.entry["not_assessed"] if each["handler"] != SURVIVAL]

    @property
    def survival(self) -> list[Entry]:
        """The estimates, and the models that gave none."""
        told = (*self.entry["findings"], *self.entry["not_assessed"])
        return [each for each in told if each["handler"] == SURVIVAL]


def results_of(
    session: Session, key: SiteKey, labels: Mapping[str, PatientLabel]
) -> dict[str, StudyFindings]:
    """Only beside the name of the patient whom they were made for."""
    analysed = select(Study).where(Study.uid.in_(labels), Study.sealed_results.is_not(None))
    given, found = feedback.by_finding(session, key, labels), {}
    for study in session.scalars(analysed.options(undefer(Study.sealed_results))):
        if labels[study.uid].patient_digest != study.patient_digest:
            continue
        try:
            entry = json.loads(key.decrypt(study.sealed_results or b"", results_context(study.uid)))
        except DecryptionError:
            continue
        digests = ((each, _digest(key, study, each)) for each in entry["findings"])
        findings = [
            ShownFinding(each, digest, given.get(digest, []))
            for each, digest in digests
            if each["handler"] != SURVIVAL
        ]
        is_withdrawn = study.outcome == Outcome.WITHDRAWN
        found[study.uid] = StudyFindings(entry, study.assessed_at, is_withdrawn, findings)
    return found


def answer_of(finding: Entry) -> str:
    """Hyoid 0.1 stored the label alone."""
    return str(finding.get("answer", finding["label"]))


def _digest(key: SiteKey, study: Study, finding: Entry) -> str:
    bound = (study.uid, study.patient_digest, finding["version"], answer_of(finding))
    return key.digest(json.dumps(bound).encode(), "finding")
