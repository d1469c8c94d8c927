"""What a report says of the patient's chart."""

from collections.abc import Iterator

from handlers.clinical.chart import Chart, ChartEntry, DocumentedStage, SectionReading
from handlers.clinical.spread import Extent, spread_of
from handlers.clinical.stage_groups import Grouping, groupings


def documented(chart: Chart) -> Iterator[str]:
    stages = chart.documented_stages()
    if coded := [each for each in stages if not _is_from_text(each)]:
        yield "documented " + " ".join(map(_short, coded))
    if synoptic := [each for each in stages if each.is_synoptic]:
        yield f"{' '.join(map(_short, synoptic))} {_in_a_text(synoptic[0])}"
    if confirmed := [each for each in stages if each.is_confirmed]:
        yield f"{' '.join(map(_short, confirmed))} {_in_a_text(confirmed[0])}"
    if written := [each for each in stages if each.from_note]:
        yield f"{' '.join(map(_short, written))} {_in_a_text(written[0])}"
    if chart.has_stage_set_aside:
        yield "a stage was set aside, as it is or may be another cancer's"


def stage_line(stage: DocumentedStage) -> str:
    when = stage.available_at and f"{stage.available_at:%Y-%m-%d}"
    details = [
        stage.after_treatment and "after treatment",
        stage.ajcc_edition and f"AJCC {stage.ajcc_edition}",
        _in_a_text(stage) if _is_from_text(stage) else when,
    ]
    known = ", ".join(each for each in details if isinstance(each, str))
    return _short(stage) + (f" ({known})" if known else "")


def reading_lines(chart: Chart) -> list[str]:
    """The sections of the chart that could not be read, and then those that are empty."""
    lines = [
        f"{reading}: {', '.join(names)}"
        for reading in (
            SectionReading.NOT_AUTHORISED,
            SectionReading.FAILED,
            SectionReading.NO_DATA,
        )
        if (names := [name for name, found in chart.sections.items() if found == reading])
    ]
    return lines + (
        [f"not given by the EHR: {', '.join(chart.withheld)}"] if chart.withheld else []
    )


def with_entry(basis: str, entry: ChartEntry | None, names_entries: bool) -> str:
    """An entry's ID may hold the patient's, so a picture gives only the entry's date."""
    day = entry and (entry.available_at or entry.happened_at)
    dated = f"{day:%Y-%m-%d}" if day else ""
    details = [entry.source if entry and names_entries else "", "" if dated in basis else dated]
    return f"{basis} ({', '.join(filter(None, details))})" if any(details) else basis


def grouping_lines(chart: Chart) -> list[str]:
    may_have_spread = spread_of(chart).extent != Extent.NONE_RECORDED
    return [line for each in groupings(chart) if (line := _grouping_line(each, may_have_spread))]


def _grouping_line(grouping: Grouping, has_spread: bool) -> str:
    tnm, groups = grouping.tnm, grouping.tnm.groups()
    is_whole = groups and tnm.t and tnm.n and not (has_spread and tnm.m in (None, "MX"))
    if not grouping.is_contradicted and not is_whole:
        return ""
    categories = ("p" if tnm.pathologic else "c") + " ".join(filter(None, (tnm.t, tnm.n, tnm.m)))
    edition = f"AJCC {' or '.join(map(str, tnm.editions))}"
    if tnm.m in (None, "MX"):
        edition += ", taking M0"
    line = f"{categories} gives stage {' or '.join(groups)} ({edition})"
    if grouping.is_contradicted:
        return f"{line}: CONTRADICTS the documented {grouping.documented}"
    return line


def _is_from_text(stage: DocumentedStage) -> bool:
    return stage.from_note or stage.is_synoptic or stage.is_confirmed


def _in_a_text(stage: DocumentedStage) -> str:
    if stage.is_confirmed:
        return "confirmed by a person"
    where = "read from a pathology report" if stage.is_synoptic else "stated in a note"
    return f"{where} of {stage.available_at:%Y-%m-%d}" if stage.available_at else where


def _short(stage: DocumentedStage) -> str:
    if stage.part == "stage":
        return f"{'pathologic' if stage.pathologic else 'clinical'} stage {stage.value}"
    return ("p" if stage.pathologic else "" if stage.from_note else "c") + stage.value
