"""What Hyoid's structured reports share: the frame of TID 1500, and its small items."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from handlers.contract.finding import Finding
from node.analysis.result import StudyResult
from node.dicom.sr_classes import content_tree
from node.imaging.reading import MANUFACTURER
from node.registry.model_info import ModelInfo, least_trusted
from node.report import wording
from node.report.codes import PERCENT, PROCEDURES, private, scheme_declaration
from node.report.header import (
    InstanceUids,
    file_with_study,
    instances_in,
    new_uid,
    printable,
    stub,
    stubs,
)

OBSERVER_UID = "2.25.174718897344605450106009309165669065951"
"""Hyoid as an observer, on any machine."""
CONTAINS = hd.sr.RelationshipTypeValues.CONTAINS

Group = hd.sr.MeasurementsAndQualitativeEvaluations


def document(
    assessment: StudyResult,
    models: Sequence[ModelInfo],
    groups: Sequence[Group],
    about: Mapping[str, str],
    series: str,
    series_number: int,
    replaces: wording.Predecessor | None,
    further_evidence: Sequence[InstanceUids] = (),
    is_ai: bool = True,
) -> Dataset:
    """`about` holds for the whole report. No finding stands there."""
    exam = assessment.examined
    lines = {
        "Status": wording.stamp_text(least_trusted(models), is_ai),
        **({"Replacement": replaces.notice} if replaces else {}),
        **about,
        "Assessed": wording.moment(assessment.assessed_at),
    }
    evidence = stubs(assessment.study_uid, [*instances_in(exam.sources), *further_evidence])
    report = frame(PROCEDURES[exam.modality], groups, lines, evidence, series_number, replaces)
    file_with_study(report, assessment, series, models, is_ai)
    return report


def frame(
    procedure: Code,
    groups: Sequence[Group],
    lines: Mapping[str, str],
    evidence: Sequence[Dataset],
    series_number: int,
    replaces: wording.Predecessor | None = None,
    title: Code = codes.DCM.OncologyMeasurementReport,
) -> Dataset:
    """A report that is not yet filed under a patient.

    OHIF shows the text of a report with the default title. Under the general title of TID 1500 it
    shows only the coordinates, or a blank page if there are none.
    """
    content = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(observer_device_context=observer()),
        procedure_reported=procedure,
        imaging_measurements=groups,
        title=title,
    )
    content[0].ContentSequence.append(_evaluations(lines))
    separate(content[0])
    earlier = None
    if replaces:
        uids = replaces.series_uid, replaces.sop_class_uid, replaces.sop_instance_uid
        earlier = [stub(replaces.study_uid, *uids)]
    return hd.sr.Comprehensive3DSR(
        evidence=evidence,
        content=content[0],
        series_instance_uid=new_uid(),
        series_number=series_number,
        sop_instance_uid=new_uid(),
        instance_number=1,
        manufacturer=MANUFACTURER,
        is_complete=True,
        previous_versions=earlier,
        coding_schemes=[scheme_declaration()],
    )


def observer() -> hd.sr.ObserverContext:
    device = hd.sr.DeviceObserverIdentifyingAttributes(OBSERVER_UID, MANUFACTURER)
    return hd.sr.ObserverContext(codes.DCM.Device, device)


def group(title: str, model: ModelInfo | None, site: Code | None) -> Group:
    made = Group(
        tracking_identifier=hd.sr.TrackingIdentifier(new_uid(), printable(title)),
        algorithm_id=hd.sr.AlgorithmIdentification(model.name, model.version) if model else None,
        finding_sites=site and [hd.sr.FindingSite(site)],
    )
    made[0].ObservationUID = new_uid()
    return made


def text(name: Code, value: str) -> hd.sr.TextContentItem:
    return hd.sr.TextContentItem(name, printable(value), CONTAINS)


def percentage(name: Code, probability: float) -> hd.sr.NumContentItem:
    return hd.sr.NumContentItem(name, round(100 * float(probability), 1), PERCENT, None, CONTAINS)


def caveats(finding: Finding, remarks: Iterable[str]) -> Iterator[hd.sr.ContentItem]:
    """What a reader needs in order to judge a finding."""
    for remark in remarks:
        yield text(private("Remark"), remark)
    yield text(private("Based on"), finding.inputs)
    for assumption in finding.assumptions:
        yield text(private("Assumption"), assumption)
    yield text(private("Performance"), finding.performance)


def _evaluations(lines: Mapping[str, str]) -> hd.sr.ContentItem:
    container = hd.sr.ContainerContentItem(
        Code("C0034375", "UMLS", "Qualitative Evaluations"), relationship_type=CONTAINS
    )
    container.ContentSequence = hd.sr.ContentSequence(
        [text(private(heading), line) for heading, line in lines.items()]
    )
    return container


def evaluations_in(report: Dataset) -> list[Dataset]:
    """The items that hold for the whole report, to which more may be added."""
    return report.ContentSequence[-1].ContentSequence


def separate(root: Dataset) -> None:
    """Viewers run the items of a continuous container together, without their labels."""
    for item in content_tree(root):
        if item.ValueType == "CONTAINER":
            item.ContinuityOfContent = "SEPARATE"
