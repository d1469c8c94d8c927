"""The patient and study attributes that file a result with its images."""

import copy
import re
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from importlib.metadata import version
from typing import NamedTuple

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes

from handlers.geometry.volume import SourceImage
from node.analysis.result import StudyResult
from node.imaging import reading
from node.imaging.identity import date_in, time_in
from node.imaging.parsing import UnreadableError
from node.registry.model_info import ModelInfo, least_trusted
from node.report import wording

FIRST_SERIES_NUMBER = 9001

ALWAYS = ("PatientName", "PatientID", "AccessionNumber", "StudyID", "ReferringPhysicianName")
WHEN_PRESENT = ("IssuerOfPatientID", "StudyDescription")
ISSUER_SEQUENCES = ("IssuerOfPatientIDQualifiersSequence", "IssuerOfAccessionNumberSequence")


class InstanceUids(NamedTuple):
    """An instance in the study that a result points to."""

    series_uid: str
    sop_class_uid: str
    sop_instance_uid: str


def instances_in(sources: Iterable[SourceImage]) -> list[InstanceUids]:
    """Each once, however many frames it has."""
    uids = (InstanceUids(s.series_uid, s.sop_class_uid, s.sop_instance_uid) for s in sources)
    return list(dict.fromkeys(uids))


def filing_attributes(source: Dataset) -> Dataset:
    """Identifiers exactly as they came. A date, time or sex that is not valid is left empty."""
    filing = Dataset()
    filing.SpecificCharacterSet = "ISO_IR 192"
    filing.StudyInstanceUID = reading.text(source, "StudyInstanceUID")
    for keyword in (*ALWAYS, *WHEN_PRESENT):
        if (found := reading.text(source, keyword)) or keyword in ALWAYS:
            setattr(filing, keyword, found)
    for keyword in ISSUER_SEQUENCES:
        if items := copy.deepcopy(reading.value(source, keyword)):
            for item in items:
                item.decode()
            setattr(filing, keyword, items)
    for keyword in ("PatientBirthDate", "StudyDate"):
        day = date_in(source, keyword)
        setattr(filing, keyword, day.isoformat().replace("-", "") if day else "")
    started = time_in(source, "StudyTime")
    filing.StudyTime = reading.text(source, "StudyTime").replace(":", "") if started else ""
    sex = reading.text(source, "PatientSex").upper()
    filing.PatientSex = sex if sex in ("M", "F", "O") else ""
    return filing


def frame_of_reference(source: Dataset) -> str | None:
    try:
        return reading.uid(source, "FrameOfReferenceUID")
    except UnreadableError:
        return None


def file_under(result: Dataset, source: Dataset, description: str, made_at: datetime) -> None:
    """highdicom is given no patient, as it refuses values that a real PACS holds."""
    result.update(filing_attributes(source))
    result.SeriesDescription = within_64_bytes(description)
    result.SeriesDate = result.ContentDate = f"{made_at:%Y%m%d}"
    result.SeriesTime = result.ContentTime = f"{made_at:%H%M%S}"
    result.ManufacturerModelName = reading.MANUFACTURER
    result.SoftwareVersions = version("hyoid")


def file_with_study(
    result: Dataset,
    assessment: StudyResult,
    series: str,
    models: Sequence[ModelInfo] = (),
    is_ai: bool = True,
) -> None:
    models = models or assessment.models
    description = f"{wording.series_prefix(least_trusted(models), is_ai)} {series}"
    file_under(result, assessment.header, description, assessment.assessed_at)
    result.ContributingEquipmentSequence = [
        hd.ContributingEquipment(
            manufacturer=reading.MANUFACTURER,
            purpose_of_reference=codes.DCM.ProcessingEquipment,
            manufacturer_model_name=model.name,
            software_versions=model.version,
            contribution_description=f"{model.task} model, {model.state}",
        )
        for model in models
    ]


def reference_to(source: SourceImage) -> Dataset:
    reference = Dataset()
    reference.ReferencedSOPClassUID = source.sop_class_uid
    reference.ReferencedSOPInstanceUID = source.sop_instance_uid
    if source.frame is not None:
        reference.ReferencedFrameNumber = source.frame
    return reference


def series_references(sources: Sequence[SourceImage]) -> list[Dataset]:
    """Each instance once, under its series."""
    instances = dict.fromkeys(replace(each, frame=None) for each in sources)
    references = []
    for series_uid in dict.fromkeys(each.series_uid for each in instances):
        series = Dataset()
        series.SeriesInstanceUID = series_uid
        series.ReferencedInstanceSequence = [
            reference_to(each) for each in instances if each.series_uid == series_uid
        ]
        references.append(series)
    return references


def stub(study_uid: str | None, series_uid: str, sop_class_uid: str, instance_uid: str) -> Dataset:
    """All that highdicom needs to know of an instance that a result points to."""
    made = _uids(study_uid, series_uid, sop_class_uid, instance_uid)
    for keyword in (
        *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
        *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
    ):
        setattr(made, keyword, None)
    return made


def stubs(study_uid: str | None, instances: Iterable[InstanceUids]) -> list[Dataset]:
    """Only the first gets the patient's attributes, as highdicom reads no others."""
    first, *rest = instances
    return [stub(study_uid, *first), *(_uids(study_uid, *each) for each in rest)]


def _uids(study_uid: str | None, series_uid: str, sop_class_uid: str, instance_uid: str) -> Dataset:
    made = Dataset()
    made.StudyInstanceUID, made.SeriesInstanceUID = study_uid, series_uid
    made.SOPClassUID, made.SOPInstanceUID = sop_class_uid, instance_uid
    return made


def dataset_of(**attributes: object) -> Dataset:
    made = Dataset()
    made.update(attributes)
    return made


def new_uid() -> str:
    return hd.UID.from_uuid(str(uuid.uuid4()))


def within_64_bytes(text: str, ending: str = "") -> str:
    """A valid Long String. The text is cut short to make room for `ending`."""
    room = 64 - len(ending.encode())
    plain = printable(text).replace("\\", "/")
    return plain.encode()[:room].decode(errors="ignore").strip() + ending


def printable(text: str) -> str:
    """A name from a file may hold control characters, which DICOM does not allow."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
