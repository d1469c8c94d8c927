"""Which study is analysed next, and what came of it. A job's id is its study's UID."""

import logging
import uuid
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Select, select, update
from sqlalchemy.orm import Session

from node.storage import audit, clock
from node.storage.counters import Counted, count
from node.storage.database.schema import Instance, Outcome, Segment, Setting, Study
from node.storage.holdings import is_arriving, location_of
from node.storage.queues.outbox import cancel_pending
from node.storage.queues.waiting import Wait, set_wait, wait_of
from node.storage.spool import Location
from node.storage.store import DATABASE_LOST, Store

log = logging.getLogger(__name__)

LEASE_SECONDS = 2 * 86400
"""Longer than any analysis is allowed, for a claim that is not renewed."""
MAX_ATTEMPTS = 3
MAX_INTERRUPTIONS = 10
"""When the whole node stops, the study in hand is seldom to blame."""
RETRY_SECONDS = 10


@dataclass(frozen=True)
class Call:
    sender: str
    called_ae_title: str
    patient_digest: str


@dataclass(frozen=True)
class Job:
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
    """That of the newest instance, until the images have been read."""
    has_lost_images: bool
    """To retention, so that what is held now may be only a late addition."""
    wait: Wait | None
    is_requested: bool
    token: str | None
    """Of the lease under which it runs."""
    attempts: int = 0
    """That have failed."""
    model_in_hand: str | None = None
    """The hash of the model that was running when the last attempt ended."""

    @property
    def calls(self) -> list[Call]:
        """Oldest first. What was stated for one patient does not follow the images to another."""
        return [each for each in self.all_calls if each.patient_digest == self.patient_digest]


class Ready(NamedTuple):
    """It is another once its study has been claimed, or added to."""

    study_uid: str
    arrivals: int
    interruptions: int
    retry_at: float


@dataclass(frozen=True)
class Lease:
    """On a job, for a holder that renews it."""

    seconds: float
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


def ready(store: Store, quiet_seconds: float, most: int) -> list[Ready]:
    with store.database.reading() as session:
        studies = session.scalars(_settled(session, quiet_seconds).limit(most))
        return [Ready(e.uid, e.arrivals, e.interruptions, e.retry_at) for e in studies]


def claim_settled_study(
    store: Store, quiet_seconds: float, lease: Lease | None = None, only: str | None = None
) -> str | None:
    with store.database.reading() as session:  # so that looking does not hold the listener up
        settled = _settled(session, quiet_seconds).limit(1)
        if only is not None:
            settled = settled.where(Study.uid == only)
        if session.scalar(settled) is None:
            return None
    with store.database.writing() as session:
        study = session.scalar(settled)
        if study is None:
            return None
        study.job_token = None
        if study.interruptions >= MAX_INTERRUPTIONS:
            _give_up(
                session, store, study, "the node stopped each time that it analysed this study"
            )
            return None
        study.interruptions += 1  # taken back when the job ends, however it ends
        study.job_lease_until = clock.now(session) + (lease.seconds if lease else LEASE_SECONDS)
        study.job_token = lease.token if lease else None
        return study.uid


def _settled(session: Session, quiet_seconds: float) -> Select[Study]:
    now = clock.now(session)
    return (
        select(Study)
        .where(Study.needs_work, Study.quiet_since <= now - quiet_seconds)
        .where(
            Study.retry_at <= now, Study.job_lease_until <= now, ~is_arriving(session, Study.uid)
        )
        .where(~select(Setting).filter_by(name=DATABASE_LOST).exists())
        .order_by(Study.attempts + Study.interruptions, Study.quiet_since)
    )


def renew(store: Store, study_uid: str, lease: Lease) -> None:
    held = update(Study).filter_by(uid=study_uid, job_token=lease.token)
    with store.database.writing() as session:
        session.execute(held.values(job_lease_until=clock.now(session) + lease.seconds))


def release_all(store: Store) -> None:
    """For a node that is alone and has just started, and so knows that no job is running."""
    claimed = update(Study).where(Study.job_lease_until > 0)
    with store.database.writing() as session:
        session.execute(claimed.values(job_lease_until=0, job_token=None))


def read_job(store: Store, study_uid: str, token: str | None = None) -> Job:
    with store.database.reading() as session:
        study = session.get_one(Study, study_uid)
        held = session.scalars(select(Instance).filter_by(study_uid=study_uid))
        # Not by the database: its collation would change the digest of the input.
        instances = sorted(held, key=lambda instance: instance.sop_instance_uid)
        segments = session.scalars(
            select(Segment).filter_by(study_uid=study_uid).order_by(Segment.called_at)
        ).all()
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
        )


def conclude(session: Session, job: Job) -> Study | None:
    """The study to write the outcome on, or None if more arrived meanwhile and it must wait."""
    if (study := _released(session, job.study_uid, job.token)) is None:
        return None
    study.attempts, study.model_in_hand = 0, None
    if study.arrivals != job.arrivals or not study.needs_work:
        return None
    study.needs_work, study.delay, study.settled_at = False, "", clock.now(session)
    return study


def note_model_in_hand(store: Store, job: Job, sha256: str | None) -> None:
    held = update(Study).filter_by(uid=job.study_uid, job_token=job.token)
    with store.database.writing() as session:
        session.execute(held.values(model_in_hand=sha256))


def defer(store: Store, job: Job, until: float, reason: str) -> None:
    with store.database.writing() as session:
        if study := conclude(session, job):
            study.needs_work, study.retry_at, study.delay = True, until, reason


def record_failure(
    store: Store, study_uid: str, cause: str, kind: str = "error", token: str | None = None
) -> None:
    with store.database.writing() as session:
        study = _released(session, study_uid, token)
        if not (study and study.needs_work):  # it ended well, and only the word of that was lost
            return
        count(session, Counted.ANALYSIS_FAILURES, kind)
        study.attempts += 1
        study.retry_at = clock.now(session) + RETRY_SECONDS * study.attempts
        if study.attempts >= MAX_ATTEMPTS + (1 if study.model_in_hand else 0):
            _give_up(session, store, study, cause)


def _released(session: Session, study_uid: str, token: str | None) -> Study | None:
    """None for one whose lease ran out, if the study has been claimed since."""
    study = session.get_one(Study, study_uid)
    if study.job_token != token:
        log.warning("study %s is no longer this worker's, so its attempt is dropped", study_uid)
        return None
    study.job_lease_until, study.interruptions, study.job_token = 0, 0, None
    return study


def _give_up(session: Session, store: Store, study: Study, cause: str) -> None:
    was_to_run = study.outcome != Outcome.WITHDRAWN or study.is_requested
    set_wait(study, None)
    cancel_pending(session, study.uid, keep=())
    study.needs_work = study.is_requested = False
    study.analysed_input, study.delay, study.model_in_hand = None, "", None
    if was_to_run:
        study.outcome = Outcome.FAILED
        study.reason = f"{cause}; run `hyoid retry`, or send the study again"
    count(session, Counted.ANALYSES, Outcome.FAILED)
    audit.record(session, store.key, "set aside", study=study.uid, reason=cause)
