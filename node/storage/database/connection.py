"""Opens the ledger and brings it up to date. Its writers take turns; a reader has a snapshot."""

import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, insert, inspect, select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.storage.database.failures import (
    AFTER_DAMAGE,
    DamagedDatabaseError,
    damaged,
    explaining,
    explaining_file,
    is_out_of_room,
)
from node.storage.database.reserve import Reserve
from node.storage.database.schema import Base

REVISION = "8"
"""Of the last migration."""
WAIT_SECONDS = 60
"""For a writer's turn."""

_DATES, _YEAR_9999 = ("last_arrival_at", "created_at", "installed_at"), 253_370_764_800
_MIGRATING = threading.Lock()  # Alembic keeps its state in module globals
_PROVISO: ContextVar[Callable[[], None] | None] = ContextVar("proviso", default=None)


class Database(ABC):
    def __init__(self, engine: Engine, name: str, may_begin: bool = True) -> None:
        self.engine, self.name = engine, name
        self._reader: Engine = engine.execution_options(reads_only=True)
        # SQLite makes writers sleep and try again, and can starve one of many.
        self._turn = threading.RLock()
        try:
            with self.explaining():
                if (revision := self._revision()) is None and not may_begin:
                    raise lost(name, "is empty")
                if revision != REVISION:
                    self._migrate()
        except HyoidError:
            self.close()
            raise

    def explaining(self) -> AbstractContextManager[None]:
        """Raises an error of this database as one that can be shown."""
        return explaining(self.name)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            if proviso := _PROVISO.get():
                session.connection()  # waits for its turn
                proviso()
            yield session

    def holding_still(self) -> AbstractContextManager[Session]:
        """To read while nobody else writes. It needs no room on the disk."""
        return self.writing()

    def reading(self) -> Session:
        return Session(self._reader)

    def close(self) -> None:
        self.engine.dispose()

    def damage(self) -> str | None:
        """To the database's own structure, where it can tell."""
        return None

    @abstractmethod
    def drop_what_was_overwritten(self) -> None: ...

    def refill_reserve(self) -> None:
        """Sets room aside again for a full disk, where the database is a file."""
        return None

    def become_a_copy_of(self, source: "Database") -> None:
        """Whole or not at all, and as the source was at one moment."""
        with source.reading() as old, self.writing() as new:
            for table in reversed(Base.metadata.sorted_tables):
                new.execute(table.delete())
            for table in Base.metadata.sorted_tables:
                in_order = select(table).order_by(*table.primary_key)
                for rows in old.execute(in_order.execution_options(yield_per=200)).partitions():
                    new.execute(insert(table), [row._asdict() for row in rows])
            self._after_copying(new)

    def _after_copying(self, session: Session) -> None:
        return None

    def _revision(self) -> str | None:
        with self._reader.connect() as connection:
            if not inspect(connection).has_table("alembic_version"):
                return None
            revision = str(connection.scalar(text("SELECT version_num FROM alembic_version")))
        if not revision.isdecimal():
            raise damaged(self.name, "it does not say which revision it is")
        return revision

    def _migrate(self) -> None:
        # Imported only now: they take a tenth of a second, which every command would wait for.
        from alembic import command
        from alembic.config import Config as AlembicConfig
        from alembic.util import CommandError

        settings = AlembicConfig()
        folder = str(Path(__file__).with_name("migrations"))
        settings.set_main_option("script_location", folder.replace("%", "%%"))
        with _MIGRATING, self.engine.begin() as connection:
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, REVISION)
            except CommandError as error:
                raise HyoidError(
                    f"{self.name} is from a newer Hyoid ({error}): upgrade Hyoid."
                ) from error


