"""Tells workers, through Celery and RabbitMQ, which jobs are ready.

A message is only a hint. A worker must still claim the job in the database, and a job is announced
again until it is claimed. So a message that is lost, repeated or late does no harm.
"""

import logging
import os
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from amqp import AMQPError
from celery import Celery
from kombu import Connection, Exchange, Queue
from kombu.exceptions import KombuError

from models.errors import HyoidError
from node.config.settings import NodeSection
from node.storage.queues import jobs
from node.storage.store import Store

log = logging.getLogger(__name__)

TASK = "hyoid.analyse"
MOST_ANNOUNCED = 100
REPEAT_SECONDS = 10
"""The broker drops a message after this time, so with no worker the queue does not grow."""
TIMEOUT_SECONDS = 10
AFTER_A_FAULT_SECONDS = 2
QUEUE = Queue(
    "hyoid.jobs",
    Exchange("hyoid.jobs"),
    "hyoid.jobs",
    message_ttl=REPEAT_SECONDS,
    max_length=10 * MOST_ANNOUNCED,
)


def celery_for(node: NodeSection) -> Celery:
    """A Celery application that uses the node's broker."""
    server = node.broker
    assert server is not None
    for name in [each for each in os.environ if each.startswith("CELERY_")]:
        del os.environ[name]  # they would overrule the settings
    login = ":".join(quote(each or "", safe="") for each in (server.user, server.password()))
    verified = {
        "cert_reqs": ssl.CERT_REQUIRED,
        "server_hostname": server.url.hostname,
        "ca_certs": node.broker_ca_file and str(node.broker_ca_file),
    }
    app = Celery("hyoid", set_as_current=False, fixups=[])
    app.conf.update(
        broker_url=str(server).replace("://", f"://{login}@" if server.user else "://", 1),
        broker_use_ssl=verified if server.url.scheme == "amqps" else False,
        broker_connection_timeout=TIMEOUT_SECONDS,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        broker_heartbeat=0,  # a worker that is analysing sends none; TCP keepalive is used
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_queues=[QUEUE],
        task_default_queue=QUEUE.name,
        task_default_delivery_mode="transient",
        task_acks_late=True,  # so that a busy worker fetches no job that another could take
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=True,
        worker_enable_remote_control=False,
        worker_disable_rate_limits=True,
    )
    return app


@contextmanager
def connected(node: NodeSection) -> Iterator[tuple[Celery, Connection]]:
    """A connection to the broker. Any failure is raised as a HyoidError."""
    patience = {"read_timeout": TIMEOUT_SECONDS, "write_timeout": TIMEOUT_SECONDS}
    options = {"confirm_publish": True, "max_retries": 0, **patience}
    app = celery_for(node)
    try:
        with app.connection_for_write(transport_options=options) as connection:
            connection.connect()
            yield app, connection
    except (OSError, AMQPError, KombuError) as error:
        raise HyoidError(f"the broker {node.broker} cannot be used: {error}") from None


def listening_workers(node: NodeSection) -> int:
    with connected(node) as (_, connection):
        return int(QUEUE(connection.default_channel).queue_declare().consumer_count)


class Announcer:
    """Announces the jobs that are ready to the broker."""

    def __init__(self, node: NodeSection, store: Store) -> None:
        self._node, self._store = node, store
        self._announced_at: dict[jobs.Ready, float] = {}
        self._failed_at: float | None = None

    def announce_once(self) -> bool:
        """Announces what was not announced recently. Returns False, so that a pause follows."""
        now = time.monotonic()
        if self._failed_at is not None and now < self._failed_at + AFTER_A_FAULT_SECONDS:
            return False
        ready = jobs.ready(self._store, self._node.quiet_seconds, MOST_ANNOUNCED)
        recent = {job: at for job, at in self._announced_at.items() if now - at < REPEAT_SECONDS}
        self._announced_at = recent
        if due := [job for job in ready if job not in recent]:
            try:
                self._announce(due)
            except HyoidError as error:
                if self._failed_at is None:
                    log.error("studies wait, as %s", error)
                self._failed_at = time.monotonic()
        return False

    def _announce(self, due: list[jobs.Ready]) -> None:
        with connected(self._node) as (app, connection):
            for job in due:
                app.send_task(
                    TASK,
                    [job.study_uid],
                    connection=connection,
                    ignore_result=True,
                    retry=False,
                    confirm_timeout=TIMEOUT_SECONDS,
                )
                self._announced_at[job] = time.monotonic()
        if self._failed_at is not None:
            log.info("the broker answers again")
        self._failed_at = None
