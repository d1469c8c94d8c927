"""Runs the checks of `hyoid check` for the console, in a process of their own."""

import json
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import datetime
from multiprocessing.connection import Connection

from sqlalchemy import func, select

from models.errors import HyoidError
from node.base.processes import ManagedProcess, ProcessDiedError
from node.config.settings import Config
from node.dicom.admission import Caller, Refusal
from node.storage import audit
from node.storage.database.schema import AuditEntry
from node.storage.keys import DecryptionError
from node.storage.queues.waiting import DAY_SECONDS
from node.storage.store import Store

MOST_SECONDS = 180


@dataclass
class Round:
    by: str
    begun_at: float = field(default_factory=time.time)
    subjects: list[str] = field(default_factory=list)
    results: list[tuple[bool, str]] = field(default_factory=list)
    """Whether each passed, and what it found, in the order of the subjects."""
    fault: str = ""
    """Why the rest were not run."""
    is_over: bool = False


class Checker:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self.last: Round | None = None

    def begin(self, by: str) -> None:
        with self._lock:
            if self.last and not self.last.is_over:
                raise HyoidError("The checks are running already.")
            self.last = Round(by)
            self._thread = threading.Thread(target=self._run, args=(self.last,), daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join()

    def _run(self, checks: Round) -> None:
        try:
            self._follow(checks)
        except TimeoutError:
            checks.fault = f"The checks were ended after {MOST_SECONDS:g} seconds."
        except ProcessDiedError as how:
            checks.fault = f"The checks stopped unexpectedly ({how}); see the node's log."
        except (HyoidError, OSError) as fault:
            checks.fault = f"The checks could not be run: {fault}"
        finally:
            checks.is_over = True

    def _follow(self, checks: Round) -> None:
        deadline, child = time.monotonic() + MOST_SECONDS, ManagedProcess(_check, self._config)
        try:
            checks.subjects = child.answer(deadline, self._closing)
            for _ in checks.subjects:
                checks.results.append(child.answer(deadline, self._closing))
        finally:
            child.end()


def _check(config: Config, pipe: Connection) -> None:
    from node.admin.checks import checks_for, run_check

    checks = checks_for(config, Store.open(config.node), is_running=True)
    pipe.send([subject for subject, _ in checks])
    for result in map(run_check, checks):
        pipe.send((result.passed, result.detail))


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
