"""Tables for a spreadsheet, in which text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence

from fastapi import Response

from node.base.spreadsheets import inert


def csv_response(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Response:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(map(inert, header))
    writer.writerows(map(inert, row) for row in rows)
    return Response(
        table.getvalue().encode("utf-8-sig", "replace"),  # Excel needs the mark to read UTF-8
        media_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )
