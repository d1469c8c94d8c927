"""Decides what /healthz and /readyz answer."""

from collections.abc import Callable, Mapping

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from node.config.settings import Config
from node.storage.database.schema import Setting
from node.storage.store import Store

Parts = Callable[[], Mapping[str, bool]]
"""Whether each part of the running node is up."""

TEMPORARILY_DOWN = ("models", "accepting")
"""These are down while models load and while the node drains. A restart would not help."""


def stopped_parts(parts: Parts) -> list[str]:
    """The parts that only a restart will bring back."""
    return [name for name, is_up in parts().items() if not is_up and name not in TEMPORARILY_DOWN]


def not_ready(config: Config, store: Store, parts: Parts) -> list[str]:
    """The names of all that keeps the node from taking studies now."""
    wrong = [name for name, is_up in parts().items() if not is_up]
    try:
        with store.database.reading() as session:
            session.scalar(select(Setting.name).limit(1))
    except SQLAlchemyError:
        wrong.append("ledger")
    if free_bytes(store) <= reserve_bytes(config):
        wrong.append("disk")
    return wrong


def free_bytes(store: Store) -> int:
    """The free space in the data folder, or 0 if the folder is gone."""
    try:
        return store.free_bytes()
    except OSError:
        return 0


def reserve_bytes(config: Config) -> int:
    return config.limits.free_megabytes << 20
