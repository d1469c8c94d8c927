"""Results waiting to be delivered. What is committed here is resent byte for byte."""

import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import Select, select, update
from sqlalchemy.orm import Session

from node.storage.keys import SiteKey
from node.storage.schema import Outcome, ResultInstance, ResultSet, SetState, Study
from node.storage.store import Store

FIRST_RETRY_SECONDS = 2
LONGEST_RETRY_SECONDS = 300

IN_ARCHIVE = ResultSet.id.in_(
    select(ResultInstance.result_set_id).where(ResultInstance.stored_at.is_not(None))
)


@dataclass(frozen=True)
class ResultFile:
    series_uid: str
    sop_instance_uid: str
    content: bytes


@dataclass(frozen=True)
class Release:
    destination: str
    digest: str
    approved_models: str | None
    files: list[ResultFile]
    """The report first. Empty when the destination has, or is about to get, this very content."""
    cancer_digest: str | None = None
    remark: str = ""


def current_set(session: Session, study_uid: str, destination: str) -> ResultSet | None:
    """The latest set, unless it was cancelled."""
    latest = session.scalar(_sets_for(study_uid, destination))
    return latest if latest and latest.state != SetState.CANCELLED else None


def last_in_archive(
    session: Session, study_uid: str, destination: str, prognosis: bool = False
) -> ResultSet | None:
    """The latest set of which the destination has stored anything."""
    return session.scalar(_sets_for(study_uid, destination, prognosis).where(IN_ARCHIVE))


def prognosis_for(session: Session, cancer_digest: str, destination: str) -> ResultSet | None:
    """The latest, from any study, that the destination has or is about to get.

    One in a study that has since moved to another patient does not count.
    """
    sets = select(ResultSet).filter_by(cancer_digest=cancer_digest, destination=destination)
    sets = sets.join(Study).where(Study.patient_digest == ResultSet.patient_digest)
    live = sets.where((ResultSet.state != SetState.CANCELLED) | IN_ARCHIVE)
    return session.scalar(live.order_by(ResultSet.id.desc()).limit(1))


def cancel_pending(session: Session, study_uid: str, keep: Sequence[Release]) -> None:
    pending = select(ResultSet).filter_by(study_uid=study_uid, state=SetState.PENDING)
    kept = {(each.destination, each.digest) for each in keep}
    for result_set in session.scalars(pending):
        if (result_set.destination, result_set.content_digest) not in kept:
            result_set.state = SetState.CANCELLED


def commit_set(session: Session, key: SiteKey, study: Study, release: Release) -> None:
    files = release.files
    result_set = ResultSet(
        study_uid=study.uid,
        patient_digest=study.patient_digest,
        destination=release.destination,
        content_digest=release.digest,
        approved_models=release.approved_models,
        cancer_digest=release.cancer_digest,
        report_series_uid=files[0].series_uid,
        report_instance_uid=files[0].sop_instance_uid,
        created_at=time.time(),
    )
    session.add(result_set)
    session.flush()
    session.add_all(
        ResultInstance(
            sop_instance_uid=file.sop_instance_uid,
            result_set_id=result_set.id,
            position=position,
            sealed_file=key.seal(zlib.compress(file.content, 1), f"result {file.sop_instance_uid}"),
        )
        for position, file in enumerate(files)
    )


def next_due(store: Store, destination: str) -> ResultSet | None:
    due = _sendable().where(ResultSet.destination == destination, ResultSet.retry_at <= time.time())
    with store.ledger.reading() as session:
        return session.scalar(due.order_by(ResultSet.id).limit(1))


def unsent_files(store: Store, set_id: int) -> Iterator[tuple[str, bytes]]:
    """Stops early if more of the study arrives: it may correct the patient's identity."""
    unsent = (
        select(ResultInstance)
        .filter_by(result_set_id=set_id, stored_at=None)
        .where(_sendable().where(ResultSet.id == set_id).exists())
        .order_by(ResultInstance.position)
        .limit(1)
    )
    while True:
        with store.ledger.reading() as session:
            if (instance := session.scalar(unsent)) is None:
                return
            uid, sealed = instance.sop_instance_uid, instance.sealed_file
        yield uid, zlib.decompress(store.key.unseal(sealed, f"result {uid}"))


def mark_stored(store: Store, sop_instance_uid: str) -> None:
    with store.ledger.writing() as session:
        instance = session.get_one(ResultInstance, sop_instance_uid)
        instance.stored_at = time.time()
        unsent = select(ResultInstance).filter_by(
            result_set_id=instance.result_set_id, stored_at=None
        )
        result_set = session.get_one(ResultSet, instance.result_set_id)
        if result_set.state == SetState.PENDING and not session.scalar(select(unsent.exists())):
            result_set.state, result_set.last_error = SetState.DELIVERED, ""


def postpone(store: Store, set_id: int, cause: str) -> None:
    with store.ledger.writing() as session:
        result_set = session.get_one(ResultSet, set_id)
        wait = min(FIRST_RETRY_SECONDS * 2 ** min(result_set.attempts, 16), LONGEST_RETRY_SECONDS)
        result_set.attempts += 1
        result_set.retry_at, result_set.last_error = time.time() + wait, cause


def withhold(store: Store, set_id: int, cause: str) -> None:
    with store.ledger.writing() as session:
        result_set = session.get_one(ResultSet, set_id)
        result_set.state, result_set.last_error = SetState.CANCELLED, cause
        study = session.get_one(Study, result_set.study_uid)
        study.reason = f"not sent to {result_set.destination}: {cause}"
        others = select(ResultSet).where(
            ResultSet.study_uid == study.uid, ResultSet.state != SetState.CANCELLED
        )
        if not session.scalar(select(others.exists())):
            study.outcome = Outcome.HELD
        study.analysed_input = None


def retry_now(store: Store) -> None:
    with store.ledger.writing() as session:
        session.execute(update(ResultSet).filter_by(state=SetState.PENDING).values(retry_at=0))


def _sendable() -> Select[ResultSet]:
    settled = ~Study.needs_work & (Study.outcome == Outcome.REPORTED)
    return select(ResultSet).join(Study).where(ResultSet.state == SetState.PENDING, settled)


def _sets_for(study_uid: str, destination: str, prognosis: bool = False) -> Select[ResultSet]:
    sets = select(ResultSet).filter_by(study_uid=study_uid, destination=destination)
    sets = sets.where(ResultSet.cancer_digest.is_not(None) == prognosis)
    return sets.order_by(ResultSet.id.desc()).limit(1)
