"""What a patient's page says: who it is, today's brief, the missing work-up and the findings."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime

from dateutil.relativedelta import relativedelta

from handlers.clinical.chart import Chart, ChartStatus
from handlers.clinical.work_up import missing_work_up
from handlers.contract.brief import Brief
from handlers.kinds.brief.summing_up import brief_of
from node.base.logs import without_message
from node.console.patient_lookups import NODE_FAULT, PatientLookup
from node.console.patient_studies import PatientStudy
from node.console.sessions import Notice
from node.registry.model_info import ModelInfo
from node.report import brief_wording
from node.report.brief_wording import Line
from node.report.renderers import renderer_for
from node.report.study_entry import FindingEntry
from node.storage.lifecycle import StudyState

log = logging.getLogger(__name__)

MOST_STUDIES = 3
"""With their findings, so that a patient fits on one page. The others are listed by date."""
UNSETTLED = (StudyState.RECEIVING, StudyState.ANALYSING, StudyState.FAILED)
COUNTED_FROM_TODAY = {
    "before the scan": "ago",
    "AFTER the scan": "FROM NOW",
    "after the scan": "a future date",
    "the day of the scan": "today",
    "older than the scan": "old",
    " or the scan has no date": " has no date",
}
"""The brief's lines count from a scan. This page has none, and counts from today."""
RETIRED = "The brief is retired on this node, so the chart is not summed up."
NO_CANCER = "Hyoid found no head-and-neck cancer in this chart. Check that the ID is right."
NO_CANCER_IN_PART = (
    "Part of this chart could not be read, and Hyoid found no head-and-neck cancer in the rest."
)


@dataclass(frozen=True)
class StudyLines:
    """One study on the page. `remark` says why findings are missing, or may be out of date."""

    study: PatientStudy
    findings: list[tuple[FindingEntry, str]]
    """Each with its answer in words."""
    remark: str

    @property
    def has_estimate(self) -> bool:
        """The estimate itself is only ever on the study's own survival page."""
        results = self.study.results
        return bool(results.entry.prognoses) and not results.is_withdrawn


@dataclass(frozen=True, repr=False)
class PatientSheet:
    """One patient's page. `notice` says why it has no brief."""

    lookup: PatientLookup
    read_at: datetime
    notice: Notice | None = None
    brief: Brief | None = None
    lines: list[Line] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    with_findings: list[StudyLines] = field(default_factory=list)
    other_studies: list[StudyLines] = field(default_factory=list)

    @property
    def age(self) -> int | None:
        patient = self.lookup.patient
        if patient is None or patient.birth_date is None or patient.has_died:
            return None
        return relativedelta(self.read_at.date(), patient.birth_date).years


def sheet_of(
    lookup: PatientLookup, brief_model: ModelInfo | None, retired: Collection[str]
) -> PatientSheet:
    """`retired` has the versions of retired models. A fault here costs no other patient's page."""
    sheet = PatientSheet(lookup, datetime.now().astimezone())
    try:
        studies = [_study_lines(each, retired) for each in lookup.studies.matched]
        shown = [each for each in studies if each.findings][:MOST_STUDIES]
        others = [each for each in studies if each not in shown]
        sheet = replace(sheet, with_findings=shown, other_studies=others)
        if notice := _why_unread(lookup.chart):
            return replace(sheet, notice=notice)
        return _with_brief(sheet) if brief_model else replace(sheet, notice=Notice("", RETIRED))
    except Exception as error:  # noqa: BLE001
        log.error("a patient's page could not be made: %s", without_message(error))
        return replace(sheet, notice=_why_unread(NODE_FAULT))


def _why_unread(chart: Chart) -> Notice | None:
    if chart.is_unread:
        cause = chart.detail or next(iter(chart.faults.values()), "the EHR failed part of the way")
        text = f"THE CHART WAS NOT READ: {cause}. This does not mean that it is empty."
        return Notice("bad", f"{text} Load the page again to try once more.")
    if chart.status != ChartStatus.MATCHED:
        return Notice("bad", f"No chart is shown: {chart.detail}.")
    return None


def _with_brief(sheet: PatientSheet) -> PatientSheet:
    chart = sheet.lookup.chart
    brief = brief_of(chart, sheet.read_at)
    if not brief.sites:
        is_partial = chart.gaps or chart.withheld or chart.has_damaged_entry
        return replace(
            sheet, notice=Notice("warning", NO_CANCER_IN_PART if is_partial else NO_CANCER)
        )
    # No PACS is asked for earlier imaging, and the missing work-up has a list of its own.
    lines = [
        replace(each, text=_from_today(each.text), origin=_from_today(each.origin))
        for each in brief_wording.lines(brief)
        if each.heading not in (brief_wording.EARLIER, brief_wording.NOT_FOUND)
    ]
    missing = missing_work_up(chart, brief.sites, brief.phase)
    return replace(sheet, brief=brief, lines=lines, missing=missing)


def _from_today(text: str) -> str:
    for of_a_scan, of_today in COUNTED_FROM_TODAY.items():
        text = text.replace(of_a_scan, of_today)
    return text


def _study_lines(study: PatientStudy, retired: Collection[str]) -> StudyLines:
    if study.results.is_withdrawn:
        return StudyLines(study, [], "results withdrawn")
    given = study.results.entry.findings
    standing = [each for each in given if each.version not in retired]
    remarks = ["findings of a retired model are left out"] if len(standing) < len(given) else []
    if standing and study.status.state in UNSETTLED:
        remarks.append("the findings are from an earlier analysis")
    if any(each.count(agrees=False) for each in study.results.findings if each.told in standing):
        remarks.append("a user has disagreed with a finding")
    if not given:  # "no findings" would read as a normal scan
        remarks.append("not assessed by an image model")
    findings = [(each, renderer_for(each.kind).line(each)) for each in standing]
    return StudyLines(study, findings, "; ".join(remarks))
