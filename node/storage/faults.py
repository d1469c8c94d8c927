"""Records failures of a model or the GPU. Each raises an alert until it is cleared."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from node.storage import clock
from node.storage.database.schema import Fault

GPU = "gpu"
"""The subject of a GPU fault. Any other subject is a model's hash."""
STANDS_SECONDS = 86400
"""A fault is kept this long, so that a model that fails only now and then is noticed."""


def standing(session: Session) -> dict[str, str]:
    """The cause of each current fault, by subject."""
    return {each.subject: each.cause for each in session.scalars(select(Fault))}


def note(session: Session, subject: str, cause: str) -> None:
    session.merge(Fault(subject=subject, cause=cause, noted_at=clock.now(session)))


def clear(session: Session, subject: str) -> None:
    session.execute(delete(Fault).filter_by(subject=subject))


def clear_if_old(session: Session, subject: str) -> None:
    """Call this when the subject has just worked. A recent fault is kept."""
    is_old = Fault.noted_at <= clock.now(session) - STANDS_SECONDS
    session.execute(delete(Fault).filter_by(subject=subject).where(is_old))
