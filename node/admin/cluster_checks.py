"""The checks of `hyoid check` for a node that runs on several machines."""

from collections.abc import Callable, Iterator
from functools import partial

from models.errors import HyoidError
from node.config.servers import needing_the_extra
from node.config.settings import NodeSection
from node.storage.leader_election import RunningProcess, how_many
from node.storage.store import Store

NO_WORKER = "No worker is running, so no study is analysed. Start `hyoid worker`."
NONE_TAKEN = "Studies are ready, but no worker takes them. Run `hyoid check`."
OVERDUE_SECONDS = 15


def cluster_checks(node: NodeSection, store: Store) -> Iterator[tuple[str, Callable[[], str]]]:
    if node.database:
        yield "ledger", partial(_database, store)
    if node.broker:
        yield "broker", partial(_broker, node)
        yield "workers", partial(_workers, node, store)


def workers_notice(node: NodeSection, store: Store, is_analysing: bool) -> str | None:
    """A warning for `hyoid status`. It asks only the database, as the broker may be down."""
    if node.broker is None:
        return None
    if not how_many(store, RunningProcess.WORKER):
        return NO_WORKER
    from node.storage.queues import jobs

    is_overdue = jobs.ready(store, node.quiet_seconds + OVERDUE_SECONDS, 1)
    return NONE_TAKEN if is_overdue and not is_analysing else None


def _database(store: Store) -> str:
    assert store.shared is not None
    store.shared.require_the_same_time()
    serving = how_many(store, RunningProcess.SERVE)
    return f"{store.database.name} answers, and its clock agrees; {serving} running `hyoid serve`"


def _listening(node: NodeSection) -> int:
    with needing_the_extra("broker"):
        from node.jobs.broker import listening_workers

    return listening_workers(node)


def _broker(node: NodeSection) -> str:
    try:
        _listening(node)
    except HyoidError as error:
        raise HyoidError(
            f"{error}; check node.broker_url, its password, and that RabbitMQ is running"
        ) from None
    return f"{node.broker} answers"


def _workers(node: NodeSection, store: Store) -> str:
    if not (running := how_many(store, RunningProcess.WORKER)):
        raise HyoidError(NO_WORKER)
    try:
        listening = _listening(node)
    except HyoidError:  # the broker's own check gives the cause
        return f"{running} running"
    if not listening:
        raise HyoidError(
            f"{running} running, but none listens for jobs. Unless they are still loading their "
            "models, they cannot reach this broker: see their logs."
        )
    return f"{running} running, {listening} listening for jobs"
