"""Makes the ledger's index of the spool good after a crash."""

import logging
import time

from sqlalchemy import delete, select, update

from node.storage import audit
from node.storage.indexing import index_instance, note_arrival
from node.storage.schema import (
    AssociationLease,
    Outcome,
    Segment,
    Setting,
    Study,
)
from node.storage.store import LEDGER_LOST, Store

log = logging.getLogger(__name__)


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
                    note_arrival(session, entry)
                    index_instance(session, entry, location)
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
