"""Stores received instances in the spool, and delays a study's analysis while more may come."""

import math
import time
import uuid
from dataclasses import asdict
from functools import lru_cache, partial

from sqlalchemy import Double, String, bindparam, delete, func, insert, select, update
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.config.settings import LimitsSection
from node.dicom.admission import Caller
from node.ingest.group_commit import GroupCommit
from node.storage import audit, clock, contacts, lifecycle
from node.storage.contacts import Peering
from node.storage.counters import Counted, count
from node.storage.database.prepared import PreparedStatement
from node.storage.database.schema import AssociationLease, Instance, Segment, Study
from node.storage.holdings import location_of
from node.storage.spool import Location, SegmentWriter, SpoolEntry
from node.storage.spool_index import index_instance
from node.storage.store import Store

LEASE_GRACE_SECONDS = 30
RENEW_SECONDS = 1
"""A lease is renewed this often and not for each slice. Its grace period covers the gap."""
TICK_SECONDS = 1e-5

_IS_THIS_INSTANCE = (Instance.study_uid == Study.uid) & (
    Instance.sop_instance_uid == bindparam("instance")
)
_HELD_COPY = PreparedStatement(
    select(Study.arrivals, Instance.digest, Instance.received_at)
    .outerjoin(Instance, _IS_THIS_INSTANCE)
    .where(Study.uid == bindparam("study"))
)
_RENEW_LEASES = PreparedStatement(
    update(AssociationLease)
    .filter_by(association=bindparam("holder"))
    .values(until=bindparam("new_until"))
)
_ITS_LEASES = select(AssociationLease.study_uid).filter_by(association=bindparam("holder"))
_NEW_LEASE = PreparedStatement(
    insert(AssociationLease).from_select(
        ["association", "study_uid", "until"],
        select(bindparam("holder", type_=String), Study.uid, bindparam("until", type_=Double))
        .where(Study.uid == bindparam("study"))
        .where(Study.uid.not_in(_ITS_LEASES)),
    )
)
_END_LEASES = PreparedStatement(delete(AssociationLease).filter_by(association=bindparam("holder")))


class TooManyError(Exception):
    """The study already has as many instances as `limits.study_instances` allows."""


class Intake:
    """Stores the instances that one association sends."""

    def __init__(
        self, store: Store, commits: GroupCommit, limits: LimitsSection, caller: Caller
    ) -> None:
        self._store, self._limits, self._caller = store, limits, caller
        self._commits = commits
        self._patient_digest = lru_cache(1)(store.patient_digest)
        self._id = uuid.uuid4().hex
        self._segments: dict[tuple[str, str], SegmentWriter] = {}
        self._carried: set[str] = set()
        self._stamps: dict[str, float] = {}
        """For each study, the latest time stamp that an instance was given."""
        self._renewed_at: dict[str, float] = {}

    def add(self, study_uid: str, sop_instance_uid: str, patient: str, dicom_file: bytes) -> None:
        """Stores one instance. When this returns, the instance is encrypted and on disk."""
        if study_uid not in self._carried:
            self._commits.make(partial(self._begin, study_uid))
            self._carried.add(study_uid)
        held = _HELD_COPY.first_row(
            self._store.database, study=study_uid, instance=sop_instance_uid
        )
        arrivals, held_digest, held_at = held or (0, None, None)
        if held_digest is None:
            self._require_room(study_uid, arrivals)
        # The stamp decides between two copies, so it must always be later than the held copy's.
        stamp = self._stamps[study_uid] = max(self._stamps[study_uid], held_at or 0) + TICK_SECONDS
        entry = SpoolEntry(
            study_uid=study_uid,
            sop_instance_uid=sop_instance_uid,
            called_ae_title=self._caller.called_ae_title,
            calling_ae_title=self._caller.ae_title,
            received_at=stamp,
            digest=self._store.key.digest(dicom_file, "instance"),
            patient_digest=self._patient_digest(patient),
        )
        location = None
        if not (held_digest == entry.digest and self._already_holds(entry)):
            if (study_uid, patient) not in self._segments:
                self._segments[study_uid, patient] = self._store.spool.new_segment()
            location = self._segments[study_uid, patient].append(entry, dicom_file)
        now = time.monotonic()
        renews = now - self._renewed_at.get(study_uid, -math.inf) >= RENEW_SECONDS
        self._commits.make(partial(self._index, entry, location, renews))
        if renews:
            self._renewed_at[study_uid] = now

    def close(self, has_refused: bool = False) -> None:
        """Ends the association's leases, and starts the quiet period of its studies."""
        if self._carried:
            self._commits.make(partial(self._end_leases, has_refused))

    def _begin(self, study_uid: str, session: Session) -> None:
        """Takes the lease first, so that a copy that is found to be held cannot then expire."""
        self._hold_open(session, study_uid)
        # Node time begins anew when a database is lost, and the stamps in the spool do not.
        stamps = (
            select(func.max(Instance.received_at)).filter_by(study_uid=study_uid),
            select(func.max(Segment.called_at)).filter_by(study_uid=study_uid),
        )
        self._stamps[study_uid] = max(clock.now(session), *(session.scalar(e) or 0 for e in stamps))
        audit.record(session, self._store.key, "received", study=study_uid, **asdict(self._caller))

    def _end_leases(self, has_refused: bool, session: Session) -> None:
        if not has_refused:
            contacts.note(session, Peering.RECEIVING, self._caller.ae_title)
        lifecycle.start_quiet_period(session, self._id)
        _END_LEASES.change(session, holder=self._id)

    def _index(
        self, entry: SpoolEntry, location: Location | None, renews: bool, session: Session
    ) -> None:
        lifecycle.arrive(session, entry.study_uid)
        if location:
            index_instance(session, entry, location)
        else:
            same = update(Instance).filter_by(
                study_uid=entry.study_uid, sop_instance_uid=entry.sop_instance_uid
            )
            session.execute(same.values(resent_at=entry.received_at))
        if renews:
            self._hold_open(session, entry.study_uid)
        count(session, Counted.INSTANCES_RECEIVED, entry.calling_ae_title)

    def _hold_open(self, session: Session, study_uid: str) -> None:
        """Takes or renews the leases. A study that is not yet in the database gets none."""
        until = clock.now(session) + self._limits.idle_seconds + LEASE_GRACE_SECONDS
        renewed = _RENEW_LEASES.change(session, holder=self._id, new_until=until)
        # If every study that the association has sent has a lease, this study has one too.
        if study_uid not in self._carried or renewed < len(self._carried):
            _NEW_LEASE.change(session, holder=self._id, study=study_uid, until=until)

    def _already_holds(self, entry: SpoolEntry) -> bool:
        """A damaged copy does not count, so that sending the instance again fixes it."""
        with self._store.database.reading() as session:
            held = session.get(Instance, (entry.study_uid, entry.sop_instance_uid))
            by_this_route = select(Segment).filter_by(**_route_of(entry)).exists()
            if not held or held.digest != entry.digest or not session.scalar(select(by_this_route)):
                return False
        try:
            self._store.spool.entry(location_of(held))
        except HyoidError:
            return False
        return True

    def _require_room(self, study_uid: str, arrivals: int) -> None:
        if arrivals < (most := self._limits.study_instances):
            return
        held = select(func.count()).select_from(Instance).filter_by(study_uid=study_uid)
        with self._store.database.reading() as session:
            if session.execute(held).scalar_one() >= most:
                raise TooManyError


def _route_of(entry: SpoolEntry) -> dict[str, str]:
    return entry.model_dump(
        include={"study_uid", "calling_ae_title", "called_ae_title", "patient_digest"}
    )
