"""Whether a patient is like a survival model's cohort. What is unknown is printed, as assumed."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from handlers.clinical.chart import RECURRENCE, Chart, ChartStatus, Fact, Therapy
from handlers.clinical.facts import FactName
from handlers.clinical.measures import NOT_CARCINOMA, SQUAMOUS, Measure
from handlers.clinical.sites import Site
from handlers.clinical.spread import Extent, spread_of
from handlers.clinical.stage_groups import coded_tnm
from handlers.clinical.timing import (
    Phase,
    doubt_about_treatment,
    doubts_before,
    timing_of,
    treatment_before,
)
from handlers.contract.case import Case
from handlers.contract.criteria import ADULT_YEARS
from handlers.contract.prognosis import TooFewInputsError
from handlers.errors import NotAssessedError
from handlers.kinds.survival.editions import is_informative
from handlers.kinds.survival.facts import INPUTS, Moment, SurvivalFacts
from handlers.kinds.survival.trained import SurvivalSettings

RECENT = timedelta(183)
LEAST_OF_A_SITE = 30
NO_STAGE_LEFT = (
    "neither its T nor its N can be carried over to the categories that the model learnt"
)


def sites_served(settings: SurvivalSettings) -> list[Site]:
    """The other sites are too unlike one another for one estimate."""
    return [
        s for s, count in settings.sites.items() if count >= LEAST_OF_A_SITE and s != Site.OTHER
    ]


def why_unlike(facts: SurvivalFacts, settings: SurvivalSettings) -> NotAssessedError | None:
    """Why the model may not assess this patient, going by facts that a table's row has too."""
    youngest, oldest = max(settings.ages[0], ADULT_YEARS), settings.ages[1]
    if facts.site not in sites_served(settings):
        return NotAssessedError("the model is not for this site")
    if facts.is_metastatic:
        return NotAssessedError("the cancer has spread to distant sites")
    if facts.age is None:
        return TooFewInputsError("the age is not known")
    if not youngest <= int(facts.age) <= oldest:
        return NotAssessedError(f"the model is for ages {youngest} to {oldest}")
    if too_few := why_too_few(facts, settings.moment):
        return too_few
    row = settings.row(facts)
    if not any(isinstance(v := row.get(part), tuple) and is_informative(v) for part in "tn"):
        return NotAssessedError(NO_STAGE_LEFT)
    return None


def why_too_few(facts: SurvivalFacts, moment: Moment) -> TooFewInputsError | None:
    kind = "pathologic" if moment == Moment.AFTER_SURGERY else "clinical"
    categories = [each for each in (facts.t, facts.n) if each and not each.endswith("X")]
    others = facts.results.keys() - {Measure.HISTOLOGY, Measure.PACK_YEARS}
    if not categories:
        return TooFewInputsError(f"no {kind} T or N category is coded")
    if len(categories) + len(others) < 2:
        return TooFewInputsError("it needs both T and N, or one of them and a result")
    return None


def require_first_cancer(chart: Chart, moment: Moment) -> None:
    """One that is known not to have spread."""
    histology, spread = chart.latest(Measure.HISTOLOGY), spread_of(chart)
    recurrences = (
        each for each in chart.statements if each.value == RECURRENCE and each.is_certain
    )
    if chart.status != ChartStatus.MATCHED:
        raise NotAssessedError(chart.detail)
    if chart.has_died:
        raise NotAssessedError("the chart shows that the patient has died")
    if recurred := [*(each for each in chart.cancers if each.recurrent), *recurrences]:
        raise NotAssessedError("the cancer is recurrent", recurred[0])
    if spread.extent == Extent.PRESENT:
        raise NotAssessedError("a cancer has spread to distant sites", spread.entry)
    if chart.is_in_outage or chart.has_damaged_entry:
        raise NotAssessedError("part of the chart could not be read", chart.damaged_entry)
    if spread.extent == Extent.UNKNOWN:
        reason = f"it is not known whether the cancer has spread to distant sites: {spread.basis}"
        raise NotAssessedError(reason, spread.entry)
    if chart.has_stage_set_aside:
        raise NotAssessedError("the only stage in the chart is or may be another cancer's")
    if histology and histology.value == NOT_CARCINOMA:
        raise NotAssessedError("the cancer is not a carcinoma", histology)
    inputs = {Measure.HISTOLOGY, *(each.name for each in INPUTS[moment])} - {FactName.SITE}
    if line := next((each for each in chart.disputed if each.name in inputs), None):
        what = "a confirmed value" if line.is_confirmed else "the pathology report"
        raise NotAssessedError(f"another entry contradicts {what}", line)
    pathologic = moment == Moment.AFTER_SURGERY
    group = chart.coded_stages(pathologic).get("stage")
    if group and coded_tnm(chart, pathologic).falls_short_of(group.value):
        raise NotAssessedError("the stage group is more advanced than its T and N allow", group)


