"""`hyoid serve` and `hyoid worker`."""

import gc
import logging
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from typing import TYPE_CHECKING, Annotated

import typer

from models.errors import HyoidError
from node.cli.options import DEFAULT_CONFIG, ConfigOption

if TYPE_CHECKING:
    from node.config.settings import Config
    from node.service.node import RunningNode
    from node.storage.store import Store

log = logging.getLogger(__name__)

FULL_DISK_POLL_SECONDS = 5


def serve(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Run the node, until Ctrl-C or SIGTERM."""
    from sqlalchemy.exc import OperationalError

    from node.admin import heartbeat
    from node.base.logs import configure_logging
    from node.config.settings import load_config
    from node.storage import audit
    from node.storage.store import create_key_if_new, has_database

    settings = load_config(config)
    node = settings.node
    configure_logging(logging.INFO, node.log_format)
    if not node.database and create_key_if_new(node):
        log.warning(
            "made a key in %s: back it up, or the data may become unreadable", node.keys_dir
        )
    elif not has_database(node):
        log.warning("%s held no database, so a new one is made", node.data_dir)
    signalled = _catch_stop_signals()

    with ExitStack() as stack:
        if (started := _start_when_there_is_room(settings, stack, signalled)) is None:
            return
        store, running = started
        was_ready, name = False, heartbeat.name_for(node)
        while not signalled and not running.fault:
            heartbeat.beat(node.data_dir, name)
            if not was_ready and (was_ready := all(running.parts().values())):
                gc.freeze()  # or a page would now and then wait for a walk through every module
                log.info("ready: %s at %s", node.ae_title, settings.addresses)
            time.sleep(0.2)
        with suppress(OSError):  # a disk that has become read-only must not hide the fault
            heartbeat.stop_beating(node.data_dir, name)
        if not signalled:
            raise HyoidError(
                f"{running.fault} Start the node again: it continues where it stopped."
            )
        log.info("stopping, once the current work is done")
    with suppress(OperationalError):  # it may be stopped because PostgreSQL is down
        audit.record_alone(store, "stopped")


def _start_when_there_is_room(
    settings: "Config", stack: ExitStack, signalled: list[int]
) -> "tuple[Store, RunningNode] | None":
    """Starts the node, waiting while the disk is full. None if a signal comes first."""
    from node.service.node import make_room_to_start
    from node.storage.database.failures import NoRoomError, explaining

    has_logged = False
    while not signalled:
        try:
            with explaining():
                return stack.enter_context(_started(settings))
        except NoRoomError as error:
            if make_room_to_start(settings):
                continue
            if not has_logged:
                log.error("%s The node starts as soon as there is room.", error)
                has_logged = True
        deadline = time.monotonic() + FULL_DISK_POLL_SECONDS
        while not signalled and time.monotonic() < deadline:
            time.sleep(0.2)
    return None


@contextmanager
def _started(settings: "Config") -> "Iterator[tuple[Store, RunningNode]]":
    from node.admin import logins
    from node.registry.installed import held_notice
    from node.service.node import running_node
    from node.storage import audit
    from node.storage.store import Store

    store = Store.open(settings.node)
    if notice := held_notice(settings, store):
        log.warning("%s", notice)
    if not logins.users(store):
        log.warning("the console has no login: `hyoid users add` makes one")
    with running_node(settings) as running:
        destinations = [each.name for each in settings.destinations]
        details = {"version": version("hyoid"), "by": audit.account(), "destinations": destinations}
        audit.record_alone(store, "started", **details)
        yield store, running


def worker(
    config: ConfigOption = DEFAULT_CONFIG,
    gpu: Annotated[
        int | None, typer.Option(min=0, help="The GPU to use, as nvidia-smi numbers them.")
    ] = None,
) -> None:
    """Analyse studies for a node on several machines, until Ctrl-C or SIGTERM."""
    from node.base.logs import configure_logging
    from node.config.servers import needing_the_extra
    from node.config.settings import load_config
    from node.storage.store import Store

    settings = load_config(config)
    if settings.node.broker is None:
        raise HyoidError(
            "A worker needs node.ledger_url and node.broker_url. Without a broker, "
            "`hyoid serve` analyses studies itself."
        )
    with needing_the_extra("broker"):
        from node.service.worker import running_worker_service

    configure_logging(logging.INFO, settings.node.log_format)
    store = Store.open(settings.node)
    signalled = _catch_stop_signals()
    with running_worker_service(settings, store, gpu) as service:
        while not signalled:
            if fault := service.fault:
                raise HyoidError(f"{fault.rstrip('.')}. The worker has stopped; no study is lost.")
            time.sleep(0.2)
        log.info("stopping, once the current work is done")


def _catch_stop_signals() -> list[int]:
    """Gives a list that stays empty until Ctrl-C or SIGTERM."""
    signalled: list[int] = []
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda number, _: signalled.append(number))
    return signalled
