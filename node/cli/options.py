"""What several commands share."""

import re
from contextvars import ContextVar
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from node.admin.heartbeat import is_beating

if TYPE_CHECKING:
    from node.config.settings import Config
    from node.storage.store import Store

DEFAULT_CONFIG = Path("hyoid.toml")

ConfigOption = Annotated[Path, typer.Option("--config", help="The node's hyoid.toml.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

OPENED: "ContextVar[Store | None]" = ContextVar("opened", default=None)
"""The store that the current command has opened."""


def open_node(
    path: Path, must_exist: bool = False, only_to_read: bool = False
) -> "tuple[Config, Store]":
    """Loads the settings and opens the store. On a full or read-only disk, only writes fail."""
    from node.config.settings import load_config
    from node.storage.store import Store, Use, require_database

    config = load_config(path)
    if must_exist or only_to_read:
        require_database(config.node)
    OPENED.set(store := Store.open(config.node, use=Use.READING if only_to_read else Use.COMMAND))
    return config, store


def day(written: str) -> date:
    """Takes the year first only, as 03/04 is two different days."""
    try:
        parts = re.split(r"[-/.]", written.strip())
        return date.fromisoformat("-".join(each.zfill(2) for each in parts))
    except ValueError:
        raise typer.BadParameter("write a day that exists, year first, as 2026-03-01") from None


def day_option(name: str, what: str) -> Any:
    return typer.Option(name, parser=day, metavar="YYYY-MM-DD", help=what)


def when_it_is_done(store: "Store") -> str:
    """The sentence that ends a command which only queues work for the node."""
    if is_beating(store.folder):
        return "`hyoid status` shows the outcome."
    return "The node is not running, so this will be done when `hyoid serve` starts."


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """Never wraps or shortens a cell, so that a UID can be copied and a line searched for."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        print("  ".join(map(str.ljust, row, widths)).rstrip())
