"""How the node's real work with each peer last went, for the console and the alerts."""

import time
from enum import StrEnum

from sqlalchemy import bindparam, delete, insert, select, update
from sqlalchemy.orm import Session

from node.storage.database.prepared import PreparedStatement
from node.storage.database.schema import Contact
from node.storage.store import Store


class Peering(StrEnum):
    """What the node was doing. Each goes with the name of a peer, or with none for the EHR."""

    SENDING = "sending"
    QUERYING = "querying"
    RECEIVING = "receiving"
    READING_CHARTS = "reading charts"
    READING_PATHOLOGY = "reading pathology"


# Prepared, because every association ends with one.
_IS_THIS = (Contact.subject == bindparam("doing")) & (Contact.name == bindparam("peer"))
_NEW = PreparedStatement(insert(Contact))
_WORKED, _FAILED = (
    PreparedStatement(
        update(Contact).where(_IS_THIS).values({"cause": bindparam("why"), at: bindparam("now")})
    )
    for at in ("worked_at", "failed_at")
)


def note(session: Session, subject: Peering, name: str = "", cause: str = "") -> None:
    """Records a success or, with a `cause`, a failure. A cause must not identify a patient."""
    now = time.time()
    statement = _FAILED if cause else _WORKED
    if not statement.change(session, doing=subject.value, peer=name, why=cause, now=now):
        times = {"worked_at": None if cause else now, "failed_at": now if cause else None}
        _NEW.change(session, subject=subject.value, name=name, cause=cause, **times)


def note_alone(store: Store, subject: Peering, name: str = "", cause: str = "") -> None:
    with store.database.writing() as session:
        note(session, subject, name, cause)


def forget(store: Store, subject: Peering, name: str) -> None:
    with store.database.writing() as session:
        session.execute(delete(Contact).filter_by(subject=subject, name=name))


def latest(store: Store) -> dict[tuple[str, str], Contact]:
    """By subject and name."""
    with store.database.reading() as session:
        return {(each.subject, each.name): each for each in session.scalars(select(Contact))}
