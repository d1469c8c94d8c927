"""What Hyoid's structured reports share: the frame of TID 1500, and its small items."""

from collections.abc import Mapping, Sequence

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import Comprehensive3DSRStorage

from node.assessment import Assessment, ModelInfo, least_trusted
from node.dicom.reading import MANUFACTURER
from node.report import wording
from node.report.codes import PERCENT, PROCEDURES, private, scheme_declaration
from node.report.header import file_with_study, new_uid

OBSERVER_UID = "2.25.174718897344605450106009309165669065951"
"""Hyoid as an observer, on any machine."""
CONTAINS = hd.sr.RelationshipTypeValues.CONTAINS

Group = hd.sr.MeasurementsAndQualitativeEvaluations


def document(
    assessment: Assessment,
    models: Sequence[ModelInfo],
    groups: Sequence[Group],
    about: Mapping[str, str],
    series: str,
    series_number: int,
    replaces: wording.Predecessor | None,
) -> Dataset:
    """`about` holds for the whole report. No finding stands there."""
    exam = assessment.examined
    observer = hd.sr.ObserverContext(
        codes.DCM.Device, hd.sr.DeviceObserverIdentifyingAttributes(OBSERVER_UID, MANUFACTURER)
    )
    content = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(observer_device_context=observer),
        procedure_reported=PROCEDURES[exam.modality],
        imaging_measurements=groups,
        # Under the general title, OHIF shows a blank page for a report with no image region.
        title=codes.DCM.OncologyMeasurementReport,
    )
    lines = {
        "Status": wording.STAMPS[least_trusted(models)],
        **({"Replacement": replaces.notice} if replaces else {}),
        **about,
        "Assessed": wording.moment(assessment.assessed_at),
    }
    content[0].ContentSequence.append(_evaluations(lines))
    _separate(content[0])

    sources = dict.fromkeys(
        (s.series_uid, s.sop_class_uid, s.sop_instance_uid) for s in exam.sources
    )
    earlier = None
    if replaces:
        uids = replaces.series_uid, Comprehensive3DSRStorage, replaces.sop_instance_uid
        earlier = [_stub(replaces.study_uid, *uids)]
    report = hd.sr.Comprehensive3DSR(
        evidence=[_stub(assessment.study_uid, *source) for source in sources],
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
    file_with_study(report, assessment, series, models)
    return report


def group(title: str, model: ModelInfo | None, site: Code | None) -> Group:
    made = Group(
        tracking_identifier=hd.sr.TrackingIdentifier(new_uid(), title),
        algorithm_id=hd.sr.AlgorithmIdentification(model.name, model.version) if model else None,
        finding_sites=site and [hd.sr.FindingSite(site)],
    )
    made[0].ObservationUID = new_uid()
    return made


def text(name: Code, value: str) -> hd.sr.TextContentItem:
    return hd.sr.TextContentItem(name, value, CONTAINS)


def percentage(name: Code, probability: float) -> hd.sr.NumContentItem:
    return hd.sr.NumContentItem(name, round(100 * probability, 1), PERCENT, None, CONTAINS)


def _evaluations(lines: Mapping[str, str]) -> hd.sr.ContentItem:
    container = hd.sr.ContainerContentItem(
        Code("C0034375", "UMLS", "Qualitative Evaluations"), relationship_type=CONTAINS
    )
    container.ContentSequence = hd.sr.ContentSequence(
        [text(private(heading), line) for heading, line in lines.items()]
    )
    return container


def _separate(item: Dataset) -> None:
    """Viewers run the items of a continuous container together, without their labels."""
    if item.ValueType == "CONTAINER":
        item.ContinuityOfContent = "SEPARATE"
    for child in item.get("ContentSequence", []):
        _separate(child)


def _stub(study_uid: str | None, series_uid: str, sop_class_uid: str, instance_uid: str) -> Dataset:
    """All that highdicom needs to know of an instance that the report points to."""
    stub = Dataset()
    stub.StudyInstanceUID, stub.SeriesInstanceUID = study_uid, series_uid
    stub.SOPClassUID, stub.SOPInstanceUID = sop_class_uid, instance_uid
    for keyword in (
        *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
        *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
    ):
        setattr(stub, keyword, None)
    return stub
