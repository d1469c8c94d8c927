"""The running node: a listener process, a worker, a lookout, and a courier for each destination."""

import fcntl
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from sqlalchemy.exc import OperationalError

from models.errors import HyoidError
from node.config import Config
from node.logs import without_message
from node.pipeline.courier import deliver_once
from node.pipeline.listening import ListenerProcess
from node.pipeline.lookout import look_once
from node.pipeline.records import RecordReader
from node.registry import Registry
from node.storage import jobs, outbox
from node.storage.store import Store

if TYPE_CHECKING:
    from node.pipeline.loading import ModelSet

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2


@contextmanager
def running_node(config: Config, models: "ModelSet | None" = None) -> Iterator[Callable[[], bool]]:
    """Gives a test of whether all parts are alive. `models` stands in for the site's own."""
    store = Store.open(config.node)
    with ExitStack() as stack:
        lock = stack.enter_context((store.folder / "serve.lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HyoidError(f"Another `hyoid serve` is already using {store.folder}.") from None
        read_record = RecordReader(config.fhir)
        jobs.release_all(store)
        outbox.retry_now(store)
        listener = ListenerProcess(config, log.getEffectiveLevel())
        stack.callback(listener.stop)

        steps = [
            _worker_step(config, store, models, read_record),
            partial(look_once, store, read_record),
            *(partial(deliver_once, store, config.node.ae_title, d) for d in config.destinations),
        ]
        stopping = threading.Event()
        threads = [threading.Thread(target=_repeat, args=(step, stopping)) for step in steps]
        for thread in threads:
            thread.start()
            stack.callback(thread.join)
        stack.callback(stopping.set)
        yield lambda: listener.is_alive() and all(thread.is_alive() for thread in threads)


def _worker_step(
    config: Config, store: Store, models: "ModelSet | None", read_record: RecordReader
) -> Callable[[], bool]:
    # Imported once the port is open: torch takes seconds to load.
    from node.pipeline.loading import warm_models
    from node.pipeline.worker import Worker

    current = (lambda: models) if models else warm_models(Registry(store), store.key)
    current()
    return Worker(config, store, current, read_record).work_once


def _repeat(step: Callable[[], bool], stopping: threading.Event) -> None:
    while not stopping.is_set():
        try:
            if not step():
                stopping.wait(POLL_SECONDS)
        except OperationalError as error:
            log.error("the ledger cannot be used: %s", error.orig)
            stopping.wait(10)
        except Exception as error:  # noqa: BLE001 - the default report could quote a patient
            log.critical("%s", without_message(error))
            return
