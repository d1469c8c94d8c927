"""Tracks the processes that share a PostgreSQL database, and elects one `serve` as leader.

Each process holds advisory locks in a session of its own. PostgreSQL ends that session, which frees
the locks, when the process dies or stays silent for `lease_seconds`.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import StrEnum
from functools import partial

from sqlalchemy import Connection, select
from sqlalchemy.exc import OperationalError

from models.errors import HyoidError
from node.storage.database.connection import writing_only_if
from node.storage.database.failures import cause_of
from node.storage.database.schema import Setting
from node.storage.lifecycle import restart_quiet_periods
from node.storage.store import KEY_ID, BusyError, Lock, Store

log = logging.getLogger(__name__)

LEAD = "lead"
BEAT_SECONDS = 1


class RunningProcess(StrEnum):
    """A kind of process. The value names the shared lock that each one holds."""

    SERVE = "serving"
    WORKER = "working"


class NotLeadingError(HyoidError):
    """This process lost the lead while it was doing a leader's step."""


class LeaderElection:
    """One process's membership of the node, and its attempts to become the leader."""

    def __init__(self, store: Store, kind: RunningProcess, lease_seconds: float) -> None:
        assert store.shared is not None
        self._store, self._database, self._kind = store, store.shared, kind
        self._lease_seconds = lease_seconds
        self._lock, self._held = threading.RLock(), ExitStack()
        self._session: Connection | None = None
        self._term: object | None = None
        """A new object each time that this process becomes the leader, and otherwise None."""
        self._has_beaten = False

    def beat(self) -> bool:
        """Reconnects if needed, and tries to lead. Raises HyoidError if the process must stop."""
        try:
            with self._lock:
                if not self._answers():
                    self.join()
                    log.info("the database answers again")
                may_lead = self._kind == RunningProcess.SERVE and not self._term
                is_elected = may_lead and self._takes(LEAD)
            if is_elected:
                self._begin_term()
            self._has_beaten = True
        except OperationalError:
            self.leave()
        return False

    def join(self) -> None:
        try:
            session = self._session = self._held.enter_context(self._database.own_session())
            session.exec_driver_sql(f"SET idle_session_timeout = {self._lease_seconds * 1000:.0f}")
            if not self._takes(Lock.SERVE.name, is_shared=True):
                raise BusyError("A key rotation or a restore is under way. Wait until it is done.")
            key_id = session.scalar(select(Setting.value).filter_by(name=KEY_ID))
            if key_id != self._store.key.id.hex():
                raise HyoidError("The key was rotated while this process was disconnected.")
            self._takes(self._kind, is_shared=True)
        except BaseException:
            self.leave()
            raise

    def leave(self) -> None:
        with self._lock:
            self._session, self._term, self._has_beaten = None, None, False
            self._held.close()

    def while_present(self, step: Callable[[], bool]) -> Callable[[], bool]:
        """Wraps `step` so that it is skipped from an outage until the next successful beat."""
        return lambda: self._has_beaten and step()

    def while_leading(self, step: Callable[[], bool]) -> Callable[[], bool]:
        """Wraps `step` so that only the leader runs it. Its writes fail once the lead is lost."""

        def led() -> bool:
            if term := self._term:
                with suppress(NotLeadingError), writing_only_if(partial(self._require, term)):
                    return step()
            return False

        return led

    def _begin_term(self) -> None:
        # This runs outside `_lock`, because a writer from the last term may be waiting for it.
        with self._database.writing() as session:
            restart_quiet_periods(session)  # every listener may have been down until now
        self._term = object()
        log.info("this process leads: it runs delivery, EHR polling and retention")

    def _require(self, term: object) -> None:
        with self._lock:
            if self._term is not term or not self._answers():
                raise NotLeadingError("this process no longer leads")

    def _answers(self) -> bool:
        if self._session is not None:
            try:
                self._session.exec_driver_sql("SELECT 1")
            except OperationalError as error:
                log.error("this process lost its connection to the database: %s", cause_of(error))
                self.leave()
        return self._session is not None

    def _takes(self, name: str, is_shared: bool = False) -> bool:
        assert self._session is not None
        return self._database.takes(self._session, name, is_shared)


@contextmanager
def present(store: Store, kind: RunningProcess, lease_seconds: float) -> Iterator[LeaderElection]:
    """Joins the node for the block. The caller must call `beat` every `BEAT_SECONDS`."""
    assert store.shared is not None
    store.shared.require_the_same_time()
    election = LeaderElection(store, kind, lease_seconds)
    election.join()
    try:
        yield election
    finally:
        election.leave()


def how_many(store: Store, kind: RunningProcess) -> int:
    """The number of processes of this kind that are running, on all machines."""
    assert store.shared is not None
    return store.shared.holders_of(kind)
