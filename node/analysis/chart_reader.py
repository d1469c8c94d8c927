"""Chooses where the patient's chart is read."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from handlers.clinical.chart import Chart, ChartStatus
from node.base import http
from node.config.fhir import FhirSection
from node.fhir.chart import NO_PATIENT_ID, NO_SOURCE, read_chart
from node.fhir.client import FhirServer
from node.fhir.source import BundleFile, FhirSource
from node.imaging.identity import Identity
from node.storage import audit, confirmations, contacts
from node.storage.contacts import Peering
from node.storage.store import Store

PAUSES_SECONDS = (1, 2, 4)
TIMEOUTS_A_CHART, TIMEOUTS_A_PAUSE = 30, 3
"""In multiples of `fhir.timeout_seconds`."""
IF_SLOW = "if that recurs, raise fhir.timeout_seconds"


def _outage(cause: str) -> Chart:
    detail = f"the chart could not be read ({cause})"
    return Chart(ChartStatus.UNAVAILABLE, detail, is_in_outage=True)


LEFT_ALONE = _outage("the server did not answer in time, a moment ago")


class ChartReader:
    """One serves a whole process, so that its login, and any pause asked of it, are kept."""

    def __init__(self, fhir: FhirSection | None, saved_bundle: Path | None = None) -> None:
        self._fhir = fhir
        self._source: FhirSource | None = None
        self._paused_until = -math.inf
        if saved_bundle:
            self._source = BundleFile(saved_bundle)
        elif fhir:
            self._source = FhirServer(fhir)

    def __call__(self, identity: Identity, diagnosis_only: bool = False) -> Chart:
        """A server that has just timed out is not asked again for every study."""
        if identity.patient_id and time.monotonic() < self._paused_until:
            return LEFT_ALONE
        return self._read(identity, diagnosis_only)

    def persistently(self, identity: Identity) -> Chart:
        """For a command, whose user waits: a node comes back to the study later instead."""
        chart = self._read(identity)
        deadline = time.monotonic() + (self._fhir.retry_seconds if self._fhir else 0)
        for pause in PAUSES_SECONDS:
            if chart.is_in_outage and time.monotonic() + pause < deadline:
                time.sleep(pause)
                chart = self._read(identity)
        return chart

    def _read(self, identity: Identity, diagnosis_only: bool = False) -> Chart:
        if (source := self._source) is None:
            return NO_SOURCE
        read = partial(read_chart, source, settings=self._fhir, diagnosis_only=diagnosis_only)
        if not (self._fhir and isinstance(source, FhirServer)):
            return read(identity)
        began_at, chart = time.monotonic(), in_time(read, source, self._fhir)(identity)
        if chart.is_in_outage and source.timed_out_at >= began_at:
            self._paused_until = time.monotonic() + TIMEOUTS_A_PAUSE * self._fhir.timeout_seconds
        return chart


def in_time(
    read: Callable[[Identity], Chart], server: FhirServer, fhir: FhirSection
) -> Callable[[Identity], Chart]:
    """A chart that a deadline cuts short is an outage, whatever had been read by then."""
    seconds = TIMEOUTS_A_CHART * fhir.timeout_seconds

    def reading(identity: Identity) -> Chart:
        began_at = time.monotonic()
        with http.deadline(seconds):
            chart, is_over = read(identity), http.seconds_left() <= 0
        if is_over:
            return _outage(f"the chart took over {seconds:g} seconds; {IF_SLOW}")
        is_whole = chart.status == ChartStatus.MATCHED and not chart.is_in_outage
        if is_whole and server.timed_out_at >= began_at:  # at a search that may be refused
            return _outage(f"the server did not answer in time; {IF_SLOW}")
        return chart

    return reading


def why_unread(chart: Chart) -> str:
    """How the EHR failed to give the chart, or a part of it. Empty if it did not fail."""
    if chart.status == ChartStatus.UNAVAILABLE:
        return chart.detail
    failed = [
        f"the {section} could not be read ({cause})" for section, cause in chart.faults.items()
    ]
    return next(iter(failed), "the chart could not all be read" if chart.is_in_outage else "")


def audited(
    read: Callable[[Identity], Chart], store: Store, study_uid: str | None, **told: str
) -> Callable[[Identity], Chart]:
    """A node's reading of a chart: it is audited, and has the values that users confirmed."""

    def reading(identity: Identity) -> Chart:
        return confirmations.applied_to(as_written(identity), store)

    as_written = audited_as_written(read, store, study_uid, **told)
    return reading


def audited_as_written(
    read: Callable[[Identity], Chart], store: Store, study_uid: str | None, **told: str
) -> Callable[[Identity], Chart]:
    def reading(identity: Identity) -> Chart:
        chart = read(identity)
        if all(chart is not unasked for unasked in (NO_SOURCE, NO_PATIENT_ID, LEFT_ALONE)):
            items = [
                *(chart.order, *chart.cancers, *chart.stages, *chart.results, *chart.answers),
                *(*chart.treatments, *chart.statements, *chart.doubts, *chart.notes),
            ]
            entries = sorted({each.source for each in items if each and each.source})
            found = {"status": chart.status, "sections": dict(chart.sections), "entries": entries}
            with store.database.writing() as session:
                audit.record(session, store.key, "record read", study=study_uid, **found, **told)
                contacts.note(session, Peering.READING_CHARTS, cause=why_unread(chart))
        return chart

    return reading
