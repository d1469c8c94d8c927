"""Takes instances into the spool and indexes them in the ledger."""

import logging
import time
import uuid
from dataclasses import asdict

from pydicom import Dataset
from sqlalchemy import Exists, delete, func, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from models.errors import HyoidError
from node.config import LimitsSection
from node.dicom.admission import Caller
from node.dicom.reading import parse
from node.storage import audit
from node.storage.counters import Counted, count
from node.storage.schema import (
    AssociationLease,
    Instance,
    Outcome,
    ResultSet,
    Segment,
    Setting,
    Study,
)
from node.storage.spool import Entry, Location, SegmentWriter
from node.storage.store import LEDGER_LOST, Store

log = logging.getLogger(__name__)

LEASE_GRACE_SECONDS = 30


class TooManyError(Exception):
    pass


class Intake:
    """What one association brings."""

    def __init__(self, store: Store, limits: LimitsSection, caller: Caller) -> None:
        self._store, self._limits, self._caller = store, limits, caller
        self._id = uuid.uuid4().hex
        self._segments: dict[tuple[str, str], SegmentWriter] = {}
        self._carried: set[str] = set()

    def add(self, study_uid: str, sop_instance_uid: str, patient: str, dicom_file: bytes) -> None:
        """When this returns, the instance is encrypted and on disk."""
        entry = Entry(
            study_uid=study_uid,
            sop_instance_uid=sop_instance_uid,
            called_ae_title=self._caller.called_ae_title,
            calling_ae_title=self._caller.ae_title,
            received_at=time.time(),
            digest=self._store.key.digest(dicom_file, "instance"),
            patient_digest=self._store.patient_digest(patient),
        )
        if study_uid not in self._carried:
            self._begin(entry)
        location = None
        if not self._already_holds(entry):
            if (study_uid, patient) not in self._segments:
                self._segments[study_uid, patient] = self._store.spool.new_segment()
            location = self._segments[study_uid, patient].append(entry, dicom_file)
        with self._store.ledger.writing() as session:
            _note_arrival(session, entry)
            if location:
                _index(session, entry, location)
            self._hold_open(session, study_uid)
            count(session, Counted.INSTANCES_RECEIVED, entry.calling_ae_title)

    def close(self) -> None:
        if not self._carried:
            return
        with self._store.ledger.writing() as session:
            carried = select(AssociationLease.study_uid).filter_by(association=self._id)
            quiet_from_now = update(Study).values(last_arrival_at=time.time())
            session.execute(quiet_from_now.where(Study.uid.in_(carried)))
            session.execute(delete(AssociationLease).filter_by(association=self._id))

    def _begin(self, entry: Entry) -> None:
        """Before anything is taken to be held already, as the lease keeps it from expiring."""
        with self._store.ledger.writing() as session:
            if session.get(Study, entry.study_uid):
                self._hold_open(session, entry.study_uid)
            told = asdict(self._caller)
            audit.record(session, self._store.key, "received", study=entry.study_uid, **told)
        self._carried.add(entry.study_uid)

    def _hold_open(self, session: Session, study_uid: str) -> None:
        until = time.time() + self._limits.idle_seconds + LEASE_GRACE_SECONDS
        session.execute(
            update(AssociationLease).filter_by(association=self._id).values(until=until)
        )
        session.merge(AssociationLease(association=self._id, study_uid=study_uid, until=until))

    def _already_holds(self, entry: Entry) -> bool:
        """A copy that no longer opens does not count, so that sending it again mends it."""
        by_this_route = select(Segment).filter_by(**_route_of(entry))
        with self._store.ledger.reading() as session:
            held = session.get(Instance, (entry.study_uid, entry.sop_instance_uid))
            if held is None:
                self._require_room(session, entry.study_uid)
                return False
            if held.digest != entry.digest or not session.scalar(select(by_this_route.exists())):
                return False
        try:
            self._store.spool.read(location_of(held))
        except HyoidError:
            return False
        return True

    def _require_room(self, session: Session, study_uid: str) -> None:
        study, most = session.get(Study, study_uid), self._limits.study_instances
        held = select(func.count()).select_from(Instance).filter_by(study_uid=study_uid)
        if study and study.arrivals >= most and session.execute(held).scalar_one() >= most:
            raise TooManyError


def is_arriving(study_uid: str | InstrumentedAttribute[str]) -> Exists:
    leases = select(AssociationLease).where(AssociationLease.until > time.time())
    return leases.where(AssociationLease.study_uid == study_uid).exists()


def current_header(store: Store, study_uid: str, may_be_corrected: bool = False) -> Dataset | None:
    """Of the newest instance of the patient whose study it was last found to be.

    With none left, they may have been replaced by a correction that is yet to be analysed.
    """
    of_the_study = select(Instance).filter_by(study_uid=study_uid).join(Segment)
    newest_first = of_the_study.order_by(Instance.received_at.desc()).limit(1)
    filed_under = select(ResultSet.patient_digest).filter_by(study_uid=study_uid)
    with store.ledger.reading() as session:
        study = session.get_one(Study, study_uid)
        newest = session.scalar(newest_first.where(Segment.patient_digest == study.patient_digest))
        if newest is None and may_be_corrected:
            newest = session.scalar(newest_first.where(Segment.patient_digest.not_in(filed_under)))
    return parse(store.spool.read(location_of(newest)), stop_before_pixels=True) if newest else None


def location_of(instance: Instance) -> Location:
    return Location(instance.segment, instance.start_byte, instance.end_byte)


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


def _route_of(entry: Entry) -> dict[str, str]:
    return entry.model_dump(
        include={"study_uid", "calling_ae_title", "called_ae_title", "patient_digest"}
    )


def _note_arrival(session: Session, entry: Entry) -> None:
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
