"""Reads patients' charts afresh for the console, several at a time, and finds their studies."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue

from handlers.clinical.chart import Chart, ChartStatus
from node.analysis.chart_reader import audited, in_time
from node.base.logs import without_message
from node.config.fhir import FhirSection
from node.console.patient_studies import PatientStudies, studies_of
from node.fhir.chart import NO_PATIENT_ID, NO_SOURCE, read_chart
from node.fhir.client import FhirServer
from node.fhir.matching import MatchedPatient, NoMatchError, find, match, with_linked_charts
from node.fhir.source import OutageError, Remembering, UnavailableError
from node.imaging.identity import Identity
from node.storage import audit
from node.storage.store import Store

log = logging.getLogger(__name__)

READERS = 8
"""How many charts of one list are read at once. As many outages in a row end the list."""
NOT_ASKED = Chart(ChartStatus.UNAVAILABLE, "the EHR failed for the patients before this one")
NODE_FAULT = Chart(ChartStatus.UNAVAILABLE, "Hyoid had a fault, which is in the node's log")


@dataclass(frozen=True, repr=False)
class PatientLookup:
    """What one ID led to. With no `patient`, the chart's status and detail say why."""

    asked_id: str
    chart: Chart
    patient: MatchedPatient | None = None
    current_id: str = ""
    """Not the one that was asked for, if that chart was merged into another."""
    studies: PatientStudies = field(default_factory=PatientStudies)


class PatientLookups:
    """One serves the whole console, so that its connections and logins to the EHR are kept."""

    def __init__(self, fhir: FhirSection | None, store: Store) -> None:
        self._fhir, self._store = fhir, store
        self._idle: SimpleQueue[FhirServer] = SimpleQueue()
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        with suppress(Empty):
            while True:
                self._idle.get_nowait().close()

    def by_ids(self, patient_ids: Sequence[str]) -> list[PatientLookup]:
        """Nothing confirms a typed ID, so whoever shows the result must show whose it is."""
        account = audit.account()
        outages: list[bool] = []

        def look_up(patient_id: str) -> PatientLookup:
            if self._is_closed or outages[-READERS:] == [True] * READERS:
                return PatientLookup(patient_id, NOT_ASKED)
            found = self._look_up(_id_alone(patient_id), account, must_confirm=False)
            outages.append(found.chart.is_in_outage)
            return found

        with ThreadPoolExecutor(READERS, "chart reader") as readers:
            return list(readers.map(look_up, patient_ids))

    def by_images(self, identity: Identity) -> PatientLookup:
        """The patient to whom a study's images match, by the same rules as in an analysis."""
        if not identity.patient_id:
            return PatientLookup("", NO_PATIENT_ID)
        return self._look_up(identity, audit.account(), must_confirm=True)

    def _look_up(self, identity: Identity, account: str, must_confirm: bool) -> PatientLookup:
        if (fhir := self._fhir) is None:
            return PatientLookup(identity.patient_id, NO_SOURCE)
        try:
            with self._server(fhir) as server:
                return self._read(server, fhir, identity, account, must_confirm)
        except NoMatchError as outcome:
            chart = Chart(outcome.status, outcome.detail)
        except UnavailableError as error:
            is_outage = isinstance(error, OutageError)
            chart = Chart(ChartStatus.UNAVAILABLE, str(error), is_in_outage=is_outage)
        except Exception as error:  # noqa: BLE001 - one patient's fault must not cost the others
            log.error("a patient's page could not be made: %s", without_message(error))
            chart = NODE_FAULT
        return PatientLookup(identity.patient_id, chart)

    def _read(
        self,
        server: FhirServer,
        fhir: FhirSection,
        identity: Identity,
        account: str,
        must_confirm: bool,
    ) -> PatientLookup:
        source, asked_id = Remembering(server), identity.patient_id
        patient = (match if must_confirm else find)(source, identity, fhir)
        read = in_time(partial(read_chart, source, settings=fhir, patient=patient), server, fhir)
        # With no accession number, no study's order is taken for a fact about today.
        chart = audited(read, self._store, None, by=account)(_id_alone(asked_id))
        linked = patient if chart.is_unread else with_linked_charts(source, patient)
        studies = studies_of(self._store, source, fhir, linked)
        current = MatchedPatient(patient.entries[-1:]).identifiers([fhir.identifier_system])
        current_id = asked_id if asked_id in current or not current else current[0]
        return PatientLookup(asked_id, chart, patient, current_id, studies)

    @contextmanager
    def _server(self, fhir: FhirSection) -> Iterator[FhirServer]:
        """Each reader has its own, as a client's timeout casts doubt on all that it is reading."""
        try:
            server = self._idle.get_nowait()
        except Empty:
            server = FhirServer(fhir)
        try:
            yield server
        finally:
            self._idle.put(server)


def _id_alone(patient_id: str) -> Identity:
    return Identity(patient_id, "", "", None, None)
