"""Chooses studies by state and by their day of arrival, for the console and `hyoid status`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time

from sqlalchemy import ColumnElement, Select, func, select, true

from node.storage.database.schema import Study
from node.storage.lifecycle import state_of_study
from node.storage.store import Store


@dataclass(frozen=True)
class StudyList:
    """The studies of a period, newest first. It reads only the index `ix_studies_list`."""

    store: Store
    first_day: date | None = None
    last_day: date | None = None
    only: Collection[str] | None = None
    """A few UIDs."""
    oldest_first: bool = False

    def counts(self) -> dict[str, int]:
        """The number of studies in each state."""
        with self.store.database.reading() as session:
            states = select(state_of_study(session).label("state")).where(self._fits()).subquery()
            counted = session.execute(select(states.c.state, func.count()).group_by(states.c.state))
            return {row[0]: row[1] for row in counted}

    def uids(
        self, states: Collection[str] = (), first: int = 0, most: int | None = None
    ) -> Sequence[str]:
        """With no `states`, those in any state."""
        chosen = self._in_order()
        with self.store.database.reading() as session:
            if states:
                chosen = chosen.where(state_of_study(session).in_(states))
            return session.scalars(chosen.offset(first).limit(most)).all()

    def with_states(self) -> dict[str, str]:
        """Each study's state, by its UID and in order."""
        with self.store.database.reading() as session:
            rows = session.connection().execute(
                self._in_order().add_columns(state_of_study(session))
            )
            return dict(rows.tuples().all())

    def _in_order(self) -> Select[str]:
        order = Study.last_arrival_at, Study.uid
        order_by = order if self.oldest_first else [each.desc() for each in order]
        return select(Study.uid).where(self._fits()).order_by(*order_by)

    def _fits(self) -> ColumnElement[bool]:
        fits: ColumnElement[bool] = true() if self.only is None else Study.uid.in_(self.only)
        if self.first_day:
            fits &= Study.last_arrival_at >= _timestamp(self.first_day, time.min)
        if self.last_day:
            fits &= Study.last_arrival_at <= _timestamp(self.last_day, time.max)
        return fits


def _timestamp(day: date, at: time) -> float:
    """A script may write 0001-01-01 for "ever", which has no timestamp in local time."""
    return datetime.combine(min(max(day, date(1970, 1, 2)), date(9000, 1, 1)), at).timestamp()
