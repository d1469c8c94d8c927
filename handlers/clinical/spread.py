"""Decides whether a cancer has spread to distant sites. No other module decides this."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from handlers.clinical.chart import (
    METASTASIS,
    Chart,
    ChartEntry,
    ChartStatus,
    DocumentedStage,
    Fact,
    Statement,
)
from handlers.clinical.stage_groups import coded_tnm, staged_in

M0_BASIS = "the M category is M0"


class Extent(StrEnum):
    """Whether the chart shows distant metastasis."""

    PRESENT = "present"
    NONE_RECORDED = "none recorded"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Spread:
    """The decision on distant spread, its basis in words, and the entry that it rests on."""

    extent: Extent
    basis: str
    entry: ChartEntry | None = None


def spread_of(chart: Chart) -> Spread:
    """Says NONE_RECORDED only if every relevant section was read and no entry leaves doubt."""
    if chart.status != ChartStatus.MATCHED:
        return Spread(Extent.UNKNOWN, "no chart was read")
    signs = sorted(_signs(chart), key=lambda each: each.extent != Extent.PRESENT)
    if signs:
        return signs[0]
    if gap := chart.gap_about(Fact.SPREAD):
        return Spread(Extent.UNKNOWN, gap)
    if (m := chart.documented("m")) and m.value == "M0":
        return Spread(Extent.NONE_RECORDED, M0_BASIS, m)
    return Spread(Extent.NONE_RECORDED, "the chart shows no metastasis, but no M0 either")


def _signs(chart: Chart) -> Iterator[Spread]:
    for stage in chart.stages:
        if stage.is_m1:
            yield Spread(Extent.PRESENT, f"the M category is {stage.value}", stage)
        elif stage.part == "stage":
            yield from _by_group(chart, stage)
    for each in chart.statements:
        if each.fact != Fact.SPREAD or (not each.is_certain and _is_settled(each, chart)):
            continue
        if each.value == METASTASIS:
            yield Spread(Extent.PRESENT if each.is_certain else Extent.UNKNOWN, each.wording, each)
        else:
            yield from _by_group(chart, each)
    for doubt in chart.doubts:
        if Fact.SPREAD in doubt.facts:
            yield Spread(Extent.UNKNOWN, doubt.wording, doubt)


def _by_group(chart: Chart, entry: DocumentedStage | Statement) -> Iterator[Spread]:
    """Whether a stage group means M1 depends on the site, the edition and p16."""
    if isinstance(entry, DocumentedStage):
        kinds, edition, is_certain = [entry.pathologic], entry.ajcc_edition, True
    else:
        kinds = [False, True] if chart.coded_stages(True) else [False]
        edition, is_certain = None, entry.is_certain
    meanings = []
    for coded in (coded_tnm(chart, pathologic) for pathologic in kinds):
        year = max(coded.year, staged_in(chart, [entry]))
        categories = replace(coded, edition=edition or coded.edition, year=year)
        meanings.append(categories.means_spread(entry.value))
    if False in meanings:
        return
    stage = f"stage {entry.value}"
    if isinstance(entry, Statement):
        stage += f" in {entry.told_by}"
    if all(meanings) and is_certain:
        yield Spread(Extent.PRESENT, f"{stage} means M1 for this cancer", entry)
    else:
        yield Spread(Extent.UNKNOWN, f"{stage} may mean M1 for this cancer", entry)


def _is_settled(suspicion: Statement, chart: Chart) -> bool:
    """A suspicion in a note is settled when M0 is coded on a later day."""
    if not (suspicion.quotation and suspicion.available_at):
        return False
    days = (each.dated for each in chart.stages if each.value == "M0" and not each.from_note)
    return any(day and day.date() > suspicion.available_at.date() for day in days)
