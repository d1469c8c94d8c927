"""The sentences of a report. The SR and the summary page say the same things in the same words."""

from dataclasses import dataclass
from datetime import datetime

from handlers.contract.finding import Finding
from handlers.contract.record import DocumentedStage, RecordStatus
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


def percent(probability: float) -> str:
    """Never 0 or 100: no model is that sure."""
    return (
        "<1%" if probability < 0.005 else ">99%" if probability >= 0.995 else f"{probability:.0%}"
    )


def answer_line(answer: Answer) -> str:
    if answer.finding is None:
        return f"not assessed: {answer.not_assessed}"
    label = answer.finding.label
    return f"{label} (probability {percent(answer.finding.probabilities[label])})"


def documented_line(finding: Finding) -> str | None:
    if finding.documented is None:
        return None
    return f"{_stage(finding.documented)}: {finding.comparison}"


def anatomy_lines(assessment: Assessment) -> dict[str, str]:
    assert assessment.located is not None
    anatomy = assessment.located.anatomy
    found = {
        name: f"located, about {each.volume_ml:.0f} mL" for name, each in anatomy.whole.items()
    }
    return dict(sorted((found | anatomy.missing).items()))


def provenance(assessment: Assessment) -> dict[str, str]:
    """What was used, under its heading."""
    assert assessment.located is not None
    stated = "; ".join(f"{each.site}, from {each.stated_by}" for each in assessment.indications)
    return {
        "Images": assessment.located.description,
        "Indication": stated or "none stated",
        "Record": record_line(assessment),
        "Models": "; ".join(map(model_line, assessment.models)),
    }


def model_line(model: ModelInfo) -> str:
    return f"{model.name} {model.version} ({model.state})"


def record_line(assessment: Assessment) -> str:
    record = assessment.record
    if record.status != RecordStatus.MATCHED:
        return record.detail
    earlier = len(record.as_of(assessment.scanned_at).notes)
    parts = [f"patient matched; {earlier} note{'s' * (earlier != 1)} from before the scan"]
    if stages := record.documented_stages():
        parts.append("documented " + " ".join(map(_short, stages)))
    return "; ".join(parts)


def status_notes(assessment: Assessment) -> list[str]:
    """For an administrator: what was not done. Never a finding."""
    located, record = assessment.located, assessment.record
    notes = [located.anatomy.describe_missing()] if located else []
    notes += [f"{a.handler} {answer_line(a)}" for a in assessment.answers if a.finding is None]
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
