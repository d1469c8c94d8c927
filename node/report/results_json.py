"""One study's entry in results.json."""

from typing import Any

from handlers.contract.finding import Finding
from handlers.contract.record import ClinicalRecord
from models.locator.anatomy import STRUCTURES, Structure
from node.assessment import Assessment, ModelInfo
from node.dicom.reading import text
from node.report import wording


def study_entry(assessment: Assessment) -> dict[str, Any]:
    exam = assessment.exam
    header, scan = exam and exam.header, exam and exam.scan
    whole = scan.anatomy.whole if scan else {}
    return {
        "study_uid": assessment.study_uid,
        "series_uid": text(header, "SeriesInstanceUID") if header else None,
        "series": exam and exam.description,
        "modality": exam and exam.modality,
        "state": "held" if assessment.held else "skipped" if assessment.skipped else "assessed",
        "reason": assessment.held or assessment.skipped,
        "stamp": wording.STAMPS[assessment.state],
        "anatomy": {
            name: _structure(whole[name]) if name in whole else None for name in STRUCTURES
        },
        "anatomy_missing": scan.anatomy.missing if scan else {},
        "locator": _model(assessment.locator),
        "indications": [{"site": i.site, "stated_by": i.stated_by} for i in assessment.indications],
        "record": _record(assessment.record),
        "findings": [_finding(model, finding) for model, finding in assessment.findings],
        "not_assessed": [
            {"handler": answer.handler, "reason": answer.not_assessed}
            | (_model(answer.model) if answer.model else {})
            for answer in assessment.answers
            if answer.finding is None
        ],
    }


def _structure(structure: Structure) -> dict[str, Any]:
    return {
        "centre_lps_mm": [round(float(mm), 1) for mm in structure.centre],
        "volume_ml": round(structure.volume_ml, 1),
    }


def _model(model: ModelInfo) -> dict[str, str]:
    return {"model": model.name, "version": model.version, "model_state": model.state}


def _record(record: ClinicalRecord) -> dict[str, Any]:
    return {
        "status": record.status,
        "detail": record.detail,
        "documented": {stage.part: stage.value for stage in record.documented_stages()},
    }


def _finding(model: ModelInfo, finding: Finding) -> dict[str, Any]:
    peak = finding.attention.peak if finding.attention else None
    return {
        "handler": model.task,
        **_model(model),
        "question": finding.question.wording,
        "answer": finding.answer,
        "indeterminate": finding.is_indeterminate,
        "possible": finding.possible,
        "label": finding.label,
        "probabilities": {label: round(p, 6) for label, p in finding.probabilities.items()},
        "inputs": finding.inputs,
        "remarks": finding.remarks,
        "assumptions": finding.assumptions,
        "documented": wording.documented_line(finding),
        "performance": finding.performance,
        "heatmap_peak_lps_mm": None if peak is None else peak.round(1).tolist(),
    }
