"""Lets two kinds of value from text count as coded: final synoptic lines, and confirmed values."""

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
from handlers.clinical.facts import OF_A_RESECTION, OF_THE_STAGE, FactName
from handlers.clinical.known_facts import (
    agreed,
    is_from_a_biopsy,
    only_coded,
    origin_of,
    standing_entries,
    standing_in_slots,
)
from handlers.clinical.measures import NEGATIVE, ChartField, Measure

THYROID_CARTILAGE = "thyroid cartilage"


def with_text_values(chart: Chart) -> Chart:
    """Adds each value that nothing contradicts. One that a code already gives is not added."""
    chart = only_coded(chart)
    counted: dict[KnownFact, None] = {}
    disputed: dict[KnownFact, None] = {}
    # A confirmed clinical stage still counts once there is a pathologic one, as a coded one does.
    in_slots = (e for e in standing_in_slots(chart).values() if any(x.is_confirmed for x in e))
    for entries in (*standing_entries(chart), *in_slots):
        if not (final := [each for each in entries if counts(each, chart)]):
            continue
        coded = [each for each in entries if not each.from_text]
        # A note that differs leaves a code and a report that agree as they are.
        if agreed([*coded, *final] if coded else entries).disagreeing:
            disputed[final[0]] = None
        elif not coded:
            counted |= dict.fromkeys(final)
    stages = [each for each in chart.stages if not each.from_note]
    stages += (_stage(each) for each in counted if each.name in OF_THE_STAGE)
    in_prose = [each for each in chart.stages if each.from_note and _adds_to(each, stages)]
    return replace(
        chart,
        stages=(*stages, *in_prose),
        results=(*chart.results, *(_result(e) for e in counted if e.name in tuple(Measure))),
        answers=(*chart.answers, *map(_cartilage, filter(_is_of_the_thyroid_cartilage, counted))),
        disputed=tuple(disputed),
    )


def counts(entry: KnownFact, chart: Chart) -> bool:
    """Whether this value from text may count as coded, if nothing contradicts it."""
    if not may_count(entry) or _may_be_amended(entry, chart):
        return False
    is_synoptic = entry.is_synoptic and entry.from_pathology
    return entry.is_confirmed or (
        is_synoptic and (entry.pathologic or entry.name not in OF_THE_STAGE)
    )


def may_count(entry: KnownFact) -> bool:
    """Confirming that a value was read rightly makes it neither final nor a resection's."""
    return not (entry.is_preliminary or (entry.name in OF_A_RESECTION and is_from_a_biopsy(entry)))


def _adds_to(stated: DocumentedStage, coded: list[DocumentedStage]) -> bool:
    """Where T, N or M is coded, a note's stage counts only if it adds spread or treatment."""
    categories = [each for each in coded if each.part != "stage"]
    return (
        not categories
        or (stated.is_m1 and not any(each.is_m1 for each in coded))
        or (stated.after_treatment and not any(each.after_treatment for each in categories))
        or (stated.pathologic and not any(each.pathologic for each in categories))
    )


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
        pathologic=line.pathologic,
        ajcc_edition=line.ajcc_edition,
        after_treatment=line.after_treatment,
        is_synoptic=not line.is_confirmed,
        quotation=line.quotation,
        **vars(origin_of(line)),
    )


def _result(line: KnownFact) -> Measurement:
    assert line.value is not None
    return Measurement(
        measure=Measure(line.name),
        value=line.value,
        is_p16=line.is_p16,
        is_synoptic=not line.is_confirmed,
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
        is_synoptic=not line.is_confirmed,
        **vars(origin_of(line)),
    )
