"""Writes the sheet in which a person checks values from prose, and reads their answers back."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from handlers.clinical.confirmed import Value
from handlers.clinical.facts import OF_THE_STAGE, FactName
from handlers.clinical.known_facts import Slot
from handlers.clinical.review import CLINICAL, SURGICAL, Reviewed, written
from models.errors import HyoidError
from node.base.private_files import write_file
from node.base.spreadsheets import inert
from node.cohort.cells import Dates
from node.cohort.table import TableRow, column_name, parse_rows, read_table
from node.storage.keys import SiteKey

COLUMNS = (
    *("patient_id", "fact", "source", "source_date", "read_value"),
    *("confirmed", "corrected_value", "operation_date", "remark", "key"),
)
NEEDED = "needed"
ANSWERS = {
    **dict.fromkeys(("yes", "y", "x", "ok", "true", "1", "confirmed", "correct"), True),
    **dict.fromkeys(("no", "n", "false", "0", "wrong"), False),
}


def fact_name(slot: Slot) -> str:
    if slot.name == FactName.STAGE:
        return "pathologic stage" if slot.pathologic else "clinical stage"
    prefix = "p" if slot.pathologic else "c"
    return prefix + slot.name.upper() if slot.name in OF_THE_STAGE else str(slot.name)


SLOTS = {column_name(fact_name(e)): e for e in (*CLINICAL, *SURGICAL) if not e.after_treatment}


@dataclass(frozen=True)
class SheetAnswer:
    """What the reviewer decided. `value` is None if the reading is wrong and was not corrected."""

    value: Value | None
    operated_on: date | None


@dataclass(frozen=True)
class SheetRow:
    """One value to check. `mark` is a keyed hash of the patient, the sources and their text."""

    mark: str
    patient_id: str
    slot: Slot
    value: Value | None
    sources: str
    source_dates: str
    remark: str
    needs_a_date: bool
    answer: SheetAnswer | None = None


def write_sheet(path: Path, rows: Iterable[SheetRow], key: SiteKey) -> None:
    ordered = sorted(rows, key=lambda row: (row.patient_id, row.sources))
    writer = csv.writer(sheet := io.StringIO())
    writer.writerows([COLUMNS, *(map(inert, _cells(row, key)) for row in ordered)])
    write_file(path, sheet.getvalue().encode("utf-8-sig"))


def _cells(row: SheetRow, key: SiteKey) -> list[str]:
    confirmed, corrected, day = "", "", NEEDED if row.needs_a_date else ""
    if answer := row.answer:
        is_right = answer.value == row.value and row.value is not None
        confirmed, corrected = ("yes", "") if is_right else ("no", written(answer.value))
        day = str(answer.operated_on or day)
    shown = row.patient_id, fact_name(row.slot), row.sources, row.source_dates, written(row.value)
    return [*shown, confirmed, corrected, day, row.remark, _key(row.mark, row.slot, row.value, key)]


def _key(mark: str, slot: Slot, value: Value | None, key: SiteKey) -> str:
    """Binds the row to the value that it showed. The letter stops a spreadsheet seeing a number."""
    shown = f"{mark} {fact_name(slot)} {written(value)}"
    return f"k{mark}-{key.digest(shown.encode(), 'review sheet row')[:8]}"


def read_sheet(path: Path, key: SiteKey) -> dict[str, tuple[int, SheetAnswer]]:
    """The number and the answer of each row that has one, by its mark."""
    rows = read_table(path, ["key", "fact", "read_value", "confirmed"])
    dates = Dates(rows, ["source_date", "operation_date"])
    answers: dict[str, tuple[int, SheetAnswer]] = {}

    def read(row: TableRow) -> None:
        if row.optional("confirmed") or row.optional("corrected_value"):
            mark, answer = _answer_in(row, dates, key)
            number, earlier = answers.setdefault(mark, (row.number, answer))
            if earlier != answer:
                raise HyoidError(f"it is a copy of row {number}, with another answer")

    parse_rows(rows, read)
    if not answers:
        raise HyoidError(f"{path} has no answers. Write yes or no under confirmed, and save it.")
    return answers


def _answer_in(row: TableRow, dates: Dates, key: SiteKey) -> tuple[str, SheetAnswer]:
    if (slot := SLOTS.get(column_name(row.required("fact")))) is None:
        raise row.invalid("fact", "as Hyoid wrote it")
    parse, given = Reviewed(slot, (), (), False).parse, row.required("key").lower()
    shown, mark = _shown(row, slot), given[1:].partition("-")[0]
    if given != _key(mark, slot, shown, key):
        raise HyoidError(
            "fact, read_value or key was changed, or another node wrote the sheet. "
            "Put a correction under corrected_value"
        )
    is_right = ANSWERS.get((typed := row.optional("confirmed") or "").lower())
    if typed and is_right is None:
        raise row.invalid("confirmed", "yes or no")
    corrected = parse(row.optional("corrected_value") or "")
    if is_right and shown is not None and corrected not in (None, shown):
        raise HyoidError("confirmed is yes, but corrected_value differs. Write no, or empty it")
    value = shown if is_right and corrected is None else corrected
    if is_right and value is None:
        raise HyoidError("the sources disagree, so write the right value under corrected_value")
    if (row.optional("operation_date") or "").lower() != NEEDED:
        return mark, SheetAnswer(value, dates.of(row, "operation_date"))
    if value is not None:
        raise HyoidError("the chart does not date the operation, so fill in operation_date")
    return mark, SheetAnswer(None, None)


def _shown(row: TableRow, slot: Slot) -> Value | None:
    """The value that was read. A text may give one that a person could not enter, such as N2d."""
    cell = row.cells.get("read_value", "")
    try:
        return Reviewed(slot, (), (), False).parse(cell)
    except HyoidError:
        return cell
