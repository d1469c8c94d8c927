"""Decides from the chart whether a CT of a given date can be in a cohort, and finds its label."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, time

from pydicom import Dataset

from handlers.clinical.chart import OF_TREATMENTS, Chart, ChartEntry, ChartSection, Statement
from handlers.clinical.facts import OF_THE_STAGE, FactName
from handlers.clinical.known_facts import Slot
from handlers.clinical.sites import Site
from handlers.clinical.timing import Phase, timing_of
from handlers.contract import criteria
from handlers.contract.case import Case, Indication
from handlers.contract.identifiers import plain_id
from handlers.contract.task import Task
from handlers.errors import NotAssessedError
from handlers.geometry.images import Endoscopy, Scan
from handlers.labels import MOST_DAYS, NoLabelError, label_in
from node.cohort.lists import Labels
from node.cohort.outcomes import CohortMember, Exclusion, LeftOutError, Terms, UnsettledError
from node.imaging.identity import Identity, age_years, scanned_at, time_in

NOT_FETCHED = Endoscopy(())
"""Stands in for images that are still in the PACS."""
AFTER_TREATMENT = "no CT is from before treatment"


@dataclass(frozen=True)
class Rules:
    """The inclusion criteria of one cohort."""

    task: Task
    terms: Terms
    sites: Collection[Site]
    labels: Labels | None

    @property
    def window_days(self) -> int:
        return self.task.most_days_to_surgery or MOST_DAYS

    @property
    def label_slots(self) -> list[Slot]:
        """Where a text may give the label."""
        source = None if self.labels else self.task.target(self.terms.target, ()).label_source
        if source is None or source.entry not in tuple(FactName):
            return []
        if (name := FactName(source.entry)) not in OF_THE_STAGE:
            return [Slot(name)]
        return [Slot(name, True), Slot(name)] if self.terms.clinical_labels else [Slot(name, True)]

    def case(self, chart: Chart, header: Dataset, scan: Scan | None = None) -> Case:
        """The case as the running node would make it. `header` is from an image or a C-FIND."""
        moment = scanned_at(header)
        chart = _before_treatment(chart, moment)
        return Case(
            images=scan or NOT_FETCHED,
            indications=tuple(Indication(each.site, "the chart") for each in chart.cancers),
            chart=chart,
            scanned_at=moment,
            age_years=age_years(header, chart.birth_date),
            sex=Identity.of(header).sex or chart.sex,
        )

    def member(
        self, chart: Chart, header: Dataset, pseudonym: str, ids: Collection[str]
    ) -> CohortMember:
        """The member, still without notes. Raises LeftOutError if this study is not eligible."""
        case = self.case(chart, header)
        try:
            site = criteria.indicated_site(case, self.sites)
        except NotAssessedError as reason:
            raise LeftOutError(Exclusion.CANCER, str(reason)) from None
        moment = self._require_untreated(case, has_time=time_in(header, "StudyTime") is not None)
        for criterion in (*self.task.criteria, criteria.HAD_THE_CANCER):
            holds = None
            with suppress(NotAssessedError):  # this criterion needs the images
                holds = criterion.holds(case)
            if holds is False:
                raise LeftOutError(Exclusion.CANCER, criterion.if_contradicted)
        label, pathologic, edition = self._label(chart, moment, ids)
        if self.terms.classes and label not in self.terms.classes:
            raise LeftOutError(Exclusion.LABEL, f"the label is {label}, which is not in --classes")
        return CohortMember(
            pseudonym=pseudonym,
            label=label,
            pathologic=pathologic,
            ajcc_edition=edition,
            scanned_on=moment.date(),
            site=site,
            age=case.age_years,
            sex=case.sex,
        )

    def _require_untreated(self, case: Case, has_time: bool) -> datetime:
        chart, moment = case.chart, case.scanned_at
        if moment is None:
            raise LeftOutError(Exclusion.TIMING, "the CT has no date")
        latest = moment if has_time else datetime.combine(moment, time.max, moment.tzinfo)
        timing = timing_of(chart, latest)
        if timing.phase == Phase.POST_TREATMENT:
            if any(each.happened_at is None for each in chart.treatments):
                raise LeftOutError(Exclusion.TIMING, "a treatment has no date")
            is_recurrent = any(each.recurrent for each in chart.cancers)
            reason = "the cancer is recorded as recurrent" if is_recurrent else AFTER_TREATMENT
            raise LeftOutError(Exclusion.TIMING, reason)
        if timing.phase == Phase.UNKNOWN:
            if chart.has_unread_treatments and not chart.has_damaged_entry:
                raise UnsettledError("the treatments could not all be read")
            if timing.entry in chart.doubts:
                raise LeftOutError(Exclusion.TIMING, timing.basis)
            raise LeftOutError(Exclusion.TIMING, "the chart does not show when treatment began")
        began = _treated_from(chart)
        if began and (began.date() - moment.date()).days > self.window_days:
            reason = f"no CT is from the {self.window_days} days before treatment"
            raise LeftOutError(Exclusion.TIMING, reason)
        return moment

    def _label(
        self, chart: Chart, moment: datetime, ids: Collection[str]
    ) -> tuple[str, bool | None, int | None]:
        if self.labels:
            given = dict(filter(None, (self.labels.by_patient.get(plain_id(i)) for i in ids)))
            if len(given) != 1:
                reason = "gives the patient's IDs different labels" if given else "has no label"
                raise LeftOutError(Exclusion.LABEL, f"the table {reason}")
            label, edition = given.popitem()
            return label, None, edition
        terms = self.terms
        try:
            found = label_in(chart, terms.task, terms.target, moment, terms.clinical_labels)
        except NoLabelError as error:
            if ChartSection.OBSERVATIONS in chart.gaps and not chart.has_damaged_entry:
                raise UnsettledError("the observations could not all be read") from None
            raise LeftOutError(Exclusion.LABEL, error.reason) from None
        return found.value, found.pathologic, found.ajcc_edition


def _treated_from(chart: Chart) -> datetime | None:
    return min(filter(None, (each.happened_at for each in chart.treatments)), default=None)


def _before_treatment(chart: Chart, moment: datetime | None) -> Chart:
    """The chart without what was learnt after treatment began.

    Leaving a patient out for a later recurrence would bias the cohort towards those who did well.
    Once the first treatment is coded and dated, unreadable notes and diagnoses are ignored too, as
    no report is sent about this patient. Doubts about treatment before the scan are kept.
    """
    began = _treated_from(chart)
    if not began or not moment or began <= moment:
        return chart

    def is_later(item: ChartEntry) -> bool:
        return bool(item.dated and item.dated >= began)

    def counts(statement: Statement) -> bool:
        is_earlier = bool(statement.dated and statement.dated <= moment)
        return not is_later(statement) if statement.is_certain else is_earlier

    cancers = tuple(each for each in chart.cancers if not (each.recurrent and is_later(each)))
    stages = tuple(each for each in chart.stages if not is_later(each))
    return replace(
        chart,
        cancers=cancers or chart.cancers,
        stages=stages,
        statements=tuple(filter(counts, chart.statements)),
        doubts=tuple(each for each in chart.doubts if each.section in OF_TREATMENTS),
        sections={name: how for name, how in chart.sections.items() if name in OF_TREATMENTS},
    )