def clock_start(case: Case, moment: Moment) -> datetime | None:
    """Refuses a patient whose treatment, so far, is not known to be like the cohort's."""
    if moment == Moment.AFTER_SURGERY:
        return _first_operation(case)
    chart, scanned_at = case.chart, case.scanned_at or case.assessed_at
    if (ever := timing_of(chart, None)).phase == Phase.POST_TREATMENT:
        raise NotAssessedError("the model is for use before treatment, which has begun", ever.entry)
    known = (chart.diagnosed_at, *(each.dated for each in chart.coded_stages(False).values()))
    if any(day and scanned_at - day > RECENT for day in known):
        raise NotAssessedError("the diagnosis or its stage is over 6 months old")
    timing = doubt_about_treatment(chart, None) or timing_of(chart, scanned_at)
    # With no stage there is no estimate anyway, and that is the reason for which a study waits.
    if timing.phase != Phase.PRE_TREATMENT and chart.coded_stages(False):
        reason = f"it is not known whether the cancer has been treated: {timing.basis}"
        raise NotAssessedError(reason, timing.entry)
    return chart.diagnosed_at


def _first_operation(case: Case) -> datetime | None:
    chart = case.chart
    operations = [each for each in chart.treatments if each.therapy == Therapy.SURGERY]
    pathology = [s for part, s in chart.coded_stages(True).items() if part in ("t", "n")]
    if not operations and not pathology:
        raise NotAssessedError("the model is for use after surgery, and the chart shows none")
    days = [each.happened_at for each in operations if each.happened_at]
    start = min(days or [each.dated for each in pathology if each.dated], default=None)
    by = start or case.assessed_at
    restaged = (each for each in chart.stages if each.after_treatment)
    if earlier := treatment_before(chart, by) or next(restaged, None):
        raise NotAssessedError("other treatment came before the surgery", earlier)
    told = (each for each in chart.statements if each.value == Therapy.SURGERY and each.is_certain)
    if older := next((e for e in told if e.dated and by - e.dated > RECENT), None):
        raise NotAssessedError("the chart shows an earlier operation", older)
    doubts, gap = doubts_before(chart, by), chart.gap_about(Fact.TREATMENT)
    if doubts or gap:
        why, entry = (doubts[0].wording, doubts[0]) if doubts else (gap, None)
        raise NotAssessedError(
            f"it is not known whether surgery was the first treatment: {why}", entry
        )
    if start and not _is_soon_after(start, case):
        raise NotAssessedError("the surgery was over 6 months ago")
    return start


def assumed(
    case: Case, facts: SurvivalFacts, settings: SurvivalSettings, start: datetime | None
) -> Iterator[str]:
    yield f"Assumes {settings.treatment}; not for choosing treatment."
    if settings.moment == Moment.BEFORE_TREATMENT:
        yield "Assumes that the cancer has had no treatment: the chart shows none."
    elif start is None:
        yield "Assumes surgery within the last 6 months: the chart does not date it."
    if any(each.is_synoptic for each in case.chart.stages + case.chart.results):
        yield "Some of the chart's values were read from the text of a synoptic pathology report."
    if any(each.is_confirmed for each in case.chart.stages + case.chart.results):
        yield "Some values are not coded in the chart. A person confirmed or entered them."
    if facts.m != "M0":
        yield "Assumes no distant metastasis: the chart has no M category."
    if Measure.HISTOLOGY not in facts.results:
        yield "Assumes a carcinoma: the chart has no coded histology."
    elif facts.results[Measure.HISTOLOGY] != SQUAMOUS and facts.site != Site.NASOPHARYNX:
        yield "The carcinoma is not recorded as squamous, and its type is not allowed for."
    if case.chart.withheld:
        withheld = ", ".join(case.chart.withheld)
        yield f"Assumes no treatment or spread in what the EHR does not give: {withheld}."
    if case.chart.has_another_cancer:
        yield "The chart has another cancer, which is not allowed for."
    if len({each.value for each in case.chart.results if each.measure == Measure.HPV}) > 1:
        yield "The p16 and HPV results disagree. The latest p16 counts, or else the latest test."
    if start and case.assessed_at - start > RECENT:
        yield "The clock started over 6 months ago. The time lived since is not allowed for."


def _is_soon_after(surgery: datetime, case: Case) -> bool:
    """An old study is judged by its own date."""
    scanned_after = case.scanned_at and timedelta(0) <= case.scanned_at - surgery <= RECENT
    return bool(scanned_after) or case.assessed_at - surgery <= RECENT
