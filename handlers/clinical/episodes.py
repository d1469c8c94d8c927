"""Keeps the stage and pathology of a recurrence apart from those of the first tumour."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta

from handlers.clinical import tnm
from handlers.clinical.chart import KnownFact
from handlers.clinical.facts import OF_A_RESECTION, OF_THE_STAGE, FactName

LONGEST_EPISODE = timedelta(180)
"""A re-excision or a neck dissection within this time still belongs to the first treatment."""
CATEGORIES = (FactName.T, FactName.N)


def restaged_on(entries: Sequence[KnownFact]) -> date | None:
    """The day on which a cancer that already had a stage was last staged afresh."""
    return max(map(_day, _restagings(entries)), default=None)


def of_the_latest_episode(entries: Sequence[KnownFact]) -> list[KnownFact]:
    """Leaves out the earlier stage and pathology, also where a later note repeats them."""
    if not (restagings := _restagings(entries)):
        return list(entries)
    start = max(map(_day, restagings))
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


def unmarked_restagings(entries: Sequence[KnownFact]) -> list[KnownFact]:
    """New categories from long after the first. They may be a later tumour's."""
    staged = _stagings(entries)
    told = (each for each in staged if not each.is_resection)
    return [e for e in told if _is_late(e, staged) and not _repeats(e, _before(e, staged))]


def _restagings(entries: Sequence[KnownFact]) -> list[KnownFact]:
    staged = _stagings(entries)
    return [each for each in staged if _restages(each, staged)]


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
        operated = [each for each in earlier if each.pathologic or each.is_resection]
        return bool(is_dated) and _is_late(entry, staged) and not _repeats(entry, operated)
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
    operated = [each for each in earlier if each.pathologic or each.is_resection]
    return bool(earlier) and _day(entry) - max(map(_day, operated or earlier)) > LONGEST_EPISODE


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
    return entry.dated.astimezone().date() if entry.dated else date.min
