"""What an administrator can have done to a study. Each is done to all that are named, or none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.storage import audit, clock, feedback, identities, previews
from node.storage.database.schema import (
    Instance,
    Outcome,
    RejectedInstance,
    ResultSet,
    Segment,
    SetState,
    StoredPrediction,
    Study,
)
from node.storage.holdings import is_arriving
from node.storage.queues import pacs_state
from node.storage.queues.outbox import cancel_pending
from node.storage.queues.waiting import queue, set_wait
from node.storage.store import Lock, Store


@dataclass(frozen=True)
class Retried:
    studies: int
    result_sets: int


def reassess(store: Store, study_uids: Sequence[str]) -> None:
    with store.database.writing() as session:
        for uid in study_uids:
            study = named_study(session, uid)
            _queue_again(session, study)
            study.is_requested = True
            audit.record(session, store.key, "reassessment asked", study=uid, by=audit.account())


def retry(store: Store, study_uids: Sequence[str]) -> Retried:
    """With none named: every study that failed, and every delivery that waits."""
    waiting = update(ResultSet).filter_by(state=SetState.PENDING).values(retry_at=0)
    with store.database.writing() as session:
        if study_uids:
            waiting = waiting.where(ResultSet.study_uid.in_(study_uids))
            named = [named_study(session, uid) for uid in dict.fromkeys(study_uids)]
            if withdrawn := [each.uid for each in named if _is_only_withdrawn(session, each)]:
                raise HyoidError(f"{withdrawn[0]} was withdrawn: `hyoid reassess` sends it anew.")
            studies = [each for each in named if _is_worth_retrying(each)]
        else:
            studies = list(session.scalars(select(Study).filter_by(outcome=Outcome.FAILED)))
        for study in studies:
            _queue_again(session, study)
            audit.record(session, store.key, "retry asked", study=study.uid, by=audit.account())
        pacs_state.resume_all(session)
        return Retried(len(studies), session.connection().execute(waiting).rowcount)


def forget(store: Store, study_uid: str) -> None:
    """Drops the images, their routes and predictions. What was delivered stays on record."""
    with store.alone(Lock.SPOOL), store.database.writing() as session:
        study = named_study(session, study_uid)
        segments = _segments_to_forget(session, store, study)
        session.execute(delete(Instance).filter_by(study_uid=study_uid))
        session.execute(delete(Segment).filter_by(study_uid=study_uid))
        session.execute(delete(RejectedInstance).filter_by(study_uid=study_uid))
        session.execute(delete(StoredPrediction).filter_by(study_uid=study_uid))
        clear_from_console(session, study_uid)
        cancel_pending(session, study_uid, keep=())
        set_wait(study, None)
        study.is_requested, study.analysed_input, study.sealed_results = False, None, None
        if study.outcome != Outcome.WITHDRAWN:
            study.outcome = Outcome.SKIPPED
            study.reason = "its images were forgotten; send the study again"
        study.settled_at = clock.now(session)
        audit.record(session, store.key, "forgotten", study=study_uid, by=audit.account())
        # Before the commit: a file that outlived its rows would be taken for a new arrival.
        for segment in segments:
            store.spool.remove(segment)
    store.database.refill_reserve()


def make_room_to_forget(store: Store, study_uid: str) -> None:
    """Deletes the study's images alone, which takes no room. `forget` must follow."""
    with store.alone(Lock.SPOOL), store.database.holding_still() as session:
        for segment in _segments_to_forget(session, store, named_study(session, study_uid)):
            store.spool.remove(segment)


def _segments_to_forget(session: Session, store: Store, study: Study) -> list[str]:
    if study.needs_work or session.scalar(select(is_arriving(session, study.uid))):
        raise HyoidError("That study is still being received or analysed. Try again later.")
    indexed = session.scalars(select(Segment.name).filter_by(study_uid=study.uid)).all()
    return [*indexed, *_never_indexed(session, store, study.uid)]


def _never_indexed(session: Session, store: Store, study_uid: str) -> Iterator[str]:
    """Segments that were written while the ledger failed. The next start would take them in."""
    for name in store.spool.segment_sizes().keys() - set(session.scalars(select(Segment.name))):
        entry, _ = next(store.spool.records(name), (None, None))
        if entry and entry.study_uid == study_uid:
            yield name


def clear_from_console(session: Session, study_uid: str) -> None:
    """What was kept for the console alone, and could tell whose study it is."""
    identities.drop(session, study_uid)
    previews.drop(session, study_uid)
    feedback.drop_notes(session, study_uid)


def named_study(session: Session, study_uid: str) -> Study:
    if (study := session.get(Study, study_uid)) is None:
        raise HyoidError(f"No study has the UID {study_uid}. See `hyoid status`.")
    return study


def _is_worth_retrying(study: Study) -> bool:
    """A set that was withheld from one destination leaves its study with no analysed input."""
    is_whole = study.outcome == Outcome.REPORTED and study.analysed_input is not None
    return not is_whole and study.outcome != Outcome.WITHDRAWN


def _is_only_withdrawn(session: Session, study: Study) -> bool:
    notices = select(ResultSet).filter_by(study_uid=study.uid, state=SetState.PENDING)
    return study.outcome == Outcome.WITHDRAWN and not session.scalar(select(notices.exists()))


def _queue_again(session: Session, study: Study) -> None:
    if not session.scalar(select(select(Instance).filter_by(study_uid=study.uid).exists())):
        gone = "have expired" if study.expired_at else "were forgotten"
        raise HyoidError(f"The images of {study.uid} {gone}. Send the study again first.")
    queue(study)
