"""Makes a study's entry in results.json, and the text that `hyoid analyze` prints of it."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from handlers.clinical.chart import METASTASIS, ChartEntry, Fact
from handlers.clinical.measures import Measure
from handlers.clinical.spread import spread_of
from handlers.clinical.timing import timing_of
from handlers.contract.finding import Finding
from handlers.contract.prognosis import QUESTION, Prognosis
from models.locator.anatomy import STRUCTURES, Structure
from node.analysis.result import Exam, StudyResult
from node.imaging.reading import text
from node.registry.model_info import SURVIVAL, ModelInfo
from node.report import brief_wording, chart_wording, wording
from node.report.renderers import renderer_for
from node.report.study_entry import StudyEntry

BRIEF_KEYS = ("name", "value", "source", "date", "from_text", "confirmed")


def study_entry(assessment: StudyResult) -> StudyEntry:
    exam = assessment.exam
    scan = exam and exam.scan
    whole, stopped = scan.anatomy.whole if scan else {}, assessment.held or assessment.skipped
    entry = {
        "study_uid": assessment.study_uid,
        **_series(exam),
        "modality": exam and exam.modality,
        "pictures_left_out": wording.pictures_left_out(exam) if exam else "",
        "state": "held" if assessment.held else "skipped" if assessment.skipped else "assessed",
        "reason": assessment.why_stopped,
        "reason_code": stopped.code.key if stopped else None,
        "stamp": wording.stamp_of(assessment),
        "anatomy": {
            name: _structure(whole[name]) if name in whole else None for name in STRUCTURES
        },
        "anatomy_missing": scan.anatomy.missing if scan else {},
        "locator": _model(assessment.locator),
        "indications": [{"site": i.site, "stated_by": i.stated_by} for i in assessment.indications],
        "record": _record(assessment),
        "findings": [_finding(assessment, *each) for each in assessment.findings],
        "prognoses": [_prognosis(*each) for each in assessment.prognoses],
        "not_assessed": [
            *(
                _not_assessed(each.handler, each.not_assessed, each.model)
                for each in assessment.answers
                if each.finding is None
            ),
            *(
                _not_assessed(SURVIVAL, each.not_assessed, each.model)
                | ({"entry": each.entry.source} if each.entry else {})
                for each in assessment.survival_results
                if each.prognosis is None
            ),
        ],
        **_brief(assessment),
    }
    return StudyEntry.model_validate(entry)


def as_text(entry: StudyEntry) -> Iterator[str]:
    """The lines that `hyoid analyze` prints for a study."""
    if entry.reason:
        yield f"{entry.state}: {entry.reason}"
        return
    yield entry.stamp
    for name, found in entry.anatomy.items():
        if found:
            yield f"{name}: located, about {found['volume_ml']:.0f} mL"
        elif name in entry.anatomy_missing:
            yield f"{name}: {entry.anatomy_missing[name]}"
    yield f"chart: {entry.record.detail or entry.record.status}"
    yield from (f"  {line}" for line in entry.record.remarks)
    for finding in entry.findings:
        renderer = renderer_for(finding.kind)
        yield f"{finding.question} ({finding.model}): {renderer.line(finding)}"
        yield from (f"  {line}" for line in (*renderer.details(finding), *finding.remarks))
    if told := entry.brief_details:
        brief = told.content
        yield f"Clinical brief ({told.model}): {brief_wording.in_a_line(brief)}"
        yield from (f"  {each.heading}: {each.in_full()}" for each in brief_wording.lines(brief))
        if brief.t_criteria:
            yield f"  {brief_wording.criteria_in_full(brief)}"
        yield f"  {' '.join(told.remarks)}"
    for prognosis in entry.prognoses:
        yield f"{prognosis.question} ({prognosis.model}): {prognosis.answer}"
        yield f"  {prognosis.assumptions[0]}"
    for each in (each for each in entry.not_assessed if each.model):
        cause = f" ({each.entry})" if each.entry else ""
        yield f"{each.handler} ({each.model}): not assessed: {each.reason}{cause}"
    if line := wording.without_model(entry.without_model):
        yield line


def _brief(assessment: StudyResult) -> dict[str, Any]:
    if assessment.brief is None:
        return {"brief": [], "brief_details": None}
    model, finding = assessment.brief
    brief = finding.value
    facts = (each.model_dump(mode="json") for each in brief.facts)
    details = {
        **_model(model),
        "stamp": wording.BRIEF_STAMPS[model.state],
        "remarks": [finding.inputs, *finding.remarks],
        # Its dump has every key, even one at its default, but no quotation.
        "content": brief.model_dump() | {"quotations": brief.quotations},
    }
    return {"brief": [{key: e[key] for key in BRIEF_KEYS} for e in facts], "brief_details": details}


def _series(exam: Exam | None) -> dict[str, str | None]:
    uid = text(exam.header, "SeriesInstanceUID") if exam and exam.header else None
    return {"series_uid": uid, "series": exam.description if exam else None}


def _not_assessed(handler: str, reason: str, model: ModelInfo | None) -> dict[str, str]:
    return {"handler": handler, "reason": reason} | (_model(model) if model else {})


def _structure(structure: Structure) -> dict[str, Any]:
    return {
        "centre_lps_mm": [round(float(mm), 1) for mm in structure.centre],
        "volume_ml": round(structure.volume_ml, 1),
    }


def _model(model: ModelInfo) -> dict[str, str]:
    return {"model": model.name, "version": model.version, "model_state": model.state}


def _record(assessment: StudyResult) -> dict[str, Any]:
    chart, told = assessment.chart, wording.from_the_chart(assessment)
    results = filter(None, map(chart.latest, Measure))
    return {
        "status": chart.status,
        "detail": chart.detail,
        "documented": {stage.part: stage.value for stage in chart.documented_stages()},
        "timing": timing_of(chart, assessment.scanned_at).phase,
        "spread": spread_of(chart).extent,
        "doubts": [
            {"source": each.source, "reason": each.wording, "codes": each.codes}
            for each in chart.doubts
        ],
        "sections": dict(chart.sections),
        "remarks": [
            *chart_wording.documented(chart),
            *(f"{heading}: {line}" for heading, line in told.items()),
            *chart_wording.reading_lines(chart),
        ],
        "items": [
            *(_item("site", each.site, each) for each in chart.cancers),
            *(_item(each.part, each.value, each) for each in chart.documented_stages()),
            *(_item(each.measure, each.value, each) for each in results),
            *(_item("treatment", each.therapy, each) for each in chart.treatments),
            *(
                _item(each.fact, each.value, each)
                for each in chart.statements
                if each.is_certain and (each.fact == Fact.TREATMENT or each.value == METASTASIS)
            ),
        ],
    }


def _item(name: str, value: str | float, item: ChartEntry) -> dict[str, Any]:
    available = item.available_at and item.available_at.isoformat(timespec="seconds")
    return {"name": name, "value": value, "source": item.source, "available_at": available}


def _prognosis(model: ModelInfo, prognosis: Prognosis) -> dict[str, Any]:
    return {
        "kind": "prognosis",
        "handler": SURVIVAL,
        **_model(model),
        "question": QUESTION.wording,
        "answer": prognosis.answer,
        "label": prognosis.label,
        **asdict(prognosis),
    }


def _finding(assessment: StudyResult, model: ModelInfo, finding: Finding) -> dict[str, Any]:
    own = assessment.seen_by(model)
    exam, has_other_locator = own.examined, own.locator != assessment.locator
    value, renderer = finding.value, renderer_for(finding.value.kind)
    return {
        "kind": value.kind,
        "handler": model.task,
        **_model(model),
        "question": finding.question.wording,
        "answer": value.answer,
        "label": value.label,
        "inputs": finding.inputs,
        "remarks": renderer.remarks(finding, exam),
        "assumptions": finding.assumptions,
        "performance": finding.performance,
        **renderer.json(value, exam),
        **({"locator": _model(own.locator), **_series(exam)} if has_other_locator else {}),
    }
