"""Gives a cohort the values that people have confirmed, and collects those still to be checked."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

from handlers.clinical.chart import Chart, KnownFact, Therapy
from handlers.clinical.confirmed import Confirmation, is_in_force, with_confirmed
from handlers.clinical.known_facts import Slot
from handlers.clinical.review import Reviewed, to_review, written
from handlers.contract.finding import counted
from models.errors import HyoidError, listed
from node.cohort.review_sheet import SheetAnswer, SheetRow, read_sheet, write_sheet
from node.storage import audit, confirmations
from node.storage.store import Store

STALE = "its source or its value has changed in the chart, or this build did not need it"


class Review:
    """One build's review: `reviewed` is a sheet to read, and `sheet` is one to write."""

    def __init__(self, store: Store, reviewed: Path | None, sheet: Path | None) -> None:
        if sheet and sheet.exists():
            raise HyoidError(
                f"{sheet} exists, and may hold somebody's answers. To use them, give it as "
                "--reviewed. To write a new sheet, give --review-sheet a new name."
            )
        if sheet and (sheet.suffix.lower() != ".csv" or not sheet.parent.is_dir()):
            raise HyoidError("Give --review-sheet a name that ends in .csv, in an existing folder.")
        self._store, self._reviewed, self._sheet = store, reviewed, sheet
        self._answers = read_sheet(reviewed, store.key) if reviewed else {}
        self._rows: dict[str, SheetRow] = {}
        self._unused = dict.fromkeys(self._answers, STALE)
        answers = sorted((mark, repr(answer)) for mark, (_, answer) in self._answers.items())
        self.digest = store.key.digest(repr(answers).encode(), "cohort terms") if answers else ""

    def applied(
        self, chart: Chart, patient_id: str, needed: Iterable[Slot], until: datetime | None = None
    ) -> tuple[Chart, list[SheetRow]]:
        """The chart with what was confirmed, and a row for each needed value that is only in prose.

        A value that was entered about an event after `until` is not applied.
        """
        with self._store.database.reading() as session:
            stored = [each for each, _ in confirmations.of_patient(session, self._store.key, chart)]
        decided = {e.slot: e for e in stored if is_in_force(e, chart) and _is_by(e, until)}
        slots, rows = to_review(chart) if chart.noted else {}, []
        for reviewed in (slots[each] for each in needed if each in slots and each not in decided):
            if not _needs_a_person(reviewed):
                continue
            row = self._row(chart, patient_id, reviewed)
            if row.mark in self._answers:
                answer = self._answers[row.mark][1]
                if confirmation := self._decided(row, answer, reviewed, chart):
                    decided[row.slot], row = confirmation, replace(row, answer=answer)
            rows.append(row)
        return with_confirmed(chart, decided.values()), rows

    def keep(self, rows: Iterable[SheetRow]) -> None:
        """Puts rows on the sheet. Nobody should review a patient who is left out in any case."""
        self._rows |= {each.mark: each for each in rows}

    def finish(self, is_resumed: bool) -> Iterator[str]:
        """Writes the sheet, if one was asked for, and gives the lines that end the flow table."""
        waiting = sum(each.answer is None for each in self._rows.values())
        if self._reviewed:
            used = len(self._answers) - len(self._unused)
            self._audit("review sheet read", self._reviewed, used)
            yield f"{counted(used, 'answer')} in {self._reviewed} matched the charts."
            # A resumed build does not read the earlier patients' charts again.
            unused = {m: why for m, why in self._unused.items() if why != STALE or not is_resumed}
            if rows := sorted((self._answers[mark][0], why) for mark, why in unused.items()):
                yield f"Not used:{listed([f'row {number}: {why}' for number, why in rows])}"
        if self._sheet and self._rows:
            self._audit("review sheet written", self._sheet, len(self._rows))
            write_sheet(self._sheet, self._rows.values(), self._store.key)
            yield (
                f"Wrote {self._sheet}, with {counted(waiting, 'value')} to check. It identifies "
                "patients. Fill it in, and give it to the build as --reviewed."
            )
        elif self._sheet:
            yield "No value needs a review, so no sheet was written."
        elif waiting:
            yield (
                f"Only in prose, and so not used: {counted(waiting, 'value')}. "
                "To check them, give --dry-run --review-sheet FILE.csv."
            )

    def _row(self, chart: Chart, patient_id: str, reviewed: Reviewed) -> SheetRow:
        assert reviewed.read is not None
        read, texts = reviewed.read, {each.source: each.text for each in chart.notes}
        shown = sorted(read.disagreeing or [read], key=lambda each: each.source)
        # Confirming a value overrules the texts that differ, so a new one voids the answer.
        differing = (each for each in reviewed.texts if each.value != read.value)
        basis = sorted(
            {f"{e.source} {e.value} {texts.get(e.source)}" for e in (*shown, *differing)}
        )
        content = repr((chart.patient_key, tuple(map(str, reviewed.slot)), basis)).encode()
        values = " and ".join(written(each.value) for each in shown)
        return SheetRow(
            mark=self._store.key.digest(content, "review sheet")[:20],
            patient_id=patient_id,
            slot=reviewed.slot,
            value=read.value,
            sources=" and ".join(each.source for each in shown),
            source_dates=" and ".join(str(_written_on(each) or "no date") for each in shown),
            remark=f"the sources disagree: {values}" if read.disagreeing else _remark(read),
            needs_a_date=reviewed.needs_a_date and not _operated_on(chart, reviewed),
        )

    def _decided(
        self, row: SheetRow, answer: SheetAnswer, slot: Reviewed, chart: Chart
    ) -> Confirmation | None:
        day = answer.operated_on or _operated_on(chart, slot)
        if day and slot.read and day > (_written_on(slot.read) or day):
            self._unused[row.mark] = "operation_date is after the note was written"
            return None
        try:
            decided = slot.decide(answer.value, day, datetime.now().astimezone())
        except HyoidError as fault:
            self._unused[row.mark] = str(fault)
            return None
        self._unused.pop(row.mark, None)
        return decided

    def _audit(self, event: str, sheet: Path, rows: int) -> None:
        audit.record_alone(
            self._store, event, by=audit.account(), file=str(sheet.resolve()), rows=rows
        )


def _needs_a_person(reviewed: Reviewed) -> bool:
    """A coded value is corrected in the EHR. Confirming cannot make a preliminary value final."""
    if reviewed.read is None or reviewed.counts_already or reviewed.coded:
        return False
    return reviewed.can_count or bool(reviewed.read.disagreeing)


def _is_by(decided: Confirmation, until: datetime | None) -> bool:
    return not (until and decided.happened_at) or decided.happened_at <= until


def _operated_on(chart: Chart, reviewed: Reviewed) -> date | None:
    """The day of the operation that a note tells of, if the chart codes only one before it."""
    told_on = reviewed.read and _written_on(reviewed.read)
    operations = (each for each in chart.treatments if each.therapy == Therapy.SURGERY)
    days = {each.happened_at.date() for each in operations if each.happened_at}
    earlier = [day for day in days if told_on and day <= told_on]
    return earlier[0] if len(earlier) == 1 and reviewed.is_surgical else None


def _written_on(entry: KnownFact) -> date | None:
    moment = entry.available_at or entry.happened_at
    return moment.date() if moment else None


def _remark(read: KnownFact) -> str:
    return "by p16" if read.is_p16 else read.detail
