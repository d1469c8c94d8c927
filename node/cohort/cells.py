"""Parses the columns that all cohort tables share, in the spellings that people use."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime

from dateutil import parser

from handlers.clinical.measures import number_in
from handlers.clinical.sites import Site
from handlers.contract.identifiers import plain_id
from models.errors import HyoidError
from node.cohort.table import TableRow

SEXES = {"m": "male", "male": "male", "f": "female", "female": "female", "o": None, "other": None}
EDITION = r"(?:AJCC|UICC)?\s*(?:TNM|v|version)?\s*([4-9])(?:th|[.,]0+)?(?: edition)?"


def patient_id(row: TableRow) -> str:
    return plain_id(row.required("patient_id"))


def site(row: TableRow) -> Site | None:
    return Site.parse(named) if (named := row.optional("site")) else None


def age(row: TableRow) -> float | None:
    if (written := row.optional("age")) is None:
        return None
    if (years := number_in(written)) is not None and years < 125:
        return years
    raise row.invalid("age", "a number of years")


def sex(row: TableRow) -> str | None:
    written = row.optional("sex") or "other"
    if written.lower() not in SEXES:
        raise row.invalid("sex", "female, male or other")
    return SEXES[written.lower()]


def ajcc_edition(row: TableRow) -> int | None:
    if (written := row.optional("ajcc_edition")) is None:
        return None
    if match := re.fullmatch(EDITION, written, re.IGNORECASE):
        return int(match[1])
    raise row.invalid("ajcc_edition", "an edition, such as 8")


class Dates:
    """Reads dates. The table's other dates decide whether 03/04/2024 is in March or April."""

    def __init__(self, rows: Sequence[TableRow], columns: Sequence[str]) -> None:
        cells = (cell for row in rows for column in columns if (cell := row.optional(column)))
        self._orders = {True, False}
        for cell in cells:
            if len(readings := _readings(cell)) == 1 and None not in readings:
                self._orders &= set(readings)

    def of(self, row: TableRow, column: str) -> date | None:
        if (written := row.optional(column)) is None:
            return None
        if not (readings := _readings(written)):
            raise row.invalid(column, "a whole date, such as 2024-03-28")
        days = {day for order, day in readings.items() if order is None or order in self._orders}
        if len(days) != 1:
            raise HyoidError(
                f"{column} {written!r} could be day first or month first: write it as 2024-03-28"
            )
        return days.pop()


def _readings(written: str) -> dict[bool | None, date]:
    """The possible dates, keyed by whether the day is first, or by None if the order is clear."""
    readings: dict[bool | None, date] = {}
    if numeric := re.fullmatch(r"(\d\d?)[/.-](\d\d?)[/.-](\d{4}|\d\d)(?:[ T,].*)?", written):
        first, second, year = numeric.groups()
        form = "%d %m %Y" if len(year) == 4 else "%d %m %y"
        for is_day_first, parts in ((True, (first, second)), (False, (second, first))):
            with suppress(ValueError):
                readings[is_day_first] = datetime.strptime(" ".join((*parts, year)), form).date()
        return readings
    with suppress(ValueError, OverflowError):
        # The parser fills in a missing day or month. Two defaults show when it has done so.
        days = {parser.parse(written, default=datetime(2000 + n, n, n)).date() for n in (1, 3)}
        if len(days) == 1 and not re.fullmatch(r"\d{1,7}", written):
            readings[None] = days.pop()
    return readings
