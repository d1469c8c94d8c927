"""Reads patient IDs from text that a person has pasted from a message or a spreadsheet."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from models.errors import HyoidError

MOST_PATIENTS = 50
LONGEST_TEXT, LONGEST_ID = 20_000, 64
SHORTEST_AMONG_WORDS = 4
"""Beside a name, a shorter number is more likely to be an age or a room than an ID."""

_HEADING = re.compile(r"(patient|pt|hospital|medicalrecord)(ids?|no|number)|mrns?|ids?")
"""Without spaces and punctuation."""
_ROUNDED = re.compile(r"\b\d[.,]\d+E\+\d+\b", re.IGNORECASE)
_BULLET = re.compile(r"^(\d{1,2}[.)]|[-*\u2022\u2013]) +")
_NHS_NUMBER = re.compile(r"(?<![\w-])(\d{3}) (\d{3}) (\d{4})(?![\w-])")
_DATE_OR_TIME = re.compile(
    r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])(\d\d?|[A-Za-z]{3})\2\d\d(\d\d)?|\d\d?:\d\d"
)
_YEAR = re.compile(r"(19|20)\d\d")
_PUNCTUATION = "\"'`\u2018\u2019\u201c\u201d()[]:."


@dataclass(frozen=True, repr=False)
class PastedList:
    """The IDs in the order given, each once."""

    patient_ids: tuple[str, ...]
    unread_lines: tuple[str, ...] = ()
    """Lines with no clear ID. They are shown, so that nobody drops off the list unnoticed."""

    def as_text(self) -> str:
        """Text that gives the same IDs again. An ID with no digit needs a heading for that."""
        needs_heading = any(_ids_in(each) != [each] for each in self.patient_ids)
        return "\n".join(("Patient ID", *self.patient_ids) if needs_heading else self.patient_ids)


def read_pasted(text: str) -> PastedList:
    if len(text) > LONGEST_TEXT:
        raise HyoidError(f"That is over {LONGEST_TEXT:,} characters. Paste only the patient IDs.")
    if rounded := _ROUNDED.search(text):
        raise HyoidError(
            f"A spreadsheet has rounded an ID to {rounded[0]}. Format the column as text, enter "
            "the IDs again, and paste them."
        )
    lines = [line for line in map(_plain, text.splitlines()) if line.strip(" \t,;|")]
    is_table = sum("\t" in line.strip() for line in lines) > 1
    read = _under_a_heading(lines) or [(line, _ids_in(line, is_table)) for line in lines]
    ids = tuple(dict.fromkeys(each for _, found in read for each in found))
    if not ids:
        raise HyoidError(
            "No patient ID was found. Give one ID on each line, or paste a table with a column "
            "that is headed Patient ID or MRN."
        )
    if len(ids) > MOST_PATIENTS:
        raise HyoidError(
            f"That is {len(ids):,} IDs, and a list may have {MOST_PATIENTS}. Make several lists."
        )
    if max(map(len, ids)) > LONGEST_ID:
        raise HyoidError(f"An ID has over {LONGEST_ID} characters. Give one ID on each line.")
    return PastedList(ids, tuple(line.strip() for line, found in read if not found))


def _plain(line: str) -> str:
    """Without the invisible marks and unusual spaces that come with text from an email."""
    line = unicodedata.normalize("NFKC", line).replace("\u2010", "-")
    return "".join(each for each in line if each.isprintable() or each == "\t")


def _under_a_heading(lines: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Each row below a header, with the IDs in its column. Empty if there is no header."""
    for place, line in enumerate(lines):
        separator = next((each for each in "\t;|," if each in line), "\t")
        headings = [re.sub(r"[\W_]", "", each.lower()) for each in _cells(line, separator)]
        # A column named only "ID" may number the rows, so any other heading comes first.
        named = sorted(filter(_HEADING.fullmatch, headings), key=lambda each: each == "id")
        if not named or re.search(r"\d{4}", line):
            continue
        if not headings[1:]:  # a list with a heading, which may be anywhere in it
            others = (*lines[:place], *lines[place + 1 :])
            return [(each, _ids_in(each) or _one_word(each)) for each in others]
        above: list[tuple[str, list[str]]] = [(e, []) for e in lines[:place] if _ids_in(e)]
        column, rows = headings.index(named[0]), lines[place + 1 :]
        return [*above, *((row, _in_column(row, separator, column, len(headings))) for row in rows)]
    return []


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _in_column(row: str, separator: str, column: int, columns: int) -> list[str]:
    cells = _cells(row, separator)
    is_shifted = column > 0 and any(cells[columns:])  # as by the comma in "Doe, Jane"
    if is_shifted or column >= len(cells):
        return []
    return _one_word(_NHS_NUMBER.sub(r"\1\2\3", cells[column]))


def _one_word(text: str) -> list[str]:
    words = list(_words(text))
    return words if len(words) == 1 else []


def _words(text: str) -> Iterator[str]:
    for word in re.split(r"[\s,;|]+", text):
        if re.search(r"\w", word):
            yield re.sub(r"^(\d+)\.0$", r"\1", word.strip(_PUNCTUATION))


def _ids_in(line: str, is_row: bool = False) -> list[str]:
    """A line of IDs gives them all. A table's row, or a line with words, gives at most one."""
    words = list(_words(_NHS_NUMBER.sub(r"\1\2\3", _BULLET.sub("", line.strip()))))
    ids = [each for each in words if re.search(r"\d", each) and not _DATE_OR_TIME.fullmatch(each)]
    are_alike = len({len(each) < SHORTEST_AMONG_WORDS for each in ids}) == 1
    if len(ids) == len(words) and are_alike and not (is_row and len(ids) > 1):
        return ids
    likely = [e for e in ids if len(e) >= SHORTEST_AMONG_WORDS and not _YEAR.fullmatch(e)]
    return likely if len(likely) == 1 else []
