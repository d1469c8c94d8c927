"""Runs the checks of `hyoid check` for the console, in a process of their own."""

import threading
import time
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

from models.errors import HyoidError
from node.base.processes import ManagedProcess, ProcessDiedError
from node.config.settings import Config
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
