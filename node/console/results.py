"""A study's latest findings, as the console shows them, with what users made of each."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from node.registry.model_info import SURVIVAL
from node.report.renderers import renderer_for
from node.report.study_entry import FindingEntry, NotAssessedEntry, StudyEntry
from node.storage import feedback
from node.storage.database.schema import Outcome, Study
from node.storage.feedback import Feedback
from node.storage.identities import PatientLabel
from node.storage.keys import DecryptionError, SiteKey


@dataclass(frozen=True)
class ShownFinding:
    """A finding, and the feedback that users gave on it."""

    told: FindingEntry
    digest: str
    """Ties feedback to the study, its patient, the model's version and the answer."""
    feedback: list[Feedback]

    def count(self, agrees: bool) -> int:
        return sum(each.agrees == agrees for each in self.feedback)


@dataclass(frozen=True)
class StudyFindings:
    """A study's latest analysis."""

    entry: StudyEntry
    assessed_at: float | None
    is_withdrawn: bool
    findings: list[ShownFinding]

    @property
    def not_assessed(self) -> list[NotAssessedEntry]:
        """The models that gave no answer, other than survival models."""
        return [each for each in self.entry.not_assessed if each.model and each.handler != SURVIVAL]

    @property
    def without_estimate(self) -> list[NotAssessedEntry]:
        """The survival models that gave no estimate."""
        return [each for each in self.entry.not_assessed if each.handler == SURVIVAL]


def results_of(
    session: Session, key: SiteKey, labels: Mapping[str, PatientLabel]
) -> dict[str, StudyFindings]:
    """Each study's findings, unless the study now belongs to another patient."""
    analysed = select(Study).where(Study.uid.in_(labels), Study.sealed_results.is_not(None))
    given, found = feedback.by_finding(session, key, labels), {}
    for study in session.scalars(analysed.options(undefer(Study.sealed_results))):
        if labels[study.uid].patient_digest != study.patient_digest:
            continue
        try:
            entry = StudyEntry.stored_for(study, key)
        except DecryptionError:
            continue
        digests = ((each, _digest(key, study, each)) for each in entry.findings)
        findings = [ShownFinding(each, digest, given.get(digest, [])) for each, digest in digests]
        is_withdrawn = study.outcome == Outcome.WITHDRAWN
        found[study.uid] = StudyFindings(entry, study.assessed_at, is_withdrawn, findings)
    return found


def _digest(key: SiteKey, study: Study, finding: FindingEntry) -> str:
    judged = renderer_for(finding.kind).judged(finding)
    bound = (study.uid, study.patient_digest, finding.version, *judged)
    return key.digest(json.dumps(bound).encode(), "finding")
