"""Whether a cancer has spread to distant sites. This is the one place that decides it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from handlers.contract.grouping import coded_tnm, staged_in
from handlers.contract.record import (
    METASTASIS,
    ClinicalRecord,
    DocumentedStage,
    Fact,
    RecordItem,
    RecordStatus,
    Statement,
)


class Extent(StrEnum):
    PRESENT = "present"
    NONE_RECORDED = "none recorded"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Spread:
    extent: Extent
    basis: str
    entry: RecordItem | None = None
    """The one that decided it, or left the doubt."""


def spread_of(record: ClinicalRecord) -> Spread:
    if record.status != RecordStatus.MATCHED:
        return Spread(Extent.UNKNOWN, "there is no record to tell")
    signs = sorted(_signs(record), key=lambda each: each.extent != Extent.PRESENT)
    if signs:
        return signs[0]
    if gap := record.gap_about(Fact.SPREAD):
        return Spread(Extent.UNKNOWN, gap)
    if (m := record.documented("m")) and m.value == "M0":
        return Spread(Extent.NONE_RECORDED, "the M category is M0", m)
    return Spread(Extent.NONE_RECORDED, "no entry tells of it, and there is no M0 either")


def _signs(record: ClinicalRecord) -> Iterator[Spread]:
    for stage in record.stages:
        if stage.value.startswith("M1"):
            yield Spread(Extent.PRESENT, f"the M category is {stage.value}", stage)
        elif stage.part == "stage":
            yield from _by_group(record, stage)
    for each in record.statements:
        if each.fact != Fact.SPREAD or (not each.is_certain and _is_settled(each, record)):
            continue
        if each.value == METASTASIS:
            yield Spread(Extent.PRESENT if each.is_certain else Extent.UNKNOWN, each.wording, each)
        else:
            yield from _by_group(record, each)
    for doubt in record.doubts:
        if Fact.SPREAD in doubt.facts:
            yield Spread(Extent.UNKNOWN, doubt.wording, doubt)


def _by_group(record: ClinicalRecord, entry: DocumentedStage | Statement) -> Iterator[Spread]:
    """What a group means depends on the site, the edition and p16."""
    if isinstance(entry, DocumentedStage):
        kinds, edition, is_certain = [entry.pathologic], entry.ajcc_edition, True
    else:
        kinds = [False, True] if record.coded_stages(True) else [False]
        edition, is_certain = None, entry.is_certain
    meanings = []
    for coded in (coded_tnm(record, pathologic) for pathologic in kinds):
        year = max(coded.year, staged_in(record, [entry]))
        categories = replace(coded, edition=edition or coded.edition, year=year)
        meanings.append(categories.means_spread(entry.value))
    if False in meanings:
        return
    stage = f"stage {entry.value}" + (
        f" in {entry.told_by}" if isinstance(entry, Statement) else ""
    )
    if all(meanings) and is_certain:
        yield Spread(Extent.PRESENT, f"{stage} means M1 for this cancer", entry)
    else:
        yield Spread(Extent.UNKNOWN, f"{stage} may mean M1 for this cancer", entry)


def _is_settled(suspicion: Statement, record: ClinicalRecord) -> bool:
    """A note's suspicion ends when M0 is coded on a later day."""
    if not (suspicion.quotation and suspicion.available_at):
        return False
    days = (each.dated for each in record.stages if each.value == "M0" and not each.from_note)
    return any(day and day.date() > suspicion.available_at.date() for day in days)
