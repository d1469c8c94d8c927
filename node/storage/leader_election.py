"""Which processes are running on a shared ledger, and which `serve` leads.

Each holds locks in a session of its own. PostgreSQL ends that session, and so frees them, when the
process dies or stays silent for `lease_seconds`.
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
    SERVE = "serving"
    WORKER = "working"


class NotLeadingError(HyoidError):
    pass


class LeaderElection:
    def __init__(self, store: Store, part: RunningProcess, lease_seconds: float) -> None:
        assert store.shared is not None
        self._store, self._database, self._part = store, store.shared, part
        self._lease_seconds = lease_seconds
        self._turn, self._held = threading.RLock(), ExitStack()
        self._session: Connection | None = None
        self._term: object | None = None
        """Stands while this process leads, and is another each time that it does."""
        self._has_beaten = False

    def beat(self) -> bool:
        """For a crew to repeat. It raises HyoidError if this process must not go on."""
        try:
            with self._turn:
                if not self._answers():
                    self.join()
                    log.info("the ledger answers again")
                is_elected = (
                    self._part == RunningProcess.SERVE and not self._term and self._takes(LEAD)
                )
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
            if session.scalar(select(Setting.value).filter_by(name=KEY_ID)) != self._key_id:
                raise HyoidError("The key was rotated while this process was cut off.")
            self._takes(self._part, is_shared=True)
        except BaseException:
            self.leave()
            raise

    def leave(self) -> None:
        with self._turn:
            self._session, self._term, self._has_beaten = None, None, False
            self._held.close()

    def while_present(self, step: Callable[[], bool]) -> Callable[[], bool]:
        """After an outage, not before some `serve` has taken the lead again."""
        return lambda: self._has_beaten and step()

    def while_leading(self, step: Callable[[], bool]) -> Callable[[], bool]:
        """From the moment that another may lead, the step in hand can write nothing."""

        def led() -> bool:
            if term := self._term:
                with suppress(NotLeadingError), writing_only_if(partial(self._require, term)):
                    return step()
            return False

        return led

    @property
    def _key_id(self) -> str:
        return self._store.key.id.hex()

    def _begin_term(self) -> None:
        # Outside `_turn`, for which a writer of the last term may be waiting.
        with self._database.writing() as session:
            restart_quiet_periods(session)  # every listener may have been down until now
        self._term = object()
        log.info("this process leads: it delivers, watches the record and expires")

    def _require(self, term: object) -> None:
        with self._turn:
            if self._term is not term or not self._answers():
                raise NotLeadingError("this process no longer leads")

    def _answers(self) -> bool:
        if self._session is not None:
            try:
                self._session.exec_driver_sql("SELECT 1")
            except OperationalError as error:
                log.error("the ledger was cut off from this process: %s", cause_of(error))
                self.leave()
        return self._session is not None

    def _takes(self, name: str, is_shared: bool = False) -> bool:
        assert self._session is not None
        return self._database.takes(self._session, name, is_shared)


@contextmanager
def present(store: Store, part: RunningProcess, lease_seconds: float) -> Iterator[LeaderElection]:
    """Its `beat` must then be called every `BEAT_SECONDS`."""
    assert store.shared is not None
    store.shared.require_the_same_time()
    election = LeaderElection(store, part, lease_seconds)
    election.join()
    try:
        yield election
    finally:
        election.leave()


def how_many(store: Store, part: RunningProcess) -> int:
    assert store.shared is not None
    return store.shared.holders_of(part)
