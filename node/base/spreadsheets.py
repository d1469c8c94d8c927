"""Writes CSV in which a spreadsheet runs no text as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

BEFORE_A_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+@-])")
"""Also matches inside a cell, as a spreadsheet that splits at semicolons or tabs ignores quotes."""


def inert(cell: object) -> object:
    """Puts an apostrophe before anything in a text cell that could start a formula."""
    return BEFORE_A_FORMULA.sub("'", cell) if isinstance(cell, str) else cell


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(map(inert, header))
    writer.writerows(map(inert, row) for row in rows)
    return table.getvalue().encode("utf-8-sig", "replace")  # Excel reads UTF-8 only after a BOM
