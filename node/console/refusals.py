"""The peers that were lately refused, from the audit log."""

import json
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime

from sqlalchemy import func, select

from node.dicom.admission import Caller, Refusal
from node.storage import audit
from node.storage.database.schema import AuditEntry
from node.storage.keys import DecryptionError
from node.storage.queues.waiting import DAY_SECONDS
from node.storage.store import Store

DAYS = 30
MOST_EVENTS = 10_000


@dataclass(frozen=True)
class Refused:
    caller: Caller
    cause: Refusal
    last_at: float
    count: int = 1
    """Of entries. The listener makes one in ten minutes for a peer that keeps calling."""


class Refusals:
    """Each entry is decrypted once at most, and none from before the days that are shown."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._events: deque[Refused] = deque(maxlen=MOST_EVENTS)
        self._read_to = 0

    def recent(self) -> list[Refused]:
        """One for each caller, with its latest cause. The latest comes first."""
        since = time.time() - DAYS * DAY_SECONDS
        with self._lock:
            self._events.extend(reversed(list(self._unread(since))))
            events = [each for each in self._events if each.last_at >= since]
        grouped: dict[Caller, Refused] = {}
        for each in events:
            count = earlier.count + 1 if (earlier := grouped.pop(each.caller, None)) else 1
            grouped[each.caller] = Refused(each.caller, each.cause, each.last_at, count)
        return list(reversed(grouped.values()))

    def _unread(self, since: float) -> Iterator[Refused]:
        """Newest first."""
        with self._store.database.reading() as session:
            newest = session.scalar(select(func.max(AuditEntry.number))) or 0
            unread = (
                select(AuditEntry.number, AuditEntry.sealed_event)
                .where(AuditEntry.number.between(self._read_to + 1, newest))
                .order_by(AuditEntry.number.desc())
                .execution_options(yield_per=500)
            )
            with session.execute(unread) as rows:
                for number, encrypted in rows:
                    with suppress(DecryptionError):  # `hyoid audit verify` tells of those
                        told = json.loads(
                            self._store.key.decrypt(encrypted, audit.context_of(number))
                        )
                        if (at := datetime.fromisoformat(told["time"]).timestamp()) < since:
                            break
                        if told["event"] == "refused":
                            caller = Caller(*(told[each.name] for each in fields(Caller)))
                            yield Refused(caller, Refusal[told["cause"].upper()], at)
        self._read_to = newest
