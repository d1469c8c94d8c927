"""Decides which results in a clinical PACS a new analysis shows to be wrong.

A result set is superseded in one of three ways, and `withdrawal` then withdraws it:

- It has lapsed: its models now give no answer. A clinical PACS gets nothing to replace it.
- It is overruled: a new set gives another answer. It is withdrawn once that set is stored.
- It is disproved: the chart now shows that a survival estimate never applied.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta

from dateutil.relativedelta import relativedelta

from handlers.clinical.chart import RECURRENCE, Chart, ChartEntry, ChartStatus
from handlers.clinical.measures import NOT_CARCINOMA, Measure
from handlers.clinical.sites import Site
from handlers.clinical.spread import Extent, spread_of
from handlers.contract.brief import Brief
from handlers.kinds.survival.facts import Moment
from models.errors import HyoidError
from node.analysis.result import Answer, StudyResult, SurvivalResult
from node.config.settings import Config
from node.delivery.permissions import is_too_old
from node.delivery.routing import RoutingPlan
from node.registry.installed import Registry
from node.storage.database.schema import ResultSet
from node.storage.queues import outbox
from node.storage.queues.jobs import Job
from node.storage.queues.outbox import OutgoingResultSet
from node.storage.store import Store

WORK_UP = timedelta(30)
"""Disease that is found this soon after an estimate was already there when it was made."""

Claim = tuple[str, list[str]]
"""The digest of an answer, and the digests of its subjects: what it is an answer about."""


def lapsed_sets(
    config: Config, store: Store, job: Job, plan: RoutingPlan, result: StudyResult
) -> set[int]:
    """The IDs of the lapsed sets, and of the sets that they replaced, which must not return."""
    if not _can_overrule(job, result):
        return set()
    with store.database.reading() as session:
        standing = outbox.standing_sets(session, job.study_uid)
    lapsed: set[int] = set()
    for destination in config.destinations:
        if destination.research or destination.name not in plan.handlers_for:
            continue
        view = plan.view_for(destination.name, result).approved_only()
        is_old = is_too_old(destination, view, date.today())
        if is_old and not job.is_requested:
            continue
        there = [each for each in standing if each.destination == destination.name]
        findings = [each for each in there if not each.cancer_digest]
        if findings and _has_lapsed(findings[-1], view):
            lapsed |= {each.id for each in findings}
        # Once treatment begins no estimate can be made, but the earlier one is not wrong.
        can_lapse = not is_old or spread_of(view.chart).extent == Extent.PRESENT
        estimates = [each for each in there if each.cancer_digest and can_lapse]
        if estimates and not view.prognoses and _is_refused(estimates[-1], view.survival_results):
            lapsed |= {each.id for each in estimates}
    return lapsed


def _has_lapsed(sent: ResultSet, view: StudyResult) -> bool:
    """A brief that the set lacks does not keep it, as the PACS may never get that brief."""
    has_its_brief = view.brief is not None and view.brief[0].sha256 in sent.model_hashes
    return not (view.findings or has_its_brief) and _is_refused(sent, view.answers)


def _can_overrule(job: Job, result: StudyResult) -> bool:
    """False if this analysis may know less than the last: no chart, or a lost indication."""
    if result.held or result.skipped or result.chart.is_unread:
        return False
    return job.is_requested or bool(result.indications) or not result.examined.scan


def _is_refused(sent: ResultSet, unanswered: Iterable[Answer | SurvivalResult]) -> bool:
    """Whether the models that made the set have run again. A model that failed does not count."""
    own = [each for each in unanswered if each.model and each.model.sha256 in sent.model_hashes]
    return bool(own) and not any(each.has_failed for each in own)


def with_overruled(
    store: Store, job: Job, view: StudyResult, outgoing: OutgoingResultSet
) -> OutgoingResultSet:
    """Adds to a new set its answers, and the IDs of the earlier sets that they contradict.

    `view` is the part of the result that the set's destination may see.
    """
    cancer = outgoing.cancer_digest
    claims = _claims_of_estimates(store, view) if cancer else _claims_of_findings(store, view)
    outgoing = replace(outgoing, answers=json.dumps(claims))
    if not _can_overrule(job, view):
        return outgoing
    with store.database.reading() as session:
        earlier = [*outbox.standing_sets(session, job.study_uid)]
        earlier += outbox.standing_estimates(session, [cancer] if cancer else [])
    answers = {answer for answer, _ in claims}
    spoken_of = {subject for _, subjects in claims for subject in subjects}
    if not cancer:  # a survival model also gives no answer once treatment begins
        spoken_of |= _models_that_ran(store, view)

    def is_contradicted(claimed: Iterable[Claim]) -> bool:
        return any(
            answer not in answers and spoken_of.intersection(subjects)
            for answer, subjects in claimed
        )

    there = (each for each in earlier if each.destination == outgoing.destination)
    overruled = {each.id for each in there if is_contradicted(json.loads(each.answers))}
    return replace(outgoing, overrules=json.dumps(sorted(overruled)))


def _claims_of_findings(store: Store, view: StudyResult) -> list[Claim]:
    """A finding is contradicted by any model's other answer, or by its own model's refusal."""
    claims: list[Claim] = []
    for each in view.answers:
        if finding := each.finding:
            question = (view.study_uid, each.question.code, each.target)
            subjects = [_digest(store, *question), _model(store, view, each)]
            if isinstance(finding.value, Brief):  # one that only gains a fact was not wrong
                answers = [_digest(store, *question, claim) for claim in finding.value.claim]
            else:
                answers = [_digest(store, *question, finding.site, finding.value.claim)]
            claims += ((answer, subjects) for answer in answers)
    return claims


def _claims_of_estimates(store: Store, view: StudyResult) -> list[Claim]:
    """An estimate is contradicted only by its own model, for the same study or starting day."""
    claims = []
    for model, each in view.prognoses:
        whose = (view.chart.patient_key, model.name)
        subjects = [_digest(store, *whose, same) for same in (view.study_uid, each.clock_start)]
        claims.append((_digest(store, *whose, each.site, each.answer), subjects))
    return claims


def _models_that_ran(store: Store, view: StudyResult) -> set[str]:
    return {_model(store, view, each) for each in view.answers if not each.has_failed}


def _model(store: Store, view: StudyResult, answer: Answer) -> str:
    """Identifies the answer's model in this study, whatever its version."""
    return _digest(store, view.study_uid, answer.model and answer.model.name)


