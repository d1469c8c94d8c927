"""Makes a brief from a chart. It needs no images."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time
from typing import Any, Literal

from handlers.clinical.chart import (
    RECURRENCE,
    Chart,
    ChartEntry,
    Doubt,
    Fact,
    KnownFact,
    Statement,
    Therapy,
    Treatment,
    precedence,
)
from handlers.clinical.episodes import Episode
from handlers.clinical.facts import FactName
from handlers.clinical.known_facts import episode_in, facts_of, is_from_a_note
from handlers.clinical.measures import NOT_CARCINOMA, POSITIVE
from handlers.clinical.sites import Site
from handlers.clinical.spread import M0_BASIS, Extent, Spread, spread_of
from handlers.clinical.t_criteria import t_criteria
from handlers.clinical.timing import Phase, timing_of
from handlers.contract.brief import (
    Brief,
    BriefFact,
    BriefTreatment,
    Disagreement,
    EarlierImaging,
    Grounds,
    Origin,
    Quotation,
)

QUALIFIERS = ("pathologic", "after_treatment", "ajcc_edition", "is_p16", "detail")
REMOVE_THE_CORDS = (
    "total laryngectomy",
    "total laryngopharyngectomy",
    "total pharyngolaryngectomy",
)
MAY_BE_FROM_A_SCAN = (FactName.SIZE_MM, FactName.CARTILAGE_INVASION)


def brief_of(chart: Chart, moment: datetime | None, stated: Iterable[Site] = ()) -> Brief:
    """`moment` is the scan's, or any other that treatment is to be judged at."""
    episode = episode_in(chart)
    known, timing, spread = facts_of(episode), timing_of(chart, moment), spread_of(chart)
    if spread.extent == Extent.NONE_RECORDED and (m := known.get(FactName.M)) and m.value == "M0":
        spread = Spread(spread.extent, M0_BASIS, m)  # it may be only in prose
    statements = _told_of_treatment(chart)
    given = _treatments(chart, statements, timing.entry)
    treatments = sorted(given, key=lambda each: each.date or date.min)
    is_treated = timing.phase == Phase.POST_TREATMENT
    brief = Brief(
        as_of=moment.date() if moment else None,
        sites=_sites(chart, known, stated),
        facts=tuple(_fact(e, chart) for e in known.values() if _still_holds(e, chart, spread)),
        disagreements=tuple(
            Disagreement(name=name, entries=tuple(Origin(**_origin(e)) for e in each.disagreeing))
            for name, each in known.items()
            if each.disagreeing
        ),
        treatments=tuple(treatments),
        phase=timing.phase,
        rests_on_silence=timing.rests_on_silence,
        timing=Grounds(basis=timing.basis, **_origin(timing.entry)),
        treatment_doubt=_treatment_doubt(chart, treatments) if is_treated else None,
        extent=spread.extent,
        spread=Grounds(basis=spread.basis, **_origin(spread.entry)),
        order_reasons=chart.order.reasons if chart.order else (),
        cautions=tuple(_cautions(chart, episode)),
        earlier_imaging=EarlierImaging(),
        t_criteria={},
        quotations=tuple(_quotations(known, (*statements, timing.entry, spread.entry))),
    )
    return brief.model_copy(update={"t_criteria": _t_criteria(brief)})


def _still_holds(fact: KnownFact, chart: Chart, spread: Spread) -> bool:
    """Notes are copied forward, with an M0 after spread or with cords that have been removed."""
    if fact.name == FactName.CORD_MOBILITY and fact.dated:
        removed = (e for e in chart.treatments if set(e.operations) & set(REMOVE_THE_CORDS))
        if any(
            each.happened_at and each.happened_at.date() < fact.dated.date() for each in removed
        ):
            return False
    return fact.value is not None and not (fact.value == "M0" and spread.extent == Extent.PRESENT)


def _sites(
    chart: Chart, known: Mapping[FactName, KnownFact], stated: Iterable[Site]
) -> tuple[Site, ...]:
    site = known.get(FactName.SITE)
    agreed = [Site(str(site.value))] if site and site.value else []
    sites = dict.fromkeys((*agreed, *(each.site for each in chart.cancers), *stated))
    # A vague code often stands beside the exact one.
    return tuple(each for each in sites if each != Site.OTHER) or tuple(sites)


def _origin(entry: ChartEntry | None) -> dict[str, Any]:
    if entry is None:
        return {}
    # A value that a person entered is weighed like a text's, but it was not read from one.
    is_read = getattr(entry, "from_text", False) and not entry.is_confirmed
    return {
        "source": entry.source,
        "date": entry.dated.date() if entry.dated else None,
        "from_text": bool(is_read or getattr(entry, "quotation", "")),
        "confirmed": entry.is_confirmed,
        "is_preliminary": entry.firmness < 0,
    }


def _fact(known: KnownFact, chart: Chart) -> BriefFact:
    coded_details = {"", *(each.subsite for each in chart.cancers)}
    return BriefFact(
        name=known.name,
        value=_plain(known.value),
        detail_from_text=not known.from_text and known.detail not in coded_details,
        may_be_biopsy=known.from_pathology and not known.is_resection,
        may_be_estimate=known.name in MAY_BE_FROM_A_SCAN and is_from_a_note(known),
        **{name: getattr(known, name) for name in QUALIFIERS},
        **_origin(known),
    )


