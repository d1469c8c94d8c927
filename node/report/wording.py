"""The sentences of a report. The SR and the summary page say the same things in the same words."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from pydicom.uid import Comprehensive3DSRStorage

from handlers.clinical.chart import ChartStatus
from handlers.clinical.spread import spread_of
from handlers.clinical.timing import timing_of
from handlers.contract.finding import counted
from handlers.contract.outlines import ContourSource, Outlines
from handlers.geometry.images import Modality
from models.locator.anatomy import Anatomy
from node.analysis.result import Exam, StudyResult
from node.registry.model_info import ModelInfo, ModelState
from node.report import chart_wording
from node.report.chart_wording import with_entry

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
MEASURED_STAMPS = STAMPS | {
    ModelState.APPROVED: "Automatic measurements, not verified by a radiologist"
}
BRIEF_STAMPS = STAMPS | {
    ModelState.APPROVED: "Automatic summary of the chart, not verified by a clinician"
}
MEASURED_PREFIXES = {state: text.replace("AI", "Hyoid") for state, text in SERIES_PREFIXES.items()}
"""For contours that came with the study: Hyoid measured them, and no AI of its own drew them."""


@dataclass(frozen=True)
class Predecessor:
    """The earlier report that a new one replaces."""

    study_uid: str
    series_uid: str
    sop_instance_uid: str
    created_at: float
    misfiled: bool
    sop_class_uid: str = Comprehensive3DSRStorage

    @property
    def notice(self) -> str:
        notice = f"Replaces the result of {moment(datetime.fromtimestamp(self.created_at))}"
        return f"{notice}, which was filed under another patient ID" if self.misfiled else notice


def moment(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M}"


def stamp_text(state: ModelState, is_ai: bool) -> str:
    return (STAMPS if is_ai else MEASURED_STAMPS)[state]


def series_prefix(state: ModelState, is_ai: bool) -> str:
    return (SERIES_PREFIXES if is_ai else MEASURED_PREFIXES)[state]


def contour_sources(assessment: StudyResult) -> list[ContourSource]:
    values = (finding.value for _, finding in assessment.findings)
    return [each.source for each in values if isinstance(each, Outlines) and each.source]


def is_ai(assessment: StudyResult) -> bool:
    """False for an approved brief alone, or if all findings measure the study's own contours."""
    if is_approved_brief_alone(assessment):
        return False
    return not 0 < len(contour_sources(assessment)) == len(assessment.findings)


def is_approved_brief_alone(assessment: StudyResult) -> bool:
    return assessment.leading_brief is not None and assessment.state == ModelState.APPROVED


def stamp_of(assessment: StudyResult) -> str:
    """How far a whole report may be trusted."""
    if is_approved_brief_alone(assessment):
        return BRIEF_STAMPS[assessment.state]
    return stamp_text(assessment.state, is_ai(assessment))


def without_model(tasks: Iterable[str]) -> str:
    """One line for all the questions that have no model. Empty if there are none."""
    listed = ", ".join(tasks)
    return listed and f"Not assessed, as no model is installed: {listed}."


def anatomy_lines(anatomy: Anatomy) -> dict[str, str]:
    found = {
        name: f"located, about {each.volume_ml:.0f} mL" for name, each in anatomy.whole.items()
    }
    return dict(sorted((found | anatomy.missing).items()))


def provenance(assessment: StudyResult, names_entries: bool = True) -> dict[str, str]:
    """What was used, by heading. A picture gives no `names_entries`, as an ID may identify."""
    stated = "; ".join(f"{each.site}, from {each.stated_by}" for each in assessment.indications)
    is_ct = assessment.examined.modality == Modality.CT
    left_out = pictures_left_out(assessment.examined)
    return {
        "Images": assessment.examined.description,
        **({"Pictures": left_out} if left_out else {}),
        **({"Indication": stated or "none stated"} if is_ct else {}),
        "Chart": chart_line(assessment),
        **from_the_chart(assessment, names_entries),
        "Models": "; ".join(map(model_line, assessment.models)),
        **({"Locators": others} if (others := _other_locators(assessment)) else {}),
    }


def _other_locators(assessment: StudyResult) -> str:
    """Which models used another locator than the one whose anatomy is reported."""
    lines = []
    for model in dict.fromkeys(each.model for each in assessment.answers if each.model):
        if (own := assessment.seen_by(model)).locator != assessment.locator:
            is_same = own.examined.sources == assessment.examined.sources
            images = "" if is_same else f", which chose {own.examined.description}"
            locator = f"{own.locator.name} {own.locator.version}"
            lines.append(f"{model.name} {model.version} used {locator}{images}.")
    shown = f"All else is from {assessment.locator.name} {assessment.locator.version}."
    return " ".join([*lines, shown]) if lines else ""


def model_line(model: ModelInfo) -> str:
    return f"{model.name} {model.version} ({model.state})"


def chart_line(assessment: StudyResult) -> str:
    chart = assessment.chart
    if chart.status != ChartStatus.MATCHED:
        return chart.detail
    if not assessment.examined.scan:
        return "patient matched"
    earlier = len(chart.as_of(assessment.scanned_at).notes)
    parts = [f"patient matched; {counted(earlier, 'note')} from before the scan"]
    return "; ".join(
        [*parts, *chart_wording.documented(chart), *chart_wording.reading_lines(chart)]
    )


def from_the_chart(assessment: StudyResult, names_entries: bool = True) -> dict[str, str]:
    if assessment.chart.status != ChartStatus.MATCHED or not (
        assessment.exam and assessment.exam.scan
    ):
        return {}
    timing = timing_of(assessment.chart, assessment.scanned_at)
    spread = spread_of(assessment.chart)
    groups = "; ".join(chart_wording.grouping_lines(assessment.chart))
    return {
        "Timing": with_entry(f"{timing.phase}: {timing.basis}", timing.entry, names_entries),
        "Metastasis": with_entry(f"{spread.extent}: {spread.basis}", spread.entry, names_entries),
        **({"TNM": groups} if groups else {}),
    }


def status_notes(assessment: StudyResult) -> list[str]:
    """For an administrator: what was not done. Never a finding."""
    scan, chart = assessment.examined.scan, assessment.chart
    notes = [scan.anatomy.describe_missing()] if scan else []
    notes.append(pictures_left_out(assessment.examined))
    by_reason = defaultdict(list)
    for answer in assessment.answers:
        if answer.finding is None:
            # Another model may well have answered the same question.
            named = answer.model.name if answer.has_failed and answer.model else answer.handler
            by_reason[f"not assessed: {answer.not_assessed}"].append(named)
    notes += [f"{', '.join(dict.fromkeys(names))} {why}" for why, names in by_reason.items()]
    if chart.status != ChartStatus.MATCHED:
        notes.append(chart.detail)
    notes += [f"{section}: {reading}" for section, reading in chart.gaps.items()]
    return list(filter(None, notes))


def pictures_left_out(exam: Exam) -> str:
    """Why a report does not show the images. Empty unless one declares burned-in text."""
    if not (marked := sum(bool(source.has_burned_in_text) for source in exam.sources)):
        return ""
    total, noun = len(exam.sources), "slice" if exam.scan else "image"
    which = f"the {noun}" if total == 1 else f"{marked} of {counted(total, noun)}"
    cause = f"{which} {'is' if marked == 1 else 'are'} marked as having burned-in text"
    left_out = "the CT is" if exam.scan else "that image is" if marked == 1 else "those images are"
    return f"{cause}, which may identify the patient, so {left_out} not shown"
