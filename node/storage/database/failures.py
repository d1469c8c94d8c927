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
    "Run `hyoid backup` to save what is undamaged. Then move the data folder away, and run "
    "`hyoid restore` with your last good backup."
)

# SQLite reports a quota that is used up as a failed write.
_SQLITE_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_WRITE")
_SQLITE_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_IOERR_READ", "SQLITE_IOERR_CORRUPTFS")
_SQLITE_BAD_CONTENT = ("SQLITE_ERROR", "SQLITE_TOOBIG", "")
"""A table or column is missing, or a value is too long or is not text."""
_POSTGRESQL_NO_ROOM, _POSTGRESQL_READ_ONLY = "53100", "25006"
_POSTGRESQL_DAMAGE = ("XX001", "XX002", "42P01", "42703", "58P01")
_DAMAGE = _SQLITE_DAMAGE + _POSTGRESQL_DAMAGE
_DISK = (errno.EIO, errno.EROFS, errno.EACCES, errno.EPERM, errno.ESTALE, errno.EUCLEAN)


class NoDatabaseError(HyoidError):
    """The database cannot be used."""


class DamagedDatabaseError(NoDatabaseError):
    """The database is corrupt, empty or missing."""

    def __init__(self, fault: str, remedy: str = AFTER_DAMAGE) -> None:
        super().__init__(fault, remedy)
        self.fault, self._remedy = fault, remedy

    def __str__(self) -> str:
        return f"{self.fault}. {self._remedy}"


class CannotWriteError(NoDatabaseError):
    """The database cannot be written to, but it may still be read."""


class NoRoomError(CannotWriteError):
    """The database's disk is full."""


@contextmanager
def explaining(where: Path | str = "") -> Iterator[None]:
    """Raises a database error as `explained` words it. `where` is SQLite's file, or a name."""
    try:
        yield
    except (SQLAlchemyError, sqlite3.Error) as error:
        raise explained(error, where) from error
    except UnicodeDecodeError as error:  # sqlite3 raises it for an error that quotes the damage
        if isinstance(where, Path):
            raise damaged(str(where), "it holds malformed text") from error
        raise


def explained(error: Exception, where: Path | str = "") -> NoDatabaseError:
    """Classifies a database error, and gives it a cause and a next step."""
    original = error.orig if isinstance(error, DBAPIError) else error
    database, cause = f"The database {where}".strip(), cause_of(error)
    is_sqlite = isinstance(original, sqlite3.Error)
    code = getattr(original, "sqlite_errorname" if is_sqlite else "sqlstate", None) or ""
    is_read_only = code.startswith(("SQLITE_READONLY", _POSTGRESQL_READ_ONLY))
    is_full = code in (*_SQLITE_NO_ROOM, _POSTGRESQL_NO_ROOM)
    if code.startswith(("SQLITE_CANTOPEN", "SQLITE_IOERR_SHM")) and isinstance(where, Path):
        # SQLite does not say why it cannot open a file, so its folder is examined.
        is_read_only = not os.access(where.parent, os.W_OK)
        is_full = is_full or (not is_read_only and not os.statvfs(where.parent).f_favail)
    if is_read_only:
        return CannotWriteError(
            f"{database} is read-only ({cause}). Let this user write to it, or move the node "
            "with `hyoid backup` and `hyoid restore`."
        )
    if is_full:
        return NoRoomError(
            f"{database} cannot be written: its disk is full, or is failing ({cause}). "
            "Make room there; `hyoid forget` deletes a study's images."
        )
    if code.startswith(_DAMAGE) or (is_sqlite and code in _SQLITE_BAD_CONTENT):
        return damaged(str(where), cause)
    return NoDatabaseError(
        f"{database} cannot be used: {cause}. Check its disk or its server, and this user's "
        "rights there. Then try again, and run `hyoid verify`."
    )


def damaged(name: str, cause: str) -> DamagedDatabaseError:
    database = f"The database {name}".strip()
    return DamagedDatabaseError(f"{database} is damaged ({cause})")


def lost(name: str, how: str) -> DamagedDatabaseError:
    """The error for a database that is missing, empty or new in a folder that has been used."""
    return DamagedDatabaseError(
        f"The database {name} {how}, though this node has been used",
        f"{AFTER_DAMAGE} With no backup, `hyoid serve` lists the studies again from their images.",
    )


def is_out_of_room(error: BaseException) -> bool:
    if isinstance(error, SQLAlchemyError | sqlite3.Error):
        error = explained(error)
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return isinstance(error, NoRoomError)


def is_of_the_disk(error: BaseException) -> bool:
    """Whether the error comes from a disk that is full, failing or not writable."""
    return isinstance(error, OSError) and (error.errno in _DISK or is_out_of_room(error))


def cause_of(error: Exception) -> str:
    """The first line of the driver's message. Later lines may quote the values in a row."""
    if isinstance(error, SQLAlchemyError) and not isinstance(error, DBAPIError):
        return type(error).__name__  # its message may quote a value
    line = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
    return line.partition(" with text ")[0]  # sqlite3 quotes a value that is not UTF-8