def _plain(value: str | float | None) -> str | int | float:
    """As a cohort table has it: a count of 2, and not 2.0."""
    if isinstance(value, int | float):
        return int(value) if value == int(value) else value
    return str(value)


def _told_of_treatment(chart: Chart) -> list[Statement]:
    """The first entry to tell of each kind of treatment that has no entry of its own."""
    told = (each for each in chart.statements if each.fact == Fact.TREATMENT and each.is_certain)
    first = {each.value: each for each in sorted(told, key=precedence, reverse=True)}
    given = {each.therapy for each in chart.treatments}
    if given or first.keys() - {Therapy.UNSPECIFIED, RECURRENCE}:
        first.pop(Therapy.UNSPECIFIED, None)
    return [first[therapy] for therapy in sorted(first) if therapy not in given]


def _treatments(
    chart: Chart, statements: Iterable[Statement], decisive: ChartEntry | None
) -> Iterator[BriefTreatment]:
    """A day's entries become one. It cites the entry that decided the phase, if that is one."""
    on_one_day: dict[tuple[Therapy, date | None], list[Treatment]] = {}
    for each in chart.treatments:
        day = each.happened_at.date() if each.happened_at else None
        on_one_day.setdefault((each.therapy, day), []).append(each)
    for (therapy, day), entries in on_one_day.items():
        cited = next((each for each in entries if each == decisive), entries[0])
        yield BriefTreatment(
            therapy=therapy,
            is_dated=day is not None,
            dated_to=_precision(cited.happened_at),
            operations=tuple(dict.fromkeys(name for e in entries for name in e.operations)),
            **_origin(cited),
        )
    recurrent = max((e for e in chart.cancers if e.recurrent), key=precedence, default=None)
    if recurrent:  # its date may be that of the first diagnosis
        yield BriefTreatment(therapy=RECURRENCE, is_dated=False, **_origin(recurrent))
    for told in statements:
        if not (recurrent and told.value == RECURRENCE):
            yield BriefTreatment(therapy=told.value, is_dated=False, **_origin(told))


def _precision(start: datetime | None) -> Literal["day", "month", "year"]:
    """The chart has a bare year or month as its first moment, which must not pass for the day."""
    if start is None or start.time() != time.min or start.day != 1:
        return "day"
    return "year" if start.month == 1 else "month"


def _treatment_doubt(chart: Chart, listed: Iterable[BriefTreatment]) -> Grounds | None:
    """One known treatment settles the phase, but not that the list of treatments is complete."""
    # "No recurrence" is also read as a hint of some treatment, and most follow-up notes say it.
    explained = {Therapy.UNSPECIFIED, *(each.therapy for each in listed)}
    entries: list[Doubt | Statement] = [
        *(e for e in chart.statements if e.fact == Fact.TREATMENT and e.value not in explained),
        *(each for each in chart.doubts if Fact.TREATMENT in each.facts),
    ]
    latest = max(entries, key=precedence, default=None)
    return Grounds(basis=latest.wording, **_origin(latest)) if latest else None


def _cautions(chart: Chart, episode: Episode) -> Iterator[str]:
    if unread := [*chart.gaps, *chart.withheld]:
        yield f"Not all of the chart could be read: {', '.join(unread)}"
    if chart.has_damaged_entry:
        yield "An entry in the chart is damaged, and was not read"
    if chart.has_stage_set_aside:
        yield "A stage was set aside, as it is or may be another cancer's"
    if chart.has_text_set_aside:
        yield "A note or report was set aside, as it names another site than the coded one"
    if day := episode.restaged_on:
        yield f"The cancer was staged afresh on {day}. The earlier stage and pathology are left out"
    if episode.doubtful:
        yield "A later stage may be of a recurrence or a second tumour. Check each row's date"
    if chart.has_another_cancer:
        yield "The chart also has another cancer, which this brief leaves out"


def _quotations(
    known: Mapping[FactName, KnownFact], others: Iterable[ChartEntry | None]
) -> Iterator[Quotation]:
    for fact in known.values():
        for each in fact.disagreeing or ([fact] if fact.quotation else []):
            value = f"{_plain(each.value)}{' mm' if each.name.endswith('_mm') else ''}"
            yield Quotation(name=each.name, value=value, words=each.quotation, **_origin(each))
    for told in dict.fromkeys(others):
        if isinstance(told, Statement) and told.quotation:
            value = told.value if told.is_certain else f"possibly {told.value}"
            yield Quotation(name=told.fact, value=value, words=told.quotation, **_origin(told))


def _t_criteria(brief: Brief) -> dict[str, str]:
    """They are for a carcinoma that may be untreated."""
    histology, hpv = brief.fact(FactName.HISTOLOGY), brief.fact(FactName.HPV)
    if brief.site is None or brief.phase == Phase.POST_TREATMENT:
        return {}
    if histology and histology.value == NOT_CARCINOMA:
        return {}
    return t_criteria(brief.site, brief.subsite, bool(hpv and hpv.value == POSITIVE))
