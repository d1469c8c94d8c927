"""Lets threads that wait for the database at the same time share one transaction.

Without it, receiving on 16 associations takes about 10 % longer.
"""

import threading
from collections.abc import Callable

from sqlalchemy.orm import Session

from node.storage.database.connection import Database

Change = Callable[[Session], None]


class GroupCommit:
    """Commits together all the changes that are waiting."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[object, Change] = {}
        self._turn = threading.Lock()

    def make(self, change: Change) -> None:
        """Returns when `change` is committed. A change that fails does not fail the others."""
        self._waiting[ticket := object()] = change
        with self._turn:
            if ticket not in self._waiting:
                return
            group = self._waiting.copy()
            try:
                self._commit(group)
            except Exception:
                if len(group) == 1:
                    raise
                self._commit({ticket: change})
            finally:
                self._waiting.pop(ticket, None)

    def _commit(self, group: dict[object, Change]) -> None:
        with self._database.writing() as session:
            for change in group.values():
                change(session)
        for ticket in group:
            del self._waiting[ticket]
