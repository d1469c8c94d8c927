"""Tables for a spreadsheet, in which text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence

from fastapi import Response

FORMULA_STARTS = ("=", "+", "-", "@")


def csv_response(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Response:
    """Every cell is quoted, so that a spreadsheet that splits at semicolons finds no new ones."""
    table = io.StringIO()
    writer = csv.writer(table, quoting=csv.QUOTE_ALL)
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)
    return Response(
        table.getvalue().encode("utf-8-sig", "replace"),  # Excel needs the mark to read UTF-8
        media_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
