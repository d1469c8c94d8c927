"""Lets the synoptic lines of a final pathology report count as coded entries. Prose never does."""

from dataclasses import replace
from typing import cast

from handlers.clinical.chart import (
    Chart,
    ChartSection,
    DocumentedStage,
    KnownFact,
    Measurement,
    RecordedAnswer,
    StagePart,
)
from handlers.clinical.facts import FactName
from handlers.clinical.known_facts import (
    OF_A_RESECTION,
    OF_THE_STAGE,
    agreed,
    origin_of,
    standing_entries,
)
from handlers.clinical.measures import NEGATIVE, ChartField, Measure

THYROID_CARTILAGE = "thyroid cartilage"


def with_synoptic_values(chart: Chart) -> Chart:
    """Adds each line that nothing contradicts. One that a code already gives is not added."""
    lines, disputed = [], []
    for entries in standing_entries(chart):
        if not (final := [each for each in entries if _counts(each, chart)]):
            continue
        coded = [each for each in entries if not each.from_text]
        # A note that differs leaves a code and a report that agree as they are.
        if agreed([*coded, *final] if coded else entries).disagreeing:
            disputed.append(final[0])
        elif not coded:
            lines += final
    return replace(
        chart,
        stages=(*chart.stages, *(_stage(each) for each in lines if each.name in OF_THE_STAGE)),
        results=(*chart.results, *(_result(e) for e in lines if e.name in tuple(Measure))),
        answers=(*chart.answers, *map(_cartilage, filter(_is_of_the_thyroid_cartilage, lines))),
        disputed=tuple(disputed),
    )


def _counts(entry: KnownFact, chart: Chart) -> bool:
    is_final = entry.is_synoptic and entry.from_pathology and not entry.is_preliminary
    if not is_final or _may_be_amended(entry, chart):
        return False
    if entry.name in OF_THE_STAGE:
        return entry.pathologic
    return entry.is_resection or entry.name not in OF_A_RESECTION


def _may_be_amended(entry: KnownFact, chart: Chart) -> bool:
    """Whether a report that Hyoid could not read may have corrected it."""
    unread = (each for each in chart.doubts if each.source.startswith("DiagnosticReport/"))
    written = entry.available_at
    is_later = (not (e.available_at and written) or e.available_at >= written for e in unread)
    return ChartSection.NOTES in chart.faults or any(is_later)


def _stage(line: KnownFact) -> DocumentedStage:
    return DocumentedStage(
        part=cast(StagePart, str(line.name)),
        value=str(line.value),
        pathologic=True,
        ajcc_edition=line.ajcc_edition,
        after_treatment=line.after_treatment,
        is_synoptic=True,
        quotation=line.quotation,
        **vars(origin_of(line)),
    )


def _result(line: KnownFact) -> Measurement:
    assert line.value is not None
    return Measurement(
        measure=Measure(line.name),
        value=line.value,
        is_p16=line.is_p16,
        is_synoptic=True,
        **vars(origin_of(line)),
    )


def _is_of_the_thyroid_cartilage(line: KnownFact) -> bool:
    """That is what the cartilage model predicts. An invaded cricoid says nothing about it."""
    is_of_them_all = line.value == NEGATIVE and not line.detail
    is_about_it = THYROID_CARTILAGE in line.detail or is_of_them_all
    return line.name == FactName.CARTILAGE_INVASION and is_about_it


def _cartilage(line: KnownFact) -> RecordedAnswer:
    return RecordedAnswer(
        answer=ChartField.CARTILAGE_INVASION,
        spellings=(str(line.value),),
        is_synoptic=True,
        **vars(origin_of(line)),
    )
