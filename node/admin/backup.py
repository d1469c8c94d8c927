"""Copies the data folder while the node runs. The copy is still encrypted, and holds no key."""

import hashlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, StringConstraints
from sqlalchemy import delete

from models.bundle import require_free
from models.errors import HyoidError
from node.admin.verifying import faults_in_copy
from node.config.settings import NodeSection
from node.storage import audit
from node.storage.database import pairing
from node.storage.database.connection import FileDatabase
from node.storage.database.failures import (
    DamagedDatabaseError,
    NoDatabaseError,
    explaining,
    is_out_of_room,
)
from node.storage.database.pairing import DATABASE_FILE
from node.storage.database.read_only import copy_database
from node.storage.database.schema import Setting
from node.storage.durable import sync_folder, written_whole
from node.storage.keys import SiteKey
from node.storage.spool import Spool
from node.storage.store import (
    MODELS_FOLDER,
    SPOOL_FOLDER,
    Lock,
    Store,
    Use,
    locked,
    require_database,
)

DATABASE_FILES = (DATABASE_FILE, f"{DATABASE_FILE}-wal")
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


@dataclass(frozen=True)
class Backup:
    """The outcome of a backup."""

    folder: Path
    """If there are faults, this is a `.damaged` folder beside the one that was asked for."""
    faults: list[str]
    is_audited: bool


def back_up(node: NodeSection, folder: Path) -> Backup:
    """Makes `folder` only if the whole copy is undamaged. A damaged copy is kept beside it."""
    require_database(node)
    require_free(folder)
    folder = folder.resolve()
    if folder.is_relative_to(node.data_dir.resolve()):
        raise HyoidError(f"{folder} is inside the data folder. Choose a place on another disk.")
    with ExitStack() as stack:
        store = None
        with suppress(DamagedDatabaseError):  # verifying the copy reports this
            store = Store.open(node, use=Use.READING)
            stack.callback(store.database.close)
        consequence = "no backup was made. Make room there, or choose another place"
        stack.enter_context(explaining_full_disk(folder, consequence))
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder.parent)
        (staged := Path(stack.enter_context(scratch), "backup")).mkdir(mode=0o700)
        manifest = _copy_all(node, store, staged)
        found = faults_in_copy(staged, node.keys_dir, shown_as=node.data_dir)
        manifest.faults = list(dict.fromkeys([*manifest.faults, *found]))
        name = DAMAGED_MANIFEST if manifest.faults else MANIFEST
        with written_whole(staged / name) as file:
            file.write(manifest.model_dump_json(indent=1).encode())
        staged.replace(folder := _beside(folder) if manifest.faults else folder)
    sync_folder(folder.parent)
    return Backup(folder, manifest.faults, not manifest.faults and _audit(node, folder))


def _copy_all(node: NodeSection, store: Store | None, staged: Path) -> BackupManifest:
    data, key = node.data_dir, SiteKey.read(node.keys_dir)
    with locked(data, Lock.SPOOL, store.shared if store else None):
        manifest = BackupManifest(
            taken_at=datetime.now().astimezone(), key_id=key.id.hex(), files={}
        )
        names = []
        try:  # the database is copied first, because it can catch up from a newer spool
            _copy_database(node, store, staged / DATABASE_FILE)
            manifest.files[DATABASE_FILE] = sha256_of(staged / DATABASE_FILE)
        except DamagedDatabaseError as error:
            manifest.faults.append(error.fault)
            for half_made in staged.glob(f"{DATABASE_FILE}*"):
                half_made.unlink()
            names += [name for name in DATABASE_FILES if (data / name).exists()]  # unchanged
        segments = Spool(data / SPOOL_FOLDER, key).segment_sizes()
        names += [f"{SPOOL_FOLDER}/{name}" for name in segments]
        bundles = (data / MODELS_FOLDER).glob("*/*")
        names += [str(each.relative_to(data)) for each in bundles if each.is_file()]
        for name in names:
            manifest.files[name], fault = copy_file(data / name, staged / name)
            if fault:
                manifest.faults.append(fault)
    return manifest


def _copy_database(node: NodeSection, store: Store | None, target: Path) -> None:
    """The copy is always SQLite, so that any backup can be restored to either database."""
    target.touch(mode=0o600)
    source = node.data_dir / DATABASE_FILE
    if node.database is None:
        with explaining(source):
            copy_database(source, target)
    else:
        store = store or Store.open(node, use=Use.READING)  # this raises the damage again
        with store.database.explaining(), closing(FileDatabase(target)) as file:
            file.become_a_copy_of(store.database)
            with file.writing() as session:
                session.execute(delete(Setting).filter_by(name=pairing.MARK))
    with explaining(source), closing(sqlite3.connect(target)) as copy:
        copy.execute("PRAGMA journal_mode = DELETE")  # so that reading it leaves no other file


def _beside(folder: Path) -> Path:
    endings = (".damaged" if number == 1 else f".damaged-{number}" for number in count(1))
    places = (folder.with_name(folder.name + ending) for ending in endings)
    return next(each for each in places if not each.exists())


def _audit(node: NodeSection, folder: Path) -> bool:
    """Records the backup if it can. A full or read-only disk must not make a backup fail."""
    with (
        suppress(NoDatabaseError),
        explaining(),
        closing((store := Store.open(node, use=Use.COMMAND)).database),
    ):
        audit.record_alone(store, "backed up", to=str(folder), by=audit.account())
        return True
    return False
