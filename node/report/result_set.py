"""A whole set of results: the SR, the summary and the heatmaps."""

import json

from pydicom import Dataset

from node.analysis.result import StudyResult
from node.imaging.parsing import encode
from node.report.capture import secondary_captures
from node.report.drawing import Page
from node.report.header import filing_attributes
from node.report.renderers import renderer_for
from node.report.results_json import study_entry
from node.report.segmentation import anatomy_segmentation
from node.report.structured_report import structured_report
from node.report.summary import summary_page
from node.report.survival_report import survival_report
from node.report.wording import Predecessor
from node.storage.queues.outbox import ResultFile


def pages_of(assessment: StudyResult, replaces: Predecessor | None = None) -> list[Page]:
    pages = [summary_page(assessment, replaces)]
    for number, (_, finding) in enumerate(assessment.findings, 1):
        renderer = renderer_for(finding.value.kind)
        pages += renderer.pages(finding, assessment.examined, assessment.state, number)
    return pages


def to_dicom(
    assessment: StudyResult, pages: list[Page], replaces: Predecessor | None = None
) -> list[Dataset]:
    """The report, and then each page."""
    return [structured_report(assessment, replaces), *secondary_captures(assessment, pages)]


def render_dicom(
    assessment: StudyResult, replaces: Predecessor | None, with_segmentation: bool = False
) -> list[ResultFile]:
    results = to_dicom(assessment, pages_of(assessment, replaces), replaces)
    if with_segmentation and (segmentation := anatomy_segmentation(assessment)):
        results.append(segmentation)
    return list(map(result_file, results))


def render_prognosis(assessment: StudyResult, replaces: Predecessor | None) -> list[ResultFile]:
    return [result_file(survival_report(assessment, replaces))]


def content_of(assessment: StudyResult) -> bytes:
    """What a result says and where it is filed. If this is unchanged, it is not sent again."""
    entry = study_entry(assessment).as_json()
    # How an outage is worded, and the last digits of a probability, vary from run to run.
    entry["record"] = [entry["record"][key] for key in ("status", "documented", "remarks")]
    for finding in entry["findings"]:
        del finding["inputs"]
        finding["probabilities"] = [round(p, 2) for p in finding.get("probabilities", {}).values()]
    images = [source.sop_instance_uid for source in assessment.examined.sources]
    return json.dumps([entry, images, filing_attributes(assessment.header).to_json_dict()]).encode()


def prognosis_content(assessment: StudyResult) -> bytes:
    told = [(model.sha256, each.inputs, each.answer) for model, each in assessment.prognoses]
    return json.dumps(told).encode()


def result_file(dataset: Dataset) -> ResultFile:
    return ResultFile(dataset.SeriesInstanceUID, dataset.SOPInstanceUID, encode(dataset))
