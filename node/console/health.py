"""What keeps a node from being alive, and from being ready."""

from collections.abc import Callable, Mapping

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from node.config.settings import Config
from node.storage.database.schema import Setting
from node.storage.store import Store

Parts = Callable[[], Mapping[str, bool]]
"""Whether each part of the running node is up."""

DOWN_IN_PASSING = ("models", "accepting")
"""While models load and while the node drains. A restart would only set it back."""


def stopped_parts(parts: Parts) -> list[str]:
    return [name for name in _down(parts) if name not in DOWN_IN_PASSING]


def not_ready(config: Config, store: Store, parts: Parts) -> list[str]:
    wrong = _down(parts)
    if not _database_answers(store):
        wrong.append("ledger")
    if free_bytes(store) <= reserve_bytes(config):
        wrong.append("disk")
    return wrong


def free_bytes(store: Store) -> int:
    """A folder that is gone has no room."""
    try:
        return store.free_bytes()
    except OSError:
        return 0


def reserve_bytes(config: Config) -> int:
    return config.limits.free_megabytes << 20


def _down(parts: Parts) -> list[str]:
    return [name for name, is_up in parts().items() if not is_up]


def _database_answers(store: Store) -> bool:
    try:
        with store.database.reading() as session:
            session.scalar(select(Setting.name).limit(1))
    except SQLAlchemyError:
        return False
    return True
