"""Turns the errors of a database or a disk into a cause and a next step."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from models.errors import HyoidError

AFTER_DAMAGE = (
    "`hyoid backup` saves what is still sound. Then move the data folder away, and "
    "`hyoid restore` your last good backup."
)

# SQLite reports a quota that is used up as a failed write.
_SQLITE_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_WRITE")
_SQLITE_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_IOERR_READ", "SQLITE_IOERR_CORRUPTFS")
_SQLITE_BAD_CONTENT = ("SQLITE_ERROR", "SQLITE_TOOBIG", "")
"""A table or column is missing, or a value is too long or is not text."""
_POSTGRESQL_NO_ROOM, _POSTGRESQL_READ_ONLY = "53100", "25006"
_POSTGRESQL_DAMAGE = ("XX001", "XX002", "42P01", "42703", "58P01")
_DISK = (errno.EIO, errno.EROFS, errno.EACCES, errno.EPERM, errno.ESTALE, errno.EUCLEAN)


class NoDatabaseError(HyoidError):
    """The database cannot be used."""


class DamagedDatabaseError(NoDatabaseError):
    """It is corrupt, empty or missing."""

    def __init__(self, fault: str, remedy: str = AFTER_DAMAGE) -> None:
        super().__init__(fault, remedy)
        self.fault, self._remedy = fault, remedy

    def __str__(self) -> str:
        return f"{self.fault}. {self._remedy}"


class CannotWriteError(NoDatabaseError):
    """What is stored may still be read."""


class NoRoomError(CannotWriteError):
    pass


@contextmanager
def explaining(name: str = "") -> Iterator[None]:
    """Raises an error of the database as `explained` words it."""
    try:
        yield
    except (SQLAlchemyError, sqlite3.Error) as error:
        raise explained(error, name) from error


@contextmanager
def explaining_file(path: Path) -> Iterator[None]:
    """The same, for a database in SQLite."""
    try:
        yield
    except (SQLAlchemyError, sqlite3.Error) as error:
        raise explained(error, str(path), path.parent) from error
    except UnicodeDecodeError as error:  # sqlite3 raises it for an error that quotes the damage
        raise damaged(str(path), "it holds malformed text") from error


def explained(error: Exception, name: str = "", folder: Path | None = None) -> NoDatabaseError:
    """`folder` holds the database's file. SQLite alone does not say why it cannot open one."""
    original = error.orig if isinstance(error, DBAPIError) else error
    database, cause = f"The database {name}".strip(), cause_of(error)
    is_sqlite = isinstance(original, sqlite3.Error)
    code = getattr(original, "sqlite_errorname" if is_sqlite else "sqlstate", None) or ""
    is_shut = code.startswith(("SQLITE_CANTOPEN", "SQLITE_IOERR_SHM")) and folder is not None
    if (
        code.startswith("SQLITE_READONLY")
        or code == _POSTGRESQL_READ_ONLY
        or (is_shut and folder and not os.access(folder, os.W_OK))
    ):
        return CannotWriteError(
            f"{database} is read-only ({cause}). Let this user write to it, or move the node "
            "with `hyoid backup` and `hyoid restore`."
        )
    if code in (*_SQLITE_NO_ROOM, _POSTGRESQL_NO_ROOM) or (
        is_shut and folder and not os.statvfs(folder).f_favail
    ):
        return NoRoomError(
            f"{database} cannot be written: its disk is full, or is failing ({cause}). "
            "Make room there; `hyoid forget` deletes a study's images."
        )
    if code.startswith((*_SQLITE_DAMAGE, *_POSTGRESQL_DAMAGE)) or (
        is_sqlite and code in _SQLITE_BAD_CONTENT
    ):
        return damaged(name, cause)
    return NoDatabaseError(
        f"{database} cannot be used: {cause}. Check its disk or its server, and this user's "
        "rights there. Then try again, and run `hyoid verify`."
    )


def damaged(name: str, cause: str) -> DamagedDatabaseError:
    database = f"The database {name}".strip()
    return DamagedDatabaseError(f"{database} is damaged ({cause})")


def is_out_of_room(error: BaseException) -> bool:
    if isinstance(error, SQLAlchemyError | sqlite3.Error):
        error = explained(error)
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return isinstance(error, NoRoomError)


def is_of_the_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and (error.errno in _DISK or is_out_of_room(error))


def cause_of(error: Exception) -> str:
    """The first line. PostgreSQL goes on with hints, and with the values in a row."""
    if isinstance(error, SQLAlchemyError) and not isinstance(error, DBAPIError):
        return type(error).__name__  # its message may quote a value
    line = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
    return line.partition(" with text ")[0]  # sqlite3 quotes a value that is not UTF-8
