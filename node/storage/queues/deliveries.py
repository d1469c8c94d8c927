"""How far each set in the outbox has got, and when it is tried again."""

import time
from collections.abc import Collection, Iterator

from sqlalchemy import Select, delete, select, update
from sqlalchemy.orm import Session

from node.storage import audit, clock
from node.storage.counters import Counted, count
from node.storage.database.schema import (
    LIVE,
    Commitment,
    Outcome,
    ResultInstance,
    ResultSet,
    SetState,
    Study,
)
from node.storage.queues import outbox, pacs_state
from node.storage.queues.outbox import IS_RESULT
from node.storage.queues.waiting import set_wait
from node.storage.store import Store

FIRST_RETRY_SECONDS = 2
LONGEST_RETRY_SECONDS = 300
FIRST_RECHECK_SECONDS = 3600
STRANDED = "it is no longer in the settings: put it back, or run `hyoid reassess` on the study"


def next_due(store: Store, destination: str) -> ResultSet | None:
    """Withdrawals first: a wrong result does harm for as long as it stands."""
    sets = _sendable().where(ResultSet.destination == destination)
    with store.database.reading() as session:
        due = sets.where(ResultSet.retry_at <= clock.now(session))
        return session.scalar(due.order_by(IS_RESULT, ResultSet.id).limit(1))


def offered_files(store: Store, set_id: int) -> Iterator[tuple[str, bytes, float]]:
    """Those not yet stored. Stops early if more of the study arrives: it may be a correction."""
    position = -1
    while True:
        unsent = (
            select(ResultInstance)
            .filter_by(result_set_id=set_id, stored_at=None)
            .where(ResultInstance.position > position)
            .where(_sendable().where(ResultSet.id == set_id).exists())
            .order_by(ResultInstance.position)
        )
        with store.database.writing() as session:
            if (instance := session.scalar(unsent.limit(1))) is None:
                return
            content, position = outbox.content_of(instance, store.key), instance.position
            now = time.time()
            instance.offered_at = instance.offered_at or now
        yield instance.sop_instance_uid, content, now


def note_unchecked(store: Store, result_set: ResultSet, why: str) -> None:
    """Before it is sent. `why` is empty if the patient's identity has been rechecked."""
    if why != result_set.unchecked:
        with store.database.writing() as session:
            session.get_one(ResultSet, result_set.id).unchecked = why


def mark_stored(store: Store, sop_instance_uid: str, in_this_form: bytes | None = None) -> None:
    with store.database.writing() as session:
        instance = _note_stored(session, store, sop_instance_uid)
        if in_this_form:
            outbox.keep_content(instance, store.key, in_this_form)


def mark_delivered(store: Store, set_id: int, with_last: str | None = None) -> None:
    with store.database.writing() as session:
        if with_last:
            _note_stored(session, store, with_last)
        complete(session, store, set_id)


def mark_refused(store: Store, sop_instance_uid: str, offered_at: float) -> None:
    """An earlier offer, which got no answer, may still have been stored."""
    this_offer = update(ResultInstance).filter_by(
        sop_instance_uid=sop_instance_uid, offered_at=offered_at
    )
    with store.database.writing() as session:
        session.execute(this_offer.values(offered_at=None))


def leave_out(store: Store, sop_instance_uid: str) -> None:
    with store.database.writing() as session:
        session.execute(delete(ResultInstance).filter_by(sop_instance_uid=sop_instance_uid))


def mark_stranded(store: Store, destinations: Collection[str]) -> list[str]:
    """Gives the destinations that sets wait for, and that are not among these."""
    is_stranded = (ResultSet.state == SetState.PENDING) & ResultSet.destination.not_in(destinations)
    with store.database.writing() as session:
        session.execute(update(ResultSet).where(is_stranded).values(last_error=STRANDED))
        return sorted(set(session.scalars(select(ResultSet.destination).where(is_stranded))))


def is_all_stored(store: Store, set_id: int) -> bool:
    with store.database.reading() as session:
        return all(each.stored_at for each in outbox.instances_of(session, set_id))


