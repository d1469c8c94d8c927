"""Keeps the stage and pathology of a recurrence apart from those of the first tumour."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from handlers.clinical import tnm
from handlers.clinical.chart import RECURRENCE, Chart, KnownFact, day_of
from handlers.clinical.facts import OF_A_RESECTION, OF_THE_STAGE, FactName

LONGEST_EPISODE = timedelta(180)
"""A re-excision or a neck dissection within this time still belongs to the first treatment."""
CATEGORIES = (FactName.T, FactName.N)


@dataclass(frozen=True)
class Episode:
    """What the chart says about the tumour that was staged last."""

    entries: list[KnownFact]
    restaged_on: date | None
    """None if the cancer has been staged only once."""
    doubtful: list[KnownFact]
    """Late, new categories with no prefix, which may be of a recurrence or a second tumour."""


def latest_episode(chart: Chart, entries: list[KnownFact]) -> Episode:
    staged = _stagings(entries)
    restagings = [each for each in staged if _restages(each, staged)]
    start = max(map(_day, restagings), default=None)
    current = _since(start, restagings, entries) if start else entries
    doubtful = _unmarked_restagings(current) if _shows_a_later_tumour(chart, entries) else []
    return Episode(current, start, doubtful)


def _shows_a_later_tumour(chart: Chart, entries: Sequence[KnownFact]) -> bool:
    subsites = {each.detail for each in entries if each.name == FactName.SITE} - {""}
    is_told = any(each.value == RECURRENCE and each.is_certain for each in chart.statements)
    return is_told or len(subsites) > 1 or any(each.recurrent for each in chart.cancers)


def _since(
    start: date, restagings: Sequence[KnownFact], entries: Sequence[KnownFact]
) -> list[KnownFact]:
    """Leaves out the earlier stage and pathology, also where a later note repeats them."""
    sources = {each.source for each in restagings if _day(each) == start}
    retelling = {each.source for each in restagings if not each.pathologic} & sources
    earlier: list[KnownFact] = []
    later: list[KnownFact] = []
    for each in entries:
        is_episodic = each.name in (*OF_THE_STAGE, *OF_A_RESECTION) and each.value != "M1"
        # As the pT1 in a note that says "first pT1, now rT3".
        is_retold = each.source in retelling and each.pathologic and not each.after_treatment
        (earlier if is_episodic and (_day(each) < start or is_retold) else later).append(each)
    old = _distinct(earlier)
    return [
        each
        for each in later
        if each.from_pathology
        or each.is_confirmed
        or each.source in sources
        or not _repeats(each, old)
    ]


def _unmarked_restagings(entries: Sequence[KnownFact]) -> list[KnownFact]:
    staged = _stagings(entries)
    told = (each for each in staged if not each.is_resection)
    return [e for e in told if _is_late(e, staged) and not _repeats(e, _before(e, staged))]


def _stagings(entries: Iterable[KnownFact]) -> list[KnownFact]:
    """A neck dissection's report may give involved nodes and no category."""
    return _distinct(
        each
        for each in entries
        if each.value and each.dated
        if each.name in CATEGORIES or (each.name == FactName.POSITIVE_NODES and each.is_resection)
    )


def _distinct(entries: Iterable[KnownFact]) -> list[KnownFact]:
    """The first entry with each value, since every follow-up note may repeat it."""
    first: dict[tuple[object, ...], KnownFact] = {}
    for each in sorted(entries, key=_day):
        kind = each.pathologic, each.after_treatment, each.is_resection, each.is_confirmed
        first.setdefault((each.name, each.value, kind), each)
    return list(first.values())


def _restages(entry: KnownFact, staged: Sequence[KnownFact]) -> bool:
    earlier = _before(entry, staged)
    if entry.is_resection:
        is_dated = entry.firmness <= 0 or entry.happened_at  # an amendment may come much later
        is_new = not _repeats(entry, _of_operations(earlier))
        return bool(is_dated) and is_new and _is_late(entry, staged)
    if entry.after_treatment and not entry.pathologic:
        beside = (each for each in staged if each.source == entry.source)
        is_marked = bool(earlier) or any(e.pathologic and not e.after_treatment for e in beside)
    else:
        is_marked = entry.after_treatment or (entry.is_confirmed and not entry.pathologic)
        is_marked = is_marked and _is_late(entry, staged)
    return is_marked and not _repeats(entry, earlier)


def _is_late(entry: KnownFact, staged: Sequence[KnownFact]) -> bool:
    """Whether it came long after the last operation or, with none, after the last new stage."""
    earlier = _before(entry, staged)
    days = [_day(each) for each in _of_operations(earlier) or earlier]
    return bool(days) and _day(entry) - max(days) > LONGEST_EPISODE


def _of_operations(entries: Iterable[KnownFact]) -> list[KnownFact]:
    return [each for each in entries if each.pathologic or each.is_resection]


def _before(entry: KnownFact, entries: Iterable[KnownFact]) -> list[KnownFact]:
    return [each for each in entries if _day(each) < _day(entry)]


def _repeats(entry: KnownFact, earlier: Sequence[KnownFact]) -> bool:
    """Notes drop prefixes and letters, but do not add a y or an r."""
    return any(
        each.name == entry.name
        and entry.value in (each.value, tnm.main_division(str(each.value)))
        and (each.after_treatment or not entry.after_treatment)
        for each in earlier
    )


def _day(entry: KnownFact) -> date:
    return day_of(entry.dated)
