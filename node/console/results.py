"""A study's latest findings, as the console shows them, with what users made of each."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from node.config.report import ReportSection
from node.registry.model_info import SURVIVAL, ModelState
from node.report import brief_wording
from node.report.paragraph import paragraph_of
from node.report.renderers import renderer_for
from node.report.study_entry import FindingEntry, NotAssessedEntry, StudyEntry
from node.storage import feedback
from node.storage.database.schema import Outcome, Study
from node.storage.feedback import Feedback, JudgedFinding
from node.storage.identities import PatientLabel
from node.storage.keys import DecryptionError, SiteKey

OF_ANOTHER_PATIENT = "(This was given while the study was under another patient ID.)"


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
    def standing(self) -> list[ShownFinding]:
        return [] if self.is_withdrawn else self.findings

    @property
    def site(self) -> str:
        return " or ".join(dict.fromkeys(each["site"] for each in self.entry.indications))

    @property
    def stage(self) -> str:
        """The chart's T, N and M, or else its stage group. It is never a prediction."""
        if brief := self.entry.brief_details:
            return brief_wording.stage_in_short(brief.content)
        documented = self.entry.record.documented
        categories = " ".join(documented[part] for part in "tnm" if part in documented)
        return categories or (f"stage {documented['stage']}" if "stage" in documented else "")

    def paragraph(self, settings: ReportSection, retired: Collection[str]) -> str:
        """Of the approved models alone if any has answered, as a clinical destination gets it."""
        findings = [each.told for each in self.standing if each.told.version not in retired]
        brief, lacking = self.entry.brief_details, self.not_assessed
        brief = brief if brief and brief.version not in retired and not self.is_withdrawn else None
        if any(map(_is_approved, (*findings, brief))):
            findings, lacking = [*filter(_is_approved, findings)], [*filter(_is_approved, lacking)]
            brief = brief if _is_approved(brief) else None
        return paragraph_of(settings, findings, brief, lacking) if findings or brief else ""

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
    given, found = feedback.by_study(session, key, labels), {}
    for study in session.scalars(analysed.options(undefer(Study.sealed_results))):
        if labels[study.uid].patient_digest != study.patient_digest:
            continue
        try:
            entry = StudyEntry.stored_for(study, key)
        except DecryptionError:
            continue
        digests = ((each, _digest(key, study, each)) for each in entry.findings)
        findings = [
            ShownFinding(each, digest, [e for e in given[study.uid] if e.finding_digest == digest])
            for each, digest in digests
        ]
        is_withdrawn = study.outcome == Outcome.WITHDRAWN
        found[study.uid] = StudyFindings(entry, study.assessed_at, is_withdrawn, findings)
    return found


def earlier_feedback(
    given: Sequence[Feedback], results: StudyFindings | None, label: PatientLabel | None
) -> list[Feedback]:
    """That on findings which are no longer shown. None of it is shown for another patient."""
    shown = {each.digest for each in results.findings} if results else set()
    return [
        replace(each, finding=JudgedFinding(model=each.finding.model), note=OF_ANOTHER_PATIENT)
        if label and each.finding.patient_digest not in (None, label.patient_digest)
        else each
        for each in given
        if each.finding_digest not in shown
    ]


def _is_approved(entry: object) -> bool:
    return getattr(entry, "model_state", None) == ModelState.APPROVED


def _digest(key: SiteKey, study: Study, finding: FindingEntry) -> str:
    judged = renderer_for(finding.kind).judged(finding)
    bound = (study.uid, study.patient_digest, finding.version, *judged)
    return key.digest(json.dumps(bound).encode(), "finding")
