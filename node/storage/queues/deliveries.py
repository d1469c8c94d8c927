"""How far each set in the outbox has got, and when it is tried again."""

import logging
import time
from collections.abc import Collection, Iterator

from sqlalchemy import Select, delete, select, update
from sqlalchemy.orm import Session

from node.storage import audit, clock, contacts, lifecycle
from node.storage.contacts import Peering
from node.storage.counters import Counted, count
from node.storage.database.schema import (
    Commitment,
    Outcome,
    Reasons,
    ResultInstance,
    ResultSet,
    SetState,
    Study,
)
from node.storage.queues import outbox, pacs_state
from node.storage.queues.outbox import IS_RESULT
from node.storage.reasons import Code, Reason, sentences
from node.storage.store import Store

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 2
LONGEST_RETRY_SECONDS = 300
FIRST_RECHECK_SECONDS = 3600

_UPDATE_PENDING = update(ResultSet).filter_by(state=SetState.PENDING)


def next_due(store: Store, destination: str) -> ResultSet | None:
    """The next set to send. Withdrawals go first, as a wrong result does harm until then."""
    sets = _sendable().where(ResultSet.destination == destination)
    with store.database.reading() as session:
        due = sets.where(ResultSet.retry_at <= clock.now(session))
        return session.scalar(due.order_by(IS_RESULT, ResultSet.id).limit(1))


def offered_files(store: Store, set_id: int) -> Iterator[tuple[str, bytes, float]]:
    """Yields the UID, content and time of each file that is not stored yet, and marks it as sent.

    It stops early if more of the study arrives, because that may be a correction.
    """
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


def note_unchecked(store: Store, result_set: ResultSet, why: Reasons) -> None:
    """Records, before a set is sent, why the patient's identity was not rechecked."""
    if why != result_set.unchecked:
        with store.database.writing() as session:
            session.get_one(ResultSet, result_set.id).unchecked = why


def mark_stored(store: Store, sop_instance_uid: str, in_this_form: bytes | None = None) -> None:
    """Records that the destination has a file. `in_this_form` is the file, if it was converted."""
    with store.database.writing() as session:
        instance = _note_stored(session, store, sop_instance_uid)
        if in_this_form:
            outbox.keep_content(instance, store.key, in_this_form)


def mark_delivered(
    store: Store, set_id: int, with_last: str | None = None, has_hidden: bool = False
) -> None:
    """Records that the destination has a set, and in the same transaction its last file.

    `has_hidden` is for a notice, after which the PACS no longer lists the withdrawn results.
    """
    with store.database.writing() as session:
        if with_last:
            _note_stored(session, store, with_last)
        complete(session, result_set := session.get_one(ResultSet, set_id))
        if has_hidden:
            session.get_one(ResultSet, result_set.withdraws).deleted_at = time.time()


def mark_refused(store: Store, sop_instance_uid: str, offered_at: float) -> None:
    """Undoes this offer of a file only. An earlier offer with no reply may have been stored."""
    this_offer = update(ResultInstance).filter_by(
        sop_instance_uid=sop_instance_uid, offered_at=offered_at
    )
    with store.database.writing() as session:
        session.execute(this_offer.values(offered_at=None))


def leave_out(store: Store, sop_instance_uid: str, refusal: Reason | None = None) -> None:
    """Removes a file from its set, because its kind is now turned off, or has been refused."""
    with store.database.writing() as session:
        instance = session.get_one(ResultInstance, sop_instance_uid)
        if refusal:
            result_set = session.get_one(ResultSet, instance.result_set_id)
            result_set.left_out = (*result_set.left_out, refusal)
            note(session, store, result_set, "left out", reason=str(refusal))
        session.delete(instance)


def uids_in(store: Store, set_id: int) -> set[str]:
    with store.database.reading() as session:
        return {each.sop_instance_uid for each in outbox.instances_of(session, set_id)}


def mark_stranded(store: Store, destinations: Collection[str]) -> list[str]:
    """Finds pending sets for any destination but these, and returns a message for each one."""
    others = select(ResultSet.destination).where(ResultSet.destination.not_in(destinations))
    messages = []
    with store.database.writing() as session:
        for name in sorted(set(session.scalars(others.filter_by(state=SetState.PENDING)))):
            reason = Reason(Code.DESTINATION_REMOVED, destination=name)
            sets = _UPDATE_PENDING.filter_by(destination=name)
            session.execute(sets.values(last_error=(reason,)))
            messages.append(f"{reason} {reason.code.remedy}")
    return messages


