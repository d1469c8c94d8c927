"""Cohort tables in CSV or XLSX, as people save them."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from models.errors import HyoidError
from node.cohort.workbooks import Line, sheets_of

T = TypeVar("T")

MAX_BYTES = 200 * 2**20
TITLE_ROWS = 20
FAULTS_SHOWN = 15
UNKNOWN = {"", "na", "n/a", "#n/a", "nan", "null", "unknown", "-", "?"}


@dataclass(frozen=True)
class TableRow:
    table: Path
    number: int
    cells: dict[str, str]

    def optional(self, column: str) -> str | None:
        cell = self.cells.get(column, "")
        return None if cell.lower() in UNKNOWN else cell

    def required(self, column: str) -> str:
        if (cell := self.optional(column)) is None:
            raise HyoidError(f"{column} is empty")
        return cell

    def path(self, column: str) -> Path:
        """Relative to the table, with either kind of slash."""
        path = self.table.parent / self.required(column).replace("\\", "/")
        if not path.exists():
            raise HyoidError(f"{column}: {path} does not exist")
        return path


def read_table(
    path: Path, required: Sequence[str], other_names: Mapping[str, str] | None = None
) -> list[TableRow]:
    """The header is the first row that names the first required column.

    `other_names` has, for a column, a pattern of the headings that may stand for it.
    """
    for lines in _readings(path, required[0]):
        for place, (_, line) in enumerate(lines[:TITLE_ROWS]):
            if required[0] in (header := _as_header(line)):
                _rename(path, header, other_names or {})
                _check_header(path, header, required)
                return _rows(path, header, lines[place + 1 :])
    raise HyoidError(f"{path} has no header row with the columns {', '.join(required)}.")


def read_list(path: Path, columns: Sequence[str], other_names: Sequence[str]) -> list[TableRow]:
    """A table whose first column has other names too or, if it stands alone, may have none."""
    for name in (columns[0], *other_names):
        for lines in _readings(path, name):
            for place, (_, line) in enumerate(lines[:TITLE_ROWS]):
                if name in (header := _as_header(line)):
                    header[header.index(name)] = columns[0]
                    _check_header(path, header, columns)
                    return _rows(path, header, lines[place + 1 :])
    lines = next(_readings(path, None), [])
    filled = [line for _, line in lines if line]
    if len(columns) > 1 or not filled or any(any(line[1:]) for line in filled):
        raise HyoidError(
            f"{path} has no header row with the columns {', '.join(columns)}. "
            f"The first may also be headed {', '.join(other_names)}."
        )
    return _rows(path, [*columns], lines)


def parse_rows(rows: Iterable[TableRow], parse: Callable[[TableRow], T]) -> list[T]:
    """Names every fault at once, so that a table is mended in one go."""
    parsed, faults = [], defaultdict(list)
    for row in rows:
        try:
            parsed.append(parse(row))
        except HyoidError as fault:
            faults[str(fault)].append(row.number)
    if faults:
        lines = [
            f"row {first}: {fault}"
            + f" (and in {len(rest)} more, to row {max(rest, default=0)})" * bool(rest)
            for fault, (first, *rest) in faults.items()
        ]
        raise HyoidError(f"{row.table} needs correcting:{listed(lines)}")
    return parsed


def listed(faults: Sequence[str]) -> str:
    more = [f"and {len(faults) - FAULTS_SHOWN} more"] * (len(faults) > FAULTS_SHOWN)
    return "".join(f"\n  {line}" for line in (*faults[:FAULTS_SHOWN], *more))


def _as_header(line: list[str]) -> list[str]:
    return [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in line]


def _rename(path: Path, header: list[str], other_names: Mapping[str, str]) -> None:
    for column, pattern in other_names.items():
        found = [] if column in header else [e for e in header if re.fullmatch(pattern, e)]
        if len(found) > 1:
            raise HyoidError(
                f"{path} has both {found[0]} and {found[1]}. Head the one to use {column}."
            )
        if found:
            header[header.index(found[0])] = column


def _check_header(path: Path, header: list[str], required: Sequence[str]) -> None:
    if missing := [column for column in required if column not in header]:
        raise HyoidError(f"{path} lacks the column {', '.join(missing)}.")
    if repeated := [column for column, times in Counter(header).items() if column and times > 1]:
        raise HyoidError(f"{path} has the column {repeated[0]} twice.")


def _rows(path: Path, header: list[str], lines: list[Line]) -> list[TableRow]:
    rows = []
    for number, line in lines:
        cells = [cell.strip() for cell in line]
        if any(cells[len(header) :]):
            raise HyoidError(
                f"{path}: row {number} has more cells than the header. "
                "Put quotes round text that holds the separator."
            )
        if any(cells):
            rows.append(TableRow(path, number, dict(zip(header, cells, strict=False))))
    if not rows:
        raise HyoidError(f"{path} has a header and no rows.")
    return rows


def _readings(path: Path, landmark: str | None) -> Iterator[list[Line]]:
    """Each sheet of a workbook, or the text under whichever separator gives a header."""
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
        raise HyoidError(
            f"{path} has a quote that is not closed or not doubled: {error}"
        ) from error


def _csv_readings(text: str, landmark: str | None) -> Iterator[list[list[str]]]:
    """With no header to go by, under the commonest separator."""
    if landmark is None:
        yield list(
            csv.reader(io.StringIO(text), delimiter=max(",;\t", key=text.count), strict=True)
        )
    for separator in ",;\t|":
        read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
        opening = islice(read(io.StringIO(text)), TITLE_ROWS)
        if any(landmark in _as_header(line) for line in opening):
            yield list(read(io.StringIO(text), strict=True))
