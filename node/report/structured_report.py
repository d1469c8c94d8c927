"""The assessment as a TID 1500 structured report."""

from collections.abc import Iterator

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import Comprehensive3DSRStorage

from handlers.contract.finding import Finding
from models.locator.anatomy import STRUCTURES, Anatomy
from node.assessment import Answer, Assessment, Exam, ModelInfo
from node.dicom.reading import MANUFACTURER
from node.report import wording
from node.report.codes import (
    MILLILITRE,
    PERCENT,
    PROCEDURES,
    SITE_CODES,
    STRUCTURE_CODES,
    private,
    scheme_declaration,
)
from node.report.header import FIRST_SERIES_NUMBER, file_with_study, new_uid
from node.report.heatmap import key_views, place_of

OBSERVER_UID = "2.25.174718897344605450106009309165669065951"
"""Hyoid as an observer, on any machine."""
REPORT_SERIES_NUMBER = FIRST_SERIES_NUMBER + 99
CONTAINS = hd.sr.RelationshipTypeValues.CONTAINS

Group = hd.sr.MeasurementsAndQualitativeEvaluations


def structured_report(assessment: Assessment, replaces: wording.Predecessor | None) -> Dataset:
    exam = assessment.examined
    observer = hd.sr.ObserverContext(
        codes.DCM.Device, hd.sr.DeviceObserverIdentifyingAttributes(OBSERVER_UID, MANUFACTURER)
    )
    content = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(observer_device_context=observer),
        procedure_reported=PROCEDURES[exam.modality],
        imaging_measurements=[
            *(_answer_group(answer, assessment) for answer in assessment.answers),
            *(_anatomy_groups(assessment.locator, exam.scan.anatomy) if exam.scan else ()),
        ],
        # Under the general title, OHIF shows a blank page for a report with no image region.
        title=codes.DCM.OncologyMeasurementReport,
    )
    content[0].ContentSequence.append(_about(assessment, replaces))
    _separate(content[0])

    sources = dict.fromkeys(
        (s.series_uid, s.sop_class_uid, s.sop_instance_uid) for s in exam.sources
    )
    earlier = None
    if replaces:
        uids = replaces.series_uid, Comprehensive3DSRStorage, replaces.sop_instance_uid
        earlier = [_stub(assessment, *uids)]
    report = hd.sr.Comprehensive3DSR(
        evidence=[_stub(assessment, *source) for source in sources],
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


def _answer_group(answer: Answer, assessment: Assessment) -> Group:
    question, finding = answer.question, answer.finding
    name = private(question.wording, question.code)
    group = _group(
        question.wording,
        answer.model,
        SITE_CODES[finding.site] if finding and finding.site else None,
    )
    items = group[0].ContentSequence
    items.append(_text(private("Status"), wording.STAMPS[assessment.state]))
    if finding is None:
        items.append(_text(name, wording.answer_line(answer)))
    else:
        items.extend(_finding_items(finding, name, assessment.examined))
    return group


def _finding_items(finding: Finding, name: Code, exam: Exam) -> Iterator[hd.sr.ContentItem]:
    def probability(concept: Code, label: str) -> hd.sr.NumContentItem:
        value = round(100 * finding.probabilities[label], 1)
        return hd.sr.NumContentItem(concept, value, PERCENT, relationship_type=CONTAINS)

    is_firm = not finding.is_indeterminate
    answer = hd.sr.CodeContentItem(
        name, private(finding.label if is_firm else "indeterminate"), CONTAINS
    )
    answer.add_new("ObservationUID", "UI", new_uid())
    yield answer
    if is_firm:
        yield probability(codes.DCM.Probability, finding.label)
    else:
        yield _text(private("Answer"), finding.answer)
        for label in finding.possible:
            yield hd.sr.CodeContentItem(private("Not ruled out"), private(label), CONTAINS)
    for label in finding.probabilities:
        if label != finding.label or not is_firm:
            yield probability(private(f"Probability of {label}"), label)
    for remark in finding.remarks:
        yield _text(private("Remark"), remark)
    if documented := wording.documented_line(finding):
        yield _text(private("Documented"), documented)
    yield _text(private("Based on"), finding.inputs)
    for assumption in finding.assumptions:
        yield _text(private("Assumption"), assumption)
    yield _text(private("Performance"), finding.performance)
    if attention := finding.attention:
        strongest = place_of(exam, attention.places[key_views(attention)[0]])
        pointer = f"Strongest: {strongest}. See the AI heatmap series. {wording.ATTENTION}."
        yield _text(codes.DCM.GradientWeightedClassActivation, pointer)


def _anatomy_groups(locator: ModelInfo, anatomy: Anatomy) -> Iterator[Group]:
    for name in STRUCTURES:
        group = _group(name.capitalize(), locator, STRUCTURE_CODES[name])
        items = group[0].ContentSequence
        items.append(_text(private("Anatomy"), anatomy.missing.get(name, "located")))
        if structure := anatomy.whole.get(name):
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
