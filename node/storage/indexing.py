"""Keeps the ledger's index of the spool, and makes it good after a crash."""

import logging
import time

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from node.storage import audit
from node.storage.schema import (
    AssociationLease,
    Instance,
    Outcome,
    Segment,
    Setting,
    Study,
)
from node.storage.spool import Entry, Location
from node.storage.store import LEDGER_LOST, Store

log = logging.getLogger(__name__)


def catch_up(store: Store) -> None:
    """Indexes what the spool holds and the ledger lacks. Run it before the listener starts."""
    with store.ledger.writing() as session:
        # Senders that were cut off get a whole quiet period in which to come back.
        session.execute(delete(AssociationLease))
        session.execute(update(Study).where(Study.needs_work).values(last_arrival_at=time.time()))
        indexed = {row.name: row.indexed_bytes for row in session.scalars(select(Segment))}
    for segment, size in store.spool.segment_sizes().items():
        if size <= indexed.get(segment, 0):
            continue
        with store.ledger.writing() as session:
            for entry, location in store.spool.records(segment, indexed.get(segment, 0)):
                if entry is None:
                    log.error("spool segment %s is damaged at byte %d", segment, location.start)
                else:
                    note_arrival(session, entry)
                    index_instance(session, entry, location)
    _hold_all_if_the_ledger_was_lost(store)


def _hold_all_if_the_ledger_was_lost(store: Store) -> None:
    """Nothing says any more which studies had their results, or had them withdrawn."""
    with store.ledger.writing() as session:
        if (lost := session.get(Setting, LEDGER_LOST)) is None:
            return
        reason = (
            "it was recovered after the ledger was lost; if it has no results, `hyoid retry` it"
        )
        held = {"outcome": Outcome.HELD, "reason": reason, "settled_at": time.time()}
        session.execute(update(Study).values(needs_work=False, **held))
        audit.record(session, store.key, "ledger lost")
        session.delete(lost)
    log.error("the ledger was lost: studies in the spool are held, and no model is approved")


def note_arrival(session: Session, entry: Entry) -> None:
    study = session.get(Study, entry.study_uid)
    if study is None:
        study = Study(uid=entry.study_uid, arrivals=0)
        session.add(study)
    study.arrivals += 1
    study.last_arrival_at = time.time()
    study.needs_work = True
    study.attempts = study.interruptions = study.retry_at = 0
    study.delay, study.expired_at, study.queued_at = "", None, None
    session.flush()


def index_instance(session: Session, entry: Entry, location: Location) -> None:
    if segment := session.get(Segment, location.segment):
        segment.indexed_bytes = location.end
    else:
        session.add(
            Segment(
                name=location.segment,
                study_uid=entry.study_uid,
                called_ae_title=entry.called_ae_title,
                calling_ae_title=entry.calling_ae_title,
                patient_digest=entry.patient_digest,
                called_at=entry.received_at,
                indexed_bytes=location.end,
            )
        )
    held = session.get(Instance, (entry.study_uid, entry.sop_instance_uid))
    if held is None:
        held = Instance(study_uid=entry.study_uid, sop_instance_uid=entry.sop_instance_uid)
        session.add(held)
    elif held.received_at > entry.received_at:
        return
    held.digest, held.received_at = entry.digest, entry.received_at
    held.segment, held.start_byte, held.end_byte = location.segment, location.start, location.end
