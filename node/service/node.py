"""The running node: a listener, a worker, a lookout, retention, and each destination's courier."""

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

RETENTION_POLL_SECONDS = 10
SENDERS_FINISH_SECONDS = 20
DELIVERY_FINISH_SECONDS = 20


class Node:
    def __init__(
        self,
        listener: ManagedProcess,
        election: LeaderElection | None,
        beating: PollingThreads | None,
    ) -> None:
        self.listener, self._election, self._beating = listener, election, beating
        self.workers, self.delivery_workers = (
            PollingThreads(FINISH_SECONDS + 10),
            PollingThreads(DELIVERY_FINISH_SECONDS, True),
        )
        self.supervisor: Supervisor | None = None
        self._look_for_work: Callable[[], None] = lambda: None

    def as_a_duty(self, step: Step) -> Step:
        """Of the nodes that share a ledger, one at a time takes this step."""
        return self._election.while_leading(step) if self._election else step

    def work_with(self, work_once: Step) -> None:
        def work_and_wake_delivery() -> bool:
            if has_worked := work_once():
                self.delivery_workers.wake()
            return has_worked

        self._look_for_work = self.workers.add(work_and_wake_delivery)

    def hear(self, rings: Connection) -> None:
        """Until the listener has ended."""
        with rings, suppress(EOFError):
            while True:
                rings.recv_bytes()
                self._look_for_work()

    @property
    def fault(self) -> str | None:
        stopped = None if self.listener.is_alive() else "The listener stopped; see the log."
        cut_off = self._beating.fault if self._beating else None
        return cut_off or self.workers.fault or self.delivery_workers.fault or stopped

    def parts(self) -> dict[str, bool]:
        is_stopping = self.workers.stopping.is_set()
        return {
            "listener": is_stopping or self.listener.is_alive(),
            "worker": self.workers.fault is None,
            "couriers": self.delivery_workers.fault is None,
            "models": self.supervisor is None or self.supervisor.is_ready,
            "accepting": not is_stopping,
        }

    def drain(self) -> None:
        """Senders and the study in hand finish, and then what is due goes out."""
        self.listener.tell(SENDERS_FINISH_SECONDS)
        self.workers.stop()
        if self.supervisor:
            self.supervisor.close()
        self.listener.end(SENDERS_FINISH_SECONDS + 5)
        self.delivery_workers.stop()


@contextmanager
def staying_present(
    config: Config, store: Store, part: RunningProcess
) -> Iterator[tuple[LeaderElection, PollingThreads]]:
    """With a crew of its own, which goes on while the others drain."""
    with present(store, part, config.node.lease_seconds) as election:
        beating = PollingThreads(BEAT_SECONDS)
        beating.add(election.beat, BEAT_SECONDS)
        beating.add(partial(keep_time, store), clock.BEAT_SECONDS)
        try:
            yield election, beating
        finally:
            beating.stop()


@contextmanager
def running_node(config: Config, models: "ModelSet | None" = None) -> Iterator[Node]:
    """Given once its ports are open. `models` stands in for the site's own, in this process."""
    store = Store.open(config.node)
    with ExitStack() as place, ExitStack() as console, ExitStack() as stack:
        election = beating = None
        if store.shared:
            election, beating = place.enter_context(
                staying_present(config, store, RunningProcess.SERVE)
            )
        else:
            place.enter_context(store.alone(Lock.SERVE))
            jobs.release_all(store)
        deliveries.retry_now(store)
        for text in deliveries.mark_stranded(store, [each.name for each in config.destinations]):
            log.warning("%s", text)
        rings, bell = multiprocessing.Pipe(duplex=False)
        with bell:
            node = Node(ManagedProcess(partial(_listen, bell=bell), config), election, beating)
        if not beating:
            node.workers.add(partial(keep_time, store), clock.BEAT_SECONDS)
        threading.Thread(target=node.hear, args=(rings,), daemon=True).start()
        stack.callback(node.drain)
        try:
            node.listener.has_answered(None)
        except ProcessDiedError:
            raise HyoidError("The listener stopped as it started; see the log.") from None
        if isinstance(node.listener.last_answer, NoDatabaseError):
            raise node.listener.last_answer
        if config.node.broker:
            with needing_the_extra("broker"):
                from node.jobs.broker import Announcer

            node.work_with(node.as_a_duty(Announcer(config.node, store).announce_once))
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
    """On a disk too full to start on, deletes images whose time is up. False if there are none."""
    from node.jobs import retention

    try:
        store = Store.open(config.node, use=Use.COMMAND)
    except (NoRoomError, DamagedDatabaseError):  # it is yet to be begun
        return False
    with closing(store.database), nullcontext() if store.shared else store.alone(Lock.SERVE):
        return retention.make_room(store, config.retention)


def _listen(config: Config, pipe: Connection, bell: Connection) -> None:
    """An error of the database goes to the parent whole, as it waits out a full disk."""
    try:
        with explaining():
            listen(config, pipe, bell)
    except NoDatabaseError as error:
        pipe.send(error)


def _start_the_rest(node: Node, config: Config, store: Store, models: "ModelSet | None") -> None:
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
    node.workers.add(node.as_a_duty(partial(look_once, store, read_chart)))
    if config.fhir:
        pair = partial(pathology.pair_next, store, config.models, read_chart)
        node.workers.add(node.as_a_duty(pair), pathology.PAUSE_SECONDS)
    recheck = identity_recheck.Rechecker(config, store).take_step
    node.workers.add(node.as_a_duty(recheck), identity_recheck.PAUSE_SECONDS)
    expire = retention.Expiry(store, config.retention).take_step
    node.workers.add(node.as_a_duty(expire), RETENTION_POLL_SECONDS)
    for destination in config.destinations:
        node.delivery_workers.add(
            node.as_a_duty(DeliveryWorker(config, store, destination).deliver_once)
        )
