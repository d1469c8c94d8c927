"""Deletes a study's images, chart data and results in time. Its predictions and feedback stay."""

import logging
import time
from contextlib import suppress

from pydicom import Dataset
from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.config.settings import RetentionSection
from node.imaging.parsing import encode, parse
from node.monitoring.predictions import Predicted
from node.report.header import filing_attributes
from node.report.message import keep_only_names
from node.report.study_entry import StudyEntry
from node.storage import audit, clock, identities, lifecycle, previews
from node.storage.database.failures import is_out_of_room
from node.storage.database.schema import (
    Instance,
    Outcome,
    ResultSet,
    Segment,
    SetState,
    Setting,
    StoredPrediction,
    Study,
)
from node.storage.holdings import current_header, is_arriving
from node.storage.queues import outbox
from node.storage.queues.waiting import DAY_SECONDS
from node.storage.store import BusyError, Lock, Store

log = logging.getLogger(__name__)

SWEEP_SECONDS = 3600
STRAY = "stray "
"""The prefix of the settings that hold when each unknown segment was first seen."""
FOR_A_WITHDRAWAL = (
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber", "Modality"),
    *("ContentDate", "ContentTime", "ContributingEquipmentSequence"),
    *("CurrentRequestedProcedureEvidenceSequence", "PertinentOtherEvidenceSequence"),
)


class Expiry:
    """The running node's step: it expires what is due and, from time to time, sweeps."""

    def __init__(self, store: Store, retention: RetentionSection) -> None:
        self._store, self._retention, self._sweep_at = store, retention, time.monotonic()

    def take_step(self) -> bool:
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + SWEEP_SECONDS
            sweep(self._store, self._retention)
        return expire_once(self._store, self._retention)


def expire_once(store: Store, retention: RetentionSection) -> bool:
    """Expires the next study. Returns False if none is due."""
    with store.database.reading() as session:
        if _next_due(session, retention) is None:
            return False
    while True:
        try:
            return _expire_next(store, retention)
        except BusyError:
            return False
        except DBAPIError as error:
            if not (is_out_of_room(error) and make_room(store, retention)):
                raise


def make_room(store: Store, retention: RetentionSection) -> bool:
    """Deletes one due study's images on a disk too full to record that. False if none is due.

    The study stays due, so its expiry is recorded as soon as there is room.
    """
    with suppress(BusyError), store.alone(Lock.SPOOL), store.database.holding_still() as session:
        present = store.spool.segment_sizes()
        due = select(Segment.study_uid, Segment.name).join(Study)
        due = due.where(Segment.is_expired | _is_due(session, retention))
        held = [(uid, name) for uid, name in session.execute(due) if name in present]
        for uid, name in held:
            if uid == held[0][0]:
                store.spool.remove(name)
        return bool(held)
    return False


def sweep(store: Store, retention: RetentionSection) -> None:
    """Deletes segments that a crash left: expired ones, and ones with nothing acknowledged.

    A segment that the database does not know is first kept for the longest retention period.
    """
    longest = max(1, *retention.model_dump().values()) * DAY_SECONDS
    with suppress(BusyError), store.alone(Lock.SPOOL), store.database.writing() as session:
        now = clock.now(session)
        is_expired = {
            row.name: row.is_expired
            for row in session.execute(select(Segment.name, Segment.is_expired))
        }
        noted = session.scalars(select(Setting).where(Setting.name.startswith(STRAY)))
        first_seen = {each.name: each for each in noted}
        for name in store.spool.segment_sizes():
            note = f"{STRAY}{name}"[:64]
            if name in is_expired:
                if is_expired[name]:
                    store.spool.remove(name)
            elif note not in first_seen:
                session.merge(Setting(name=note, value=str(now)))
            elif float(first_seen[note].value) <= now - longest:
                store.spool.remove(name)
            else:
                del first_seen[note]
        for obsolete in first_seen.values():
            session.delete(obsolete)
    store.database.refill_reserve()


def _expire_next(store: Store, retention: RetentionSection) -> bool:
    with store.alone(Lock.SPOOL):
        with store.database.writing() as session:
            if (study := _next_due(session, retention)) is None:
                return False
            segments = _expire(session, store, study)
        for segment in segments:
            store.spool.remove(segment)
    log.info("study %s has expired: its images and chart data are deleted", study.uid)
    store.database.refill_reserve()
    return True


def _next_due(session: Session, retention: RetentionSection) -> Study | None:
    return session.scalar(select(Study).where(_is_due(session, retention)).limit(1))


def _is_due(session: Session, retention: RetentionSection) -> ColumnElement[bool]:
    """A study never expires if it failed, or has anything left to send or to wait for."""
    now = clock.now(session)

    def is_over(days: float, *outcomes: Outcome) -> ColumnElement[bool]:
        is_kept = Study.expired_at.is_(None)  # in each branch, so that each can use the index
        return (
            is_kept & Study.outcome.in_(outcomes) & (Study.settled_at <= now - days * DAY_SECONDS)
        )

    unsent = select(ResultSet.study_uid).filter_by(state=SetState.PENDING)
    return (
        ~Study.needs_work
        & Study.waiting_for.is_(None)
        & (
            is_over(retention.delivered_days, Outcome.REPORTED)
            | is_over(retention.held_days, Outcome.HELD, Outcome.WITHDRAWN)
            | is_over(retention.skipped_days, Outcome.SKIPPED)
        )
        & Study.uid.not_in(unsent)
        & ~is_arriving(session, Study.uid)
    )


def _expire(session: Session, store: Store, study: Study) -> list[str]:
    key = store.key
    with suppress(HyoidError):  # what is damaged must be deleted too
        _keep_its_prediction(session, store, study)
    if not lifecycle.expire(session, study):
        return []
    sets = select(ResultSet).filter_by(study_uid=study.uid, is_expired=False)
    for result_set in session.scalars(sets).all():
        result_set.is_expired = True
        for instance in outbox.instances_of(session, result_set.id):
            kept = b""
            with suppress(HyoidError):
                if instance.offered_at:
                    kept = _stub(parse(outbox.content_of(instance, key), True))
            outbox.keep_content(instance, key, kept)
    segments = session.scalars(select(Segment.name).filter_by(study_uid=study.uid)).all()
    session.execute(delete(Instance).filter_by(study_uid=study.uid))
    session.execute(update(Segment).filter_by(study_uid=study.uid).values(is_expired=True))
    identities.expire(session, study.uid)
    previews.drop(session, study.uid)
    audit.record(session, key, "expired", study=study.uid)
    return list(segments)


def _keep_its_prediction(session: Session, store: Store, study: Study) -> None:
    """A study that was assessed before Hyoid 0.5 has its prediction only in its results."""
    kept = select(StoredPrediction).filter_by(study_uid=study.uid)
    if study.sealed_results is None or session.scalar(select(kept.exists())):
        return
    entry = StudyEntry.stored_for(study, store.key)
    header = None
    with suppress(HyoidError):
        header = current_header(store, study.uid)
    Predicted.of(study, entry, header).add_to(session, store.key, study.uid)


def _stub(result: Dataset) -> bytes:
    """A result file cut down to what a later withdrawal needs."""
    stub = filing_attributes(result)
    stub.file_meta = result.file_meta
    for keyword in FOR_A_WITHDRAWAL:
        if keyword in result:
            stub.add(result[keyword])
    keep_only_names(stub, result)
    return encode(stub)
