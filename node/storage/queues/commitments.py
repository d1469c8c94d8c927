"""Storage commitment: sets that a PACS has stored, and has yet to take responsibility for."""

from collections.abc import Collection

from sqlalchemy import delete

from node.storage import clock
from node.storage.database.schema import Commitment, ResultSet
from node.storage.queues import deliveries, outbox
from node.storage.reasons import Code, Reason
from node.storage.store import Store

ASK_AGAIN_SECONDS = 600


def expect(store: Store, set_id: int, transaction_uid: str) -> None:
    """Records a request before it is sent, because the report may come before the reply."""
    with store.database.writing() as session:
        session.add(Commitment(transaction_uid=transaction_uid, result_set_id=set_id))
        result_set = session.get_one(ResultSet, set_id)
        result_set.retry_at = clock.now(session) + ASK_AGAIN_SECONDS
        result_set.last_error = (
            Reason(Code.AWAITING_COMMITMENT, destination=result_set.destination),
        )


def is_open(store: Store, transaction_uid: str) -> bool:
    """Whether the request still awaits its report."""
    with store.database.reading() as session:
        return session.get(Commitment, transaction_uid) is not None


def settle(
    store: Store,
    destinations: Collection[str],
    transaction_uid: str,
    committed: set[str],
    failed: set[str],
) -> bool:
    """Takes a report, and has uncommitted files sent again. False if it was not asked for."""
    with store.database.writing() as session:
        if (asked := session.get(Commitment, transaction_uid)) is None:
            return False
        result_set = session.get_one(ResultSet, asked.result_set_id)
        if result_set.destination not in destinations:
            return False
        instances = outbox.instances_of(session, result_set.id)
        lacking = [each for each in instances if each.sop_instance_uid not in committed - failed]
        if not lacking:
            deliveries.complete(session, result_set)
            deliveries.note(session, store, result_set, "committed")
            return True
        for each in lacking:
            each.stored_at = None
        session.execute(delete(Commitment).filter_by(result_set_id=result_set.id))
        counts = {"missing": len(lacking), "total": len(instances)}
        reason = Reason(Code.NOT_COMMITTED, destination=result_set.destination, **counts)
        deliveries.postpone(session, result_set.id, reason)
        deliveries.note(session, store, result_set, "not committed", reason=str(reason))
        return True
