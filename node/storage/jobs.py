"""Which study is analysed next, and what came of it. A job's id is its study's UID."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.storage.outbox import cancel_pending
from node.storage.schema import AssociationLease, Instance, Outcome, Segment, Study
from node.storage.spool import Location
from node.storage.store import Store
from node.storage.waiting import Wait, queue, set_wait, wait_of

LEASE_SECONDS = 3600
MAX_ATTEMPTS = 3
RETRY_SECONDS = 10


@dataclass(frozen=True)
class Job:
    study_uid: str
    arrivals: int
    analysed_input: str | None
    locations: list[Location]
    digests: list[str]
    called_ae_titles: list[str]
    """Latest last. What was stated for one patient does not follow the images to another."""
    patient_digest: str
    """That of the newest instance."""
    wait: Wait | None
    is_requested: bool


def claim_settled_study(store: Store, quiet_seconds: float) -> str | None:
    now = time.time()
    sending = select(AssociationLease.study_uid).where(AssociationLease.until > now)
    settled = (
        select(Study)
        .where(Study.needs_work, Study.last_arrival_at <= now - quiet_seconds)
        .where(Study.retry_at <= now, Study.job_lease_until <= now, Study.uid.not_in(sending))
        .order_by(Study.last_arrival_at)
        .limit(1)
    )
    with store.ledger.writing() as session:
        study = session.scalar(settled)
        if study is None:
            return None
        if study.attempts >= MAX_ATTEMPTS:
            _give_up(study, "the node stopped each time that it analysed this study")
            return None
        study.attempts += 1
        study.job_lease_until = now + LEASE_SECONDS
        return study.uid


def release_all(store: Store) -> None:
    """For a node that has just started, and so knows that no job is running."""
    with store.ledger.writing() as session:
        session.execute(update(Study).where(Study.needs_work).values(job_lease_until=0))


def read_job(store: Store, study_uid: str) -> Job:
    with store.ledger.reading() as session:
        study = session.get_one(Study, study_uid)
        instances = session.scalars(
            select(Instance).filter_by(study_uid=study_uid).order_by(Instance.sop_instance_uid)
        ).all()
        newest = max(instances, key=lambda instance: instance.received_at)
        patient = session.get_one(Segment, newest.segment).patient_digest
        titles = session.scalars(
            select(Segment.called_ae_title)
            .filter_by(study_uid=study_uid, patient_digest=patient)
            .order_by(Segment.called_at)
        )
        return Job(
            study_uid=study_uid,
            arrivals=study.arrivals,
            analysed_input=study.analysed_input,
            locations=[
                Location(each.segment, each.start_byte, each.end_byte) for each in instances
            ],
            digests=[each.digest for each in instances],
            called_ae_titles=list(titles),
            patient_digest=patient,
            wait=wait_of(study),
            is_requested=study.is_requested,
        )


def conclude(session: Session, job: Job) -> Study | None:
    """The study to write the outcome on, or None if more arrived meanwhile and it must wait."""
    study = session.get_one(Study, job.study_uid)
    study.job_lease_until = study.attempts = 0
    if study.arrivals != job.arrivals:
        return None
    study.needs_work = False
    return study


def record_failure(store: Store, study_uid: str, cause: str) -> None:
    with store.ledger.writing() as session:
        study = session.get_one(Study, study_uid)
        study.job_lease_until = 0
        study.retry_at = time.time() + RETRY_SECONDS * study.attempts
        if study.attempts >= MAX_ATTEMPTS:
            _give_up(study, cause)


def request(store: Store, study_uids: Sequence[str]) -> None:
    """Has them all assessed again, or none."""
    with store.ledger.writing() as session:
        for uid in study_uids:
            study = _named_study(session, uid)
            if not session.scalar(select(select(Instance).filter_by(study_uid=uid).exists())):
                raise HyoidError(f"The images of {uid} were forgotten. Send the study again.")
            study.is_requested = True
            queue(study)


def forget(store: Store, study_uid: str) -> None:
    """Drops the images and how they were sent. What was delivered stays on record."""
    with store.ledger.writing() as session:
        study = _named_study(session, study_uid)
        if study.needs_work:
            raise HyoidError("That study is still being received or analysed. Try again later.")
        segments = session.scalars(select(Segment.name).filter_by(study_uid=study_uid)).all()
        session.execute(delete(Instance).filter_by(study_uid=study_uid))
        session.execute(delete(Segment).filter_by(study_uid=study_uid))
        cancel_pending(session, study_uid, keep=())
        set_wait(study, None)
        study.is_requested = False
        study.analysed_input, study.outcome = None, Outcome.SKIPPED
        study.reason = "its images were forgotten; send the study again"
    for segment in segments:
        store.spool.remove(segment)


def _named_study(session: Session, study_uid: str) -> Study:
    if (study := session.get(Study, study_uid)) is None:
        raise HyoidError(f"No study has the UID {study_uid}. See `hyoid status`.")
    return study


def _give_up(study: Study, cause: str) -> None:
    set_wait(study, None)
    study.needs_work = study.is_requested = False
    study.analysed_input = None
    study.outcome = Outcome.FAILED
    study.reason = f"{cause}; send the study again to retry"
