"""A node's data folder, opened with its key."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.config.settings import NodeSection
from node.storage import clock
from node.storage.database import pairing
from node.storage.database.connection import Database, FileDatabase
from node.storage.database.failures import CannotWriteError, NoRoomError, damaged, lost
from node.storage.database.pairing import DATABASE_FILE
from node.storage.database.read_only import ReadOnlyDatabase
from node.storage.database.reserve import Reserve
from node.storage.database.schema import Setting
from node.storage.keys import KEY_FILE, SiteKey
from node.storage.spool import Spool

if TYPE_CHECKING:
    from node.storage.database.postgresql import PostgresDatabase

SPOOL_FOLDER = "spool"
MODELS_FOLDER = "models"
RESTORING_FOLDER = "restoring"
"""This folder exists from the start of a restore until the restore has succeeded."""
KEY_ID = "key_id"
DATABASE_LOST = "ledger_lost"
"""A setting that exists from when a lost database is noticed until the spool is indexed again."""


class BusyError(HyoidError):
    """Another process holds the lock that is needed."""


class Lock(Enum):
    """The locks on a data folder. Each value is the message for a process that cannot get it."""

    SERVE = "Another `hyoid serve`, a worker or a key rotation is using {}. Stop it first."
    SPOOL = "A backup, a check or a deletion is under way in {}. Try again when it is done."
    """Held while segments are deleted, and by any command that needs them all to stay."""


class Use(Enum):
    """How a store is opened."""

    NODE = auto()
    """For serving. It must be writable, and a lost database is replaced by a new one."""
    COMMAND = auto()
    """For a command. It also opens on a full or read-only disk, where only writes fail."""
    READING = auto()
    """For backup and verification. Nothing is changed."""


@dataclass(frozen=True)
class Store:
    """The key, database and spool of one data folder."""

    folder: Path
    key: SiteKey
    database: Database
    spool: Spool
    shared: "PostgresDatabase | None" = None
    """The same object as `database` if that is in PostgreSQL, where other machines may use it."""

    @classmethod
    def open(
        cls,
        node: NodeSection,
        sync_each_commit: bool = True,
        may_begin: bool = False,
        *,
        use: Use = Use.NODE,
    ) -> "Store":
        """Tables are made in PostgreSQL only with `may_begin`, and in SQLite for a new folder."""
        folder, key = node.data_dir, SiteKey.read(node.keys_dir)
        if (folder / RESTORING_FOLDER).exists():
            raise HyoidError(
                f"A restore into {folder} has not finished. Run `hyoid restore` again. "
                "To start with no data instead, delete that folder."
            )
        shared = pairing.shared_database(node, may_begin)
        spool = Spool(folder / SPOOL_FOLDER, key)
        if not shared and not _has_content(folder / DATABASE_FILE):
            _require_key(node, key, spool.key_ids())
        if use != Use.READING:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

        def opened(must_write: bool) -> "Store":
            database = shared or _file_database(folder, sync_each_commit, use, must_write)
            store = cls(folder, key, database, spool, shared)
            try:
                with database.explaining():
                    store._begin(node, use, must_write, pairs=bool(shared and may_begin))
            except HyoidError:
                database.close()
                raise
            return store

        while True:
            try:
                return opened(must_write=True)
            except CannotWriteError as error:
                if isinstance(error, NoRoomError) and Reserve(folder).give_a_piece():
                    continue
                if use == Use.NODE:
                    raise
                return opened(must_write=False)

    def _begin(self, node: NodeSection, use: Use, writes: bool, pairs: bool) -> None:
        if use == Use.READING or not writes:
            with self.database.reading() as session:
                self._is_lost(session, node, use)
            return
        with self.database.writing() as session:
            if self._is_lost(session, node, use):
                session.merge(Setting(name=DATABASE_LOST, value=str(time.time())))
            session.merge(Setting(name=KEY_ID, value=self.key.id.hex()))
            clock.beat(session)
            if pairs:
                pairing.pair(session, self.folder)
        # The spool folder is made last, because it is the sign that a database has existed.
        (self.folder / SPOOL_FOLDER).mkdir(mode=0o700, exist_ok=True)
        self.database.refill_reserve()

    def _is_lost(self, session: Session, node: NodeSection, use: Use) -> bool:
        """Raises an error if the key is wrong, or if a command finds the database lost."""
        known = session.get(Setting, KEY_ID)
        try:
            # A lost database is rebuilt from the spool, so the spool then says which key is right.
            used = {bytes.fromhex(known.value)} if known else self.spool.key_ids()
        except (TypeError, ValueError):
            raise damaged(self.database.name, "it does not say which key it has") from None
        _require_key(node, self.key, used)
        is_lost = bool(used and not known) or session.get(Setting, DATABASE_LOST) is not None
        if is_lost and use != Use.NODE:
            raise lost(self.database.name, "is new")
        return is_lost

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def patient_digest(self, patient_id: str) -> str:
        return self.key.digest(patient_id.encode(), "patient")

    def alone(self, lock: Lock) -> AbstractContextManager[None]:
        """Holds the lock for the block. Raises BusyError if another process has it."""
        return locked(self.folder, lock, self.shared)


def _file_database(folder: Path, sync_each_commit: bool, use: Use, must_write: bool) -> Database:
    path = folder / DATABASE_FILE
    if use == Use.READING:
        return ReadOnlyDatabase(path)
    may_begin = use == Use.NODE or not (folder / SPOOL_FOLDER).exists()
    try:
        return FileDatabase(path, sync_each_commit, may_begin)
    except CannotWriteError as refusal:
        if must_write or not _has_content(path):
            raise
        return ReadOnlyDatabase(path, refusal)


def _require_key(node: NodeSection, key: SiteKey, used: set[bytes]) -> None:
    if used and not any(map(key.has, used)):
        raise HyoidError(
            f"{node.keys_dir / KEY_FILE} is not the key of the data in {node.data_dir}, "
            "or is from before a key rotation. Restore the latest key of this node."
        )


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


@contextmanager
def locked(folder: Path, lock: Lock, shared: "PostgresDatabase | None" = None) -> Iterator[None]:
    """Holds a lock until the block or the process ends.

    Several machines lock in PostgreSQL, because `flock` may not work across a network file system.
    """
    if shared:
        with shared.own_session() as session:
            if not shared.takes(session, lock.name):
                raise BusyError(lock.value.format(folder))
            yield
            if not shared.lets_go(session):
                raise BusyError(f"The connection to {shared.name} was lost. Run this again.")
        return
    with ExitStack() as stack:
        path = folder / f"{lock.name.lower()}.lock"
        if (descriptor := _lock_file(path, is_needed=lock == Lock.SERVE)) is not None:
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BusyError(lock.value.format(folder)) from None
        yield


def _lock_file(path: Path, is_needed: bool) -> int | None:
    """None if the file is missing on a full or read-only disk, where nobody can be holding it."""
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    except OSError:
        if path.exists():
            return os.open(path, os.O_RDONLY)
        if is_needed:
            raise
        return None


def has_database(node: NodeSection) -> bool:
    """Always true for PostgreSQL, which is checked when it is opened."""
    return bool(node.database) or any(
        _has_content(node.data_dir / name) for name in (DATABASE_FILE, pairing.MARK_FILE)
    )


def require_database(node: NodeSection) -> None:
    """Stops a command from making a new, empty database and reporting on that."""
    traces = (SPOOL_FOLDER, RESTORING_FOLDER)  # for these, `Store.open` has a better message
    if not (has_database(node) or any((node.data_dir / name).exists() for name in traces)):
        raise HyoidError(
            f"{node.data_dir} holds no database. Check node.data_dir, or run `hyoid restore`."
        )


def create_key_if_new(node: NodeSection) -> bool:
    """Makes a key only if there is no data, so that a lost key is noticed and not replaced."""
    traces = (node.keys_dir / KEY_FILE, node.data_dir / DATABASE_FILE, node.data_dir / SPOOL_FOLDER)
    if any(path.exists() for path in traces):
        return False
    pairing.shared_database(node, may_begin=True)  # refuses a machine that is joining others
    SiteKey.create(node.keys_dir)
    return True
