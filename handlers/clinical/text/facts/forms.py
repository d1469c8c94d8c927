"""Keeps what was filled in on a form or in a table, and drops what was not."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from handlers.clinical.text.facts.checklist import is_a_label

UNANSWERED = "Not specified"
MOST_COLUMNS = 20

_FILLED_BLANK = re.compile(r"(?<!_)_{1,12} ?(\d[\d.]{0,5}) ?_{1,12}")
_PICK_LIST = re.compile(r"\{[^{}\n]{0,200}[/:][^{}\n]{0,200}\}")
_TICK = r"[xX\u2713\u2714]"
_BOX = re.compile(
    rf"(?P<ticked>(?<!_)_{{1,4}} ?{_TICK} ?_{{1,4}}|\[ ?{_TICK} ?\]|\( ?{_TICK} ?\)"
    r"|[\u2611\u2612\u2713\u2714\u25a0\u25cf\u25c9]|^ *\+? ?_{0,3}[xX]_{0,3} (?= *[A-Za-z]))"
    r"|(?<!_)_{2,5}(?!_| ?(?:y/?o|year|is a|-))|\[[ _]{0,2}\]|\( \)|[\u2610\u25a1\u25cb]"
)
_CELL_END = re.compile(r" *\t[\t ]*|  +")
_RULE = re.compile(r"[-=+:\t ]{5,}")


def with_blanks_read(text: str) -> str:
    """`_2.5_ cm` gives `2.5 cm`. A list such as `{Present/Absent}` has not been chosen from."""
    return _PICK_LIST.sub(UNANSWERED, _FILLED_BLANK.sub(r"\1", text))


def chosen_options(lines: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Each line without its unticked options, and whether it is an option."""
    ticked_in = cache(_ticked_in)
    is_dropping = is_answered = False
    for line in lines:
        ticked = ticked_in(line)
        if ticked is None and is_dropping and line.lstrip()[:1].islower():
            continue  # the rest of an option that was not chosen
        if ticked is None and is_dropping and not is_answered:
            yield UNANSWERED, True  # or the question would take the next line as its answer
        is_dropping = ticked == ""
        is_answered = ticked is not None and (is_answered or bool(ticked))
        if not is_dropping:
            yield (line, False) if ticked is None else (ticked, True)


def _ticked_in(line: str) -> str | None:
    """The line's label and its ticked options. None if it has no boxes."""
    if not (boxes := list(_BOX.finditer(line))):
        return None
    edges = [0, *(edge for box in boxes for edge in box.span()), len(line)]
    texts = [line[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    lead, options = texts[0].rstrip(" +-"), texts[1:]
    if not texts[-1].strip(" \t.") and lead.strip() and not lead.endswith((":", "\t")):
        # Each box follows its option, as in "Nerve invasion: Yes [ ] No [x]".
        label = re.match(r".*(?:[:\t?]|\S  )|.*(?= (?i:yes|no|present)$)", lead)
        lead = label[0] if label else ""
        options = [texts[0][len(lead) :], *texts[1:-1]]
    ticked = [text.strip() for box, text in zip(boxes, options, strict=True) if box["ticked"]]
    return (f"{lead}: " if lead.strip() else "") + ", ".join(ticked)


def tables_as_lists(lines: Sequence[str]) -> list[str]:
    """A table with its labels across the top gives a line for each cell, or for each total."""
    result: list[str] = []
    is_label = cache(is_a_label)
    lines = [each for each in lines if not ("\t" in each and _RULE.fullmatch(each))]
    cells = [_CELL_END.split(each.strip()) for each in lines]
    start = 0
    while start < len(lines):
        header, end = cells[start], start + 1
        if 1 < len(header) <= MOST_COLUMNS and 2 * sum(map(is_label, header)) > len(header):
            while end < len(lines) and len(cells[end]) > 1 and not is_label(cells[end][0]):
                end += 1
        rows = cells[start + 1 : end]
        result += _entries(header, rows) if rows else [lines[start]]
        start = end
    return result


def _entries(header: list[str], rows: list[list[str]]) -> Iterator[str]:
    totals = [row for row in rows if row[0].lower().rstrip(":s") == "total"]
    rows = totals if len(totals) == 1 else rows
    for column, label in enumerate(header):
        for row in rows:
            # If a cell is empty, the others cannot be matched to their labels.
            yield f"{label}: {row[column] if len(row) == len(header) else 'unclear'}"
