"""What a person can ask for a study. Each command changes all the named studies, or none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.storage import audit, confirmations, feedback, identities, lifecycle, previews
from node.storage.database.schema import (
    Instance,
    Outcome,
    RejectedInstance,
    ResultSet,
    Segment,
    SetState,
    StatedIndication,
    StoredPrediction,
    Study,
)
from node.storage.holdings import is_arriving
from node.storage.overview import minute, study_statuses
from node.storage.queues import deliveries
from node.storage.queues.fetches import IS_HALF_FETCHED
from node.storage.store import Lock, Store

NASAL_ENDOSCOPY = "nasal endoscopy"
"""The one indication that is not a site."""


@dataclass(frozen=True)
class Retried:
    """How many studies were queued for analysis, and how many result sets for sending."""

    studies: int
    result_sets: int


def reassess(store: Store, study_uids: Sequence[str]) -> None:
    """Queues the studies, and has their results sent however old the studies are."""
    with store.database.writing() as session:
        for uid in study_uids:
            study = named_study(session, uid)
            _require_images(session, study)
            lifecycle.reassess(study)
            audit.record(session, store.key, "reassessment asked", study=uid, by=audit.account())


def state_indication(store: Store, study_uids: Sequence[str], indication: str | None) -> None:
    """States the site or, with None, takes that back. The studies are then reassessed."""
    with store.database.writing() as session:
        for uid in study_uids:
            study = named_study(session, uid)
            _require_images(session, study)
            if study.patient_digest is None or study.outcome == Outcome.WITHDRAWN:
                raise HyoidError(
                    "Only a study that is analysed, and not withdrawn, can be given a site."
                )
            session.execute(delete(StatedIndication).filter_by(study_uid=uid))
            if indication:
                keep_indication(session, uid, study.patient_digest, indication)
            lifecycle.reassess(study)
            told = {"reason": indication or "none", "by": audit.account()}
            audit.record(session, store.key, "indication stated", study=uid, **told)


def keep_indication(
    session: Session,
    study_uid: str,
    patient_digest: str,
    indication: str,
    is_for_a_fetch: bool = False,
) -> None:
    stated = {"patient_digest": patient_digest, "indication": indication}
    session.merge(StatedIndication(study_uid=study_uid, is_for_a_fetch=is_for_a_fetch, **stated))


def retry(store: Store, study_uids: Sequence[str]) -> Retried:
    """Retries the named studies. With none named, retries all failed studies and deliveries."""
    with store.database.writing() as session:
        if study_uids:
            named = [named_study(session, uid) for uid in dict.fromkeys(study_uids)]
            if withdrawn := [each.uid for each in named if _is_only_withdrawn(session, each)]:
                raise HyoidError(
                    f"{withdrawn[0]} was withdrawn. For new results, run `hyoid reassess` with it."
                )
            studies = [each for each in named if _is_worth_retrying(each)]
        else:
            studies = list(session.scalars(select(Study).filter_by(outcome=Outcome.FAILED)))
        for study in studies:
            _require_images(session, study)
            lifecycle.retry(session, study)
            audit.record(session, store.key, "retry asked", study=study.uid, by=audit.account())
        return Retried(len(studies), deliveries.make_due(session, study_uids))


def forget(store: Store, study_uid: str) -> None:
    """Deletes a study's images, routes, predictions and confirmed values, but not what was sent."""
    with store.alone(Lock.SPOOL), store.database.writing() as session:
        study = named_study(session, study_uid)
        segments = _segments_to_forget(session, store, study)
        for table in (Instance, Segment, RejectedInstance, StoredPrediction, StatedIndication):
            session.execute(delete(table).filter_by(study_uid=study_uid))
        for kept in (identities, previews, confirmations):
            kept.drop(session, study_uid)
        feedback.drop_notes(session, study_uid)
        lifecycle.forget(session, study)
        audit.record(session, store.key, "forgotten", study=study_uid, by=audit.account())
        # Before the commit: a file that outlived its rows would be taken for a new arrival.
        for segment in segments:
            store.spool.remove(segment)
    store.database.refill_reserve()


def make_room_to_forget(store: Store, study_uid: str) -> None:
    """Deletes only the study's image files, which works on a full disk. `forget` must follow."""
    with store.alone(Lock.SPOOL), store.database.holding_still() as session:
        for segment in _segments_to_forget(session, store, named_study(session, study_uid)):
            store.spool.remove(segment)


def _segments_to_forget(session: Session, store: Store, study: Study) -> list[str]:
    is_abandoned = session.scalar(select(IS_HALF_FETCHED).where(Study.uid == study.uid))
    if (study.needs_work and not is_abandoned) or session.scalar(
        select(is_arriving(session, study.uid))
    ):
        raise HyoidError("That study is still being received or analysed. Try again later.")
    indexed = session.scalars(select(Segment.name).filter_by(study_uid=study.uid)).all()
    return [*indexed, *_never_indexed(session, store, study.uid)]


def _never_indexed(session: Session, store: Store, study_uid: str) -> Iterator[str]:
    """Segments that were written while the database was down. The next start would take them in."""
    for name in store.spool.segment_sizes().keys() - set(session.scalars(select(Segment.name))):
        entry, _ = next(store.spool.records(name), (None, None))
        if entry and entry.study_uid == study_uid:
            yield name


def uids_named(store: Store, names: Sequence[str], all_that_fit: bool = False) -> list[str]:
    """The UID of each study that is named by its UID or its accession number."""
    uids = []
    for name in map(str.strip, names):
        with store.database.reading() as session:
            found = [name] if session.get(Study, name) else []
        found = found or identities.with_accession(store, name)
        if not found:
            raise HyoidError(
                f"No study has the UID or accession number {name}. "
                "`hyoid status --all` lists every study."
            )
        if len(found) > 1 and not all_that_fit:
            each = (
                f"{e.study_uid} (received {minute(e.last_arrival_at)})"
                for e in study_statuses(store, found)
            )
            raise HyoidError(
                f"{len(found)} studies have the accession number {name}. "
                f"Give the UID of the one that you mean: {' or '.join(each)}."
            )
        uids += found
    return uids


def named_study(session: Session, study_uid: str) -> Study:
    """The study with this UID, or an error that tells the user where to find UIDs."""
    if (study := session.get(Study, study_uid)) is None:
        raise HyoidError(f"No study has the UID {study_uid}. See `hyoid status`.")
    return study


def _is_worth_retrying(study: Study) -> bool:
    """A set that was withheld from one destination leaves its study with no analysed input."""
    is_whole = study.outcome == Outcome.REPORTED and study.analysed_input is not None
    return not is_whole and study.outcome != Outcome.WITHDRAWN


def _is_only_withdrawn(session: Session, study: Study) -> bool:
    notices = select(ResultSet).filter_by(study_uid=study.uid, state=SetState.PENDING)
    return study.outcome == Outcome.WITHDRAWN and not session.scalar(select(notices.exists()))


def _require_images(session: Session, study: Study) -> None:
    if not session.scalar(select(select(Instance).filter_by(study_uid=study.uid).exists())):
        gone = "have expired" if study.expired_at else "were forgotten"
        raise HyoidError(f"The images of {study.uid} {gone}. Send the study again first.")
