"""Matches the patient and reads their record."""

from dataclasses import replace

from handlers.contract.record import ClinicalRecord, DocumentedStage, RecordStatus, Result, Section
from node.dicom.identity import Identity
from node.fhir import cancers, observations
from node.fhir.chart import Chart
from node.fhir.matching import NoMatchError, Patient, match
from node.fhir.notes import notes_in
from node.fhir.orders import order_in
from node.fhir.settings import FhirSection
from node.fhir.source import NotAuthorisedError, OutageError, Source, UnavailableError
from node.fhir.stated_stage import stages_in_notes
from node.fhir.treatments import treatments_in
from node.fhir.vocabulary import Vocabulary

NO_SOURCE = ClinicalRecord(RecordStatus.NONE, "no record source is set up")
NO_PATIENT_ID = ClinicalRecord(RecordStatus.NONE, "the images carry no patient ID to match")


def read_record(
    source: Source, identity: Identity, settings: FhirSection | None, diagnosis_only: bool = False
) -> ClinicalRecord:
    """`diagnosis_only` is for a study that waits: it has no business in the rest."""
    if not identity.patient_id:
        return NO_PATIENT_ID
    try:
        patient, vocabulary = (
            match(source, identity, settings),
            Vocabulary(settings.codes if settings else ()),
        )
        return _record_of(patient, Chart(source, patient), identity, vocabulary, diagnosis_only)
    except NoMatchError as outcome:
        return ClinicalRecord(outcome.status, outcome.detail)
    except UnavailableError as error:
        outcome_in_words = (
            "was not read" if isinstance(error, NotAuthorisedError) else "could not be read"
        )
        return ClinicalRecord(
            RecordStatus.UNAVAILABLE,
            f"the record {outcome_in_words} ({error})",
            is_in_outage=isinstance(error, OutageError),
        )


def _record_of(
    patient: Patient, chart: Chart, identity: Identity, vocabulary: Vocabulary, diagnosis_only: bool
) -> ClinicalRecord:
    conditions = chart.entries(Section.CONDITIONS, "Condition", cancers.FIELDS)
    diagnoses = cancers.Diagnoses(conditions, vocabulary)
    order = order_in(chart, identity.accession, vocabulary)
    record = ClinicalRecord(
        RecordStatus.MATCHED,
        birth_date=patient.birth_date,
        sex=patient.sex,
        has_died=patient.has_died,
        order=order,
        # What the list of problems says, even in doubt, outranks what a request form does.
        cancers=order.cancers if order and not diagnoses.speak_of_the_neck else diagnoses.cancers,
        distant_spread=tuple(diagnoses.distant_spread()),
    )
    if not diagnosis_only:
        record = _with_the_rest(record, chart, diagnoses, vocabulary)
    return replace(record, sections=chart.readings, is_in_outage=chart.is_in_outage)


def _with_the_rest(
    record: ClinicalRecord, chart: Chart, diagnoses: cancers.Diagnoses, vocabulary: Vocabulary
) -> ClinicalRecord:
    items = list(
        observations.items_in(
            observations.fetch(chart, diagnoses, vocabulary), diagnoses, vocabulary
        )
    )
    stages = [each for each in items if isinstance(each, DocumentedStage)]
    treatments = (*treatments_in(chart, diagnoses, vocabulary), *diagnoses.past_treatments())
    notes = notes_in(chart)
    if all(each.part == "stage" for each in stages):
        sites = {cancer.site for cancer in record.cancers}
        stages += stages_in_notes(notes, sites, diagnoses.has_another_cancer)
    return replace(
        record,
        stages=tuple(stages),
        results=(*diagnoses.histologies(), *(each for each in items if isinstance(each, Result))),
        treatments=treatments,
        notes=tuple(notes),
    )
