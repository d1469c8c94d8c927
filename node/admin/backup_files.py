"""What a backup and a restore share: the list of a backup's files, and a copy that is checked."""

import hashlib
import os
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, StringConstraints

from models.errors import HyoidError
from node.storage.durable import written_whole

MANIFEST = "backup.json"
DAMAGED_MANIFEST = "damaged.json"
"""In its place, so that no release and no script takes that copy for a good one."""
BLOCK_BYTES = 2**20


def _inside(name: str) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError("it leads out of the backup")
    return name


class BackupManifest(BaseModel):
    format: Literal[1] = 1
    taken_at: datetime
    key_id: Annotated[str, StringConstraints(pattern="^([0-9a-f]{2})+$")]
    files: dict[Annotated[str, AfterValidator(_inside)], str]
    """The SHA-256 of each."""
    faults: list[str] = []


def copy_file(source: Path, target: Path) -> tuple[str, str | None]:
    """Gives the SHA-256 of what was copied and, if that is not all of the source, the reason."""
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
    """Of what is on the disk, rather than in the page cache. Empty if it cannot be read."""
    try:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
