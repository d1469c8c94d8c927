"""Keeps the ledger's index of the spool.

Writers take turns, so a row that one statement does not find is still missing at the next.
"""

import logging
import time
from contextlib import suppress

from sqlalchemy import bindparam, delete, insert, select, update
from sqlalchemy.orm import Session

from node.storage import audit, clock
from node.storage.database.prepared import PreparedStatement
from node.storage.database.schema import (
    AssociationLease,
    Instance,
    Outcome,
    Segment,
    Setting,
    Study,
)
from node.storage.spool import Location, SpoolEntry
from node.storage.store import DATABASE_LOST, Store

log = logging.getLogger(__name__)

_ARRIVAL = PreparedStatement(
    update(Study)
    .filter_by(uid=bindparam("study"))
    .values(arrivals=Study.arrivals + 1, needs_work=True)
    .values(last_arrival_at=bindparam("wall"), quiet_since=bindparam("now"))
    .values(attempts=0, interruptions=0, retry_at=0, delay="", expired_at=None, queued_at=None)
)
_GROWTH = PreparedStatement(
    update(Segment).filter_by(name=bindparam("segment")).values(indexed_bytes=bindparam("end"))
)
_NEW_SEGMENT = PreparedStatement(insert(Segment))

_PLACED = ("digest", "received_at", "segment", "start_byte", "end_byte")
_NEW = {
    name: bindparam(f"new_{name}", type_=Instance.__table__.c[name].type)
    for name in ("study_uid", "sop_instance_uid", *_PLACED)
}
_IS_HELD = (Instance.study_uid == _NEW["study_uid"]) & (
    Instance.sop_instance_uid == _NEW["sop_instance_uid"]
)
_FIRST_COPY = PreparedStatement(
    insert(Instance).from_select(
        list(_NEW), select(*_NEW.values()).where(~select(1).where(_IS_HELD).exists())
    )
)
_LATER_COPY = PreparedStatement(
    update(Instance)
    .where(_IS_HELD, Instance.received_at <= _NEW["received_at"])
    .values({name: _NEW[name] for name in _PLACED})
)


def note_arrival(session: Session, entry: SpoolEntry) -> None:
    uid, wall, now = entry.study_uid, time.time(), clock.now(session)
    if not _ARRIVAL.change(session, study=uid, wall=wall, now=now):
        first = insert(Study).values(uid=uid, arrivals=1, last_arrival_at=wall, quiet_since=now)
        session.execute(first)


def index_instance(session: Session, entry: SpoolEntry, location: Location) -> None:
    if not _GROWTH.change(session, segment=location.segment, end=location.end):
        segment = {
            "name": location.segment,
            "study_uid": entry.study_uid,
            "called_ae_title": entry.called_ae_title,
            "calling_ae_title": entry.calling_ae_title,
            "patient_digest": entry.patient_digest,
            "called_at": entry.received_at,
            "indexed_bytes": location.end,
            "is_expired": False,
        }
        _NEW_SEGMENT.change(session, **segment)
    copy = {
        "new_study_uid": entry.study_uid,
        "new_sop_instance_uid": entry.sop_instance_uid,
        "new_digest": entry.digest,
        "new_received_at": entry.received_at,
        "new_segment": location.segment,
        "new_start_byte": location.start,
        "new_end_byte": location.end,
    }
    if not _FIRST_COPY.change(session, **copy):
        _LATER_COPY.change(session, **copy)


def catch_up(store: Store) -> None:
    """Indexes what the spool holds and the ledger lacks. Run it before the listener starts."""
    with store.database.writing() as session:
        if store.shared:  # the others may be another listener's
            session.execute(
                delete(AssociationLease).where(AssociationLease.until <= clock.now(session))
            )
        else:
            session.execute(delete(AssociationLease))
            wait_for_senders_anew(session)
    with store.database.reading() as session:
        indexed = {row.name: row.indexed_bytes for row in session.scalars(select(Segment))}
    for segment, size in store.spool.segment_sizes().items():
        if size > indexed.get(segment, 0):
            with suppress(FileNotFoundError), store.database.writing() as session:
                _index_the_rest(session, store, segment)
    _hold_all_if_the_database_was_lost(store)


def wait_for_senders_anew(session: Session) -> None:
    """Those that were cut off get a whole quiet period in which to come back."""
    session.execute(update(Study).where(Study.needs_work).values(quiet_since=clock.now(session)))


def _index_the_rest(session: Session, store: Store, segment: str) -> None:
    """Other machines may have added to it, or deleted it, since it was listed."""
    known = session.get(Segment, segment)
    if known and known.is_expired:
        return
    for entry, location in store.spool.records(segment, known.indexed_bytes if known else 0):
        if entry is None:
            log.error("spool segment %s is damaged at byte %d", segment, location.start)
        else:
            note_arrival(session, entry)
            index_instance(session, entry, location)


def _hold_all_if_the_database_was_lost(store: Store) -> None:
    """Nothing says any more which studies had their results, or had them withdrawn."""
    with store.database.writing() as session:
        if (lost := session.get(Setting, DATABASE_LOST)) is None:
            return
        reason = (
            "it was recovered after the ledger was lost; if it has no results, `hyoid retry` it"
        )
        held = {"outcome": Outcome.HELD, "reason": reason, "settled_at": clock.now(session)}
        session.execute(update(Study).values(needs_work=False, **held))
        audit.record(session, store.key, "ledger lost")
        session.delete(lost)
    log.error("the ledger was lost: studies in the spool are held, and no model is approved")
