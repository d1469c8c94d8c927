"""Matches the patient and reads their chart."""

import re
from dataclasses import replace

from handlers.clinical.chart import Chart, ChartSection, ChartStatus, Doubt, Fact
from handlers.clinical.text_values import with_text_values
from node.config.fhir import FhirSection
from node.fhir.entries import cancers
from node.fhir.entries.chart_resources import ChartResources
from node.fhir.entries.conditions import spread_in_reasons, statements_in_conditions
from node.fhir.entries.note_contents import read_notes
from node.fhir.entries.notes import notes_in
from node.fhir.entries.observations import doubt_contained_stages, read_observations
from node.fhir.entries.orders import order_in
from node.fhir.entries.stages import Staging
from node.fhir.entries.treatments import Treatments
from node.fhir.matching import MatchedPatient, NoMatchError, match, with_linked_charts
from node.fhir.source import FhirSource, NotAuthorisedError, OutageError, UnavailableError
from node.fhir.terminology.vocabulary import Vocabulary
from node.imaging.identity import Identity

NO_SOURCE = Chart(ChartStatus.NONE, "no EHR is set up")
NO_PATIENT_ID = Chart(ChartStatus.NONE, "the images carry no patient ID to match")


def read_chart(
    source: FhirSource,
    identity: Identity,
    settings: FhirSection | None,
    diagnosis_only: bool = False,
    patient: MatchedPatient | None = None,
) -> Chart:
    """Never raises for a fault in the EHR: the chart's status and detail say what went wrong.

    `diagnosis_only` reads just the conditions and the order, which is all that a waiting study
    needs. Give `patient` to skip the matching when there are no images.
    """
    if not identity.patient_id:
        return NO_PATIENT_ID
    try:
        patient = with_linked_charts(source, patient or match(source, identity, settings))
        resources = ChartResources(source, patient, Vocabulary(settings.codes if settings else ()))
        return _chart_from(resources, identity, diagnosis_only)
    except NoMatchError as outcome:
        return Chart(outcome.status, outcome.detail)
    except UnavailableError as error:
        failed = "was not read" if isinstance(error, NotAuthorisedError) else "could not be read"
        detail = f"the chart {failed} ({error})"
        return Chart(ChartStatus.UNAVAILABLE, detail, is_in_outage=isinstance(error, OutageError))


def _chart_from(resources: ChartResources, identity: Identity, diagnosis_only: bool) -> Chart:
    patient, found = resources.patient, resources.search(ChartSection.CONDITIONS, "Condition")
    conditions = resources.valid(ChartSection.CONDITIONS, found, cancers.FIELDS)
    diagnoses = cancers.Diagnoses(conditions, resources.vocabulary, patient.birth_date)
    order = order_in(resources, identity)
    chart = Chart(
        ChartStatus.MATCHED,
        patient_key=f"{patient.ids[-1]} {patient.birth_date}",
        birth_date=patient.birth_date,
        sex=patient.sex,
        has_died=patient.has_died,
        order=order,
        # The problem list outranks the order, even where it only doubts or refutes a cancer.
        cancers=order.cancers if order and not diagnoses.mention_the_neck else diagnoses.cancers,
        has_another_cancer=diagnoses.has_another_cancer,
    )
    if not diagnosis_only:
        diagnoses.diagnosed_at = chart.diagnosed_at
        chart = _with_other_sections(chart, resources, diagnoses)
    chart = replace(
        chart,
        sections=resources.readings,
        faults=resources.faults,
        withheld=tuple(resources.withheld),
        doubts=(*map(_unread_chart, patient.unread), *resources.doubts),
        damaged_entry=resources.damaged_entry,
        is_in_outage=resources.is_in_outage,
    )
    return with_text_values(chart)


def _with_other_sections(
    chart: Chart, resources: ChartResources, diagnoses: cancers.Diagnoses
) -> Chart:
    statements = list(statements_in_conditions(resources, diagnoses))
    staging = Staging(resources, diagnoses)
    results, answers = read_observations(staging)
    staging.add_stages_on_conditions()
    given = Treatments(resources, diagnoses)
    treatments = tuple(given)
    notes, sites = notes_in(resources, diagnoses), {cancer.site for cancer in chart.cancers}
    doubt_contained_stages(resources)
    in_notes = read_notes(notes, diagnoses, sites)
    statements += [*staging.statements, *given.statements, *spread_in_reasons(resources, diagnoses)]
    return replace(
        chart,
        statements=(*statements, *in_notes.statements),
        has_stage_set_aside=staging.has_set_aside and not staging.stages and bool(sites),
        stages=(*staging.stages, *in_notes.stages),
        results=(*diagnoses.histologies(), *results),
        answers=tuple(answers),
        treatments=treatments,
        notes=tuple(notes),
        has_text_set_aside=in_notes.has_set_aside,
        noted=tuple(in_notes.facts),
    )


def _unread_chart(reference: str) -> Doubt:
    return Doubt(
        facts=tuple(Fact),
        wording="a linked chart could not be read, or may be another person's",
        section=ChartSection.PROCEDURES,
        source=reference if re.fullmatch(r"Patient/[\w.-]+", reference) else "Patient",
        available_at=None,
    )
