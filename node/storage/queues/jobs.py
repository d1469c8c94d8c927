"""The queue of studies to analyse. A job's ID is its study's UID."""

import uuid
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import ColumnElement, Select, func, literal_column, select, true
from sqlalchemy.orm import Session

from node.storage import audit, clock, lifecycle
from node.storage.counters import Counted, count
from node.storage.database.schema import (
    Instance,
    Outcome,
    ResultSet,
    Segment,
    SetState,
    Setting,
    Study,
)
from node.storage.holdings import is_arriving, location_of
from node.storage.queues.fetches import IS_HALF_FETCHED, IS_ONLY_FETCHED, stated_for
from node.storage.queues.waiting import Wait, wait_of
from node.storage.reasons import Code, Reason
from node.storage.spool import Location
from node.storage.store import DATABASE_LOST, Store

LEASE_SECONDS = 2 * 86400
"""Longer than any analysis is allowed, for a claim that is not renewed."""
MAX_ATTEMPTS = 3
MAX_INTERRUPTIONS = 10
"""When the whole node stops, the study being analysed is seldom the cause."""
RETRY_SECONDS = 10
FREE_WORKER_SECONDS = 2
"""A busy worker leaves a study for this long, so that a free worker can take it."""
SENDING_SECONDS = 60
"""How long a study's quick results have to be sent before it is queued for its slow model."""
FAILURE_LABELS = {Code.WORKER_CRASHED: "crash", Code.ANALYSIS_TIMED_OUT: "hang"}


@dataclass(frozen=True)
class Call:
    """How some of a study's images were sent: by whom, to which AE title, for which patient."""

    sender: str
    called_ae_title: str
    patient_digest: str


@dataclass(frozen=True)
class Job:
    """A snapshot of a claimed study: all that a worker needs in order to analyse it."""

    study_uid: str
    arrivals: int
    quiet_since: float
    analysed_input: str | None
    outcome: str | None
    locations: list[Location]
    digests: list[str]
    sent_at: dict[str, float]
    """When each instance last came, in node time, by its UID."""
    all_calls: list[Call]
    patient_digest: str
    """The patient of the newest instance, until the images have been read."""
    has_lost_images: bool
    """Earlier images have expired, so those held now may be only a late addition."""
    wait: Wait | None
    is_requested: bool
    token: str | None
    """Identifies the claim under which the job runs."""
    attempts: int = 0
    """How many earlier attempts have failed."""
    model_in_hand: str | None = None
    """The hash of the model that was running when the last attempt ended."""
    stated: tuple[str, str] | None = None
    """A patient's digest, and the indication that a person has stated for that patient."""

    @property
    def stated_indication(self) -> str | None:
        return self.stated[1] if self.stated and self.stated[0] == self.patient_digest else None

    @property
    def calls(self) -> list[Call]:
        """Oldest first. An indication stated for one patient does not apply to another."""
        return [each for each in self.all_calls if each.patient_digest == self.patient_digest]


class Ready(NamedTuple):
    """A study that can be claimed. Changes when a worker claims it or a new image arrives."""

    study_uid: str
    arrivals: int
    interruptions: int
    retry_at: float


@dataclass(frozen=True)
class Lease:
    """A claim on a job, which its holder must renew before `seconds` have passed."""

    seconds: float
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


def ready(store: Store, quiet_seconds: float, most: int) -> list[Ready]:
    """The studies that a worker could claim now, in the order of the queue."""
    with store.database.reading() as session:
        studies = session.scalars(_settled(session, quiet_seconds).limit(most))
        return [Ready(s.uid, s.arrivals, s.interruptions, s.retry_at) for s in studies]


def claim_settled_study(
    store: Store, quiet_seconds: float, lease: Lease | None = None, only: str | None = None
) -> str | None:
    """Claims the next study whose quiet period is over, or `only` that one, and returns its UID."""
    return _claim(store, quiet_seconds, lease, true() if only is None else Study.uid == only)


def claim_in_a_pause(
    store: Store, quiet_seconds: float, lease: Lease | None = None, most_bytes: int | None = None
) -> str | None:
    """Claims a study for a worker that has paused a slow model, or a study over `most_bytes`.

    A study that has failed is left, because another failure would lose the paused work.
    """
    is_fresh = (Study.attempts == 0) & (Study.interruptions == 0)
    is_quick = Study.delay != (lifecycle.POSTPONED,)
    if most_bytes is not None:
        size = select(func.sum(Instance.end_byte - Instance.start_byte)).filter_by(
            study_uid=Study.uid
        )
        is_quick &= (size.scalar_subquery() <= most_bytes) & ~IS_ONLY_FETCHED
    return _claim(store, quiet_seconds + FREE_WORKER_SECONDS, lease, is_fresh & is_quick)


