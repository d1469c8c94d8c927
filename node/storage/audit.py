"""The audit log. An event is written in the same transaction as the change that it describes.

Each entry is signed together with a link to the previous entry. The link for the next entry is
stored separately and needs the key to compute, so nobody can remove the last entries unnoticed.
"""

import json
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, func, insert, select, update
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.storage.database.prepared import PreparedStatement
from node.storage.database.schema import AuditEntry, Setting
from node.storage.keys import DecryptionError, SiteKey
from node.storage.store import Store

NEXT_LINK = "audit_link"

_LINK = select(Setting.value).filter_by(name=NEXT_LINK)
_END = PreparedStatement(select(func.max(AuditEntry.number), _LINK.scalar_subquery()))
_NEW_ENTRY = PreparedStatement(insert(AuditEntry))
_FIRST_LINK = PreparedStatement(insert(Setting).values(name=NEXT_LINK, value=bindparam("link")))
_LATER_LINK = PreparedStatement(
    update(Setting).filter_by(name=NEXT_LINK).values(value=bindparam("link"))
)

_CONSOLE_USER: ContextVar[str | None] = ContextVar("console_user", default=None)


class TamperedError(HyoidError):
    """The chain of signatures is broken."""


def record(session: Session, key: SiteKey, event: str, **details: Any) -> None:
    """Adds an entry in the session's transaction. A `study` detail files it under that study."""
    last, link = _END.row_in(session)
    number = (last or 0) + 1
    moment = datetime.now().astimezone().isoformat(timespec="milliseconds")
    content = json.dumps({"time": moment, "event": event, **details}).encode()
    signature = _signature(key, link or "", content)
    _NEW_ENTRY.change(
        session,
        number=number,
        sealed_event=key.encrypt(content, context_of(number)),
        signature=signature,
        study_uid=details.get("study") or "",
    )
    (_FIRST_LINK if link is None else _LATER_LINK).change(session, link=_link(key, signature))


def record_alone(store: Store, event: str, **details: Any) -> None:
    """Adds an entry in a transaction of its own."""
    with store.database.writing() as session:
        record(session, store.key, event, **details)


@contextmanager
def acting_as(console_user: str) -> Iterator[None]:
    """Makes `account` name this console user within the block."""
    token = _CONSOLE_USER.set(console_user)
    try:
        yield
    finally:
        _CONSOLE_USER.reset(token)


def account() -> str:
    """Who is acting: the console's user during a request, or else the user of this process."""
    if console_user := _CONSOLE_USER.get():
        return console_account(console_user)
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        name = f"uid {os.getuid()}"
    return f"{name}, by sudo from {caller}" if (caller := os.environ.get("SUDO_USER")) else name


def console_account(name: str) -> str:
    """Marks a console login, to tell it from a system account of the same name."""
    return f"{name} (console)"


def entries(store: Store) -> Iterator[dict[str, Any]]:
    """Yields every readable entry, oldest first. Then raises TamperedError if a check failed."""
    link, last, breaks = "", 0, []
    with store.database.reading() as session:
        in_order = select(AuditEntry).order_by(AuditEntry.number).execution_options(yield_per=500)
        for entry in session.scalars(in_order):
            try:
                content = store.key.decrypt(entry.sealed_event, context_of(entry.number))
            except DecryptionError:
                breaks.append(f"entry {entry.number} was changed")
            else:
                if entry.signature != _signature(store.key, link, content):
                    breaks.append(f"entry {entry.number} does not follow from the one before it")
                yield {"number": entry.number, **json.loads(content), "signature": entry.signature}
            link, last = _link(store.key, entry.signature), entry.number
        if (session.scalar(_LINK) or "") != link:
            breaks.append(f"entries after number {last} were removed")
    if breaks:
        raise TamperedError(f"The audit log was tampered with, or is damaged: {breaks[0]}.")


def of_study(store: Store, study_uid: str) -> list[dict[str, Any]]:
    """One study's entries, oldest first. Only `entries` checks that none is missing."""
    filed = select(AuditEntry).filter_by(study_uid=study_uid).order_by(AuditEntry.number)
    with store.database.reading() as session:
        events = [_decrypted(store.key, entry) for entry in session.scalars(filed)]
    return [each for each in events if each.get("study") == study_uid]


def index_some(store: Store) -> bool:
    """Indexes a batch of entries from before revision 5 by study. False if none was left."""
    unindexed = select(AuditEntry).filter_by(study_uid=None).order_by(AuditEntry.number.desc())
    with store.database.reading() as session:
        if not session.scalar(select(unindexed.exists())):
            return False
    with store.database.writing() as session:
        for entry in session.scalars(unindexed.limit(500)).all():
            entry.study_uid = _decrypted(store.key, entry).get("study") or ""
    return True


def context_of(number: int) -> str:
    """The encryption context of an entry."""
    return f"audit entry {number}"


def _decrypted(key: SiteKey, entry: AuditEntry) -> dict[str, Any]:
    try:
        return dict(json.loads(key.decrypt(entry.sealed_event, context_of(entry.number))))
    except DecryptionError:
        return {}


def _signature(key: SiteKey, link: str, content: bytes) -> str:
    return key.digest(link.encode() + content, "audit entry")


def _link(key: SiteKey, signature: str) -> str:
    return key.digest(signature.encode(), "audit link")
