"""The sentences of a report. The SR and the summary page say the same things in the same words."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from handlers.contract.finding import Finding, counted, percent
from handlers.contract.record import DocumentedStage, RecordStatus
from models.locator.anatomy import Anatomy
from node.assessment import Answer, Assessment, ModelInfo, ModelState

ATTENTION = "Model attention, not tumour extent"
STAMPS = {
    ModelState.DEMO: "DEMO: a model trained on phantoms. Not for patients.",
    ModelState.SHADOW: "Research use, not for diagnosis",
    ModelState.APPROVED: "AI result, not verified by a radiologist",
}
SERIES_PREFIXES = {
    ModelState.DEMO: "AI DEMO",
    ModelState.SHADOW: "AI research",
    ModelState.APPROVED: "AI",
}


@dataclass(frozen=True)
class Predecessor:
    series_uid: str
    sop_instance_uid: str
    created_at: float
    misfiled: bool

    @property
    def notice(self) -> str:
        notice = f"Replaces the result of {moment(datetime.fromtimestamp(self.created_at))}"
        return notice + ", which was filed under another patient ID" * self.misfiled


def moment(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M}"


def leaning(finding: Finding) -> str:
    return f"{finding.label} ({percent(finding.probabilities[finding.label])})"


def answer_line(answer: Answer) -> str:
    if (finding := answer.finding) is None:
        return f"not assessed: {answer.not_assessed}"
    if finding.is_indeterminate:
        return finding.answer
    return f"{finding.label} (probability {percent(finding.probabilities[finding.label])})"


def documented_line(finding: Finding) -> str | None:
    if finding.documented is None:
        return None
    return f"{_stage(finding.documented)}: {finding.comparison}"


def anatomy_lines(anatomy: Anatomy) -> dict[str, str]:
    found = {
        name: f"located, about {each.volume_ml:.0f} mL" for name, each in anatomy.whole.items()
    }
    return dict(sorted((found | anatomy.missing).items()))


def provenance(assessment: Assessment) -> dict[str, str]:
    """What was used, under its heading."""
    stated = "; ".join(f"{each.site}, from {each.stated_by}" for each in assessment.indications)
    return {
        "Images": assessment.examined.description,
        **({"Indication": stated or "none stated"} if assessment.examined.scan else {}),
        "Record": record_line(assessment),
        "Models": "; ".join(map(model_line, assessment.models)),
    }


def model_line(model: ModelInfo) -> str:
    return f"{model.name} {model.version} ({model.state})"


def record_line(assessment: Assessment) -> str:
    record = assessment.record
    if record.status != RecordStatus.MATCHED:
        return record.detail
    if not assessment.examined.scan:
        return "patient matched"
    earlier = len(record.as_of(assessment.scanned_at).notes)
    parts = [f"patient matched; {counted(earlier, 'note')} from before the scan"]
    if stages := record.documented_stages():
        parts.append("documented " + " ".join(map(_short, stages)))
    return "; ".join(parts)


def status_notes(assessment: Assessment) -> list[str]:
    """For an administrator: what was not done. Never a finding."""
    scan, record = assessment.examined.scan, assessment.record
    notes = [scan.anatomy.describe_missing()] if scan else []
    by_reason = defaultdict(list)
    for answer in assessment.answers:
        if answer.finding is None:
            by_reason[answer_line(answer)].append(answer.handler)
    notes += [f"{', '.join(handlers)} {reason}" for reason, handlers in by_reason.items()]
    if record.status != RecordStatus.MATCHED:
        notes.append(record.detail)
    return list(filter(None, notes))


def _short(stage: DocumentedStage) -> str:
    if stage.part == "stage":
        return f"{'pathologic' if stage.pathologic else 'clinical'} stage {stage.value}"
    return ("p" if stage.pathologic else "c") + stage.value


def _stage(stage: DocumentedStage) -> str:
    details = [
        stage.after_treatment and "after treatment",
        stage.ajcc_edition and f"AJCC {stage.ajcc_edition}",
        stage.available_at and f"{stage.available_at:%Y-%m-%d}",
    ]
    known = ", ".join(each for each in details if isinstance(each, str))
    return _short(stage) + (f" ({known})" if known else "")
