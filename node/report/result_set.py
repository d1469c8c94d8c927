"""A whole set of results: the SR, the pictures, and each finding's own objects."""

import json

from pydicom import Dataset

from node.analysis.result import StudyResult
from node.imaging.parsing import encode
from node.report.capture import secondary_captures
from node.report.drawing import Page
from node.report.evidence import further_evidence
from node.report.header import filing_attributes
from node.report.renderers import Wanted, renderer_for
from node.report.results_json import study_entry
from node.report.segmentation import anatomy_segmentation
from node.report.structured_report import structured_report
from node.report.summary import summary_page
from node.report.survival_report import survival_report
from node.report.wording import Predecessor
from node.storage.queues.outbox import ResultFile

BY_DEFAULT = Wanted()


def pages_of(assessment: StudyResult, replaces: Predecessor | None = None) -> list[Page]:
    pages = [summary_page(assessment, replaces)]
    for number, (model, finding) in enumerate(assessment.findings, 1):
        renderer = renderer_for(finding.value.kind)
        pages += renderer.pages(
            finding, assessment.seen_by(model).examined, assessment.state, number
        )
    return pages


def to_dicom(
    assessment: StudyResult, pages: list[Page], wanted: Wanted, replaces: Predecessor | None = None
) -> dict[str, Dataset]:
    """By file name, in the order of sending: the report, the pages, and then what is optional."""
    results = {"report": structured_report(assessment, replaces)}
    names = (page.name for page in pages)
    results.update(zip(names, secondary_captures(assessment, pages), strict=True))
    for number, (model, finding) in enumerate(assessment.findings, 1):
        renderer = renderer_for(finding.value.kind)
        results |= renderer.dicom_objects(finding, model, assessment.seen_by(model), number, wanted)
    if wanted.rough_anatomy and (segmentation := anatomy_segmentation(assessment)):
        results["anatomy"] = segmentation
    return results


def render_dicom(
    assessment: StudyResult, replaces: Predecessor | None, wanted: Wanted = BY_DEFAULT
) -> list[ResultFile]:
    results = to_dicom(assessment, pages_of(assessment, replaces), wanted, replaces)
    return list(map(result_file, results.values()))


def render_prognosis(assessment: StudyResult, replaces: Predecessor | None) -> list[ResultFile]:
    return [result_file(survival_report(assessment, replaces))]


def content_of(assessment: StudyResult) -> bytes:
    """What a result says and where it is filed. If this is unchanged, it is not sent again."""
    entry = study_entry(assessment).as_json()
    # How an outage is worded, and the last digits of a probability, vary from run to run.
    entry["record"] = [entry["record"][key] for key in ("status", "documented", "remarks")]
    del entry["brief"], entry["brief_details"]
    if assessment.brief:
        entry["brief"] = [assessment.brief[0].state, assessment.brief[1].value.gist]
    if assessment.leading_brief:  # the remarks name the latest note, which may say nothing new
        del entry["record"]
    for finding in entry["findings"]:
        del finding["inputs"]
        finding["probabilities"] = [round(p, 2) for p in finding.get("probabilities", {}).values()]
    if not assessment.examined.scan:  # no locator ran, so a new one changes nothing
        del entry["locator"]
    images = [source.sop_instance_uid for source in assessment.examined.sources]
    images += (each.sop_instance_uid for each in further_evidence(assessment))
    return json.dumps([entry, images, filing_attributes(assessment.header).to_json_dict()]).encode()


def prognosis_content(assessment: StudyResult) -> bytes:
    told = [(model.sha256, each.inputs, each.answer) for model, each in assessment.prognoses]
    return json.dumps(told).encode()


def result_file(dataset: Dataset) -> ResultFile:
    return ResultFile(dataset.SeriesInstanceUID, dataset.SOPInstanceUID, encode(dataset))
