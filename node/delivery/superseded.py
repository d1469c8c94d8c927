"""The results in a clinical PACS that their own models, on assessing again, no longer give.

Nothing replaces them, as such a PACS gets nothing when there is no answer. So they are withdrawn.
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


def lapsed_sets(
    config: Config, store: Store, job: Job, plan: RoutingPlan, assessment: StudyResult
) -> set[int]:
    """Their IDs, with those of the sets that they replaced, which would else seem to hold again."""
    if not can_overrule(job, assessment):
        return set()
    with store.database.reading() as session:
        standing = outbox.standing_sets(session, job.study_uid)
    lapsed: set[int] = set()
    for destination in config.destinations:
        if destination.research or destination.name not in plan.handlers_for:
            continue
        view = plan.view_for(destination.name, assessment).approved_only()
        is_old = is_too_old(destination, view, date.today())
        if is_old and not job.is_requested:
            continue
        there = [each for each in standing if each.destination == destination.name]
        findings = [each for each in there if not each.cancer_digest]
        if findings and not view.findings and _is_refused(findings[-1], view.answers):
            lapsed |= {each.id for each in findings}
        # In time treatment begins, and no estimate can be made. That does not make it wrong.
        is_telling = not is_old or spread_of(view.chart).extent == Extent.PRESENT
        estimates = [each for each in there if each.cancer_digest and is_telling]
        if estimates and not view.prognoses and _is_refused(estimates[-1], view.survival_results):
            lapsed |= {each.id for each in estimates}
    return lapsed


def can_overrule(job: Job, assessment: StudyResult) -> bool:
    """Not if it knows less than an earlier one may have: the chart, or a forgotten indication."""
    if assessment.held or assessment.skipped or assessment.chart.is_unread:
        return False
    return job.is_requested or bool(assessment.indications) or not assessment.examined.scan


def _is_refused(sent: ResultSet, unanswered: Iterable[Answer | SurvivalResult]) -> bool:
    """Whether the models that made it have run again. One that failed has said nothing."""
    made_by = (sent.approved_models or "").split()
    own = [each for each in unanswered if each.model and each.model.sha256 in made_by]
    return bool(own) and not any(each.has_failed for each in own)


Claim = tuple[str, list[str]]
"""An answer, and its subjects."""


def with_overruled(
    store: Store, job: Job, view: StudyResult, release: OutgoingResultSet
) -> OutgoingResultSet:
    """For a new set of findings, or a new estimate. `view` is what its destination may see."""
    cancer = release.cancer_digest
    claims = _estimates(store, view) if cancer else _findings(store, view)
    release = replace(release, answers=json.dumps(claims))
    if not can_overrule(job, view):
        return release
    with store.database.reading() as session:
        earlier = [*outbox.standing_sets(session, job.study_uid)]
        earlier += outbox.standing_estimates(session, [cancer] if cancer else [])
    answers = {answer for answer, _ in claims}
    spoken_of = {subject for _, subjects in claims for subject in subjects}
    if not cancer:  # a survival model also falls silent when treatment begins
        spoken_of |= _models_that_ran(store, view)

    def is_contradicted(claimed: Iterable[Claim]) -> bool:
        return any(
            answer not in answers and spoken_of.intersection(subjects)
            for answer, subjects in claimed
        )

    there = (each for each in earlier if each.destination == release.destination)
    overruled = {each.id for each in there if is_contradicted(json.loads(each.answers))}
    return replace(release, overrules=json.dumps(sorted(overruled)))


def _findings(store: Store, view: StudyResult) -> list[Claim]:
    """Any model's answer to its question can contradict each, as can its own model's refusal."""
    claims = []
    for each in view.answers:
        if finding := each.finding:
            question = (view.study_uid, each.question.code, each.target)
            answer = _digest(store, *question, finding.site, finding.value.claim)
            claims.append((answer, [_digest(store, *question), _model(store, view, each)]))
    return claims


def _estimates(store: Store, view: StudyResult) -> list[Claim]:
    """Each can be contradicted by its own model, for the same study or from the same day."""
    claims = []
    for model, each in view.prognoses:
        whose = (view.chart.patient_key, model.name)
        subjects = [_digest(store, *whose, same) for same in (view.study_uid, each.clock_start)]
        claims.append((_digest(store, *whose, each.site, each.answer), subjects))
    return claims


def _models_that_ran(store: Store, view: StudyResult) -> set[str]:
    return {_model(store, view, each) for each in view.answers if not each.has_failed}


def _model(store: Store, view: StudyResult, answer: Answer) -> str:
    """In any version."""
    return _digest(store, view.study_uid, answer.model and answer.model.name)


def _digest(store: Store, *parts: object) -> str:
    return store.key.digest(json.dumps(parts).encode(), "answer")[:32]


WORK_UP = timedelta(30)
"""What is found this soon after an estimate was there when it was made."""


def disproved_estimates(store: Store, assessment: StudyResult) -> set[int]:
    """Their IDs."""
    chart = assessment.chart
    if assessment.held or chart.status != ChartStatus.MATCHED or chart.is_unread:
        return set()
    cancers = (outbox.cancer_of(chart.patient_key, site, is_research=False) for site in Site)
    digests = [outbox.cancer_digest(store.key, each) for each in cancers]
    with store.database.reading() as session:
        estimates = outbox.standing_estimates(session, digests)
    return {each.id for each in estimates if _is_disproved(store, each, assessment)}


def _is_disproved(store: Store, estimate: ResultSet, assessment: StudyResult) -> bool:
    chart, made_at = assessment.chart, datetime.fromtimestamp(estimate.created_at).astimezone()
    then = _known_by(assessment, made_at + WORK_UP)
    histology = chart.latest(Measure.HISTOLOGY)
    if all(spread_of(each).extent == Extent.PRESENT for each in (chart, then)):
        return True
    if histology and histology.value == NOT_CARCINOMA and histology in then.results:
        return True
    earlier = _known_by(assessment, made_at - WORK_UP)
    if any(each.value == RECURRENCE and each.is_certain for each in earlier.statements):
        return True
    return bool(earlier.treatments) and _is_for_the_untreated(store, estimate)


def _known_by(assessment: StudyResult, moment: datetime) -> Chart:
    """With only the entries that surely speak of that moment, or of an earlier one."""
    chart = assessment.chart
    if assessment.assessed_at <= moment:
        return chart
    # What is added to a diagnosis years later, such as its stage, bears the diagnosis's dates.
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
    """A date that gave only its year, or its month, has been read as the start of that."""
    if (day.day, day.time()) != (1, time.min):
        return day
    return day + (relativedelta(years=1) if day.month == 1 else relativedelta(months=1))


def _is_for_the_untreated(store: Store, estimate: ResultSet) -> bool:
    registry, made_by = Registry(store), (estimate.approved_models or "").split()
    with suppress(HyoidError):  # a damaged model must not cost this study its results
        manifests = (registry.manifest(e) for e in registry.models() if e.sha256 in made_by)
        return any(each.settings["moment"] == Moment.BEFORE_TREATMENT for each in manifests)
    return False
