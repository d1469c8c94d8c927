"""The form in which a user confirms, corrects or enters facts: its rows, and what was decided."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime

from handlers.clinical import tnm
from handlers.clinical.chart import Chart
from handlers.clinical.confirmed import Confirmation, is_in_force
from handlers.clinical.facts import FactName
from handlers.clinical.known_facts import Slot
from handlers.clinical.review import CHOICES, Reviewed, to_review, written
from models.errors import HyoidError

EDITIONS = ("7", "8", "9")
POSITIVE, EXAMINED = Slot(FactName.POSITIVE_NODES), Slot(FactName.EXAMINED_NODES)
PN = Slot(FactName.N, pathologic=True)


@dataclass(frozen=True)
class FactRow:
    """One slot, and the confirmation that is in force for it."""

    reviewed: Reviewed
    confirmation: Confirmation | None = None
    user: str = ""
    was_overtaken: bool = False
    """It was confirmed, but the chart has changed since. It counts as not confirmed."""

    @property
    def key(self) -> str:
        name, pathologic, after_treatment = self.reviewed.slot
        return "y" * after_treatment + "p" * pathologic + name

    @property
    def text(self) -> str:
        return written(self.confirmation.value if self.confirmation else self.reviewed.value)

    @property
    def done(self) -> str:
        if self.confirmation is None:
            return "no longer confirmed"
        if self.confirmation.value is None:
            return "marked as not known"
        if self.confirmation.source:
            return "confirmed"
        return "corrected" if self.reviewed.standing else "entered"

    @property
    def choices(self) -> list[str]:
        """Empty for a number."""
        usual = CHOICES.get(self.reviewed.slot.name)
        return list(dict.fromkeys(("", *usual, self.text))) if usual else []


@dataclass(frozen=True)
class Decision:
    """What a user did with one row. With no `confirmation`, the earlier one is taken back."""

    row: FactRow
    confirmation: Confirmation | None

    @property
    def wording(self) -> str:
        """For the audit log, which never expires, and so has no value."""
        return f"{self.row.reviewed.title} {FactRow(self.row.reviewed, self.confirmation).done}"


def rows_for(chart: Chart, stored: Sequence[tuple[Confirmation, str]]) -> list[FactRow]:
    """`chart` is as the EHR has it, with no confirmation applied."""
    rows = {slot: FactRow(each) for slot, each in to_review(chart).items()}
    for each, user in stored:
        reviewed = rows[each.slot].reviewed if each.slot in rows else Reviewed(each.slot)
        if is_in_force(each, chart) and not _is_challenged(each, reviewed):
            rows[each.slot] = FactRow(reviewed, each, user)
        else:
            rows[each.slot] = FactRow(reviewed, was_overtaken=True)
    return list(rows.values())


def decisions(
    rows: Sequence[FactRow], form: Mapping[str, str], born: date | None
) -> dict[Slot, Decision]:
    """Raises one error that names every fault in the form."""
    decided, faults = {}, []
    for row in rows:
        try:
            if decision := _decision(row, form):
                decided[row.reviewed.slot] = decision
        except HyoidError as fault:
            faults.append(str(fault))
    faults += _contradictions(rows, decided, born)
    if faults:
        raise HyoidError(" ".join(("Nothing was saved.", *dict.fromkeys(faults))))
    return decided


def _contradictions(
    rows: Sequence[FactRow], decided: Mapping[Slot, Decision], born: date | None
) -> Iterator[str]:
    """Slips of the hand among the new values. The chart's own are not the user's fault."""
    new = {slot: each.confirmation for slot, each in decided.items() if each.confirmation}
    if born and any(e.happened_at and e.happened_at.date() < born for e in new.values()):
        yield "A date is before the patient's birth. Check the date."
    after = {row.reviewed.slot: row.confirmation or row.reviewed for row in rows}
    after |= {slot: each.confirmation or each.row.reviewed for slot, each in decided.items()}
    positive, examined, n = (after[slot].value for slot in (POSITIVE, EXAMINED, PN))
    if not isinstance(positive, int | float):
        return
    if (
        new.keys() & {POSITIVE, EXAMINED}
        and isinstance(examined, int | float)
        and positive > examined
    ):
        yield "There are more positive nodes than examined nodes. Correct or clear one of them."
    if new.keys() & {POSITIVE, PN} and tnm.contradicts_nodes(n, positive):
        yield "pN does not fit the number of positive nodes. Correct or clear one of them."


def _decision(row: FactRow, form: Mapping[str, str]) -> Decision | None:
    """A changed value counts as ticked."""
    reviewed, earlier = row.reviewed, row.confirmation
    value = reviewed.parse(form.get(f"value-{row.key}", row.text))
    is_ticked, is_changed = f"confirm-{row.key}" in form, written(value) != row.text
    if earlier and not is_ticked and (not is_changed or value == reviewed.value):
        return Decision(row, None)
    if not is_changed and (earlier or not is_ticked):
        return None
    if (value is None and not reviewed.texts) or (reviewed.coded and not is_changed):
        return Decision(row, None) if earlier or row.was_overtaken else None
    day = _day(form.get("operated" if reviewed.is_surgical else "examined", ""))
    edition = int(form["edition"]) if form.get("edition") in EDITIONS else None
    if earlier:
        day = day or (earlier.happened_at.date() if earlier.happened_at else None)
        edition = edition or earlier.ajcc_edition
    return Decision(row, reviewed.decide(value, day, datetime.now().astimezone(), edition))


def _is_challenged(confirmation: Confirmation, reviewed: Reviewed) -> bool:
    """Whether an entry that the user had not seen gives another value."""
    entries = (*reviewed.texts, *reviewed.standing)
    differing = ((e.source, e.value) for e in entries if e.value not in (None, confirmation.value))
    return any(each not in confirmation.overruled for each in differing)


def _day(text: str) -> date | None:
    try:
        return date.fromisoformat(text.strip()) if text.strip() else None
    except ValueError:
        raise HyoidError("Write each date as year-month-day, such as 2026-03-02.") from None
