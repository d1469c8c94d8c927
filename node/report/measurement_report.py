"""The SR whose coordinates a viewer draws as calipers.

It is apart from the main report, because OHIF shows either an SR's text or its coordinates.
"""

import copy
from collections.abc import Collection

from pydicom import Dataset
from pydicom.sr.codedict import codes

from handlers.geometry.images import Modality
from node.dicom.sr_classes import content_tree
from node.report import wording
from node.report.codes import PROCEDURES, private
from node.report.header import FIRST_SERIES_NUMBER, InstanceUids, file_with_study, stubs
from node.report.measurement_groups import OutlineGroups, evidence_of, stamp_of, statements
from node.report.sr_document import caveats, evaluations_in, frame

MEASUREMENTS_SERIES_NUMBER = FIRST_SERIES_NUMBER + 109
"""Each finding's place in the report is added to it."""
OF_A_SEGMENT = (codes.DCM.ReferencedSegment.value, codes.DCM.SourceSeriesForSegmentation.value)


def measurement_report(groups: OutlineGroups, number: int, segmentation: Dataset | None) -> Dataset:
    finding, result, value = groups.finding, groups.result, groups.finding.value
    used = evidence_of(value)
    if made := segmentation:
        used.append(InstanceUids(made.SeriesInstanceUID, made.SOPClassUID, made.SOPInstanceUID))
    report = frame(
        PROCEDURES[Modality.CT],
        # OHIF fails on a group with no coordinates, so what else must be said is in none.
        [groups.with_calipers(each, segmentation) for each in value.structures],
        {"Status": stamp_of(value, result.state), "Assessed": wording.moment(result.assessed_at)},
        stubs(result.study_uid, used),
        MEASUREMENTS_SERIES_NUMBER + number,
        title=codes.DCM.ImagingMeasurementReport,
    )
    question = private(finding.question.wording, finding.question.code)
    remarks = (*value.notes, *finding.remarks)
    evaluations_in(report).extend([*statements(value, question), *caveats(finding, remarks)])
    series = f"measurements: {finding.question.wording}"
    file_with_study(report, result, series, is_ai=value.source is None)
    return report


def with_segments_only_in(report: Dataset, instance_uids: Collection[str]) -> Dataset:
    """The report itself, or a copy without its references to a segmentation that is not listed."""
    segmentations = {
        item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        for item in content_tree(report)
        if _name_of(item) == codes.DCM.ReferencedSegment.value
    }
    if not (lacking := segmentations.difference(instance_uids)):
        return report
    report = copy.deepcopy(report)
    for group in content_tree(report):
        if _name_of(group) == codes.DCM.MeasurementGroup.value:
            kept = [each for each in group.ContentSequence if _name_of(each) not in OF_A_SEGMENT]
            group.ContentSequence = kept
            group.ContentTemplateSequence[0].TemplateIdentifier = "1501"
    for study in report.CurrentRequestedProcedureEvidenceSequence:
        study.ReferencedSeriesSequence = [
            series
            for series in study.ReferencedSeriesSequence
            if series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID not in lacking
        ]
    return report


def _name_of(item: Dataset) -> str:
    return str(item.ConceptNameCodeSequence[0].CodeValue)