class SqliteDatabase(Database):
    def __init__(self, engine: Engine, path: Path, may_begin: bool) -> None:
        self._path = path
        super().__init__(engine, str(path), may_begin)

    def explaining(self) -> AbstractContextManager[None]:
        return explaining_file(self._path)

    def damage(self) -> str | None:
        with self.reading() as session:
            if (verdict := session.scalar(text("PRAGMA integrity_check(1)"))) != "ok":
                return " ".join(str(verdict).split())
            if table := session.scalar(text("PRAGMA foreign_key_check")):
                return f"a row of {table} refers to one that is missing"
            return next(_impossible_values(session), None)

    def drop_what_was_overwritten(self) -> None:
        self._checkpoint("TRUNCATE")

    def _checkpoint(self, mode: str) -> None:
        with closing(self.engine.raw_connection()) as connection:
            connection.cursor().execute(f"PRAGMA wal_checkpoint({mode})")


class FileDatabase(SqliteDatabase):
    """It draws on a reserve beside its file when the disk is full."""

    def __init__(self, path: Path, sync_each_commit: bool = True, may_begin: bool = True) -> None:
        """The listener can do without `sync_each_commit`: the spool restores what it writes."""
        if not may_begin:
            require_content(path)
        self._reserve = Reserve(path.parent)
        url = URL.create("sqlite", database=str(path))
        engine = create_engine(
            url, connect_args={"timeout": WAIT_SECONDS}, hide_parameters=True, max_overflow=-1
        )

        @event.listens_for(engine, "connect")
        def configure(connection: sqlite3.Connection, _: object) -> None:
            connection.isolation_level = None  # so that `begin` below decides
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(f"PRAGMA synchronous = {'FULL' if sync_each_commit else 'NORMAL'}")
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA secure_delete = ON")
            # In KiB. Each connection has its own, and drops it whenever another writes.
            connection.execute("PRAGMA cache_size = -256")

        @event.listens_for(engine, "begin")
        def begin(connection: Connection) -> None:
            # A writer that begins as a reader fails at once if another process writes meanwhile.
            reads_only = connection.get_execution_options().get("reads_only")
            connection.exec_driver_sql("BEGIN" if reads_only else "BEGIN IMMEDIATE")

        super().__init__(engine, path, may_begin)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        is_short = self._reserve.make_room()
        try:
            with super().writing() as session:
                yield session
        except DBAPIError as error:
            if is_out_of_room(error):  # so that the next attempt may succeed
                is_short = True
                self._reserve.give_a_piece()
            raise
        finally:
            if is_short:  # the log is then written again from its start, and does not grow
                with suppress(sqlite3.Error, DBAPIError):
                    self._checkpoint("PASSIVE")

    def refill_reserve(self) -> None:
        self._reserve.refill()


def _impossible_values(session: Session) -> Iterator[str]:
    """SQLite has no checksums, and does not hold a value to its column's type."""
    for table in Base.metadata.sorted_tables:
        columns = [each for each in table.columns if each.type.python_type is not bytes]
        kinds = [(each.name, each.type.python_type) for each in columns]
        for row in session.execute(select(*columns).execution_options(yield_per=1000)):
            for (name, kind), value in zip(kinds, row, strict=True):
                is_possible = value is None or isinstance(value, kind)
                if not is_possible or (name in _DATES and not 0 <= value < _YEAR_9999):
                    yield f"{table.name}.{name} holds a value that it cannot have"


def require_content(path: Path) -> None:
    """SQLite takes a file of up to one byte for a new database, and deletes its log."""
    if not path.exists():
        raise lost(str(path), "is missing")
    if path.stat().st_size <= 1:
        raise lost(str(path), "is empty")


def lost(name: str, how: str) -> DamagedDatabaseError:
    return DamagedDatabaseError(
        f"The database {name} {how}, though this node has been used",
        f"{AFTER_DAMAGE} With no backup, `hyoid serve` lists the studies again from their images.",
    )


@contextmanager
def writing_only_if(proviso: Callable[[], None]) -> Iterator[None]:
    """Each of this thread's transactions calls it once it has its turn. It raises to object."""
    token = _PROVISO.set(proviso)
    try:
        yield
    finally:
        _PROVISO.reset(token)
