"""Reads each chart again every day, for the pathology that shows if a prediction was right."""

import logging
import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import select, update

from handlers.clinical.chart import Chart, ChartSection, ChartStatus
from handlers.labels import NoLabelError, label_in
from models.errors import HyoidError
from node.analysis.chart_reader import audited, why_unread
from node.base.logs import without_message
from node.config.settings import ModelsSection
from node.imaging.identity import Identity
from node.monitoring.predictions import Predicted, PredictionRecord
from node.storage import clock, contacts
from node.storage.contacts import Peering
from node.storage.database.schema import StoredPrediction, Study
from node.storage.queues.waiting import DAY_SECONDS
from node.storage.store import Store

log = logging.getLogger(__name__)

PAUSE_SECONDS = 1
"""Between two patients, to spare the FHIR server."""
DAYS_ONCE_PAIRED = 7
"""A report can still be amended or taken back."""

Read = Callable[[Identity], Chart]


def look_soon(store: Store) -> int:
    """Has the node look up every open prediction now. Gives their number."""
    watched = (
        update(StoredPrediction).where(StoredPrediction.look_at.is_not(None)).values(look_at=0)
    )
    with store.database.writing() as session:
        return session.connection().execute(watched).rowcount


def watched(store: Store) -> list[int]:
    with store.database.reading() as session:
        return list(
            session.scalars(
                select(StoredPrediction.id).where(StoredPrediction.look_at.is_not(None))
            )
        )


def pair_next(store: Store, settings: ModelsSection, read: Read) -> bool:
    """Looks up one prediction. It gives False, so that its thread pauses between patients."""
    with store.database.reading() as session:
        due = select(StoredPrediction.id).where(StoredPrediction.look_at <= clock.now(session))
        prediction_id = session.scalar(due.order_by(StoredPrediction.look_at).limit(1))
    if prediction_id is not None:
        pair(store, settings, read, prediction_id)
    return False


def pair(store: Store, settings: ModelsSection, read: Read, prediction_id: int) -> str:
    """Looks for one prediction's pathology. Gives the cause if the chart could not be read."""
    with store.database.reading() as session:
        row = session.get_one(StoredPrediction, prediction_id)
        patient_digest = session.get_one(Study, row.study_uid).patient_digest
        now = clock.now(session)
    changes: dict[str, Any] = {"look_at": now + DAY_SECONDS}
    try:
        kept = Predicted.read(store.key, row)
        ends_at = (kept.assessed_at or 0) + settings.pathology_days * DAY_SECONDS
        waiting = [each for each in kept.findings if each.can_be_paired]
        # The end is final, so both clocks must have reached it.
        is_over = min(time.time(), now) > ends_at or kept.is_moved(store, patient_digest)
        if is_over or not (waiting and kept.patient_id):
            changes["look_at"] = None
            return ""
        chart = audited(read, store, row.study_uid, purpose="pathology")(kept.identity)
        cause = _why_no_pathology(chart)
        contacts.note_alone(store, Peering.READING_PATHOLOGY, cause=cause)
        if cause:
            log.warning("study %s: its pathology cannot be read: %s", row.study_uid, cause)
        # A pair that was made must not be lost to a chart that is only partly there.
        if chart.status == ChartStatus.UNAVAILABLE or chart.is_in_outage:
            return chart.detail or "the chart could not all be read"
        for said in waiting:
            _note_the_truth(said, kept, chart)
        changes["sealed_findings"] = kept.encrypted(store.key, row.study_uid)
        if all(each.truth for each in waiting):
            changes["look_at"] = now + DAYS_ONCE_PAIRED * DAY_SECONDS
        return ""
    except Exception as error:  # noqa: BLE001 - one study must not end the watch over the others
        cause = str(error) if isinstance(error, HyoidError) else without_message(error)
        log.error("study %s: its pathology was not looked for: %s", row.study_uid, cause)
        return cause
    finally:
        with store.database.writing() as session:
            session.execute(update(StoredPrediction).filter_by(id=prediction_id).values(changes))


def _why_no_pathology(chart: Chart) -> str:
    """Only the parts of the chart that pathology is read from count."""
    parts = (ChartSection.OBSERVATIONS, ChartSection.PROCEDURES, ChartSection.NOTES)
    is_affected = chart.status == ChartStatus.UNAVAILABLE or any(e in chart.faults for e in parts)
    return why_unread(chart) if is_affected else ""


def _note_the_truth(said: PredictionRecord, kept: Predicted, chart: Chart) -> None:
    try:
        label = label_in(chart, said.handler, said.target_name, kept.scanned_at)
    except NoLabelError:
        has_gap = ChartSection.OBSERVATIONS in chart.gaps or chart.has_unread_treatments
        if not (has_gap or chart.has_damaged_entry or ChartSection.NOTES in chart.faults):
            said.truth = said.ajcc_edition = None
        return
    came_at = label.available_at.timestamp() if label.available_at else 0
    if said.was_known is None and came_at <= (kept.assessed_at or 0):
        said.was_known = True
    else:
        said.truth, said.ajcc_edition = label.value, label.ajcc_edition
