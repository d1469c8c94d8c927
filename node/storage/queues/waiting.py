"""Studies that wait for their record, and when each is looked at again."""

import time
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import object_session

from node.storage import clock
from node.storage.database.schema import Awaited, Study
from node.storage.store import Store

DAY_SECONDS = 86400
SOONEST_SECONDS, LATEST_SECONDS = 2, 6 * 3600


@dataclass(frozen=True)
class Wait:
    """Its moments are in node time."""

    awaited: Awaited
    since: float
    until: float
    first_waited_at: float
    """For anything. A result that comes late is judged recent or not as of then."""


def wait_of(study: Study) -> Wait | None:
    if study.waiting_for is None:
        return None
    times = (study.waiting_since or 0, study.waiting_until or 0, study.first_waited_at or 0)
    return Wait(Awaited(study.waiting_for), *times)


def set_wait(study: Study, wait: Wait | None) -> None:
    """The longer a study has waited, the less often it is looked at; and once more at the end."""
    study.waiting_for = study.waiting_since = study.waiting_until = None
    study.look_again_at = study.first_waited_at = None
    if wait:
        session = object_session(study)
        assert session is not None
        now = clock.now(session)
        pause = min(max((now - wait.since) / 2, SOONEST_SECONDS), LATEST_SECONDS)
        study.waiting_for, study.look_again_at = wait.awaited, min(now + pause, wait.until)
        study.waiting_since, study.waiting_until = wait.since, wait.until
        study.first_waited_at = wait.first_waited_at


def next_due(store: Store) -> str | None:
    with store.database.reading() as session:
        due = select(Study.uid).where(Study.look_again_at <= clock.now(session), ~Study.needs_work)
        return session.scalar(due.order_by(Study.look_again_at).limit(1))


def after_looking(store: Store, study_uid: str, has_news: bool) -> None:
    with store.database.writing() as session:
        study = session.get_one(Study, study_uid)
        if (wait := wait_of(study)) is None:
            return
        is_over = clock.now(session) >= wait.until
        if has_news or (is_over and wait.awaited == Awaited.END_OF_OUTAGE):
            queue(study)
        elif not study.needs_work:
            set_wait(study, None if is_over else wait)


def queue(study: Study) -> None:
    study.needs_work, study.analysed_input = True, None
    study.attempts = study.interruptions = study.retry_at = 0
    study.queued_at = time.time()
    study.arrivals += 1  # so that a job which is running now does not count as the new one
