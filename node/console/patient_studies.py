"""Finds the studies on the node that belong to one patient in the EHR."""

from dataclasses import dataclass

from handlers.clinical.chart import ChartStatus
from models.errors import HyoidError
from node.config.fhir import FhirSection
from node.console.listing import rows_of
from node.console.results import StudyFindings, results_of
from node.fhir.matching import MatchedPatient, NoMatchError, match
from node.fhir.source import FhirSource
from node.imaging.identity import Identity
from node.storage import identities
from node.storage.holdings import current_header
from node.storage.identities import PatientLabel
from node.storage.overview import StudyStatus
from node.storage.reasons import Code
from node.storage.store import Store


@dataclass(frozen=True, repr=False)
class PatientStudy:
    """One of the patient's studies, and its latest analysis."""

    status: StudyStatus
    label: PatientLabel
    results: StudyFindings


@dataclass(frozen=True)
class PatientStudies:
    """A patient's studies, newest first."""

    matched: tuple[PatientStudy, ...] = ()
    left_out: int = 0
    """Studies that carry one of the patient's IDs, but are not known to be the patient's."""


def studies_of(
    store: Store, source: FhirSource, fhir: FhirSection, patient: MatchedPatient
) -> PatientStudies:
    """A study counts if its analysis matched a chart, and its images match this patient now."""
    patient_ids = patient.identifiers([fhir.identifier_system, *fhir.issuers.values()])
    if not (study_uids := identities.with_patient_ids(store, patient_ids)):
        return PatientStudies()
    rows = rows_of(store, study_uids)
    labels = {each.status.study_uid: each.label for each in rows if each.label}
    with store.database.reading() as session:
        results = results_of(session, store.key, labels)

    def is_theirs(study: PatientStudy) -> bool:
        entry, status = study.results.entry, study.status
        is_disputed = any(each.code == Code.PATIENT_DIFFERS for each in status.reasons)
        if is_disputed or entry.state == "held" or entry.record.status != ChartStatus.MATCHED:
            return False
        try:
            header = current_header(store, status.study_uid)
            owner = match(source, Identity.of(header), fhir) if header else None
        except (NoMatchError, HyoidError, OSError):
            return False
        return owner is not None and bool(owner.entries[-1].references & patient.references)

    analysed = (
        PatientStudy(row.status, labels[uid], results[uid])
        for row in rows
        if (uid := row.status.study_uid) in results
    )
    matched = sorted(filter(is_theirs, analysed), key=lambda e: e.label.study_date, reverse=True)
    return PatientStudies(tuple(matched), len(rows) - len(matched))
