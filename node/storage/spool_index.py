"""Keeps the database's index of the spool.

Writers take turns, so a row that one statement does not find is still missing at the next.
"""

import logging
from contextlib import suppress

from sqlalchemy import bindparam, delete, insert, select, update
from sqlalchemy.orm import Session

from node.storage import audit, clock, lifecycle
from node.storage.database.prepared import PreparedStatement
from node.storage.database.schema import AssociationLease, Instance, Segment, Setting
from node.storage.spool import Location, SpoolEntry
from node.storage.store import DATABASE_LOST, Store

log = logging.getLogger(__name__)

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


def index_instance(session: Session, entry: SpoolEntry, location: Location) -> None:
    """Records where an instance is in the spool, unless a later copy is already recorded."""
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
    """Indexes what the spool holds and the database lacks. Run it before the listener starts."""
    with store.database.writing() as session:
        if store.shared:  # a lease that has not run out may be another listener's
            session.execute(
                delete(AssociationLease).where(AssociationLease.until <= clock.now(session))
            )
        else:
            session.execute(delete(AssociationLease))
            lifecycle.restart_quiet_periods(session)
    with store.database.reading() as session:
        indexed = {row.name: row.indexed_bytes for row in session.scalars(select(Segment))}
    for segment, size in store.spool.segment_sizes().items():
        if size > indexed.get(segment, 0):
            with suppress(FileNotFoundError), store.database.writing() as session:
                _index_the_rest(session, store, segment)
    _hold_all_if_the_database_was_lost(store)


def _index_the_rest(session: Session, store: Store, segment: str) -> None:
    """Other machines may have added to the segment, or deleted it, since it was listed."""
    known = session.get(Segment, segment)
    if known and known.is_expired:
        return
    for entry, location in store.spool.records(segment, known.indexed_bytes if known else 0):
        if entry is None:
            log.error("spool segment %s is damaged at byte %d", segment, location.start)
        else:
            lifecycle.arrive(session, entry.study_uid)
            index_instance(session, entry, location)


def _hold_all_if_the_database_was_lost(store: Store) -> None:
    """It is no longer known which studies had their results sent, or had them withdrawn."""
    with store.database.writing() as session:
        if (lost := session.get(Setting, DATABASE_LOST)) is None:
            return
        lifecycle.recover(session)
        audit.record(session, store.key, "ledger lost")
        session.delete(lost)
    log.error(
        "the database was lost, so the studies in the spool are held, and no model is approved"
    )
