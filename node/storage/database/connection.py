"""Opens and migrates the database. Writers take turns, and each reader sees a snapshot."""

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
from node.storage.database.failures import damaged, explaining, is_out_of_room, lost
from node.storage.database.reserve import Reserve
from node.storage.database.schema import Base

REVISION = "11"
"""The revision of the last migration."""
WAIT_SECONDS = 60
"""How long a writer waits for its turn."""

_DATES, _YEAR_9999 = ("last_arrival_at", "created_at", "installed_at"), 253_370_764_800
_MIGRATING = threading.Lock()  # Alembic keeps its state in module globals
_WRITE_CONDITION: ContextVar[Callable[[], None] | None] = ContextVar("condition", default=None)


class Database(ABC):
    """What SQLite and PostgreSQL share: sessions, migration and copying."""

    def __init__(self, engine: Engine, where: Path | str, may_begin: bool = True) -> None:
        self.engine, self.name, self._where = engine, str(where), where
        self._reader: Engine = engine.execution_options(reads_only=True)
        # SQLite makes writers sleep and try again, and can starve one of many.
        self._turn = threading.RLock()
        try:
            with self.explaining():
                if (revision := self._revision()) is None and not may_begin:
                    raise lost(self.name, "is empty")
                if revision != REVISION:
                    self._migrate()
        except HyoidError:
            self.close()
            raise

    def explaining(self) -> AbstractContextManager[None]:
        """Turns a database error in the block into a message with a cause and a next step."""
        return explaining(self._where)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A transaction, which commits when the block ends. Only one runs at a time."""
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            if condition := _WRITE_CONDITION.get():
                session.connection()  # waits for its turn
                condition()
            yield session

    def holding_still(self) -> AbstractContextManager[Session]:
        """A session for reading while nobody else writes. It needs no free disk space."""
        return self.writing()

    def reading(self) -> Session:
        return Session(self._reader)

    def close(self) -> None:
        self.engine.dispose()

    def damage(self) -> str | None:
        """Describes damage to the database's structure, or gives None if none is found."""
        return None

    @abstractmethod
    def drop_what_was_overwritten(self) -> None:
        """Removes old versions of rows from the disk."""

    def refill_reserve(self) -> None:
        """Sets disk space aside again. Only an SQLite file has a reserve."""
        return None

    def become_a_copy_of(self, source: "Database") -> None:
        """Replaces all rows with a snapshot of `source`, in one transaction."""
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
        # Imported here, because every command would otherwise wait a tenth of a second for them.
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
    """What the writable and the read-only SQLite databases share."""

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
    """A writable SQLite database. When the disk is full, it frees space from its `Reserve`."""

    def __init__(self, path: Path, sync_each_commit: bool = True, may_begin: bool = True) -> None:
        """The listener turns `sync_each_commit` off, as the spool can restore what it writes."""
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
            if is_short:  # a checkpoint lets the write-ahead log be reused, so it does not grow
                with suppress(sqlite3.Error, DBAPIError):
                    self._checkpoint("PASSIVE")

    def refill_reserve(self) -> None:
        self._reserve.refill()


def _impossible_values(session: Session) -> Iterator[str]:
    """Finds damaged values, since SQLite has no checksums and does not enforce column types."""
    for table in Base.metadata.sorted_tables:
        columns = [each for each in table.columns if each.type.python_type is not bytes]
        kinds = [(each.name, each.type.python_type) for each in columns]
        for row in session.execute(select(*columns).execution_options(yield_per=1000)):
            for (name, kind), value in zip(kinds, row, strict=True):
                is_possible = value is None or isinstance(value, kind)
                if not is_possible or (name in _DATES and not 0 <= value < _YEAR_9999):
                    yield f"{table.name}.{name} holds a value that it cannot have"


def require_content(path: Path) -> None:
    """SQLite would treat a file of up to one byte as a new database, and delete its log."""
    if not path.exists():
        raise lost(str(path), "is missing")
    if path.stat().st_size <= 1:
        raise lost(str(path), "is empty")


@contextmanager
def writing_only_if(condition: Callable[[], None]) -> Iterator[None]:
    """Calls `condition` at the start of each of this thread's writes. It raises to stop one."""
    token = _WRITE_CONDITION.set(condition)
    try:
        yield
    finally:
        _WRITE_CONDITION.reset(token)
