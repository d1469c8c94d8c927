"""A copy of the data folder, taken while the node runs. It is as encrypted, and holds no key."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

from sqlalchemy import delete

from models.bundle import require_free
from models.errors import HyoidError
from node.admin.backup_files import DAMAGED_MANIFEST, MANIFEST, BackupManifest, copy_file, sha256_of
from node.admin.verifying import faults_in_copy
from node.config.settings import NodeSection
from node.storage import audit
from node.storage.database import pairing
from node.storage.database.connection import FileDatabase
from node.storage.database.failures import (
    DamagedDatabaseError,
    NoDatabaseError,
    explaining,
    explaining_file,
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


@dataclass(frozen=True)
class Backup:
    folder: Path
    """Not the one that was asked for, if there are faults."""
    faults: list[str]
    is_audited: bool


def back_up(node: NodeSection, folder: Path) -> Backup:
    """`folder` appears only if all of the copy is sound. A damaged copy is kept beside it."""
    require_database(node)
    require_free(folder)
    folder = folder.resolve()
    if folder.is_relative_to(node.data_dir.resolve()):
        raise HyoidError(f"{folder} is inside the data folder. Choose a place on another disk.")
    with ExitStack() as stack:
        store = None
        with suppress(DamagedDatabaseError):  # the copy will show it
            store = Store.open(node, use=Use.READING)
            stack.callback(store.database.close)
        stack.enter_context(_naming_a_full_target(folder))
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
        try:  # the database first: the spool only grows, and a database catches up from it
            _copy_database(node, store, staged / DATABASE_FILE)
            manifest.files[DATABASE_FILE] = sha256_of(staged / DATABASE_FILE)
        except DamagedDatabaseError as error:
            manifest.faults.append(error.fault)
            for half_made in staged.glob(f"{DATABASE_FILE}*"):
                half_made.unlink()
            names += [name for name in DATABASE_FILES if (data / name).exists()]  # as they are
        segments = Spool(data / SPOOL_FOLDER, key).segment_sizes()
        names += [f"{SPOOL_FOLDER}/{name}" for name in segments]
        bundles = (data / MODELS_FOLDER).glob("*/*")
        names += [str(each.relative_to(data)) for each in bundles if each.is_file()]
        for name in names:
            manifest.files[name], fault = copy_file(data / name, staged / name)
            manifest.faults += filter(None, [fault])
    return manifest


def _copy_database(node: NodeSection, store: Store | None, target: Path) -> None:
    """Always as SQLite, so that any backup can be restored to either."""
    target.touch(mode=0o600)
    source = node.data_dir / DATABASE_FILE
    if node.database is None:
        with explaining_file(source):
            copy_database(source, target)
    else:
        store = store or Store.open(node, use=Use.READING)  # which says what is wrong with it
        with store.database.explaining(), closing(FileDatabase(target)) as file:
            file.become_a_copy_of(store.database)
            with file.writing() as session:
                session.execute(delete(Setting).filter_by(name=pairing.MARK))
    with explaining_file(source), closing(sqlite3.connect(target)) as copy:
        copy.execute("PRAGMA journal_mode = DELETE")  # so that reading it leaves no other file


@contextmanager
def _naming_a_full_target(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, NoDatabaseError) as error:
        if not is_out_of_room(error):
            raise
        raise HyoidError(
            f"The disk of {folder} is full, so no backup was made. Make room there, or choose "
            "another place."
        ) from error


def _beside(folder: Path) -> Path:
    endings = (".damaged" if number == 1 else f".damaged-{number}" for number in count(1))
    places = (folder.with_name(folder.name + ending) for ending in endings)
    return next(each for each in places if not each.exists())


def _audit(node: NodeSection, folder: Path) -> bool:
    """A disk that is full or read-only is a reason for a backup, and must not fail one."""
    with (
        suppress(NoDatabaseError),
        explaining(),
        closing((store := Store.open(node, use=Use.COMMAND)).database),
    ):
        audit.record_alone(store, "backed up", to=str(folder), by=audit.account())
        return True
    return False
