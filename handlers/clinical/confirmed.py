"""What a person decided about a fact that is not coded, and the chart once that is applied."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from handlers.clinical.chart import Chart, ChartStatus, Fact, KnownFact, Statement, Therapy
from handlers.clinical.facts import FactName
from handlers.clinical.known_facts import Slot
from handlers.clinical.text_values import with_text_values

ENTERED = "entered by a person"
"""The source of a value that no text has."""

Value = str | float


@dataclass(frozen=True, kw_only=True)
class Confirmation:
    """One decision about one slot. It is stored, so it has no quotation."""

    slot: Slot
    value: Value | None
    """None if the text was misread, and the true value is not known."""
    source: str = ""
    """The text that has this value. Empty for a value that was corrected or entered."""
    overruled: tuple[tuple[str, Value | None], ...] = ()
    """The source and value of each differing text. One that comes later is not overruled."""
    happened_at: datetime | None = None
    """The examination or the operation."""
    decided_at: datetime
    ajcc_edition: int | None = None
    is_p16: bool = False
    detail: str = ""


def with_confirmed(chart: Chart, confirmations: Iterable[Confirmation]) -> Chart:
    """A confirmation lapses if its text has changed, or has left the chart."""
    standing = [each for each in confirmations if is_in_force(each, chart)]
    for each in standing:
        chart = _applied(chart, each)
    return with_text_values(chart) if standing else chart


def is_in_force(decided: Confirmation, chart: Chart) -> bool:
    if chart.status != ChartStatus.MATCHED or chart.has_several_sites:
        return False
    return not decided.source or any(_confirms(decided, each) for each in chart.noted)


def _applied(chart: Chart, decided: Confirmation) -> Chart:
    slot = decided.slot
    noted = [
        _marked(each, decided) if _confirms(decided, each) else each
        for each in chart.noted
        if Slot.of(each) != slot or (each.source, each.value) not in decided.overruled
    ]
    if decided.value is not None and not decided.source:
        noted.append(_entered(decided))
    misread = [
        each
        for each in chart.stages
        if each.from_note
        and (each.part, each.pathologic, each.after_treatment) == slot
        and (each.source, each.value) in decided.overruled
    ]
    return replace(
        chart,
        noted=tuple(noted),
        stages=tuple(each for each in chart.stages if each not in misread),
        statements=(*chart.statements, *_treatment_implied(decided)),
    )


def _confirms(decided: Confirmation, entry: KnownFact) -> bool:
    own = Slot.of(entry), entry.source, entry.value
    return own == (decided.slot, decided.source, decided.value)


def _marked(entry: KnownFact, decided: Confirmation) -> KnownFact:
    return replace(
        entry,
        is_confirmed=True,
        happened_at=decided.happened_at or entry.happened_at,
        ajcc_edition=entry.ajcc_edition or decided.ajcc_edition,
    )


def _entered(decided: Confirmation) -> KnownFact:
    """It is known only from when it was entered, so no model of an earlier scan is given it."""
    return KnownFact(
        **decided.slot._asdict(),
        value=decided.value,
        from_text=True,
        is_confirmed=True,
        source=ENTERED,
        available_at=decided.decided_at,
        happened_at=decided.happened_at,
        ajcc_edition=decided.ajcc_edition,
        is_p16=decided.is_p16,
        detail=decided.detail,
    )


def _treatment_implied(decided: Confirmation) -> Iterator[Statement]:
    """A pathologic stage shows an operation on its own date, even if its value is in doubt."""
    slot = decided.slot
    is_from_surgery = slot.pathologic and slot.name != FactName.M
    if is_from_surgery or slot.after_treatment:
        yield Statement(
            fact=Fact.TREATMENT,
            value=Therapy.SURGERY if is_from_surgery else Therapy.UNSPECIFIED,
            told_by="a stage that a person reviewed",
            is_certain=decided.value is not None,
            source=decided.source or ENTERED,
            available_at=decided.happened_at,
            is_confirmed=True,
        )
