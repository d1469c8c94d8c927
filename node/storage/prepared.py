"""Statements that run for every slice. SQLAlchemy would take longer over each than the database."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from sqlalchemy import ClauseElement, Dialect
from sqlalchemy.engine.interfaces import DBAPIConnection, DBAPICursor
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session
from sqlalchemy.sql.compiler import SQLCompiler

from node.storage.ledger import Ledger


class Prepared:
    """Compiled once for each dialect, and given straight to the driver.

    So it is for text, numbers and booleans alone, and it neither sees nor changes ORM objects.
    """

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[str, tuple[str, dict[str, Any], list[str] | None]] = {}

    def change(self, session: Session, **values: object) -> int:
        """In the session's transaction. Gives the number of rows."""
        connection = session.connection()
        with self._executed(connection.connection, connection.dialect, values) as cursor:
            return cursor.rowcount

    def first_row(self, ledger: Ledger, **values: object) -> Any:
        """Of what is committed now."""
        with (
            closing(ledger.engine.raw_connection()) as connection,
            self._executed(connection, ledger.engine.dialect, values) as cursor,
        ):
            return cursor.fetchone()

    @contextmanager
    def _executed(
        self, connection: DBAPIConnection, dialect: Dialect, values: dict[str, object]
    ) -> Iterator[DBAPICursor]:
        sql, constants, order = self._compiled.get(dialect.name) or self._compile(dialect)
        named = constants | values
        try:
            with closing(connection.cursor()) as cursor:
                cursor.execute(sql, named if order is None else [named[name] for name in order])
                yield cursor
        except dialect.loaded_dbapi.Error as error:
            raise DBAPIError.instance(
                sql, None, error, dialect.loaded_dbapi.Error, dialect=dialect
            ) from error

    def _compile(self, dialect: Dialect) -> tuple[str, dict[str, Any], list[str] | None]:
        compiled = self._statement.compile(dialect=dialect)
        assert isinstance(compiled, SQLCompiler)
        binds = compiled.bind_names.items()
        constants = {name: bind.value for bind, name in binds if not bind.required}
        self._compiled[dialect.name] = found = compiled.string, constants, compiled.positiontup
        return found
