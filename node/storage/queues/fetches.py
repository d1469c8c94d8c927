"""The studies that `hyoid fetch` has brought, and how far each has got."""

from collections.abc import Collection, Iterator

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from node.config.destinations import FETCHED
from node.storage import lifecycle
from node.storage.database.schema import (
    AssociationLease,
    Awaited,
    Fetch,
    Instance,
    Segment,
    StatedIndication,
    Study,
)
from node.storage.store import Store

BATCH = 500

_SEGMENTS = select(Segment.name).where(Segment.study_uid == Study.uid).correlate(Study)
_FETCH = select(Fetch.study_uid).where(Fetch.study_uid == Study.uid).correlate(Study)
IS_ROUTED = _SEGMENTS.where(Segment.called_ae_title != FETCHED).exists()
"""A sender has sent the study, so it is treated like any other, even if it was fetched too."""
IS_ONLY_FETCHED = _FETCH.exists() & ~IS_ROUTED
IS_HALF_FETCHED = _FETCH.where(~Fetch.is_complete).exists() & ~IS_ROUTED


def begin(store: Store, study_uid: str) -> None:
    """Call it before the first image is stored, so that a part is never taken for the whole."""
    with store.database.writing() as session:
        session.merge(Fetch(study_uid=study_uid, is_complete=False))


def complete(session: Session, study_uid: str) -> None:
    session.get_one(Fetch, study_uid).is_complete = True
    if session.scalar(select(IS_ONLY_FETCHED).where(Study.uid == study_uid)):
        # A run that was killed has left its lease.
        session.execute(delete(AssociationLease).filter_by(study_uid=study_uid))
        lifecycle.end_quiet_period(session, study_uid)


def stated_for(session: Session, study_uid: str) -> StatedIndication | None:
    """A site that was given for a whole fetch never leads to a clinical result."""
    stated = select(StatedIndication).join(Study, Study.uid == StatedIndication.study_uid)
    has_lapsed = StatedIndication.is_for_a_fetch & IS_ROUTED
    return session.scalar(stated.where(Study.uid == study_uid, ~has_lapsed))


def newest_patient(store: Store, study_uid: str) -> str | None:
    newest = select(Segment.patient_digest).filter_by(study_uid=study_uid, is_expired=False)
    with store.database.reading() as session:
        return session.scalar(newest.order_by(Segment.called_at.desc()).limit(1))


def held_among(store: Store, study_uids: Collection[str]) -> list[str]:
    """Those that are not to be fetched. A routed study never is, as it may reach a clinic."""
    has_images = select(Instance.digest).where(Instance.study_uid == Study.uid).exists()
    return list(_among(store, study_uids, IS_ROUTED | (has_images & ~IS_HALF_FETCHED)))


def routed_among(store: Store, study_uids: Collection[str]) -> set[str]:
    return set(_among(store, study_uids, IS_ROUTED))


def unfinished_among(store: Store, study_uids: Collection[str]) -> list[str]:
    is_due_again = (Study.waiting_for == Awaited.END_OF_OUTAGE) | (
        Study.delay == (lifecycle.POSTPONED,)
    )
    return list(_among(store, study_uids, IS_ONLY_FETCHED & (Study.needs_work | is_due_again)))


def _among(store: Store, study_uids: Collection[str], which: ColumnElement[bool]) -> Iterator[str]:
    uids = list(study_uids)
    with store.database.reading() as session:
        for first in range(0, len(uids), BATCH):
            chosen = Study.uid.in_(uids[first : first + BATCH])
            yield from session.scalars(select(Study.uid).where(chosen, which)).all()
