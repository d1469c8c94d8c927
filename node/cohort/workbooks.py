"""Reads the filled cells of an XLSX file, with limits that hold whatever size a sheet claims."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from models.errors import HyoidError

LAST_ROW = 2**20
MOST_UNPACKED_BYTES = 2**29
MOST_CELLS = 20_000_000
"""The number of filled rows times the number of filled columns."""

# openpyxl passes on whatever its zip and XML parsers, and its own conversions, raise.
_MALFORMED = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),
    *(SyntaxError, LookupError, ValueError, TypeError, OverflowError),
)

Line = tuple[int, list[str]]
"""A row's number, and its cells."""


def sheets_of(path: Path) -> Iterator[list[Line]]:
    """Each sheet, without its empty rows and columns."""
    content = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(content) as zipped:
            if sum(each.file_size for each in zipped.infolist()) > MOST_UNPACKED_BYTES:
                raise _too_large(path, f"unpacks to over {MOST_UNPACKED_BYTES >> 20} MiB")
        for sheet in openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets:
            yield _lines_of(path, sheet)
    except _MALFORMED as error:
        raise HyoidError(
            f"{path} cannot be read as a table: it is damaged or is not XLSX. Save it again."
        ) from error


def _lines_of(path: Path, sheet: Any) -> list[Line]:
    sheet.reset_dimensions()  # otherwise rows are padded or cut to the size that the file claims
    rows: dict[int, dict[int, str]] = {}
    columns: set[int] = set()
    for number, values in enumerate(sheet.values, 1):
        if number > LAST_ROW:
            raise ValueError("no sheet has so many rows")
        if cells := _filled(values):
            rows[number] = cells
            columns.update(cells)
            if len(rows) * len(columns) > MOST_CELLS:
                raise _too_large(path, f"has a sheet of over {MOST_CELLS:,} cells")
    in_order = sorted(columns)
    return [(number, [row.get(each, "") for each in in_order]) for number, row in rows.items()]


def _filled(values: tuple[object, ...]) -> dict[int, str]:
    """Stops at the last value, as a row may have thousands of formatted empty cells after it."""
    found = ((place, str(value)) for place, value in enumerate(values) if value is not None)
    every = islice(found, len(values) - values.count(None))
    return {place: text for place, text in every if text.strip()}


def _too_large(path: Path, how: str) -> HyoidError:
    return HyoidError(f"{path} {how}, which is the limit. Copy the table alone to a new file.")
