"""What the Connections page shows: the checks of `hyoid check`, and the refused senders."""

import json
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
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
DAYS = 30
MOST_EVENTS = 10_000


@dataclass
class CheckRun:
    """One run of all the checks. It is filled in as they finish."""

    by: str
    begun_at: float = field(default_factory=time.time)
    subjects: list[str] = field(default_factory=list)
    results: list[tuple[bool, str]] = field(default_factory=list)
    """Whether each check passed and what it found, in the order of `subjects`."""
    fault: str = ""
    """Why the remaining checks were not run."""
    is_over: bool = False


class Checker:
    """Runs the checks in a separate process, so that a check that hangs can be ended."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self.last: CheckRun | None = None

    def begin(self, by: str) -> None:
        with self._lock:
            if self.last and not self.last.is_over:
                raise HyoidError("The checks are running already.")
            self.last = CheckRun(by)
            self._thread = threading.Thread(target=self._run, args=(self.last,), daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join()

    def _run(self, run: CheckRun) -> None:
        try:
            self._collect_results(run)
        except TimeoutError:
            run.fault = f"The checks were ended after {MOST_SECONDS:g} seconds."
        except ProcessDiedError as how:
            run.fault = f"The checks stopped unexpectedly ({how}). See the node's log."
        except (HyoidError, OSError) as fault:
            run.fault = f"The checks could not be run: {fault}"
        finally:
            run.is_over = True

    def _collect_results(self, run: CheckRun) -> None:
        deadline, child = time.monotonic() + MOST_SECONDS, ManagedProcess(_check, self._config)
        try:
            run.subjects = child.answer(deadline, self._closing)
            for _ in run.subjects:
                run.results.append(child.answer(deadline, self._closing))
        finally:
            child.end()


def _check(config: Config, pipe: Connection) -> None:
    from node.admin.checks import checks_for, run_check

    checks = checks_for(config, Store.open(config.node), is_running=True)
    pipe.send([subject for subject, _ in checks])
    for result in map(run_check, checks):
        pipe.send((result.passed, result.detail))


@dataclass(frozen=True)
class Refused:
    """A refused sender. `count` is of audit entries, of which it gets one in ten minutes."""

    caller: Caller
    cause: Refusal
    last_at: float
    count: int = 1


class Refusals:
    """Reads recent refusals from the audit log. No entry is decrypted twice."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._events: deque[Refused] = deque(maxlen=MOST_EVENTS)
        self._read_to = 0

    def recent(self) -> list[Refused]:
        """Each sender's latest refusal, newest first."""
        since = time.time() - DAYS * DAY_SECONDS
        with self._lock:
            self._events.extend(reversed(list(self._unread(since))))
            events = [each for each in self._events if each.last_at >= since]
        counts, latest = Counter(e.caller for e in reversed(events)), {e.caller: e for e in events}
        return [replace(latest[caller], count=count) for caller, count in counts.items()]

    def _unread(self, since: float) -> Iterator[Refused]:
        """The refusals written since the last call, newest first."""
        key = self._store.key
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
                    with suppress(DecryptionError):  # `hyoid audit verify` reports damaged entries
                        entry = json.loads(key.decrypt(encrypted, audit.context_of(number)))
                        if (at := datetime.fromisoformat(entry["time"]).timestamp()) < since:
                            break
                        if entry["event"] == "refused":
                            caller = Caller(*(entry[each.name] for each in fields(Caller)))
                            yield Refused(caller, Refusal[entry["cause"].upper()], at)
        self._read_to = newest
