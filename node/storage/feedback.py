"""Whether the console's users agree with findings. Feedback changes no result and no label.

It is kept for good, together with the finding that it is about, which itself may be replaced.
"""

import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.storage import audit
from node.storage.database.schema import StoredFeedback
from node.storage.keys import DecryptionError, SiteKey
from node.storage.store import Store

LONGEST_NOTE = 1000


class JudgedFinding(BaseModel):
    """A finding as the user saw it. It is empty for feedback from before revision 11."""

    question: str = ""
    answer: str = ""
    model: str = ""
    patient_digest: str | None = None
    right_answer: str = ""
    """The class that the user gave as the right one, if any."""


@dataclass(frozen=True)
class Feedback:
    """One user's feedback on one finding."""

    study_uid: str
    version: str
    finding_digest: str
    finding: JudgedFinding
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
    finding: JudgedFinding | None = None,
) -> None:
    """Replaces the user's feedback on a finding. A note may name a patient, so no log has it."""
    if len(note := note.replace("\r\n", "\n").strip()) > LONGEST_NOTE:
        raise HyoidError(f"A note may have {LONGEST_NOTE} characters at most.")
    whose = {"study_uid": study_uid, "model_version": model_version, "user": user}
    whose["finding_digest"] = finding_digest
    session.execute(delete(StoredFeedback).filter_by(**whose))
    row = StoredFeedback(**whose, agrees=agrees, given_at=time.time())
    row.sealed_note = key.encrypt(note.encode(), context_of(study_uid)) if note else None
    judged = (finding or JudgedFinding()).model_dump_json().encode()
    row.sealed_finding = key.encrypt(judged, finding_context(study_uid))
    session.add(row)
    event = "agreed" if agrees else "disagreed"
    audit.record(session, key, event, study=study_uid, version=model_version, by=audit.account())


def by_study(
    session: Session, key: SiteKey, study_uids: Collection[str]
) -> defaultdict[str, list[Feedback]]:
    """All the feedback that was ever given on these studies, oldest first."""
    rows = select(StoredFeedback).where(StoredFeedback.study_uid.in_(study_uids))
    found = defaultdict(list)
    for row in session.scalars(rows.order_by(StoredFeedback.given_at)):
        found[row.study_uid].append(_decrypted(key, row))
    return found


def feedback_on(store: Store, model_version: str) -> list[Feedback]:
    """Oldest first, with only each user's latest in each study."""
    rows = select(StoredFeedback).filter_by(model_version=model_version[:12])
    with store.database.reading() as session:
        latest = {
            (row.study_uid, row.user): row
            for row in session.scalars(rows.order_by(StoredFeedback.given_at))
        }
        return sorted((_decrypted(store.key, e) for e in latest.values()), key=lambda e: e.given_at)


def drop_notes(session: Session, study_uid: str) -> None:
    session.execute(update(StoredFeedback).filter_by(study_uid=study_uid).values(sealed_note=None))


def context_of(study_uid: str) -> str:
    return f"a note on {study_uid}"


def finding_context(study_uid: str) -> str:
    return f"a judged finding of {study_uid}"


def _decrypted(key: SiteKey, row: StoredFeedback) -> Feedback:
    uid, finding = row.study_uid, JudgedFinding()
    note = "(This note is damaged.)" if row.sealed_note else ""
    with suppress(DecryptionError):
        note = key.decrypt(row.sealed_note or b"", context_of(uid)).decode()
    with suppress(DecryptionError):
        judged = key.decrypt(row.sealed_finding or b"", finding_context(uid))
        finding = JudgedFinding.model_validate_json(judged)
    about = uid, row.model_version, row.finding_digest, finding
    return Feedback(*about, row.user, row.agrees, note, row.given_at)
