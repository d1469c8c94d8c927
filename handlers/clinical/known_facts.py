"""Weighs what the coded entries and the texts say about each fact. A conflict gives no value."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from handlers.clinical import tnm
from handlers.clinical.chart import Chart, ChartEntry, KnownFact, day_of, precedence
from handlers.clinical.episodes import Episode, latest_episode
from handlers.clinical.facts import OF_A_RESECTION, OF_THE_STAGE, FactName
from handlers.clinical.measures import POSITIVE, Measure
from handlers.clinical.sites import Site

MAY_CHANGE = (FactName.CORD_MOBILITY, FactName.MARGIN, FactName.GRADE)
"""A later examination or specimen may rightly differ. So may a clinical stage or size."""


class Slot(NamedTuple):
    """A fact of which a chart has one value. cT, pT and ypT are three slots."""

    name: FactName
    pathologic: bool = False
    after_treatment: bool = False

    @classmethod
    def of(cls, entry: KnownFact) -> "Slot":
        if entry.name in OF_THE_STAGE:
            return cls(entry.name, entry.pathologic, entry.after_treatment)
        return cls(entry.name)


def known_facts(chart: Chart) -> dict[FactName, KnownFact]:
    return facts_of(episode_in(chart))


def episode_in(chart: Chart) -> Episode:
    return latest_episode(chart, _all_entries(chart))


def facts_of(episode: Episode) -> dict[FactName, KnownFact]:
    """Each fact as it now stands. A pathologic stage outranks a clinical one."""
    known = {entries[0].name: agreed(entries) for entries in _standing_among(episode.entries)}
    for later in episode.doubtful:
        first = known.get(later.name)
        if first and first.value and first.pathologic and not later.pathologic:
            known[later.name] = replace(first, value=None, disagreeing=(first, later))
    group, t = known.get(FactName.STAGE), known.get(FactName.T)
    is_new = t and (t.pathologic or any(each.name == FactName.T for each in episode.doubtful))
    if group and t and is_new and not group.pathologic and _is_later(t, than=group):
        del known[FactName.STAGE]  # beside the later T, it would pass for that T's group
    return known


def _all_entries(chart: Chart) -> list[KnownFact]:
    return [*_coded(chart), *chart.noted]


def standing_entries(chart: Chart) -> Iterator[list[KnownFact]]:
    """For each fact, the entries that no other has replaced or outranks. They ought to agree.

    Stages from before and after treatment come as two lists, and the later staging comes last.
    """
    return _standing_among(_all_entries(chart))


def _standing_among(entries: Sequence[KnownFact]) -> Iterator[list[KnownFact]]:
    by_name: dict[FactName, list[KnownFact]] = {name: [] for name in FactName}
    for each in entries:
        by_name[each.name].append(each)
    for name, given in by_name.items():
        left = _standing(name, given)
        stagings = ([e for e in left if e.after_treatment == kind] for kind in (False, True))
        yield from sorted(filter(None, stagings), key=_recency)


def standing_in_slots(chart: Chart) -> dict[Slot, list[KnownFact]]:
    """Like `standing_entries`, but a pathologic stage does not hide the clinical one."""
    given: dict[Slot, list[KnownFact]] = {}
    for each in _all_entries(chart):
        given.setdefault(Slot.of(each), []).append(each)
    return {slot: left for slot, each in given.items() if (left := _standing(slot.name, each))}


def only_coded(chart: Chart) -> Chart:
    """Without the values from text that were made to count as coded."""
    return replace(
        chart,
        stages=tuple(e for e in chart.stages if not (e.is_synoptic or e.is_confirmed)),
        results=tuple(e for e in chart.results if not (e.is_synoptic or e.is_confirmed)),
        answers=tuple(e for e in chart.answers if not (e.is_synoptic or e.is_confirmed)),
    )


def _recency(entries: list[KnownFact]) -> tuple[object, ...]:
    """Notes often drop the y or r of a stage, so a report or a code counts first."""
    return max((not is_from_a_note(each), precedence(each)) for each in entries)


def agreed(entries: Sequence[KnownFact]) -> KnownFact:
    """The most reliable of these entries, or a fact with no value if they conflict."""
    best = max(entries, key=_reliability)
    if not all(_agree(each, best) for each in entries):
        one_of_each = {each.value: each for each in sorted(entries, key=_reliability)}
        return replace(best, value=None, detail="", disagreeing=tuple(one_of_each.values()))
    details = {each.detail for each in entries} - {""}
    return replace(best, detail=best.detail or (details.pop() if len(details) == 1 else ""))


def _coded(chart: Chart) -> Iterator[KnownFact]:
    for cancer in chart.cancers:
        origin = vars(origin_of(cancer))
        yield KnownFact(name=FactName.SITE, value=cancer.site, detail=cancer.subsite, **origin)
        if cancer.side:
            yield KnownFact(name=FactName.SIDE, value=cancer.side, **origin)
    coded = only_coded(chart)
    for stage in (e for kind in (False, True) for e in coded.coded_stages(kind).values()):
        yield KnownFact(
            name=FactName(stage.part),
            value=stage.value,
            pathologic=stage.pathologic,
            after_treatment=stage.after_treatment,
            ajcc_edition=stage.ajcc_edition,
            **vars(origin_of(stage)),
        )
    for result in filter(None, (coded.latest(e) for e in Measure if e in tuple(FactName))):
        name, origin = FactName(result.measure), vars(origin_of(result))
        yield KnownFact(name=name, value=result.value, is_p16=result.is_p16, **origin)


def origin_of(entry: ChartEntry) -> ChartEntry:
    return ChartEntry(
        available_at=entry.available_at,
        happened_at=entry.happened_at,
        source=entry.source,
        firmness=entry.firmness,
        is_confirmed=entry.is_confirmed,
    )


def _standing(name: FactName, entries: list[KnownFact]) -> list[KnownFact]:
    amendments = [each for each in entries if each.from_pathology and each.firmness > 0]
    entries = [e for e in entries if not any(_amends(each, e) for each in amendments)]
    if any(each.value is None and each in amendments for each in entries):
        return []
    entries = [each for each in entries if each.value is not None]
    if name in OF_THE_STAGE:
        entries = _of_one_classification(name, entries)
    elif name == FactName.SITE:
        entries = [each for each in entries if each.value != Site.OTHER] or entries
    elif name == FactName.HPV:
        entries = [each for each in entries if each.is_p16] or entries
    entries = [each for each in entries if not each.is_preliminary] or entries
    if name in (*OF_A_RESECTION, FactName.GRADE):
        entries = [each for each in entries if not is_from_a_note(each)] or entries
    if name in OF_A_RESECTION and any(each.is_resection for each in entries):
        entries = [e for e in entries if not is_from_a_biopsy(e) or _shows_invasion(e)]
    changing = [each for each in entries if _may_change(each)]
    latest = max(changing, key=lambda each: day_of(each.dated), default=None)
    return [each for each in entries if not (latest and _is_outdated(each, by=latest))]


def _of_one_classification(name: FactName, entries: list[KnownFact]) -> list[KnownFact]:
    entries = [each for each in entries if not str(each.value).endswith("X")] or entries
    if name == FactName.M:  # an M0 never hides an M1, whichever is later or pathologic
        return [each for each in entries if str(each.value).startswith("M1")] or entries
    return [each for each in entries if each.pathologic] or entries


def _amends(amendment: KnownFact, other: KnownFact) -> bool:
    """An amended report replaces what was said before it, except about another specimen."""
    taken, own = other.happened_at, amendment.happened_at
    is_another_specimen = other.from_pathology and taken and own and day_of(taken) != day_of(own)
    entered, amended = other.available_at, amendment.available_at
    is_earlier = entered and amended and entered < amended
    return bool(is_earlier and other.from_text and not is_another_specimen)


def _may_change(entry: KnownFact) -> bool:
    is_clinical = entry.name in OF_THE_STAGE and not entry.pathologic
    is_estimate = entry.name == FactName.SIZE_MM and is_from_a_note(entry)
    return entry.name in MAY_CHANGE or is_clinical or is_estimate


def _is_outdated(entry: KnownFact, by: KnownFact) -> bool:
    """A note never overrules a coded entry: the two then disagree."""
    if entry.is_confirmed and _agree(by, entry):
        return False  # a later note that only repeats the value must not undo its confirmation
    can_overrule = entry.from_text or not (is_from_a_note(by) or by.is_confirmed)
    return _may_change(entry) and can_overrule and _is_later(by, than=entry)


def _is_later(entry: KnownFact, than: KnownFact) -> bool:
    """Whether its event came after the other was written down."""
    written = than.available_at or than.happened_at
    return bool(entry.dated and written) and day_of(entry.dated) > day_of(written)


def is_from_a_note(entry: KnownFact) -> bool:
    return entry.from_text and not (entry.from_pathology or entry.is_confirmed)


def is_from_a_biopsy(entry: KnownFact) -> bool:
    return entry.from_pathology and not entry.is_resection


def _shows_invasion(entry: KnownFact) -> bool:
    return entry.value == POSITIVE and entry.name != FactName.MARGIN


def _agree(entry: KnownFact, best: KnownFact) -> bool:
    """T4 agrees with T4a, since notes often leave out the letter."""
    is_shortened = entry.name in OF_THE_STAGE and entry.value == tnm.main_division(str(best.value))
    return entry.value == best.value or is_shortened


def _reliability(entry: KnownFact) -> tuple[object, ...]:
    has_letter = entry.name in OF_THE_STAGE and entry.value != tnm.main_division(str(entry.value))
    rank = not entry.from_text, entry.is_confirmed, entry.is_synoptic, entry.from_pathology
    return has_letter, rank, precedence(entry), entry.source
