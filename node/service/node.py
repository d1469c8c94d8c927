"""Starts and stops a node: its listener, analysis, EHR polling, retention and delivery."""

import logging
import multiprocessing
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from models.errors import HyoidError
from node.base.processes import ManagedProcess, ProcessDiedError
from node.config.servers import needing_the_extra
from node.config.settings import Config
from node.ingest.listener import listen
from node.jobs.polling_threads import PollingThreads, Step
from node.jobs.supervisor import FINISH_SECONDS, Supervisor
from node.jobs.timekeeping import keep_time
from node.storage import clock
from node.storage.database.failures import (
    DamagedDatabaseError,
    NoDatabaseError,
    NoRoomError,
    explaining,
)
from node.storage.leader_election import BEAT_SECONDS, LeaderElection, RunningProcess, present
from node.storage.queues import deliveries, jobs
from node.storage.store import Lock, Store, Use

if TYPE_CHECKING:
    from node.analysis.loading import ModelSet

log = logging.getLogger(__name__)

CHART_POLL_SECONDS = DELIVERY_POLL_SECONDS = 1
POSTPONED_POLL_SECONDS = 5
RETENTION_POLL_SECONDS = 10
SENDERS_FINISH_SECONDS = 20
DELIVERY_FINISH_SECONDS = 20


class RunningNode:
    """The processes and threads of `hyoid serve`."""

    def __init__(
        self,
        listener: ManagedProcess,
        election: LeaderElection | None,
        keepalive: PollingThreads | None,
    ) -> None:
        self.listener, self._election, self._keepalive = listener, election, keepalive
        self.workers = PollingThreads(FINISH_SECONDS + 10)
        self.delivery_workers = PollingThreads(DELIVERY_FINISH_SECONDS, True)
        self.supervisor: Supervisor | None = None
        self._look_for_work: Callable[[], None] = lambda: None

    def on_leader_only(self, step: Step) -> Step:
        """Wraps `step` so that, on several machines, only the leader runs it."""
        return self._election.while_leading(step) if self._election else step

    def work_with(self, work_once: Step) -> None:
        """Starts the thread that analyses studies, or that announces them to the broker."""

        def work_and_wake_delivery() -> bool:
            if has_worked := work_once():
                self.delivery_workers.wake()
            return has_worked

        self._look_for_work = self.workers.add(work_and_wake_delivery)

    def relay_wake_ups(self, wake_ups: Connection) -> None:
        """Looks for work whenever the listener signals, until the listener ends."""
        with wake_ups, suppress(EOFError):
            while True:
                wake_ups.recv_bytes()
                self._look_for_work()

    @property
    def fault(self) -> str | None:
        """Why the node cannot go on, or None while it is healthy."""
        stopped = None if self.listener.is_alive() else "The listener stopped; see the log."
        cut_off = self._keepalive.fault if self._keepalive else None
        return cut_off or self.workers.fault or self.delivery_workers.fault or stopped

    def parts(self) -> dict[str, bool]:
        """Whether each part is ready, under the names that the health check reports."""
        is_stopping = self.workers.stopping.is_set()
        return {
            "listener": is_stopping or self.listener.is_alive(),
            "worker": self.workers.fault is None,
            "couriers": self.delivery_workers.fault is None,
            "models": self.supervisor is None or self.supervisor.is_ready,
            "accepting": not is_stopping,
        }

    def drain(self) -> None:
        """Lets senders and the current study finish, and then sends the results that are due."""
        self.listener.tell(SENDERS_FINISH_SECONDS)
        self.workers.stop()
        if self.supervisor:
            self.supervisor.close()
        self.listener.end(SENDERS_FINISH_SECONDS + 5)
        self.delivery_workers.stop()


@contextmanager
def staying_present(
    config: Config, store: Store, kind: RunningProcess
) -> Iterator[tuple[LeaderElection, PollingThreads]]:
    """Joins a node of several machines. Its own threads keep beating while the others drain."""
    with present(store, kind, config.node.lease_seconds) as election, ExitStack() as stack:
        keepalive = PollingThreads(BEAT_SECONDS)
        stack.callback(keepalive.stop)
        keepalive.add(election.beat, BEAT_SECONDS)
        keepalive.add(partial(keep_time, store), clock.BEAT_SECONDS)
        yield election, keepalive


