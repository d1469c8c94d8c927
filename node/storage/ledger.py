"""Opens the ledger and brings it up to date."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from sqlite3 import Connection as SqliteConnection

from alembic import command
from alembic.config import Config as AlembicConfig
from alembic.util import CommandError
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from models.errors import HyoidError

_MIGRATING = threading.Lock()  # Alembic keeps its state in module globals


class Ledger:
    def __init__(self, path: Path, sync_each_commit: bool = True) -> None:
        """The listener can do without `sync_each_commit`: the spool restores what it writes."""
        # SQLite makes writers sleep and try again, and can starve one of many.
        self._turn = threading.RLock()
        url = URL.create("sqlite", database=str(path))
        self.engine = create_engine(
            url, connect_args={"timeout": 60}, hide_parameters=True, max_overflow=-1
        )

        @event.listens_for(self.engine, "connect")
        def configure(connection: SqliteConnection, _: object) -> None:
            connection.isolation_level = None  # so that `begin` below decides
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(f"PRAGMA synchronous = {'FULL' if sync_each_commit else 'NORMAL'}")
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA secure_delete = ON")

        @event.listens_for(self.engine, "begin")
        def begin(connection: Connection) -> None:
            # A writer that begins as a reader fails at once if another process writes meanwhile.
            reads_only = connection.get_execution_options().get("reads_only")
            connection.exec_driver_sql("BEGIN" if reads_only else "BEGIN IMMEDIATE")

        try:
            self._migrate()
        except CommandError as error:
            raise HyoidError(f"{path} is from a newer Hyoid ({error}): upgrade Hyoid.") from error
        except DatabaseError as error:
            raise HyoidError(f"The ledger {path} cannot be opened: {error.orig}") from error

    @contextmanager
    def writing(self) -> Iterator[Session]:
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    def reading(self) -> Session:
        return Session(self.engine.execution_options(reads_only=True))

    def empty_its_journal(self) -> None:
        """It still holds the pages that were overwritten."""
        with closing(self.engine.raw_connection()) as connection:
            connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _migrate(self) -> None:
        settings = AlembicConfig()
        folder = str(Path(__file__).with_name("migrations"))
        settings.set_main_option("script_location", folder.replace("%", "%%"))
        with _MIGRATING, self.engine.begin() as connection:
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")
