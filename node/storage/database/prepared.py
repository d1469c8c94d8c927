"""Statements that run for every slice, and so bypass SQLAlchemy's execution.

Without them, receiving a CT takes about 20 % more CPU.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from sqlalchemy import ClauseElement, Dialect
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session
from sqlalchemy.sql.compiler import SQLCompiler

from node.storage.database.connection import Database


class PreparedStatement:
    """A statement that is compiled once for each dialect, and given directly to the driver.

    Its values must be text, bytes, numbers or booleans. It does not see or change ORM objects.
    """

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[str, tuple[str, dict[str, Any], list[str] | None]] = {}

    def change(self, session: Session, **values: object) -> int:
        """Runs in the session's transaction, and gives the number of rows changed."""
        with self._run_in(session, values) as cursor:
            return cursor.rowcount

    def row_in(self, session: Session, **values: object) -> Any:
        """The first row, as the session's transaction sees it."""
        with self._run_in(session, values) as cursor:
            return cursor.fetchone()

    def first_row(self, database: Database, **values: object) -> Any:
        """The first row of the committed data, without a transaction."""
        with (
            _as_sqlalchemy_raises(database.engine.dialect),
            closing(database.engine.raw_connection()) as connection,
            closing(connection.cursor()) as cursor,
        ):
            self._execute(cursor, database.engine.dialect, values)
            return cursor.fetchone()

    @contextmanager
    def _run_in(self, session: Session, values: dict[str, object]) -> Iterator[DBAPICursor]:
        connection = session.connection()
        dialect = connection.dialect
        with _as_sqlalchemy_raises(dialect), closing(connection.connection.cursor()) as cursor:
            self._execute(cursor, dialect, values)
            yield cursor

    def _execute(self, cursor: DBAPICursor, dialect: Dialect, values: dict[str, object]) -> None:
        sql, constants, order = self._compiled.get(dialect.name) or self._compile(dialect)
        named = constants | values
        cursor.execute(sql, named if order is None else [named[name] for name in order])

    def _compile(self, dialect: Dialect) -> tuple[str, dict[str, Any], list[str] | None]:
        compiled = self._statement.compile(dialect=dialect)
        assert isinstance(compiled, SQLCompiler)
        binds = compiled.bind_names.items()
        constants = {name: bind.value for bind, name in binds if not bind.required}
        self._compiled[dialect.name] = found = compiled.string, constants, compiled.positiontup
        return found


@contextmanager
def _as_sqlalchemy_raises(dialect: Dialect) -> Iterator[None]:
    any_error = dialect.loaded_dbapi.Error
    try:
        yield
    except any_error as error:
        raise DBAPIError.instance(None, None, error, any_error, dialect=dialect) from error
