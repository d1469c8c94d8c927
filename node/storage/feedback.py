"""Whether the console's users agree with findings. Feedback changes no result and no label."""

import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.storage import audit
from node.storage.database.schema import StoredFeedback
from node.storage.keys import DecryptionError, SiteKey
from node.storage.store import Store

LONGEST_NOTE = 1000


@dataclass(frozen=True)
class Feedback:
    """One user's feedback on one finding."""

    user: str
    agrees: bool
    note: str
    given_at: float


def give(
    session: Session,
    key: SiteKey,
    study_uid: str,
    model_version: str,
    finding_digest: str,
    user: str,
    agrees: bool,
    note: str,
) -> None:
    """Replaces the user's feedback. The note may name a patient, so it is not in the audit log."""
    if len(note := note.replace("\r\n", "\n").strip()) > LONGEST_NOTE:
        raise HyoidError(f"A note may have {LONGEST_NOTE} characters at most.")
    whose = {"study_uid": study_uid, "model_version": model_version, "user": user}
    session.execute(delete(StoredFeedback).filter_by(**whose))
    row = StoredFeedback(
        **whose, finding_digest=finding_digest, agrees=agrees, given_at=time.time()
    )
    row.sealed_note = key.encrypt(note.encode(), context_of(study_uid)) if note else None
    session.add(row)
    event = "agreed" if agrees else "disagreed"
    audit.record(session, key, event, study=study_uid, version=model_version, by=audit.account())


def by_finding(
    session: Session, key: SiteKey, study_uids: Collection[str]
) -> dict[str, list[Feedback]]:
    """The feedback on these studies, oldest first, under each finding's digest."""
    rows = select(StoredFeedback).where(StoredFeedback.study_uid.in_(study_uids))
    found = defaultdict(list)
    for row in session.scalars(rows.order_by(StoredFeedback.given_at)):
        feedback = Feedback(row.user, row.agrees, _note(key, row), row.given_at)
        found[row.finding_digest].append(feedback)
    return found


def feedback_on(store: Store, model_version: str) -> tuple[int, int]:
    """How many agreed and how many disagreed, counting each user once in each study."""
    with store.database.reading() as session:
        given = select(StoredFeedback.agrees).filter_by(model_version=model_version[:12])
        verdicts = list(session.scalars(given))
    return verdicts.count(True), verdicts.count(False)


def drop_notes(session: Session, study_uid: str) -> None:
    session.execute(update(StoredFeedback).filter_by(study_uid=study_uid).values(sealed_note=None))


def context_of(study_uid: str) -> str:
    return f"a note on {study_uid}"


def _note(key: SiteKey, row: StoredFeedback) -> str:
    if row.sealed_note is None:
        return ""
    try:
        return key.decrypt(row.sealed_note, context_of(row.study_uid)).decode()
    except DecryptionError:
        return "(This note is damaged.)"
