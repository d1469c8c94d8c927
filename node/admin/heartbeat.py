"""A file that a running node keeps touching, so that a health check needs no association."""

import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from node.config.settings import NodeSection

STALE_SECONDS = 20
FILE = "heartbeat"


def name_for(node: "NodeSection") -> str:
    """The heartbeat's file name. Machines that share a data folder each have their own."""
    return f"{FILE}-{socket.gethostname()}-{node.host}-{node.port}" if node.ledger_url else FILE


def beat(data_dir: Path, name: str = FILE) -> None:
    with suppress(OSError):  # a full disk is no reason to stop delivering
        (data_dir / name).touch()


def stop_beating(data_dir: Path, name: str) -> None:
    (data_dir / name).unlink(missing_ok=True)


def is_beating(data_dir: Path) -> bool:
    """Whether the node is running on any machine."""
    return any(map(_is_fresh, data_dir.glob(f"{FILE}*")))


def is_beating_here(node: "NodeSection") -> bool:
    return _is_fresh(node.data_dir / name_for(node))


def _is_fresh(path: Path) -> bool:
    try:
        return abs(time.time() - path.stat().st_mtime) < STALE_SECONDS
    except FileNotFoundError:
        return False
