"""Matches the patient and reads their record."""

import re
from dataclasses import replace

from handlers.clinical.chart import (
    Chart,
    ChartSection,
    ChartStatus,
    DocumentedStage,
    Doubt,
    Fact,
)
from node.config.fhir import FhirSection
from node.fhir.entries import cancers, observations
from node.fhir.entries.chart_resources import ChartResources
from node.fhir.entries.conditions import spread_in_reasons, statements_in_conditions
from node.fhir.entries.notes import ReadNotes, notes_in
from node.fhir.entries.observation_search import doubt_what_is_contained
from node.fhir.entries.orders import order_in
from node.fhir.entries.stages import Staging
from node.fhir.entries.treatments import Treatments
from node.fhir.matching import MatchedPatient, NoMatchError, match, with_linked_charts
from node.fhir.source import FhirSource, NotAuthorisedError, OutageError, UnavailableError
from node.fhir.terminology.vocabulary import Vocabulary
from node.imaging.identity import Identity

NO_SOURCE = Chart(ChartStatus.NONE, "no record source is set up")
NO_PATIENT_ID = Chart(ChartStatus.NONE, "the images carry no patient ID to match")


def read_chart(
    source: FhirSource,
    identity: Identity,
    settings: FhirSection | None,
    diagnosis_only: bool = False,
    patient: MatchedPatient | None = None,
) -> Chart:
    """`diagnosis_only` is for a study that waits: it has no business in the rest. `patient` is
    for a chart that is read for itself, with no images to match."""
    if not identity.patient_id:
        return NO_PATIENT_ID
    try:
        chart = ChartResources(
            source, with_linked_charts(source, patient or match(source, identity, settings))
        )
        vocabulary = Vocabulary(settings.codes if settings else ())
        return _record_of(chart, identity, vocabulary, diagnosis_only)
    except NoMatchError as outcome:
        return Chart(outcome.status, outcome.detail)
    except UnavailableError as error:
        outcome_in_words = (
            "was not read" if isinstance(error, NotAuthorisedError) else "could not be read"
        )
        return Chart(
            ChartStatus.UNAVAILABLE,
            f"the record {outcome_in_words} ({error})",
            is_in_outage=isinstance(error, OutageError),
        )


def _record_of(
    chart: ChartResources, identity: Identity, vocabulary: Vocabulary, diagnosis_only: bool
) -> Chart:
    patient, found = chart.patient, chart.search(ChartSection.CONDITIONS, "Condition")
    conditions = chart.valid(ChartSection.CONDITIONS, found, cancers.FIELDS)
    diagnoses = cancers.Diagnoses(conditions, vocabulary, patient.birth_date)
    order = order_in(chart, identity, vocabulary)
    record = Chart(
        ChartStatus.MATCHED,
        patient_key=f"{patient.ids[-1]} {patient.birth_date}",
        birth_date=patient.birth_date,
        sex=patient.sex,
        has_died=patient.has_died,
        order=order,
        # What the list of problems says, even in doubt, outranks what a request form does.
        cancers=order.cancers if order and not diagnoses.speak_of_the_neck else diagnoses.cancers,
        has_another_cancer=diagnoses.has_another_cancer,
    )
    if not diagnosis_only:
        diagnoses.diagnosed_at = record.diagnosed_at
        record = _with_the_rest(record, chart, diagnoses, vocabulary)
    return replace(
        record,
        sections=chart.readings,
        faults=chart.faults,
        withheld=tuple(chart.withheld),
        doubts=(*map(_unread_chart, patient.unread), *chart.doubts),
        damaged_entry=chart.damaged_entry,
        is_in_outage=chart.is_in_outage,
    )


def _with_the_rest(
    record: Chart, chart: ChartResources, diagnoses: cancers.Diagnoses, vocabulary: Vocabulary
) -> Chart:
    in_conditions = list(statements_in_conditions(chart, diagnoses, vocabulary))
    staging = Staging(chart, diagnoses)
    observed = observations.observed_in(chart, staging, vocabulary)
    staging.add_those_on_conditions(vocabulary)
    treatments = tuple(Treatments(chart, diagnoses, vocabulary))
    notes, sites = notes_in(chart, diagnoses), {cancer.site for cancer in record.cancers}
    doubt_what_is_contained(chart, vocabulary)
    read, coded = ReadNotes(notes, diagnoses), staging.stages
    return replace(
        record,
        statements=(
            *in_conditions,
            *staging.statements,
            *spread_in_reasons(chart, diagnoses),
            *read.statements(),
        ),
        has_stage_set_aside=staging.has_set_aside and not coded and bool(sites),
        stages=(*coded, *(each for each in read.stages(sites) if _is_news(each, coded))),
        results=(*diagnoses.histologies(), *observed.results),
        answers=tuple(observed.answers),
        treatments=treatments,
        notes=tuple(notes),
    )


def _unread_chart(reference: str) -> Doubt:
    return Doubt(
        facts=tuple(Fact),
        wording="a linked chart could not be read, or may be another person's",
        section=ChartSection.PROCEDURES,
        source=reference if re.fullmatch(r"Patient/[\w.-]+", reference) else "Patient",
        available_at=None,
    )


def _is_news(stated: DocumentedStage, coded: list[DocumentedStage]) -> bool:
    """Beside coded categories, a note counts only for spread or treatment that they do not show."""
    categories = [each for each in coded if each.part != "stage"]
    return (
        not categories
        or (
            stated.value.startswith("M1") and not any(each.value.startswith("M1") for each in coded)
        )
        or (stated.after_treatment and not any(each.after_treatment for each in categories))
        or (stated.pathologic and not any(each.pathologic for each in categories))
    )
