"""Takes instances into the spool and indexes them in the ledger."""

import logging
import time
import uuid

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from node.storage.schema import AssociationLease, Instance, Outcome, Segment, Study
from node.storage.spool import Entry, Location, SegmentWriter
from node.storage.store import Store

log = logging.getLogger(__name__)

IDLE_SECONDS = 120
"""A silent association is ended after this long."""
LEASE_SECONDS = IDLE_SECONDS + 30


class Intake:
    """What one association brings."""

    def __init__(self, store: Store, calling_ae_title: str, called_ae_title: str) -> None:
        self._store = store
        self._calling = calling_ae_title
        self._called = called_ae_title
        self._id = uuid.uuid4().hex
        self._segments: dict[tuple[str, str], SegmentWriter] = {}

    def add(self, study_uid: str, sop_instance_uid: str, patient: str, dicom_file: bytes) -> None:
        """When this returns, the instance is encrypted and on disk."""
        entry = Entry(
            study_uid=study_uid,
            sop_instance_uid=sop_instance_uid,
            called_ae_title=self._called,
            calling_ae_title=self._calling,
            received_at=time.time(),
            digest=self._store.key.digest(dicom_file, "instance"),
            patient_digest=self._store.key.digest(patient.encode(), "patient"),
        )
        location = None
        if not self._already_holds(entry):
            if (study_uid, patient) not in self._segments:
                self._segments[study_uid, patient] = self._store.spool.new_segment()
            location = self._segments[study_uid, patient].append(entry, dicom_file)
        with self._store.ledger.writing() as session:
            _note_arrival(session, entry)
            if location:
                _index(session, entry, location)
            called_now = update(Segment).values(called_at=entry.received_at)
            session.execute(called_now.filter_by(**_route_of(entry)))
            until = entry.received_at + LEASE_SECONDS
            renewal = update(AssociationLease).filter_by(association=self._id).values(until=until)
            session.execute(renewal)
            session.merge(AssociationLease(association=self._id, study_uid=study_uid, until=until))

    def close(self) -> None:
        with self._store.ledger.writing() as session:
            carried = select(AssociationLease.study_uid).filter_by(association=self._id)
            quiet_from_now = update(Study).values(last_arrival_at=time.time())
            session.execute(quiet_from_now.where(Study.uid.in_(carried)))
            session.execute(delete(AssociationLease).filter_by(association=self._id))

    def _already_holds(self, entry: Entry) -> bool:
        """A failed study is taken afresh, as our copy may be what is wrong."""
        by_this_route = select(Segment).filter_by(**_route_of(entry))
        with self._store.ledger.reading() as session:
            held = session.get(Instance, (entry.study_uid, entry.sop_instance_uid))
            return (
                held is not None
                and held.digest == entry.digest
                and session.get_one(Study, entry.study_uid).outcome != Outcome.FAILED
                and bool(session.scalar(select(by_this_route.exists())))
            )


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
                    _note_arrival(session, entry)
                    _index(session, entry, location)


def _route_of(entry: Entry) -> dict[str, str]:
    return entry.model_dump(include={"study_uid", "called_ae_title", "patient_digest"})


def _note_arrival(session: Session, entry: Entry) -> None:
    study = session.get(Study, entry.study_uid)
    if study is None:
        study = Study(uid=entry.study_uid, arrivals=0)
        session.add(study)
    study.arrivals += 1
    study.last_arrival_at = time.time()
    study.needs_work = True
    study.attempts = study.retry_at = 0
    session.flush()


def _index(session: Session, entry: Entry, location: Location) -> None:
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
