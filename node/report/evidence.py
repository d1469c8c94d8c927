"""The instances that a report was made from. If the PACS rejects one, the report is withdrawn."""

from pydicom import Dataset

from node.analysis.result import StudyResult
from node.imaging.rejections import evidence_in
from node.report.header import InstanceUids, filing_attributes, instances_in
from node.report.renderers import renderer_for


def further_evidence(assessment: StudyResult) -> list[InstanceUids]:
    """What the findings used besides the exam's images, such as contours on another series."""
    own = set(instances_in(assessment.examined.sources))
    used: list[InstanceUids] = []
    for model, finding in assessment.findings:
        used += instances_in(assessment.seen_by(model).examined.sources)
        used += renderer_for(finding.value.kind).evidence(finding.value)
    return [each for each in dict.fromkeys(used) if each not in own]


def is_report_of(report: Dataset, assessment: StudyResult) -> bool:
    """Whether it was made from the same images, and is filed under the same patient and study.

    It may lack further evidence, because a destination may get only some of the findings.
    """
    images = {each.sop_instance_uid for each in assessment.examined.sources}
    further = {each.sop_instance_uid for each in further_evidence(assessment)}
    is_filed_alike = (
        filing_attributes(report).to_json() == filing_attributes(assessment.header).to_json()
    )
    return is_filed_alike and images <= set(evidence_in(report)) <= images | further
