"""Keeps the stage and pathology of a recurrence apart from those of the first tumour."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta

from handlers.clinical import tnm
from handlers.clinical.chart import KnownFact
from handlers.clinical.facts import OF_A_RESECTION, OF_THE_STAGE, FactName

LONGEST_EPISODE = timedelta(180)
"""A re-excision or a neck dissection within this time still belongs to the first operation."""


def restaged_on(entries: Sequence[KnownFact]) -> date | None:
    """The day on which a tumour that had been operated on was last staged afresh."""
    days = (_day(each) for each in _first_mentions(entries) if _restages(each, entries))
    return max(days, default=None)


def of_the_latest_episode(entries: Sequence[KnownFact]) -> list[KnownFact]:
    """Leaves out the earlier stage and pathology, also where a later note repeats them."""
    if (start := restaged_on(entries)) is None:
        return list(entries)
    earlier: list[KnownFact] = []
    later: list[KnownFact] = []
    for each in entries:
        is_episodic = each.name in (*OF_THE_STAGE, *OF_A_RESECTION) and each.value != "M1"
        is_old = _day(each) < start or (_day(each) == start and _is_retold(each, entries))
        (earlier if is_episodic and is_old else later).append(each)
    old = _distinct(earlier)
    return [e for e in later if e.from_pathology or e.is_confirmed or not _repeats(e, old)]


def unmarked_restagings(entries: Sequence[KnownFact]) -> list[KnownFact]:
    """New clinical categories from long after the operation. They may be a recurrence's."""
    return [
        e for e in _first_mentions(entries) if not e.pathologic and _is_new_and_late(e, entries)
    ]


def _distinct(entries: Iterable[KnownFact]) -> list[KnownFact]:
    """The first entry with each value, since every follow-up note may repeat it."""
    latest_first = sorted(entries, key=_day, reverse=True)
    return list(
        {
            (e.name, e.value, e.pathologic, e.after_treatment, e.is_resection, e.is_confirmed): e
            for e in latest_first
        }.values()
    )


def _first_mentions(entries: Iterable[KnownFact]) -> list[KnownFact]:
    categories = (each for each in entries if each.name in (FactName.T, FactName.N))
    return _distinct(each for each in categories if each.value and each.dated)


def _restages(entry: KnownFact, entries: Sequence[KnownFact]) -> bool:
    if entry.after_treatment and not entry.pathologic:
        earlier = [each for each in entries if _day(each) < _day(entry)]
        first = (e for e in entries if _day(e) <= _day(entry) and _is_of_an_operation(e))
        return any(first) and not _repeats(entry, earlier)
    # An amendment may be dated long after its operation.
    is_operation = entry.is_resection and (entry.firmness <= 0 or entry.happened_at is not None)
    is_marked = (
        is_operation or entry.after_treatment or (entry.is_confirmed and not entry.pathologic)
    )
    return is_marked and _is_new_and_late(entry, entries)


def _is_new_and_late(entry: KnownFact, entries: Sequence[KnownFact]) -> bool:
    earlier = [each for each in entries if _day(each) < _day(entry)]
    operated = [_day(e) for e in _distinct(filter(_is_of_an_operation, earlier))]
    is_late = bool(operated) and _day(entry) - max(operated) > LONGEST_EPISODE
    return is_late and not _repeats(entry, earlier)


def _is_of_an_operation(entry: KnownFact) -> bool:
    is_pathologic = entry.pathologic and entry.name in (FactName.T, FactName.N)
    return bool(entry.value and entry.dated) and (is_pathologic or entry.is_resection)


def _is_retold(entry: KnownFact, entries: Sequence[KnownFact]) -> bool:
    """For the pT1 in a note that says "first pT1, now rT3"."""
    beside = (each for each in entries if each.source == entry.source)
    is_restaged = any(each.after_treatment and not each.pathologic for each in beside)
    return is_restaged and entry.pathologic and not entry.after_treatment


def _repeats(entry: KnownFact, earlier: Sequence[KnownFact]) -> bool:
    """Notes drop prefixes and letters, but do not add a y or an r."""
    return any(
        each.name == entry.name
        and entry.value in (each.value, tnm.main_division(str(each.value)))
        and (each.after_treatment or not entry.after_treatment)
        for each in earlier
    )


def _day(entry: KnownFact) -> date:
    return entry.dated.astimezone().date() if entry.dated else date.min
