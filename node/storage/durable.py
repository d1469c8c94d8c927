"""Writes files so that they survive a power cut."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def written_whole(path: Path, replace: bool = True) -> Iterator[BinaryIO]:
    """Gives a private file to write. It appears at `path` complete and synced, or not at all."""
    staged = path.with_name(f"{path.name}.new")
    try:
        staged.unlink(missing_ok=True)  # a file left by a crash would keep its permissions
        with open(staged, "xb", opener=partial(os.open, mode=0o600)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if replace:
            with suppress(FileNotFoundError, PermissionError):  # if root runs this, keep the owner
                os.chown(staged, path.stat().st_uid, path.stat().st_gid)
            staged.replace(path)
        else:
            path.hardlink_to(staged)
    finally:
        staged.unlink(missing_ok=True)
    sync_folder(path.parent)