def is_all_stored(store: Store, set_id: int) -> bool:
    with store.database.reading() as session:
        return all(each.stored_at for each in outbox.instances_of(session, set_id))


def complete(session: Session, result_set: ResultSet) -> None:
    """Records that the destination has the whole set."""
    session.execute(delete(Commitment).filter_by(result_set_id=result_set.id))
    lifecycle.deliver(session, result_set)
    count(session, Counted.SETS_DELIVERED, result_set.destination)


def note(session: Session, store: Store, result_set: ResultSet, event: str, **more: object) -> None:
    """Writes an event about the set to the audit log."""
    where = {"study": result_set.study_uid, "destination": result_set.destination}
    audit.record(session, store.key, event, **where, **more)


def postpone(session: Session, set_id: int, reason: Reason, with_the_others: bool = False) -> None:
    """Plans the next attempt, for this set or for all of its destination's. It never gives up."""
    result_set = session.get_one(ResultSet, set_id)
    wait = min(FIRST_RETRY_SECONDS * 2 ** min(result_set.attempts, 16), LONGEST_RETRY_SECONDS)
    result_set.attempts += 1
    result_set.retry_at, result_set.last_error = clock.now(session) + wait, (reason,)
    count(session, Counted.DELIVERY_FAILURES, result_set.destination)
    if with_the_others:
        others = _UPDATE_PENDING.filter_by(destination=result_set.destination)
        session.execute(others.values(retry_at=result_set.retry_at, last_error=(reason,)))


def withhold(store: Store, result_set: ResultSet, code: Code, **parameters: object) -> None:
    """Cancels a set that may no longer be sent, unless it is no longer pending."""
    reason = Reason(code, destination=result_set.destination, **parameters)
    with store.database.writing() as session:
        result_set = session.get_one(ResultSet, result_set.id)
        if result_set.state == SetState.PENDING:
            log.warning("study %s: %s", result_set.study_uid, reason)
            lifecycle.withhold(session, result_set, reason)
            note(session, store, result_set, "withheld", reason=str(reason))


def is_being_reported(study: Study) -> bool:
    return not study.needs_work and study.outcome == Outcome.REPORTED


def hold(session: Session, store: Store, study: Study, reason: Reason) -> None:
    """Stops all of a study's deliveries, because its patient is in doubt."""
    log.warning("study %s: %s", study.uid, reason)
    lifecycle.hold(session, study, reason)
    audit.record(session, store.key, "held", study=study.uid, reason=str(reason))


def retry_now(store: Store) -> None:
    with store.database.writing() as session:
        make_due(session)


def make_due(session: Session, study_uids: Collection[str] = ()) -> int:
    """Ends the pauses of these studies' pending sets, or of all, and returns how many there are."""
    pacs_state.resume_all(session)
    sets = _UPDATE_PENDING.values(retry_at=0)
    if study_uids:
        sets = sets.where(ResultSet.study_uid.in_(study_uids))
    return session.connection().execute(sets).rowcount


def _note_stored(session: Session, store: Store, sop_instance_uid: str) -> ResultInstance:
    instance = session.get_one(ResultInstance, sop_instance_uid)
    instance.stored_at = time.time()
    result_set = session.get_one(ResultSet, instance.result_set_id)
    if not result_set.withdraws:
        study = session.get_one(Study, result_set.study_uid)
        lifecycle.plan_recheck(study, clock.now(session) + FIRST_RECHECK_SECONDS)
    contacts.note(session, Peering.SENDING, result_set.destination)
    event = "notice stored" if result_set.withdraws else "result stored"
    more = {"unchecked": sentences(result_set.unchecked)} if result_set.unchecked else {}
    note(session, store, result_set, event, instance=sop_instance_uid, **more)
    return instance


def _sendable() -> Select[ResultSet]:
    may_go = ~Study.needs_work & ((Study.outcome == Outcome.REPORTED) | ~IS_RESULT)
    return select(ResultSet).join(Study).where(ResultSet.state == SetState.PENDING, may_go)
