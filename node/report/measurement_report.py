"""The SRs whose coordinates a viewer draws as calipers.

They are apart from the main report, because OHIF shows either an SR's text or its coordinates.
"""

import copy
from collections.abc import Collection, Iterator, Sequence

from pydicom import Dataset
from pydicom.sr.codedict import codes

from handlers.contract.outlines import Outline
from handlers.geometry.images import Modality
from node.dicom.sr_classes import content_tree
from node.report import wording
from node.report.codes import PROCEDURES, private
from node.report.header import FIRST_SERIES_NUMBER, InstanceUids, file_with_study, stubs
from node.report.measurement_groups import OutlineGroups, evidence_of, statements
from node.report.sr_document import caveats, evaluations_in, frame

LESIONS_SERIES_NUMBER, ANATOMY_SERIES_NUMBER = FIRST_SERIES_NUMBER + 109, FIRST_SERIES_NUMBER + 149
"""Each finding's place in the report is added to these."""
OF_A_SEGMENT = (codes.DCM.ReferencedSegment.value, codes.DCM.SourceSeriesForSegmentation.value)


def measurement_reports(
    groups: OutlineGroups, number: int, segmentation: Dataset | None
) -> Iterator[tuple[str, Dataset]]:
    """Each with its name. Normal anatomy has its own, or its figures would cover the lesions'."""
    value = groups.finding.value
    for name, outlines, first in (
        ("measurements", value.lesions, LESIONS_SERIES_NUMBER),
        ("anatomy measurements", value.anatomy, ANATOMY_SERIES_NUMBER),
    ):
        if outlines:
            yield name, _report(groups, outlines, name, first + number, segmentation)


def _report(
    groups: OutlineGroups,
    outlines: Sequence[Outline],
    name: str,
    series_number: int,
    segmentation: Dataset | None,
) -> Dataset:
    finding, result, value = groups.finding, groups.result, groups.finding.value
    used = evidence_of(value)
    if made := segmentation:
        used.append(InstanceUids(made.SeriesInstanceUID, made.SOPClassUID, made.SOPInstanceUID))
    stamp = wording.stamp_text(result.state, is_ai := value.source is None)
    report = frame(
        PROCEDURES[Modality.CT],
        # OHIF fails on a group with no coordinates, so what else must be said is in none.
        [groups.with_calipers(each, segmentation) for each in outlines],
        {"Status": stamp, "Assessed": wording.moment(result.assessed_at)},
        stubs(result.study_uid, used),
        series_number,
        title=codes.DCM.ImagingMeasurementReport,
    )
    question = private(finding.question.wording, finding.question.code)
    remarks = (*value.notes, *finding.remarks)
    evaluations_in(report).extend([*statements(value, question), *caveats(finding, remarks)])
    series = f"{name}: {finding.question.wording}"
    file_with_study(report, result, series, is_ai=is_ai)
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
