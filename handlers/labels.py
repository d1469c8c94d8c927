"""Reads a scan's true label in the patient's chart, for cohorts and for monitoring."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from handlers.catalogue import TASKS
from handlers.clinical.chart import (
    OF_TREATMENTS,
    Chart,
    ChartEntry,
    ChartSection,
    ChartStatus,
    Doubt,
    Therapy,
    precedence,
    stage_precedence,
)
from handlers.clinical.measures import ChartField
from handlers.clinical.timing import REPORTED_WITHIN, doubts_before, treatment_before
from handlers.contract.task import Target
from models.errors import HyoidError

MOST_DAYS = 90
"""From a scan to its label, where the task sets no limit of its own."""
AFTER_TREATMENT = "the label is from after radiotherapy or chemotherapy, or of a recurrence"
NOR_IN_A_REPORT = ", and none in a final synoptic report"


class NoLabelError(HyoidError):
    """The chart gives no usable label. The message says why, and names nobody."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(frozen=True)
class TrueLabel:
    """The true class for a scan, and the entry in the chart that it came from."""

    value: str
    pathologic: bool
    ajcc_edition: int | None
    available_at: datetime | None
    source: str


@dataclass(frozen=True)
class _Stated:
    item: ChartEntry
    value: str | None
    pathologic: bool
    ajcc_edition: int | None = None
    after_treatment: bool = False


def has_label_source(task_name: str, target_name: str) -> bool:
    return task_name in TASKS and TASKS[task_name].target(target_name, ()).label_source is not None


def label_in(
    chart: Chart,
    task_name: str,
    target_name: str,
    scanned_at: datetime | None,
    allow_clinical: bool = False,
) -> TrueLabel:
    """A pathologic label outranks a clinical one, and a later or firmer one an earlier."""
    stated = _candidates(chart, task_name, target_name, allow_clinical)
    if scanned_at is None:
        raise NoLabelError("the scan has no date")
    most_days = TASKS[task_name].most_days_to_surgery or MOST_DAYS
    reasons: list[str] = []
    for pathologic in (True, False):
        kind = [each for each in stated if each.pathologic == pathologic]
        faults = [_why_untrue_of(scanned_at, each, chart, most_days) for each in kind]
        reasons += filter(None, faults)
        if timely := [each for each, fault in zip(kind, faults, strict=True) if not fault]:
            if pathologic and _operations_disagree(timely, chart):
                raise NoLabelError("two operations give different labels")
            last = timely[-1]
            if last.value:
                item = last.item
                return TrueLabel(
                    last.value, pathologic, last.ajcc_edition, item.available_at, item.source
                )
            reasons.insert(0, f"the chart's {target_name} is none of the classes")
    raise NoLabelError(reasons[0])


def _candidates(
    chart: Chart, task_name: str, target_name: str, allow_clinical: bool
) -> list[_Stated]:
    if not has_label_source(task_name, target_name):
        raise NoLabelError(f"the chart has no place for {target_name}")
    if chart.status != ChartStatus.MATCHED:
        raise NoLabelError(chart.detail)
    if chart.has_damaged_entry:
        raise NoLabelError("an entry in the chart could not be read")
    target = TASKS[task_name].target(target_name, ())
    assert target.label_source is not None
    if any(each.name == target.label_source.entry for each in chart.disputed):
        raise NoLabelError(f"the chart's entries disagree about the {target.name}")
    is_pathologic = bool(target.part) and not allow_clinical
    stated = [each for each in _stated(chart, target) if each.pathologic or not is_pathologic]
    if settled := [each for each in stated if each.item.firmness >= 0]:
        return settled
    if stated:
        raise NoLabelError(f"the chart's {target.name} is only preliminary")
    if ChartSection.OBSERVATIONS in chart.gaps:
        raise NoLabelError("the observations could not all be read")
    if chart.has_stage_set_aside and target.part:
        raise NoLabelError("the chart's stage is, or may be, another cancer's")
    wanted = f"pathologic {target.name}" if is_pathologic else target.name
    is_in_reports = target.label_source.pathologic
    raise NoLabelError(f"the chart has no coded {wanted}{NOR_IN_A_REPORT if is_in_reports else ''}")


def _stated(chart: Chart, target: Target) -> Iterator[_Stated]:
    """The chart's values for the target. The one with most authority comes last."""
    source = target.label_source
    assert source is not None
    if isinstance(source.entry, ChartField):
        read = [
            _Stated(
                each,
                next(filter(None, map(target.class_of, each.spellings)), None),
                source.pathologic,
            )
            for each in chart.answers
            if each.answer == source.entry
        ]
        # Of one operation's specimens, the worse.
        yield from sorted(read, key=lambda e: (precedence(e.item), e.value == target.positive))
        return
    for stage in sorted(chart.stages, key=stage_precedence):
        if stage.part == source.entry and not stage.from_note:
            value = target.class_of(stage.value)
            yield _Stated(stage, value, stage.pathologic, stage.ajcc_edition, stage.after_treatment)


def _why_untrue_of(scanned_at: datetime, stated: _Stated, chart: Chart, most: int) -> str:
    then = _operated_at(stated.item, chart) if stated.pathologic else stated.item.dated
    if stated.after_treatment:
        return AFTER_TREATMENT
    if then is None:
        return "the label has no date"
    days = (then.astimezone().date() - scanned_at.astimezone().date()).days
    if stated.pathologic:
        if then <= scanned_at or days > most:
            return f"the operation was not within {most} days after the scan"
        # A stage group, or a finding, has no y of its own: the categories beside it do.
        beside = (each for each in chart.stages if each.pathologic and each.after_treatment)
        if any(_operated_at(each, chart) == then for each in beside):
            return AFTER_TREATMENT
    elif abs(days) > most:
        return f"the label is not from within {most} days of the scan"
    if chart.has_unread_treatments:
        return "the treatments could not all be read"
    if treatment_before(chart, then):
        return AFTER_TREATMENT
    doubts = (each for each in doubts_before(chart, then) if isinstance(each, Doubt))
    return next((each.wording for each in doubts if each.section in OF_TREATMENTS), "")


def _operations_disagree(stated: list[_Stated], chart: Chart) -> bool:
    """The scan does not show what a re-excision finds, and a first excision may be partial."""
    recorded = {e.happened_at for e in chart.treatments if e.therapy == Therapy.SURGERY}
    last_of_each = {_operated_at(each.item, chart): each.value for each in stated}
    return len({value for then, value in last_of_each.items() if then in recorded}) > 1


def _operated_at(item: ChartEntry, chart: Chart) -> datetime | None:
    """The date of the operation that gave a pathology result, or else the result's own date."""
    operations = [e.happened_at for e in chart.treatments if e.therapy == Therapy.SURGERY]
    dated = [each for each in operations if each]
    if item.dated is None:
        return dated[0] if len(operations) == len(dated) == 1 else None
    day = item.dated.astimezone().date()
    last = max((each for each in dated if each.astimezone().date() <= day), default=None)
    is_its_own = last and (not item.happened_at or item.happened_at - last <= REPORTED_WITHIN)
    return last if is_its_own else item.dated
