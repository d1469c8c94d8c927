"""Matches the patient and reads their record."""

import re
from contextlib import suppress
from datetime import date
from typing import Any

from handlers.contract.record import ClinicalRecord, RecordStatus
from node.dicom.identity import Identity
from node.fhir import cancers, notes, stages
from node.fhir.resources import target, validated
from node.fhir.source import Found, Source, UnavailableError, objects

NO_SOURCE = ClinicalRecord(RecordStatus.NONE, "no record source is set up")
NO_PATIENT_ID = ClinicalRecord(RecordStatus.NONE, "the images carry no patient ID to match")


def read_record(
    source: Source, identity: Identity, identifier_system: str | None
) -> ClinicalRecord:
    """With no `identifier_system`, which only a saved Bundle allows, any system matches."""
    if not identity.patient_id:
        return NO_PATIENT_ID
    try:
        patients = matching_patients(source, identity.patient_id, identifier_system)
        if not patients:
            return ClinicalRecord(RecordStatus.NONE, "no matching patient in the record")
        if len(patients) > 1:
            return ClinicalRecord(
                RecordStatus.AMBIGUOUS, "several patients in the record have this ID"
            )
        if differing := _contradiction(patients[0], identity):
            detail = f"the {differing} in the record contradicts the images"
            return ClinicalRecord(RecordStatus.MISMATCH, detail)
        if any(
            link.get("type") == "replaced-by" for link in objects(patients[0].resource.get("link"))
        ):
            return ClinicalRecord(RecordStatus.NONE, "the patient's record was merged into another")
        return _record_of(patients[0], source)
    except UnavailableError as error:
        return ClinicalRecord(RecordStatus.UNAVAILABLE, f"the record could not be read ({error})")


def matching_patients(source: Source, patient_id: str, system: str | None) -> list[Found]:
    """Checked here again: some servers ignore the filter, or letter case."""
    token = "|".join(re.sub(r"([,|$\\])", r"\\\1", each) for each in (system or "", patient_id))
    matches = {
        found.references or place: found
        for place, found in enumerate(source.search("Patient", {"identifier": token}))
        for identifier in objects(found.resource.get("identifier"))
        if identifier.get("value") == patient_id and system in (None, identifier.get("system"))
    }
    return list(matches.values())


def _contradiction(patient: Found, identity: Identity) -> str | None:
    born = str(patient.resource.get("birthDate") or "")
    if identity.birth_date and not identity.birth_date.isoformat().startswith(born[:10]):
        return "birth date"
    if identity.sex and _sex(patient) not in (None, identity.sex):
        return "sex"
    return None


def _record_of(patient: Found, source: Source) -> ClinicalRecord:
    def theirs(kind: str, fields: set[str], **filters: str) -> list[tuple[Any, frozenset[str]]]:
        found = source.search(kind, {"patient": str(patient.resource.get("id")), **filters})
        return [
            (resource, references)
            for resource, references in validated(found, fields)
            if target(resource.subject) in patient.references
        ]

    diagnoses = [cancers.diagnosis_in(*each) for each in theirs("Condition", cancers.FIELDS)]
    stage_codes = ",".join("|".join(code) for code in stages.STAGE_CODES)
    observations = theirs("Observation", stages.FIELDS, code=stage_codes)
    documents = [document for document, _ in theirs("DocumentReference", notes.FIELDS)]
    return ClinicalRecord(
        RecordStatus.MATCHED,
        birth_date=_birth_date(patient),
        sex=_sex(patient),
        cancers=tuple(each.head_and_neck for each in diagnoses if each.head_and_neck),
        stages=tuple(stages.stages_in(observations, diagnoses)),
        notes=tuple(note for document in documents if (note := notes.note_in(document, source))),
    )


def _sex(patient: Found) -> str | None:
    gender = patient.resource.get("gender")
    return gender if gender in ("male", "female") else None


def _birth_date(patient: Found) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(str(patient.resource.get("birthDate")))
    return None
