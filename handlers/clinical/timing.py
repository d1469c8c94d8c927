"""Decides whether the cancer's treatment had begun. No other module decides this."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from handlers.clinical.chart import Chart, ChartEntry, ChartStatus, Doubt, Fact, Statement, Therapy

NEW_DIAGNOSIS = timedelta(90)
REPORTED_WITHIN = timedelta(30)
"""Pathology is often dated by its report, and not by its operation."""
PART_OF_THE_OPERATION = timedelta(14)
"""An entry this close to an operation belongs to it, and is not an earlier treatment."""


class Phase(StrEnum):
    """Whether a scan was made before or after the cancer's treatment began."""

    PRE_TREATMENT = "pre-treatment"
    POST_TREATMENT = "post-treatment"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Timing:
    """The phase, its basis in words, and the entry that decided it or left the doubt."""

    phase: Phase
    basis: str
    entry: ChartEntry | None = None
    rests_on_silence: bool = False
    """It rests on finding no treatment, though a chart cannot show what other hospitals did."""


def timing_of(chart: Chart, moment: datetime | None) -> Timing:
    """The phase at `moment`. If a date is missing, the treatment counts as earlier, to be safe."""
    if chart.status != ChartStatus.MATCHED:
        return Timing(Phase.UNKNOWN, "no chart was read")
    if sign := next(_signs_of_treatment(chart, moment), None):
        return Timing(Phase.POST_TREATMENT, *sign)
    if doubt := doubt_about_treatment(chart, moment):
        return doubt
    if first := min(chart.treatments, key=_by_date, default=None):
        return Timing(Phase.PRE_TREATMENT, f"treatment began on {first.dated:%Y-%m-%d}", first)
    staged = (each.dated for each in chart.coded_stages(False).values())
    known_at = chart.diagnosed_at or min(filter(None, staged), default=None)
    if moment and known_at and moment - known_at <= NEW_DIAGNOSIS:
        basis = "the chart shows no treatment, and no diagnosis over 90 days before the scan"
        return Timing(Phase.PRE_TREATMENT, basis, rests_on_silence=True)
    is_dated = moment and known_at
    why = "is over 90 days older than the scan" if is_dated else "or the scan has no date"
    oldest = min(chart.cancers, key=_by_date, default=None)
    return Timing(Phase.UNKNOWN, f"the chart shows no treatment, but the diagnosis {why}", oldest)


def doubt_about_treatment(chart: Chart, moment: datetime | None) -> Timing | None:
    """Any doubt that the patient was untreated at `moment`. With no moment, any doubt counts."""
    entries: list[Doubt | Statement] = [*_statements(chart), *_doubts(chart)]
    for each in entries:
        if _came_first(each.dated, moment) or not _is_of_a_later_treatment(each, chart):
            is_undated = isinstance(each, Statement) and not _came_first(each.dated, moment)
            basis = each.wording + (", with no date for its start" if is_undated else "")
            return Timing(Phase.UNKNOWN, basis, each)
    gap = chart.gap_about(Fact.TREATMENT)
    return Timing(Phase.UNKNOWN, gap) if gap else None


def treatment_before(chart: Chart, operation: datetime) -> ChartEntry | None:
    """An entry that shows radiotherapy or chemotherapy before an operation, or with no date."""
    for treatment in chart.treatments:
        if treatment.therapy != Therapy.SURGERY and _came_first(treatment.happened_at, operation):
            return treatment
    for each in _statements(chart):
        by = operation + REPORTED_WITHIN if each.is_neoadjuvant else operation
        if each.is_certain and each.value != Therapy.SURGERY and _came_first(each.dated, by):
            return each
    return None


def doubts_before(chart: Chart, operation: datetime) -> list[Doubt | Statement]:
    """The entries that leave it open whether that operation was the first treatment."""
    earlier = operation - PART_OF_THE_OPERATION
    hedged = (e for e in _statements(chart) if not e.is_certain and e.value != Therapy.SURGERY)
    return [
        *(each for each in hedged if _came_first(each.dated, operation)),
        *(each for each in _doubts(chart) if _came_first(each.dated, earlier)),
    ]


def _signs_of_treatment(chart: Chart, moment: datetime | None) -> Iterator[tuple[str, ChartEntry]]:
    for each in chart.treatments:
        if _came_first(each.happened_at, moment):
            since = f"from {each.happened_at:%Y-%m-%d}" if each.happened_at else "with no date"
            yield f"{each.therapy} {since}", each
    if chart.order and chart.order.is_follow_up:
        yield "the order is for follow-up", chart.order
    for cancer in chart.cancers:
        if cancer.recurrent:
            yield "the cancer is recurrent", cancer
        # A dated treatment tells when the remission, or the undated pathology, must have come.
        elif cancer.treated and not chart.treatments:
            yield "the cancer is no longer active", cancer
    for stage in chart.stages:
        then = stage.available_at or stage.happened_at
        is_from_surgery = stage.pathologic and stage.part != "m"  # pM1 needs only a biopsy
        is_earlier = _came_first(then, moment) and (then is not None or not chart.treatments)
        if is_earlier and (is_from_surgery or stage.after_treatment):
            yield "a stage was recorded after surgery or other treatment", stage
    for statement in _statements(chart):
        is_earlier = _came_first(statement.dated, moment)
        if statement.is_certain and is_earlier and (statement.dated or not chart.treatments):
            yield statement.wording, statement


def _is_of_a_later_treatment(entry: Doubt | Statement, chart: Chart) -> bool:
    """Whether an entry from after the moment is explained by a treatment that also came later."""
    if isinstance(entry, Doubt) and entry.happened_at:
        return True
    therapy = entry.value if isinstance(entry, Statement) and entry.is_certain else None
    is_named = therapy in (Therapy.SURGERY, Therapy.RADIOTHERAPY, Therapy.CHEMOTHERAPY)
    starts = [e.happened_at for e in chart.treatments if not is_named or e.therapy == therapy]
    if not is_named or therapy == Therapy.SURGERY:
        pathology = (each.dated for each in chart.stages if each.pathologic and not each.from_note)
        starts += [day - REPORTED_WITHIN for day in pathology if day]
    return any(start and entry.dated and start.date() <= entry.dated.date() for start in starts)


def _statements(chart: Chart) -> Iterator[Statement]:
    return (each for each in chart.statements if each.fact == Fact.TREATMENT)


def _doubts(chart: Chart) -> Iterator[Doubt]:
    return (each for each in chart.doubts if Fact.TREATMENT in each.facts)


def _by_date(item: ChartEntry) -> float:
    return item.dated.timestamp() if item.dated else 0


def _came_first(then: datetime | None, moment: datetime | None) -> bool:
    return then is None or moment is None or then <= moment
