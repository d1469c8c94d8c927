"""`hyoid worker`: takes job IDs from the broker, and runs each in the analysis process."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from amqp import AccessRefused, NotAllowed
from celery.exceptions import WorkerShutdown
from celery.worker import WorkController, state
from celery.worker.consumer import Consumer
from kombu import Connection

from models.errors import HyoidError
from node.config.settings import Config
from node.jobs import broker
from node.jobs.polling_threads import PollingThreads, Step
from node.jobs.supervisor import FINISH_SECONDS, Supervisor
from node.service.node import staying_present
from node.storage.leader_election import RunningProcess
from node.storage.store import Store

log = logging.getLogger(__name__)


class _Consumer(Consumer):
    """Stops when the broker refuses the login. Celery would retry several times a second."""

    refusal: Exception | None = None

    def connect(self) -> Connection:
        connection = super().connect()
        if self.restart_count > 0:
            log.info("the broker answers again")
        return connection

    def on_connection_error_before_connected(self, error: Exception) -> None:
        self._end_if_refused(error)
        super().on_connection_error_before_connected(error)

    def on_connection_error_after_connected(self, error: Exception) -> None:
        self._end_if_refused(error)
        super().on_connection_error_after_connected(error)

    def _end_if_refused(self, error: Exception) -> None:
        if isinstance(error, AccessRefused | NotAllowed):
            self.refusal = error
            raise WorkerShutdown(1)


class WorkerService:
    """Consumes jobs with Celery in a thread, one study at a time."""

    def __init__(
        self, config: Config, store: Store, keepalive: PollingThreads, gpu: int | None
    ) -> None:
        self._config, self._keepalive = config, keepalive
        self._threads, self._turn = PollingThreads(FINISH_SECONDS + 10), threading.Lock()
        self._supervisor = Supervisor(config, store, self._threads.stopping, gpu)
        self._consumer = threading.Thread(target=self._consume, daemon=True)
        self._consumer.start()

    @property
    def fault(self) -> str | None:
        stopped = None if self._consumer.is_alive() else "Celery stopped; see the log."
        return self._keepalive.fault or self._threads.fault or stopped

    def close(self) -> None:
        """Waits for the current study to finish, and then stops."""
        state.should_stop = 0
        self._threads.stop()
        with self._turn:
            self._supervisor.close()

    def _consume(self) -> None:
        while not self._supervisor.is_ready:
            if not self._take_turn(self._supervisor.start_if_need_be):
                return
        self._threads.take(self._run_celery)

    def _run_celery(self) -> bool:
        app = broker.celery_for(self._config.node)
        app.set_current()

        @app.task(name=broker.TASK, shared=False)
        def analyse(job_id: str) -> None:
            start = self._supervisor.start_if_need_be
            # After a crash it restarts within this job, so the next job goes to another worker.
            for step in (start, partial(self._supervisor.work_once, str(job_id)), start):
                self._take_turn(step)

        server = self._config.node.broker
        controller = WorkController(
            app=app,
            consumer_cls=_Consumer,
            pool_cls="solo",
            concurrency=1,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            ready_callback=lambda _: log.info("ready: for jobs from %s", server),
        )
        controller.start()
        if refusal := controller.consumer.refusal:
            cause = str(refusal).rstrip(".")
            raise HyoidError(
                f"The broker {server} refused this worker: {cause}. Check node.broker_url, "
                "node.broker_password_file, and that user's permissions in RabbitMQ."
            )
        return False

    def _take_turn(self, step: Step) -> bool:
        """Runs `step`, or returns False if the worker is stopping."""
        with self._turn:
            if self._threads.stopping.is_set() or self._threads.fault:
                return False
            self._threads.take(step)
            return True


@contextmanager
def running_worker_service(
    config: Config, store: Store, gpu: int | None
) -> Iterator[WorkerService]:
    with (
        staying_present(config, store, RunningProcess.WORKER) as (_, keepalive),
        closing(WorkerService(config, store, keepalive, gpu)) as service,
    ):
        yield service