def queue_postponed(store: Store) -> bool:
    """Queues again a study whose quick results are out, for its slow model."""
    is_sending = select(ResultSet).filter_by(study_uid=Study.uid, state=SetState.PENDING).exists()
    with store.database.reading() as session:
        # A queued study's results are not sent, so they get their chance first.
        due = (
            select(Study)
            .where(Study.delay != literal_column("''"))  # as in the index of delayed studies
            .where(Study.delay == (lifecycle.POSTPONED,), ~Study.needs_work)
            .where(func.coalesce(Study.expired_at, 0) == 0)  # not as in that of the kept ones
            .where(~is_sending | (Study.settled_at <= clock.now(session) - SENDING_SECONDS))
            .limit(1)
        )
        if session.scalar(due) is None:
            return False
    with store.database.writing() as session:
        if study := session.scalar(due):
            lifecycle.requeue(study)
    return True


def _claim(
    store: Store, quiet_seconds: float, lease: Lease | None, which: ColumnElement[bool]
) -> str | None:
    with store.database.reading() as session:  # so that polling does not block the listener
        settled = _settled(session, quiet_seconds).where(which).limit(1)
        if session.scalar(settled) is None:
            return None
    with store.database.writing() as session:
        study = session.scalar(settled)
        if study is None:
            return None
        if study.interruptions >= MAX_INTERRUPTIONS:
            _give_up(session, store, study, Reason(Code.NODE_KEPT_STOPPING))
            return None
        seconds, token = (lease.seconds, lease.token) if lease else (LEASE_SECONDS, None)
        return study.uid if lifecycle.claim(session, study, seconds, token) else None


def _settled(session: Session, quiet_seconds: float) -> Select[Study]:
    now = clock.now(session)
    return (
        select(Study)
        .where(Study.needs_work, Study.quiet_since <= now - quiet_seconds)
        .where(
            Study.retry_at <= now, Study.job_lease_until <= now, ~is_arriving(session, Study.uid)
        )
        .where(~select(Setting).filter_by(name=DATABASE_LOST).exists())
        .where(~IS_HALF_FETCHED)
        .order_by(IS_ONLY_FETCHED, Study.attempts + Study.interruptions, Study.quiet_since)
    )


def renew(store: Store, study_uid: str, lease: Lease) -> None:
    with store.database.writing() as session:
        lifecycle.renew_claim(session, study_uid, lease.seconds, lease.token)


def release_all(store: Store) -> None:
    """Ends every claim. Call it only when no worker can be running."""
    with store.database.writing() as session:
        lifecycle.release(session)


def read_job(store: Store, study_uid: str, token: str | None = None) -> Job:
    with store.database.reading() as session:
        study = session.get_one(Study, study_uid)
        held = session.scalars(select(Instance).filter_by(study_uid=study_uid))
        # Sorted here, because the database's collation would change the digest of the input.
        instances = sorted(held, key=lambda instance: instance.sop_instance_uid)
        segments = session.scalars(
            select(Segment).filter_by(study_uid=study_uid).order_by(Segment.called_at)
        ).all()
        stated = stated_for(session, study_uid)
        newest = max(instances, key=lambda instance: instance.received_at)
        return Job(
            study_uid=study_uid,
            arrivals=study.arrivals,
            quiet_since=study.quiet_since,
            analysed_input=study.analysed_input,
            outcome=study.outcome,
            locations=list(map(location_of, instances)),
            digests=[each.digest for each in instances],
            sent_at={e.sop_instance_uid: max(e.received_at, e.resent_at or 0) for e in instances},
            all_calls=[
                Call(each.calling_ae_title, each.called_ae_title, each.patient_digest)
                for each in segments
            ],
            patient_digest=session.get_one(Segment, newest.segment).patient_digest,
            has_lost_images=any(each.is_expired for each in segments),
            wait=wait_of(study),
            is_requested=study.is_requested,
            token=token,
            attempts=study.attempts,
            model_in_hand=study.model_in_hand,
            stated=(stated.patient_digest, stated.indication) if stated else None,
        )


def note_model_in_hand(store: Store, job: Job, sha256: str | None) -> None:
    with store.database.writing() as session:
        lifecycle.note_running_model(session, job, sha256)


def give_back(store: Store, study_uid: str, token: str) -> None:
    with store.database.writing() as session:
        lifecycle.give_back(session, study_uid, token)


def record_failure(store: Store, study_uid: str, reason: Reason, token: str | None = None) -> None:
    """Counts a failed attempt, and gives the study up if that was its last one."""
    with store.database.writing() as session:
        if study := lifecycle.fail(session, study_uid, token, RETRY_SECONDS):
            count(session, Counted.ANALYSIS_FAILURES, FAILURE_LABELS.get(reason.code, "error"))
            # A model that kills the worker earns the study one more attempt, without that model.
            if study.attempts >= MAX_ATTEMPTS + (1 if study.model_in_hand else 0):
                _give_up(session, store, study, reason)


def _give_up(session: Session, store: Store, study: Study, reason: Reason) -> None:
    lifecycle.give_up(session, study, reason)
    count(session, Counted.ANALYSES, Outcome.FAILED)
    audit.record(session, store.key, "set aside", study=study.uid, reason=str(reason))