def complete(session: Session, store: Store, set_id: int) -> None:
    result_set = session.get_one(ResultSet, set_id)
    session.execute(delete(Commitment).filter_by(result_set_id=set_id))
    if result_set.state == SetState.PENDING:
        result_set.state, result_set.last_error = SetState.DELIVERED, ""
    session.get_one(Study, result_set.study_uid).settled_at = clock.now(session)
    count(session, Counted.SETS_DELIVERED, result_set.destination)


def note(session: Session, store: Store, result_set: ResultSet, event: str, **told: object) -> None:
    where = {"study": result_set.study_uid, "destination": result_set.destination}
    audit.record(session, store.key, event, **where, **told)


def postpone(session: Session, set_id: int, cause: str, with_the_others: bool = False) -> None:
    """For ever, at most `LONGEST_RETRY_SECONDS` apart."""
    result_set = session.get_one(ResultSet, set_id)
    wait = min(FIRST_RETRY_SECONDS * 2 ** min(result_set.attempts, 16), LONGEST_RETRY_SECONDS)
    result_set.attempts += 1
    result_set.retry_at, result_set.last_error = clock.now(session) + wait, cause
    count(session, Counted.DELIVERY_FAILURES, result_set.destination)
    if with_the_others:
        others = update(ResultSet).filter_by(
            destination=result_set.destination, state=SetState.PENDING
        )
        session.execute(others.values(retry_at=result_set.retry_at, last_error=cause))


def withhold(store: Store, set_id: int, cause: str) -> None:
    with store.database.writing() as session:
        result_set = session.get_one(ResultSet, set_id)
        if result_set.state != SetState.PENDING:
            return
        result_set.state, result_set.last_error = SetState.CANCELLED, cause
        note(session, store, result_set, "withheld", reason=cause)
        if result_set.withdraws:
            return
        study = session.get_one(Study, result_set.study_uid)
        study.reason = f"not sent to {result_set.destination}: {cause}"
        others = select(ResultSet).filter_by(study_uid=study.uid).where(IS_RESULT)
        live = others.where(ResultSet.state.in_(LIVE))
        if not session.scalar(select(live.exists())):
            study.outcome = Outcome.HELD
        study.analysed_input, study.settled_at = None, clock.now(session)


def hold_study(store: Store, study_uid: str, cause: str) -> None:
    """Nothing more goes anywhere, as the patient is in doubt."""
    with store.database.writing() as session:
        study = session.get_one(Study, study_uid)
        if is_being_reported(study):
            hold(session, store, study, cause)


def is_being_reported(study: Study) -> bool:
    return not study.needs_work and study.outcome == Outcome.REPORTED


def hold(session: Session, store: Store, study: Study, cause: str) -> None:
    outbox.cancel_pending(session, study.uid, keep=())
    set_wait(study, None)
    if study.outcome != Outcome.WITHDRAWN:  # which only a person may end
        study.outcome, study.reason = Outcome.HELD, cause
    study.analysed_input, study.settled_at = None, clock.now(session)
    audit.record(session, store.key, "held", study=study.uid, reason=cause)


def retry_now(store: Store) -> None:
    with store.database.writing() as session:
        session.execute(update(ResultSet).filter_by(state=SetState.PENDING).values(retry_at=0))
        pacs_state.resume_all(session)


def _note_stored(session: Session, store: Store, sop_instance_uid: str) -> ResultInstance:
    instance = session.get_one(ResultInstance, sop_instance_uid)
    instance.stored_at = time.time()
    result_set = session.get_one(ResultSet, instance.result_set_id)
    if not result_set.withdraws:
        study = session.get_one(Study, result_set.study_uid)
        study.recheck_at = clock.now(session) + FIRST_RECHECK_SECONDS
    event = "notice stored" if result_set.withdraws else "result stored"
    told = {"unchecked": result_set.unchecked} if result_set.unchecked else {}
    note(session, store, result_set, event, instance=sop_instance_uid, **told)
    return instance


def _sendable() -> Select[ResultSet]:
    may_go = ~Study.needs_work & ((Study.outcome == Outcome.REPORTED) | ~IS_RESULT)
    return select(ResultSet).join(Study).where(ResultSet.state == SetState.PENDING, may_go)
