"""Matches the patient and reads their record."""

from dataclasses import replace

from handlers.contract.record import ClinicalRecord, DocumentedStage, RecordStatus, Section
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
        patient = match(source, identity, settings)
        vocabulary = Vocabulary(settings.codes if settings else ())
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
        patient_key=f"{patient.ids[-1]} {patient.birth_date}",
        birth_date=patient.birth_date,
        sex=patient.sex,
        has_died=patient.has_died,
        order=order,
        # What the list of problems says, even in doubt, outranks what a request form does.
        cancers=order.cancers if order and not diagnoses.speak_of_the_neck else diagnoses.cancers,
        has_another_cancer=diagnoses.has_another_cancer,
        distant_spread=tuple(diagnoses.distant_spread()),
    )
    if not diagnosis_only:
        record = _with_the_rest(record, chart, diagnoses, vocabulary)
    return replace(
        record,
        sections=chart.readings,
        has_damaged_entry=chart.has_damaged_entry,
        is_in_outage=chart.is_in_outage,
    )


def _with_the_rest(
    record: ClinicalRecord, chart: Chart, diagnoses: cancers.Diagnoses, vocabulary: Vocabulary
) -> ClinicalRecord:
    observed = observations.observed_in(chart, diagnoses, vocabulary)
    treatments = (*treatments_in(chart, diagnoses, vocabulary), *diagnoses.past_treatments())
    notes, sites = notes_in(chart), {cancer.site for cancer in record.cancers}
    stated = (
        stages_in_notes(notes, sites, diagnoses.has_another_cancer)
        if diagnoses.has_one_site
        else ()
    )
    spread = (each for each in observed.other_stages if each.value.startswith("M1"))
    return replace(
        record,
        distant_spread=(*record.distant_spread, *spread),
        has_stage_set_aside=bool(observed.other_stages) and not observed.stages and bool(sites),
        stages=(*observed.stages, *(each for each in stated if _is_news(each, observed.stages))),
        results=(*diagnoses.histologies(), *observed.results),
        answers=tuple(observed.answers),
        treatments=treatments,
        notes=tuple(notes),
    )


def _is_news(stated: DocumentedStage, coded: list[DocumentedStage]) -> bool:
    """Beside coded categories, a note counts only for spread or treatment that they do not show."""
    categories = [each for each in coded if each.part != "stage"]
    return (
        not categories
        or (stated.value == "M1" and not any(each.value.startswith("M1") for each in coded))
        or (stated.after_treatment and not any(each.after_treatment for each in categories))
        or (stated.pathologic and not any(each.pathologic for each in categories))
    )
