"""Counters for monitoring. They are in the database, so that all processes share them."""

from enum import StrEnum

from sqlalchemy import bindparam, insert, update
from sqlalchemy.orm import Session

from node.storage.database.prepared import PreparedStatement
from node.storage.database.schema import Counter


class Counted(StrEnum):
    """The counters. A label is a fixed word or a name from the settings, never a peer's text."""

    INSTANCES_RECEIVED = "instances_received"
    """By the sender's AE title."""
    INSTANCES_REFUSED = "instances_refused"
    """By cause."""
    ASSOCIATIONS_REFUSED = "associations_refused"
    """By cause."""
    ANALYSES = "analyses"
    """By outcome."""
    ANALYSIS_FAILURES = "analysis_failures"
    """By cause: error, crash or hang."""
    SETS_DELIVERED = "result_sets_delivered"
    DELIVERY_FAILURES = "delivery_failures"
    """Both by destination."""


_ADD_ONE = PreparedStatement(
    update(Counter)
    .filter_by(name=bindparam("counted"), label=bindparam("by"))
    .values(value=Counter.value + 1)
)


def count(session: Session, name: Counted, label: str) -> None:
    if not _ADD_ONE.change(session, counted=name.value, by=str(label)):
        session.execute(insert(Counter).values(name=name, label=label, value=1))
