"""Reads a survival model's inputs in a chart, in one way for serving and for cohorts."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from dateutil.relativedelta import relativedelta

from handlers.clinical.chart import Chart
from handlers.clinical.measures import Measure
from handlers.clinical.sites import Site
from handlers.clinical.stage_groups import newest_edition
from handlers.contract.case import Case
from handlers.errors import NotAssessedError
from handlers.kinds.survival.facts import Moment, SurvivalFacts

ECOG_LASTS = timedelta(183)


def charted_facts(
    case: Case, site: Site, moment: Moment, start: datetime
) -> tuple[SurvivalFacts, list[str]]:
    """The facts at the clock's `start`, and a sentence if the AJCC edition had to be assumed."""
    chart, notes = case.chart, []
    stages = chart.coded_stages(moment == Moment.AFTER_SURGERY)
    t, n, m = stages.get("t"), stages.get("n"), chart.coded_stages(False).get("m")
    stated = {each.ajcc_edition for each in stages.values() if each.ajcc_edition}
    if len(stated) > 1:
        raise NotAssessedError("the stage is recorded under two AJCC editions")
    staged_at = next((each.dated for each in (t, n) if each and each.dated), start)
    edition = next(iter(stated), newest_edition(site, staged_at.year))
    if not stated:
        notes.append(f"The chart names no AJCC edition; by its date, {edition} is assumed.")
    born = chart.birth_date
    facts = SurvivalFacts(
        age=relativedelta(start.date(), born).years if born else case.age_years,
        sex=case.sex,
        site=site,
        t=t.value if t else None,
        n=n.value if n else None,
        m=next((each.value for each in (m, stages.get("m")) if each), None),
        edition=edition,
        results=dict(_results(chart, start)),
    )
    return facts, notes


def _results(chart: Chart, start: datetime) -> Iterator[tuple[Measure, str | float]]:
    for result in filter(None, map(chart.latest, Measure)):
        is_old = result.dated and start - result.dated > ECOG_LASTS
        if not (is_old and result.measure == Measure.ECOG):
            yield result.measure, result.value
