"""How the node's real work with each peer last went, for the console and the alerts."""

import time
from enum import StrEnum

from sqlalchemy import select
from sqlalchemy.orm import Session

from node.storage.database.schema import Contact
from node.storage.store import Store


class Peering(StrEnum):
    """What the node was doing. Each goes with the name of a peer, or with none for the EHR."""

    SENDING = "sending"
    QUERYING = "querying"
    RECEIVING = "receiving"
    READING_CHARTS = "reading charts"
    READING_PATHOLOGY = "reading pathology"


def note(session: Session, subject: Peering, name: str = "", cause: str = "") -> None:
    """Records a success or, with a `cause`, a failure. A cause must not identify a patient."""
    row = session.get(Contact, (subject, name)) or Contact(subject=subject, name=name)
    row.cause = cause
    if cause:
        row.failed_at = time.time()
    else:
        row.worked_at = time.time()
    session.add(row)


def note_alone(store: Store, subject: Peering, name: str = "", cause: str = "") -> None:
    with store.database.writing() as session:
        note(session, subject, name, cause)


def latest(store: Store) -> dict[tuple[str, str], Contact]:
    """By subject and name."""
    with store.database.reading() as session:
        return {(each.subject, each.name): each for each in session.scalars(select(Contact))}
