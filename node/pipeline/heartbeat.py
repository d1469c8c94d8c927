"""Lets a supervisor ask whether the node is running, without a DICOM association."""

import time
from contextlib import suppress
from pathlib import Path

STALE_SECONDS = 20


def beat(data_dir: Path) -> None:
    with suppress(OSError):  # a full disk is no reason to stop delivering
        (data_dir / "heartbeat").touch()


def stop_beating(data_dir: Path) -> None:
    (data_dir / "heartbeat").unlink(missing_ok=True)


def is_beating(data_dir: Path) -> bool:
    try:
        return time.time() - (data_dir / "heartbeat").stat().st_mtime < STALE_SECONDS
    except FileNotFoundError:
        return False
