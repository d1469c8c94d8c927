"""Studies that wait for something in the EHR."""

from dataclasses import dataclass

from sqlalchemy import select

from node.storage import clock
from node.storage.database.schema import Awaited, Study
from node.storage.store import Store

DAY_SECONDS = 86400


@dataclass(frozen=True)
class Wait:
    """What a study waits for, and for how long. The times are in node time."""

    awaited: Awaited
    since: float
    until: float
    first_waited_at: float
    """When the study's first wait began. A late result is sent if the study was recent then."""


def wait_of(study: Study) -> Wait | None:
    if study.waiting_for is None:
        return None
    times = (study.waiting_since or 0, study.waiting_until or 0, study.first_waited_at or 0)
    return Wait(Awaited(study.waiting_for), *times)


def next_due(store: Store) -> str | None:
    """The UID of the next study whose chart should be read again."""
    with store.database.reading() as session:
        due = select(Study.uid).where(Study.look_again_at <= clock.now(session), ~Study.needs_work)
        return session.scalar(due.order_by(Study.look_again_at).limit(1))
