"""Which models have failed, and whether a GPU has. Each is an alert for as long as it stands."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from node.storage import clock
from node.storage.database.schema import Fault

GPU = "gpu"
"""Any other subject is a model's hash."""
STANDS_SECONDS = 86400
"""So that a model which fails on one study in many is noticed."""


def standing(session: Session) -> dict[str, str]:
    return {each.subject: each.cause for each in session.scalars(select(Fault))}


def note(session: Session, subject: str, cause: str) -> None:
    session.merge(Fault(subject=subject, cause=cause, noted_at=clock.now(session)))


def clear(session: Session, subject: str) -> None:
    session.execute(delete(Fault).filter_by(subject=subject))


def clear_if_old(session: Session, subject: str) -> None:
    """For something that has just worked."""
    is_old = Fault.noted_at <= clock.now(session) - STANDS_SECONDS
    session.execute(delete(Fault).filter_by(subject=subject).where(is_old))
