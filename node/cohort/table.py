"""Reads a cohort table from CSV or XLSX, with any separator, and title rows above its header."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import openpyxl

from models.errors import HyoidError, listed

T = TypeVar("T")
Line = tuple[int, list[str]]
"""A row's number, and its cells."""

MAX_BYTES = 200 * 2**20
TITLE_ROWS = 20
UNKNOWN = {"", "na", "n/a", "#n/a", "nan", "null", "unknown", "-", "?"}


@dataclass(frozen=True)
class TableRow:
    """One row's cells by column name. `number` is the row's number in a spreadsheet."""

    table: Path
    number: int
    cells: dict[str, str]
    headings: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Each column's heading as it is written."""

    def optional(self, column: str) -> str | None:
        """The cell, or None if it is empty or says that the value is unknown."""
        cell = self.cells.get(column, "")
        return None if cell.lower() in UNKNOWN else cell

    def required(self, column: str) -> str:
        if (cell := self.optional(column)) is None:
            raise HyoidError(f"{column} is empty")
        return cell

    def invalid(self, column: str, expected: str) -> HyoidError:
        """The error to raise for a cell that cannot be understood."""
        return HyoidError(f"{column} {self.cells[column]!r} is not {expected}")

    def path(self, column: str) -> Path:
        """The file that a cell names, relative to the table and with either kind of slash."""
        path = self.table.parent / self.required(column).replace("\\", "/")
        if not path.exists():
            raise HyoidError(f"{column}: {path} does not exist")
        return path


def read_table(
    path: Path, required: Sequence[str], other_names: Mapping[str, str] | None = None
) -> list[TableRow]:
    """The rows below the header, which is the first row that names the first required column.

    `other_names` gives, for a column, a pattern of other headings that may stand for it.
    """
    if not (found := _header_and_lines(path, required[0])):
        raise HyoidError(f"{path} has no header row with the columns {', '.join(required)}.")
    written, lines = found
    _rename(path, header := _as_header(written), other_names or {})
    headings = dict(zip(header, written, strict=True))
    return [replace(row, headings=headings) for row in _rows(path, header, required, lines)]


def read_list(path: Path, columns: Sequence[str], other_names: Sequence[str]) -> list[TableRow]:
    """Like `read_table`, but the first column has `other_names`, and needs no header if alone."""
    for name in (columns[0], *other_names):
        if found := _header_and_lines(path, name):
            header, lines = _as_header(found[0]), found[1]
            header[header.index(name)] = columns[0]
            return _rows(path, header, columns, lines)
    lines = next(_readings(path, None), [])
    filled = [line for _, line in lines if line]
    if len(columns) > 1 or not filled or any(any(line[1:]) for line in filled):
        raise HyoidError(
            f"{path} has no header row with the columns {', '.join(columns)}. "
            f"The first column may also be named {', '.join(other_names)}."
        )
    return _rows(path, [*columns], columns, lines)


def parse_rows(rows: Iterable[TableRow], parse: Callable[[TableRow], T]) -> list[T]:
    """Parses each row. It reports all faults together, so that the table can be fixed in one go."""
    parsed, faults = [], defaultdict(list)
    for row in rows:
        try:
            parsed.append(parse(row))
        except HyoidError as fault:
            faults[str(fault)].append(row.number)
    if faults:
        lines = []
        for message, (first, *rest) in faults.items():
            more = f" (and in {len(rest)} more, to row {max(rest)})" if rest else ""
            lines.append(f"row {first}: {message}{more}")
        raise HyoidError(f"{row.table} needs correcting:{listed(lines)}")
    return parsed


def _header_and_lines(path: Path, landmark: str) -> tuple[list[str], list[Line]] | None:
    for lines in _readings(path, landmark):
        for place, (_, line) in enumerate(lines[:TITLE_ROWS]):
            if landmark in _as_header(line):
                return line, lines[place + 1 :]
    return None


def column_name(heading: str) -> str:
    """A heading as `TableRow` knows it, whatever its letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def _as_header(line: list[str]) -> list[str]:
    return list(map(column_name, line))


def _rename(path: Path, header: list[str], other_names: Mapping[str, str]) -> None:
    for column, pattern in other_names.items():
        found = [] if column in header else [e for e in header if re.fullmatch(pattern, e)]
        if len(found) > 1:
            raise HyoidError(
                f"{path} has both {found[0]} and {found[1]}. Rename the right column to {column}."
            )
        if found:
            header[header.index(found[0])] = column


def _rows(
    path: Path, header: list[str], required: Sequence[str], lines: list[Line]
) -> list[TableRow]:
    if missing := [column for column in required if column not in header]:
        raise HyoidError(f"{path} lacks the column {', '.join(missing)}.")
    if repeated := [column for column, times in Counter(header).items() if column and times > 1]:
        raise HyoidError(f"{path} has the column {repeated[0]} twice.")
    rows = []
    for number, line in lines:
        cells = [cell.strip() for cell in line]
        if any(cells[len(header) :]):
            raise HyoidError(
                f"{path}: row {number} has more cells than the header. "
                "Put quotes around any text that contains the separator."
            )
        if any(cells):
            rows.append(TableRow(path, number, dict(zip(header, cells, strict=False))))
    if not rows:
        raise HyoidError(f"{path} has a header and no rows.")
    return rows


def _readings(path: Path, landmark: str | None) -> Iterator[list[Line]]:
    """Each sheet of a workbook, or each way to split a CSV file that gives a `landmark` column."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise HyoidError(f"{path} is over {MAX_BYTES >> 20} MiB, which is the limit.")
        if path.suffix.lower() == ".xlsx":
            yield from sheets_of(path)
        else:
            for lines in _csv_readings(path.read_text("utf-8-sig"), landmark):
                yield list(enumerate(lines, 1))
    except OSError as error:
        raise HyoidError(f"{path}: {error.strerror or error}") from error
    except UnicodeDecodeError as error:
        raise HyoidError(f"{path} is not UTF-8 text: save it as CSV UTF-8, or as XLSX.") from error
    except csv.Error as error:
        raise HyoidError(f"{path} has a quote that is not closed or doubled: {error}") from error


def _csv_readings(text: str, landmark: str | None) -> Iterator[list[list[str]]]:
    """Splits by each separator that gives a header, or by the commonest for a bare list."""
    if landmark is None:
        commonest = max(",;\t", key=text.count)
        yield list(csv.reader(io.StringIO(text), delimiter=commonest, strict=True))
    for separator in ",;\t|":
        read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
        opening = islice(read(io.StringIO(text)), TITLE_ROWS)
        if any(landmark in _as_header(line) for line in opening):
            yield list(read(io.StringIO(text), strict=True))


LAST_ROW = 2**20
MOST_UNPACKED_BYTES = 2**29
MOST_CELLS = 20_000_000
"""The number of filled rows times the number of filled columns."""

# openpyxl passes on whatever its zip and XML parsers, and its own conversions, raise.
_MALFORMED = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),
    *(SyntaxError, LookupError, ValueError, TypeError, OverflowError),
)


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
