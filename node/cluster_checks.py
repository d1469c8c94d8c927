"""What `hyoid check` tests of a node of several machines."""

from collections.abc import Callable, Iterator
from functools import partial

from models.errors import HyoidError
from node.config import NodeSection
from node.servers import needing_the_extra
from node.storage.presence import Part, how_many
from node.storage.store import Store

NO_WORKER = "No worker is running, so no study is analysed. Start `hyoid worker`."


def cluster_checks(node: NodeSection, store: Store) -> Iterator[tuple[str, Callable[[], str]]]:
    if node.ledger:
        yield "ledger", partial(_ledger, store)
    if node.broker:
        yield "broker", partial(_broker, node)
        yield "workers", partial(_workers, store)


def lacks_workers(node: NodeSection, store: Store) -> bool:
    return node.broker is not None and not how_many(store, Part.WORKER)


def _ledger(store: Store) -> str:
    assert store.shared is not None
    store.shared.require_the_same_time()
    serving = how_many(store, Part.SERVE)
    return f"{store.ledger.name} answers, and its clock agrees; {serving} running `hyoid serve`"


def _broker(node: NodeSection) -> str:
    with needing_the_extra("broker"):
        from node.pipeline.broker import listening_workers

    try:
        return f"{node.broker} answers; {listening_workers(node)} listening for jobs"
    except HyoidError as error:
        raise HyoidError(f"{error}; check node.broker_url, and that RabbitMQ runs") from None


def _workers(store: Store) -> str:
    if not (running := how_many(store, Part.WORKER)):
        raise HyoidError(NO_WORKER)
    return f"{running} running"
