"""Tables for a spreadsheet, in which text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from fastapi import Response

BEFORE_A_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+@-])")
"""Also within a cell: a spreadsheet that splits at semicolons or tabs pays no heed to quotes."""


def csv_response(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Response:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)
    return Response(
        table.getvalue().encode("utf-8-sig", "replace"),  # Excel needs the mark to read UTF-8
        media_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


def _inert(cell: object) -> object:
    return BEFORE_A_FORMULA.sub("'", cell) if isinstance(cell, str) else cell