def _digest(store: Store, *parts: object) -> str:
    return store.key.digest(json.dumps(parts).encode(), "answer")[:32]


def disproved_estimates(store: Store, result: StudyResult) -> set[int]:
    """The IDs of the patient's survival reports, in any study, that the chart now disproves."""
    chart = result.chart
    if result.held or chart.status != ChartStatus.MATCHED or chart.is_unread:
        return set()
    cancers = (outbox.cancer_of(chart.patient_key, site, is_research=False) for site in Site)
    digests = [outbox.cancer_digest(store.key, each) for each in cancers]
    with store.database.reading() as session:
        estimates = outbox.standing_estimates(session, digests)
    return {each.id for each in estimates if _is_disproved(store, each, result)}


def _is_disproved(store: Store, estimate: ResultSet, result: StudyResult) -> bool:
    chart, made_at = result.chart, datetime.fromtimestamp(estimate.created_at).astimezone()
    then = _known_by(result, made_at + WORK_UP)
    histology = chart.latest(Measure.HISTOLOGY)
    if all(spread_of(each).extent == Extent.PRESENT for each in (chart, then)):
        return True
    if histology and histology.value == NOT_CARCINOMA and histology in then.results:
        return True
    earlier = _known_by(result, made_at - WORK_UP)
    if any(each.value == RECURRENCE and each.is_certain for each in earlier.statements):
        return True
    return bool(earlier.treatments) and _is_for_the_untreated(store, estimate)


def _known_by(result: StudyResult, moment: datetime) -> Chart:
    """The chart with only the entries that are certainly from that moment or earlier."""
    chart = result.chart
    if result.assessed_at <= moment:
        return chart
    # A stage that is added to a diagnosis years later still carries the diagnosis's dates.
    diagnoses = {each.source for each in chart.cancers}

    def is_known(item: ChartEntry) -> bool:
        days = filter(None, (item.happened_at, item.available_at))
        return item.source not in diagnoses and any(_at_latest(day) <= moment for day in days)

    return replace(
        chart,
        stages=tuple(filter(is_known, chart.stages)),
        statements=tuple(filter(is_known, chart.statements)),
        results=tuple(filter(is_known, chart.results)),
        treatments=tuple(filter(is_known, chart.treatments)),
    )


def _at_latest(day: datetime) -> datetime:
    """The latest that a date can mean. One with only a year or month was read as its start."""
    if (day.day, day.time()) != (1, time.min):
        return day
    return day + (relativedelta(years=1) if day.month == 1 else relativedelta(months=1))


def _is_for_the_untreated(store: Store, estimate: ResultSet) -> bool:
    registry, made_by = Registry(store), estimate.model_hashes
    with suppress(HyoidError):  # a damaged model must not stop this study's results
        manifests = (registry.manifest(e) for e in registry.models() if e.sha256 in made_by)
        return any(each.settings["moment"] == Moment.BEFORE_TREATMENT for each in manifests)
    return False
