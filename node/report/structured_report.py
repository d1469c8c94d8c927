"""The assessment as a TID 1500 structured report."""

from collections.abc import Iterator

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import Comprehensive3DSRStorage

from handlers.contract.finding import Finding
from models.locator.anatomy import STRUCTURES
from node.assessment import Answer, Assessment, Located, ModelInfo
from node.dicom.reading import MANUFACTURER, text
from node.report import wording
from node.report.codes import (
    CT_PROCEDURE,
    MILLILITRE,
    PERCENT,
    SITE_CODES,
    STRUCTURE_CODES,
    private,
    scheme_declaration,
)
from node.report.header import FIRST_SERIES_NUMBER, file_with_study, new_uid
from node.report.heatmap import key_slices, place_of

OBSERVER_UID = "2.25.174718897344605450106009309165669065951"
"""Hyoid as an observer, on any machine."""
REPORT_SERIES_NUMBER = FIRST_SERIES_NUMBER + 99
CONTAINS = hd.sr.RelationshipTypeValues.CONTAINS

Group = hd.sr.MeasurementsAndQualitativeEvaluations


def structured_report(assessment: Assessment, replaces: wording.Predecessor | None) -> Dataset:
    located = assessment.located
    assert located is not None and located.header is not None
    observer = hd.sr.ObserverContext(
        codes.DCM.Device, hd.sr.DeviceObserverIdentifyingAttributes(OBSERVER_UID, MANUFACTURER)
    )
    content = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(observer_device_context=observer),
        procedure_reported=CT_PROCEDURE,
        imaging_measurements=[
            *(_answer_group(answer, assessment, located) for answer in assessment.answers),
            *_anatomy_groups(assessment, located),
        ],
        # Under the general title, OHIF shows a blank page for a report with no image region.
        title=codes.DCM.OncologyMeasurementReport,
    )
    content[0].ContentSequence.append(_about(assessment, replaces))
    _separate(content[0])

    series_uid = text(located.header, "SeriesInstanceUID")
    sources = {each.sop_instance_uid: each.sop_class_uid for each in located.volume.sources}
    earlier = None
    if replaces:
        uids = replaces.series_uid, Comprehensive3DSRStorage, replaces.sop_instance_uid
        earlier = [_stub(assessment, *uids)]
    report = hd.sr.Comprehensive3DSR(
        evidence=[_stub(assessment, series_uid, kind, uid) for uid, kind in sources.items()],
        content=content[0],
        series_instance_uid=new_uid(),
        series_number=REPORT_SERIES_NUMBER,
        sop_instance_uid=new_uid(),
        instance_number=1,
        manufacturer=MANUFACTURER,
        is_complete=True,
        previous_versions=earlier,
        coding_schemes=[scheme_declaration()],
    )
    file_with_study(report, assessment, "report")
    return report


def _answer_group(answer: Answer, assessment: Assessment, located: Located) -> Group:
    question, finding = answer.question, answer.finding
    name = private(question.wording, question.code)
    group = _group(question.wording, answer.model, SITE_CODES[finding.site] if finding else None)
    items = group[0].ContentSequence
    items.append(_text(private("Status"), wording.STAMPS[assessment.state]))
    if finding is None:
        items.append(_text(name, wording.answer_line(answer)))
    else:
        items.extend(_finding_items(finding, name, located))
    return group


def _finding_items(finding: Finding, name: Code, located: Located) -> Iterator[hd.sr.ContentItem]:
    def probability(concept: Code, label: str) -> hd.sr.NumContentItem:
        value = round(100 * finding.probabilities[label], 1)
        return hd.sr.NumContentItem(concept, value, PERCENT, relationship_type=CONTAINS)

    answer = hd.sr.CodeContentItem(name, private(finding.label), CONTAINS)
    answer.add_new("ObservationUID", "UI", new_uid())
    yield answer
    yield probability(codes.DCM.Probability, finding.label)
    for label in finding.probabilities:
        if label != finding.label:
            yield probability(private(f"Probability of {label}"), label)
    if documented := wording.documented_line(finding):
        yield _text(private("Documented"), documented)
    yield _text(private("Based on"), finding.inputs)
    for assumption in finding.assumptions:
        yield _text(private("Assumption"), assumption)
    yield _text(private("Performance"), finding.performance)
    if attention := finding.attention:
        strongest = place_of(located, attention.centres[key_slices(attention)[0]]).lower()
        pointer = f"Strongest at {strongest}; see the AI heatmap series. {wording.ATTENTION}."
        yield _text(codes.DCM.GradientWeightedClassActivation, pointer)


def _anatomy_groups(assessment: Assessment, located: Located) -> Iterator[Group]:
    for name in STRUCTURES:
        group = _group(name.capitalize(), assessment.locator, STRUCTURE_CODES[name])
        items = group[0].ContentSequence
        items.append(_text(private("Anatomy"), located.anatomy.missing.get(name, "located")))
        if structure := located.anatomy.whole.get(name):
            volume = round(structure.volume_ml)
            items.append(hd.sr.NumContentItem(codes.SCT.Volume, volume, MILLILITRE, None, CONTAINS))
        yield group


def _group(title: str, model: ModelInfo | None, site: Code | None) -> Group:
    group = Group(
        tracking_identifier=hd.sr.TrackingIdentifier(new_uid(), title),
        algorithm_id=hd.sr.AlgorithmIdentification(model.name, model.version) if model else None,
        finding_sites=site and [hd.sr.FindingSite(site)],
    )
    group[0].ObservationUID = new_uid()
    return group


def _about(assessment: Assessment, replaces: wording.Predecessor | None) -> hd.sr.ContentItem:
    """What holds for the whole report. No finding stands here."""
    lines = {
        "Status": wording.STAMPS[assessment.state],
        **({"Replacement": replaces.notice} if replaces else {}),
        **wording.provenance(assessment),
        "Assessed": wording.moment(assessment.assessed_at),
    }
    about = hd.sr.ContainerContentItem(
        Code("C0034375", "UMLS", "Qualitative Evaluations"), relationship_type=CONTAINS
    )
    about.ContentSequence = hd.sr.ContentSequence(
        [_text(private(heading), line) for heading, line in lines.items()]
    )
    return about


def _text(name: Code, value: str) -> hd.sr.TextContentItem:
    return hd.sr.TextContentItem(name, value, CONTAINS)


def _separate(item: Dataset) -> None:
    """Viewers run the items of a continuous container together, without their labels."""
    if item.ValueType == "CONTAINER":
        item.ContinuityOfContent = "SEPARATE"
    for child in item.get("ContentSequence", []):
        _separate(child)


def _stub(
    assessment: Assessment, series_uid: str, sop_class_uid: str, instance_uid: str
) -> Dataset:
    """All that highdicom needs to know of an instance that the report points to."""
    stub = Dataset()
    stub.StudyInstanceUID, stub.SeriesInstanceUID = assessment.study_uid, series_uid
    stub.SOPClassUID, stub.SOPInstanceUID = sop_class_uid, instance_uid
    for keyword in (
        *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
        *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
    ):
        setattr(stub, keyword, None)
    return stub
