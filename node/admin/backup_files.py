"""What backup and restore share: the manifest, and file copies that are read back."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, StringConstraints

from models.errors import HyoidError
from node.storage.database.failures import NoDatabaseError, is_out_of_room
from node.storage.durable import written_whole

MANIFEST = "backup.json"
DAMAGED_MANIFEST = "damaged.json"
"""The manifest's name in a damaged backup, so that no release or script mistakes it for good."""
BLOCK_BYTES = 2**20


def _inside(name: str) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError("it leads out of the backup")
    return name


class BackupManifest(BaseModel):
    """Describes a backup: its time, its key, its files and any damage that was found."""

    format: Literal[1] = 1
    taken_at: datetime
    key_id: Annotated[str, StringConstraints(pattern="^([0-9a-f]{2})+$")]
    files: dict[Annotated[str, AfterValidator(_inside)], str]
    """The SHA-256 of each file, by its path within the backup."""
    faults: list[str] = []


def copy_file(source: Path, target: Path) -> tuple[str, str | None]:
    """Copies and reads back. Gives the copy's SHA-256 and, if it is incomplete, the reason."""
    digest, fault = hashlib.sha256(), None

    def blocks() -> Iterator[bytes]:
        nonlocal fault
        try:
            with source.open("rb") as file:
                yield from iter(partial(file.read, BLOCK_BYTES), b"")
        except OSError as error:
            fault = f"{source} cannot be read: {error.strerror}"

    for folder in (target.parent.parent, target.parent):
        folder.mkdir(mode=0o700, exist_ok=True)
    with written_whole(target) as file:
        for block in blocks():
            digest.update(block)
            file.write(block)
    if sha256_of(target) != digest.hexdigest():
        raise HyoidError(f"{target} does not read back as it was written. Use another disk.")
    return digest.hexdigest(), fault


def sha256_of(path: Path) -> str:
    """Hashes what is on the disk and not the page cache. Empty if the file cannot be read."""
    try:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


@contextmanager
def explaining_full_disk(where: object, consequence: str) -> Iterator[None]:
    try:
        yield
    except (OSError, NoDatabaseError) as error:
        if not is_out_of_room(error):
            raise
        raise HyoidError(f"The disk of {where} is full, so {consequence}.") from error
