"""What a survival model would have been given for a past patient, and when."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from handlers.clinical.chart import Chart, Fact, Therapy
from handlers.clinical.facts import OF_THE_STAGE, FactName
from handlers.clinical.known_facts import Slot
from handlers.clinical.sites import Site
from handlers.clinical.timing import NEW_DIAGNOSIS, REPORTED_WITHIN
from handlers.contract import criteria
from handlers.contract.case import Case, Indication
from handlers.contract.prognosis import TooFewInputsError
from handlers.errors import NotAssessedError
from handlers.geometry.images import Endoscopy
from handlers.kinds.survival import eligibility
from handlers.kinds.survival.charted import charted_facts
from handlers.kinds.survival.facts import INPUTS, Moment, SurvivalFacts

STAGED_WITHIN = timedelta(90)
"""From an operation to its pathologic stage, at the latest."""
FIRST_COURSE = eligibility.RECENT + STAGED_WITHIN
"""How much of the chart after the diagnosis `assessed_at` needs."""
AN_INSTANT = timedelta(microseconds=1)


def assessed_at(first_course: Chart, diagnosed_at: datetime, moment: Moment) -> datetime:
    """The moment as of which the chart gives the inputs. Nothing later may be looked at."""
    if moment == Moment.BEFORE_TREATMENT:
        begun = (day - AN_INSTANT for day in _treated_on(first_course) if day >= diagnosed_at)
        return min([diagnosed_at + NEW_DIAGNOSIS, *begun])
    earliest = diagnosed_at - REPORTED_WITHIN
    staged = min((day for day in _staged_on(first_course) if day >= earliest), default=None)
    operations = (e.happened_at for e in first_course.treatments if e.therapy == Therapy.SURGERY)
    operated = min(filter(None, operations), default=staged)
    if operated is None or operated - diagnosed_at > eligibility.RECENT:
        raise NotAssessedError("the chart shows no surgery within 6 months of the diagnosis")
    reported = operated + REPORTED_WITHIN
    return max(reported, staged) if staged and staged - operated <= STAGED_WITHIN else reported


def _treated_on(chart: Chart) -> Iterator[datetime]:
    """From each of these on, serving would no longer call the patient untreated."""
    told = (each for each in chart.statements if each.fact == Fact.TREATMENT)
    doubted = (each for each in chart.doubts if Fact.TREATMENT in each.facts)
    restaged = (each for each in chart.stages if each.after_treatment)
    yield from filter(None, (e.dated for e in (*chart.treatments, *told, *doubted, *restaged)))
    yield from _staged_on(chart)


def _staged_on(chart: Chart) -> Iterator[datetime]:
    coded = (each for each in chart.stages if each.pathologic and each.part != "m")
    told = (each for each in chart.noted if each.pathologic and each.name != FactName.M)
    return filter(None, (each.dated for each in (*coded, *told)))


def slots_read(chart: Chart, moment: Moment) -> list[Slot]:
    """The inputs that a text can give, and that matter for this chart's cancer."""
    names = [FactName(each.name) for each in INPUTS[moment] if each.name in tuple(FactName)]
    is_oropharynx = any(each.site == Site.OROPHARYNX for each in chart.cancers)
    unread = (FactName.SITE,) if is_oropharynx else (FactName.SITE, FactName.HPV)
    is_surgical = moment == Moment.AFTER_SURGERY
    return [Slot(e, is_surgical and e in OF_THE_STAGE) for e in names if e not in unread]


def baseline_in(
    chart: Chart, moment: Moment, then: datetime, diagnosed_at: datetime
) -> tuple[SurvivalFacts, datetime]:
    """The facts, and the start of the clock. `chart` is as it was `then`.

    Raises NotAssessedError if no model could have assessed the patient.
    """
    if not chart.cancers:
        raise NotAssessedError("the diagnosis is vaguely dated, or was entered too late")
    chart = replace(chart, has_died=False)
    if moment == Moment.BEFORE_TREATMENT and then < diagnosed_at + NEW_DIAGNOSIS:
        # A stage on the problem list has no date. The treatment that came next explains it.
        stages = (e for e in chart.stages if e.dated or not (e.pathologic or e.after_treatment))
        chart = replace(chart, stages=tuple(stages))
    stated = tuple(Indication(each.site, "the chart") for each in chart.cancers)
    case = Case(Endoscopy(()), stated, chart, then, sex=chart.sex, assessed_at=then)
    site = criteria.indicated_site(case, tuple(Site))
    eligibility.require_first_cancer(chart, moment)
    is_operated = any(each.therapy == Therapy.SURGERY for each in chart.treatments)
    if moment == Moment.AFTER_SURGERY and not (is_operated or chart.coded_stages(True)):
        raise TooFewInputsError("neither the surgery nor its pathologic stage is coded")
    if (start := eligibility.clock_start(case, moment)) is None:
        raise NotAssessedError(f"the {moment.event} has no date")
    facts, _ = charted_facts(case, site, moment, start)
    if facts.age is None or facts.age < criteria.ADULT_YEARS:
        raise NotAssessedError("the patient was under 18, or has no full birth date")
    if too_few := eligibility.why_too_few(facts, moment):
        raise too_few
    return facts, start