@contextmanager
def running_node(config: Config, models: "ModelSet | None" = None) -> Iterator[RunningNode]:
    """Yields the node once its ports are open. Given `models`, it runs those in this process."""
    store = Store.open(config.node)
    with ExitStack() as membership, ExitStack() as console, ExitStack() as stack:
        election = keepalive = None
        if store.shared:
            election, keepalive = membership.enter_context(
                staying_present(config, store, RunningProcess.SERVE)
            )
        else:
            membership.enter_context(store.alone(Lock.SERVE))
            jobs.release_all(store)
        deliveries.retry_now(store)
        for text in deliveries.mark_stranded(store, [each.name for each in config.destinations]):
            log.warning("%s", text)
        wake_ups, wake_up = multiprocessing.Pipe(duplex=False)
        with wake_up:
            node = RunningNode(
                ManagedProcess(partial(_listen, wake_up=wake_up), config), election, keepalive
            )
        if not keepalive:
            node.workers.add(partial(keep_time, store), clock.BEAT_SECONDS)
        threading.Thread(target=node.relay_wake_ups, args=(wake_ups,), daemon=True).start()
        stack.callback(node.drain)
        try:
            node.listener.has_answered(None)
        except ProcessDiedError:
            raise HyoidError("The listener failed to start; see the log.") from None
        if isinstance(node.listener.last_answer, NoDatabaseError):
            raise node.listener.last_answer
        if config.node.broker:
            with needing_the_extra("broker"):
                from node.jobs.broker import Announcer

            node.work_with(node.on_leader_only(Announcer(config.node, store).announce_once))
        elif models is None:
            node.supervisor = Supervisor(config, store, node.workers.stopping)
            work_once = node.supervisor.work_once
            node.work_with(election.while_present(work_once) if election else work_once)
        _start_the_rest(node, config, store, models)
        if models is None:
            from node.console.server import serving_console

            console.enter_context(serving_console(config, store, node.parts))
        yield node


def make_room_to_start(config: Config) -> bool:
    """Deletes expired images from a disk that is too full to start on. False if there are none."""
    from node.jobs import retention

    try:
        store = Store.open(config.node, use=Use.COMMAND)
    except (NoRoomError, DamagedDatabaseError):  # the database does not exist yet
        return False
    with closing(store.database), nullcontext() if store.shared else store.alone(Lock.SERVE):
        return retention.make_room(store, config.retention)


def _listen(config: Config, pipe: Connection, wake_up: Connection) -> None:
    """Sends a database error to the parent with its type, so that it can wait out a full disk."""
    try:
        with explaining():
            listen(config, pipe, wake_up)
    except NoDatabaseError as error:
        pipe.send(error)


def _start_the_rest(
    node: RunningNode, config: Config, store: Store, models: "ModelSet | None"
) -> None:
    # Imported once the port is open, as they take seconds to load.
    from node.analysis.chart_reader import ChartReader
    from node.delivery import identity_recheck
    from node.delivery.worker import DeliveryWorker
    from node.jobs import retention
    from node.jobs.ehr_polling import look_once
    from node.monitoring import pathology

    read_chart = ChartReader(config.fhir)
    if models:
        from node.jobs.worker import Worker

        node.work_with(Worker(config, store, lambda: models, read_chart).work_once)
    node.workers.add(node.on_leader_only(partial(look_once, store, read_chart)), CHART_POLL_SECONDS)
    node.workers.add(
        node.on_leader_only(partial(jobs.queue_postponed, store)), POSTPONED_POLL_SECONDS
    )
    if config.fhir:
        pair = partial(pathology.pair_next, store, config.models, read_chart)
        node.workers.add(node.on_leader_only(pair), pathology.PAUSE_SECONDS)
    recheck = identity_recheck.Rechecker(config, store).take_step
    node.workers.add(node.on_leader_only(recheck), identity_recheck.PAUSE_SECONDS)
    expire = retention.Expiry(store, config.retention).take_step
    node.workers.add(node.on_leader_only(expire), RETENTION_POLL_SECONDS)
    for destination in config.destinations:
        node.delivery_workers.add(
            node.on_leader_only(DeliveryWorker(config, store, destination).deliver_once),
            DELIVERY_POLL_SECONDS,
        )
