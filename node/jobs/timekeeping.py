"""Keeps node time while the node runs, and undoes what a wrong date led to."""

import logging
import time

from sqlalchemy import select
from sqlalchemy.orm import Session

from node.storage import clock, lifecycle
from node.storage.database.schema import Instance, Setting, Study
from node.storage.queues import waiting
from node.storage.store import Store

log = logging.getLogger(__name__)

LAST_STEP = "clock_step"
"""A setting: the wall clock's lead over node time, its usual lead, and when it left that."""
HARMLESS_SECONDS = 3600
"""A smaller step of the clock hardly changes a study's age."""
UNDONE_WITHIN_SECONDS = 7 * waiting.DAY_SECONDS


def keep_time(store: Store) -> bool:
    """Advances node time. Call it every `clock.BEAT_SECONDS`."""
    with store.database.writing() as session:
        clock.beat(session)
        _follow_the_wall_clock(session)
    return False


def _follow_the_wall_clock(session: Session) -> None:
    """Assesses studies again when the wall clock steps back toward where it was.

    While the clock was wrong, new scans looked too old or too new to send or to wait for.
    """
    now, noted = clock.now(session), session.get(Setting, LAST_STEP)
    lead = time.time() - now
    last_lead, usual_lead, left_at = map(float, noted.value.split()) if noted else (lead, lead, 0)
    if noted and abs(lead - last_lead) < HARMLESS_SECONDS:
        return
    if now - left_at > UNDONE_WITHIN_SECONDS:
        usual_lead, left_at = last_lead, now
    elif abs(lead - usual_lead) < abs(last_lead - usual_lead):
        _assess_again(session, left_at - 2 * clock.BEAT_SECONDS)  # a step is noticed a beat late
    if abs(lead - usual_lead) < HARMLESS_SECONDS:
        left_at = 0
    session.merge(Setting(name=LAST_STEP, value=f"{lead:.0f} {usual_lead:.0f} {left_at:.0f}"))


def _assess_again(session: Session, since: float) -> None:
    has_images = select(Instance).where(Instance.study_uid == Study.uid).exists()
    assessed = select(Study).where(Study.settled_at >= since, Study.assessed_at.is_not(None))
    for study in session.scalars(assessed.where(has_images)).all():
        log.warning("study %s is queued again, as the clock was wrong", study.uid)
        lifecycle.requeue(study)
