"""A database in PostgreSQL, for several machines. It is set up to behave as SQLite does."""

import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, unquote

import psycopg
from sqlalchemy import Connection, Engine, create_engine, event, func, select
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.config.servers import ServerAddress
from node.storage.database.connection import WAIT_SECONDS, Database
from node.storage.database.failures import NoDatabaseError, cause_of
from node.storage.database.schema import Base, Setting

OLDEST_VERSION = 14
"""The first version that can end an idle session."""
MOST_SKEW_SECONDS = 5
SILENT_WRITER_SECONDS = 30
"""After this a silent writer loses its turn, so that a frozen machine does not stop the others."""

# Either end notices within half a minute that the other's machine has gone.
CLIENT_OPTIONS = (
    "connect_timeout=10 tcp_user_timeout=30000 keepalives_idle=10 keepalives_interval=5 "
    "application_name=hyoid client_encoding=utf8"
)
SESSION_SETTINGS = f"""
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_user_timeout = 30000;
    SET lock_timeout = '{WAIT_SECONDS}s'; SET default_transaction_isolation = 'read committed'
"""


def lock_number(name: str) -> int:
    return zlib.crc32(f"hyoid {name}".encode()) >> 1


TO_READ = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
TO_WRITE = (
    f"SELECT set_config('idle_in_transaction_session_timeout', '{SILENT_WRITER_SECONDS}s', true), "
    f"pg_advisory_xact_lock({lock_number('writing')})"
)
HOLDERS = """
    SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database
    WHERE datname = current_database() AND locktype = 'advisory' AND objid = %s AND granted
"""


class PostgresDatabase(Database):
    """The shared database. Advisory locks make writers take turns, and coordinate machines."""

    def __init__(self, server: ServerAddress, may_begin: bool) -> None:
        """Tables are made in an empty database only with `may_begin`."""
        self._server = server
        engine = self._engine()
        try:
            with engine.execution_options(reads_only=True).connect() as connection:
                version = int((engine.dialect.server_version_info or (0,))[0])
                has_tables = engine.dialect.has_table(connection, Setting.__tablename__)
        except OperationalError as error:
            raise NoDatabaseError(
                f"The database {server} cannot be opened: {cause_of(error)}. "
                "Check node.ledger_url, its password, and that PostgreSQL is running."
            ) from None
        if version < OLDEST_VERSION:
            raise HyoidError(f"{server} is PostgreSQL {version}; Hyoid needs {OLDEST_VERSION}.")
        if not (has_tables or may_begin):
            engine.dispose()
            raise no_database_in(str(server))
        super().__init__(engine, str(server))

    @contextmanager
    def own_session(self) -> Iterator[Connection]:
        """A connection outside the pool and any transaction. Its locks end when it closes."""
        apart = self.engine.execution_options(isolation_level="AUTOCOMMIT", is_apart=True)
        with apart.connect() as connection:
            try:
                yield connection
            finally:
                connection.invalidate()

    @staticmethod
    def takes(session: Connection, name: str, is_shared: bool = False) -> bool:
        """Tries to take an advisory lock, without waiting."""
        attempt = func.pg_try_advisory_lock_shared if is_shared else func.pg_try_advisory_lock
        return bool(session.scalar(select(attempt(lock_number(name)))))

    @staticmethod
    def lets_go(session: Connection) -> bool:
        """Releases the session's locks. False if the session and its locks were already lost."""
        try:
            session.execute(select(func.pg_advisory_unlock_all()))
        except OperationalError:
            return False
        return True

    def holders_of(self, name: str) -> int:
        with self.reading() as session:
            found = session.connection().exec_driver_sql(HOLDERS, (lock_number(name),))
            return int(found.scalar_one())

    def require_an_answer(self) -> None:
        with self.reading() as session:
            session.connection()

    def require_the_same_time(self) -> None:
        """Clocks must agree, as each machine judges a study's age and dates reports by its own."""
        with self.reading() as session:
            session.connection()
            before = time.time()
            theirs = session.execute(select(func.clock_timestamp())).scalar_one().timestamp()
        if (skew := max(before - theirs, theirs - time.time())) > MOST_SKEW_SECONDS:
            raise HyoidError(
                f"This machine's clock is {skew:.0f} s from PostgreSQL's. Keep both right with NTP."
            )

    def drop_what_was_overwritten(self) -> None:
        with self.own_session() as connection:
            connection.exec_driver_sql(f"VACUUM FULL {', '.join(Base.metadata.tables)}")

    def _after_copying(self, session: Session) -> None:
        for table in Base.metadata.sorted_tables:
            if (column := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, column.name)
                session.execute(select(func.setval(sequence, func.max(column))))

    def _engine(self) -> Engine:
        engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            hide_parameters=True,
            pool_pre_ping=True,
            pool_size=5,
            max_overflow=15,
            pool_timeout=WAIT_SECONDS,
        )
        event.listen(engine, "begin", _begin)
        event.listen(engine, "before_cursor_execute", _without_nul, retval=True)
        event.listen(engine, "handle_error", _as_an_outage)
        return engine

    def _connect(self) -> psycopg.Connection:
        """Reads the password's file each time, so that it can be replaced with no restart."""
        server, url = self._server, self._server.url
        try:
            given = {"user": server.user, "password": server.password(), "port": url.port}
            given |= {"host": url.hostname, "dbname": unquote(url.path[1:])}
            options: dict[str, Any] = given | dict(parse_qsl(url.query))
            connection = psycopg.connect(psycopg.conninfo.make_conninfo(CLIENT_OPTIONS, **options))
            connection.execute(SESSION_SETTINGS)
            connection.commit()
        except (HyoidError, psycopg.Error) as error:  # SQLAlchemy would not wrap these errors
            raise OperationalError(None, None, error) from None
        return connection


def no_database_in(name: str) -> HyoidError:
    return HyoidError(
        f"{name} holds no Hyoid database. Check node.ledger_url. To move or restore a node there, "
        "run `hyoid restore`. For a new node, run `hyoid init`."
    )


def _begin(connection: Connection) -> None:
    options = connection.get_execution_options()
    if not options.get("is_apart"):
        connection.exec_driver_sql(TO_READ if options.get("reads_only") else TO_WRITE)


def _without_nul(
    _: Connection, __: Any, statement: str, parameters: Any, *___: Any
) -> tuple[str, Any]:
    """Replaces NUL, which PostgreSQL cannot store but a peer's error or a search may contain."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: cleaned(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return value.replace("\0", "\ufffd") if isinstance(value, str) and "\0" in value else value

    return statement, cleaned(parameters)


def _as_an_outage(context: ExceptionContext) -> OperationalError | None:
    """Treats a disconnection or a read-only server as an outage, since both are temporary."""
    error = context.original_exception
    is_temporary = context.is_disconnect or isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
    if is_temporary and isinstance(error, psycopg.Error) and not context.is_pre_ping:
        return OperationalError(None, None, error)
    return None
