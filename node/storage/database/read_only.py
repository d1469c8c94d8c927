"""Reads an SQLite database without writing to it, which also works on a full or read-only disk."""

import os
import sqlite3
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path

from sqlalchemy import Engine, QueuePool, StaticPool, create_engine, event
from sqlalchemy.orm import Session

from node.storage.database.connection import WAIT_SECONDS, SqliteDatabase, require_content
from node.storage.database.failures import CannotWriteError

IN_MEMORY_KIB = 2**18
"""The memory for migrating a copy of the database. The rest goes to a temporary file."""


class ReadOnlyDatabase(SqliteDatabase):
    """An SQLite database that is never written to."""

    def __init__(self, path: Path, refusal: CannotWriteError | None = None) -> None:
        """`refusal` is raised at any attempt to write."""
        self._path = path
        self._refusal = refusal or CannotWriteError(f"{path} is open only to be read.")
        engine = _engine(creator=partial(connect, path), poolclass=QueuePool)
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        super().__init__(engine, path, may_begin=False)

    def writing(self) -> AbstractContextManager[Session]:  # type: ignore[override]
        raise self._refusal

    def holding_still(self) -> AbstractContextManager[Session]:
        return self.reading()

    def _migrate(self) -> None:
        """Migrates a private copy, so that the release that wrote the file can still open it."""
        copy = sqlite3.connect("", check_same_thread=False)
        copy.execute(f"PRAGMA cache_size = -{IN_MEMORY_KIB}")
        with closing(connect(self._path)) as original:
            original.backup(copy)
        self.close()
        self.engine = self._reader = _engine(creator=lambda: copy, poolclass=StaticPool)
        super()._migrate()


def connect(path: Path) -> sqlite3.Connection:
    """Opens the file so that every committed row is seen, even one left in the write-ahead log.

    SQLite indexes that log in a third file, which it may be unable to make or to enlarge.
    """
    require_content(path)
    log = path.with_name(f"{path.name}-wal")
    for options in ("", "&readonly_shm=1"):  # the second keeps the index in memory
        try:
            return _connect(path, options)
        except sqlite3.OperationalError as error:
            refusal = error
            if not error.sqlite_errorname.startswith(
                ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_IOERR_SHM", "SQLITE_FULL")
            ):
                raise
    # Nothing that shares the index has the database open, so no lock is needed.
    if not log.exists() or not log.stat().st_size:
        return _connect(path, "&immutable=1")  # this would ignore a log
    if os.access(path.parent, os.W_OK):  # without locks, closing could delete a new writer's log
        raise refusal
    return _connect(path, "&vfs=unix-none", "PRAGMA locking_mode = EXCLUSIVE")


def copy_database(path: Path, target: Path) -> None:
    """Copies a consistent snapshot, even while the node writes."""
    with closing(connect(path)) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)


def _connect(path: Path, options: str, *pragmas: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode=ro{options}",
        WAIT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )
    try:
        for pragma in (*pragmas, "PRAGMA schema_version"):  # the last opens the log
            connection.execute(pragma).fetchall()
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _engine(**options: object) -> Engine:
    return create_engine("sqlite://", hide_parameters=True, **options)
