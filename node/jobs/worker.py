"""Analyses a study whose quiet period is over."""

import json
import logging
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pydicom import Dataset
from sqlalchemy.exc import SQLAlchemyError

from handlers.contract.brief import EarlierImaging
from handlers.contract.case import Indication
from models import device
from models.errors import HyoidError
from node.analysis.assessor import Assessor
from node.analysis.chart_reader import ChartReader, audited
from node.analysis.isolation import PostponedError, supervised
from node.analysis.loading import ModelSet, NoLocatorError
from node.analysis.pacing import ModelProgress, Pacer
from node.analysis.result import Exam, StudyResult
from node.base.logs import without_message
from node.base.pauses import pausing
from node.base.stopwatch import in_words, stage, stopwatch
from node.config.sections import WITHOUT_PATHS
from node.config.settings import Config
from node.delivery.pacs_queries import PacsQueries, RecheckError
from node.delivery.routing import RoutingPlan, plan_for
from node.imaging.contours.choice import contour_files
from node.imaging.reading import text
from node.imaging.rejections import sift
from node.jobs.committer import ResultCommitter
from node.jobs.prior_results import PriorResults
from node.registry.model_info import BRIEF, CONTOURS, ModelInfo, ModelState
from node.storage import clock, faults, lifecycle
from node.storage.database.schema import Outcome
from node.storage.holdings import file_at
from node.storage.queues import jobs
from node.storage.reasons import Code, Reason
from node.storage.store import Store

log = logging.getLogger(__name__)

LOOK_AGAIN_SECONDS = 60
SMALLER_BY = 3
"""A large study gives way only to studies that are this many times smaller."""

GiveWay = Callable[[int | None], None]
"""May attempt other studies. If it is given a number, they must have at most that many bytes."""


class Worker:
    """Runs the models on claimed studies, in this process."""

    def __init__(
        self,
        config: Config,
        store: Store,
        models: Callable[[], ModelSet],
        read_chart: ChartReader,
    ) -> None:
        self._config, self._store = config, store
        self._models, self._read_chart = models, read_chart
        self._slow_models: set[str] = set()

    def work_once(self) -> bool:
        """Claims and analyses the next study. Returns False if none is ready."""
        study_uid = jobs.claim_settled_study(self._store, self._config.node.quiet_seconds)
        if study_uid:
            self.attempt(study_uid, None, self._take_waiting_studies)
        return study_uid is not None

    def _take_waiting_studies(self, most_bytes: int | None) -> None:
        quiet_seconds = self._config.node.quiet_seconds
        while uid := jobs.claim_in_a_pause(self._store, quiet_seconds, most_bytes=most_bytes):
            self.attempt(uid)

    def attempt(
        self, study_uid: str, token: str | None = None, give_way: GiveWay | None = None
    ) -> bool:
        """Analyses a study that has been claimed. Returns False if the attempt failed.

        A slow model or a large study pauses between its steps to call `give_way`. With no
        `give_way`, slow models are postponed.
        """
        try:
            with stopwatch() as seconds:
                job = jobs.read_job(self._store, study_uid, token)
                pause = partial(self._pause, job, give_way) if give_way else None
                pacer = Pacer(pause, self._config.limits.analysis_seconds, self._slow_models)
                with pausing(pacer.between_steps):
                    self._run(job, pacer)
            log.info("study %s took %s", study_uid, in_words(seconds))
            if device.gpu_fault():
                note_the_gpu(self._store)
            return True
        except HyoidError as error:
            log.error("study %s: %s", study_uid, error)
            reason = Reason(Code.ANALYSIS_ERROR, detail=error)
        except Exception as error:  # noqa: BLE001 - one study must not stop all the others
            log.error("study %s: %s", study_uid, without_message(error))
            reason = Reason(Code.UNEXPECTED_ERROR, error=type(error).__name__)
        jobs.record_failure(self._store, study_uid, reason, token)
        return False

    def _pause(self, job: jobs.Job, give_way: GiveWay, progress: ModelProgress | None) -> None:
        if progress:
            # The model would be blamed for an outage of the database.
            with suppress(SQLAlchemyError), self._store.database.writing() as session:
                reason = Reason(Code.SLOW_MODEL_RUNS, detail=progress)
                if not lifecycle.note_progress(session, job, reason):
                    raise PostponedError("the study has changed")  # so nothing would be saved
        size = sum(each.end - each.start for each in job.locations)
        # In another thread, because a paused model has set torch's modes for this one.
        with suppress(SQLAlchemyError), ThreadPoolExecutor(1) as thread:
            thread.submit(give_way, None if progress else size // SMALLER_BY).result()

    def _run(self, job: jobs.Job, pacer: Pacer) -> None:
        config, store = self._config, self._store
        if job.outcome == Outcome.WITHDRAWN and not job.is_requested:
            return ResultCommitter(config, store, job).leave_as_it_is("it was withdrawn")
        try:
            models = self._models()
        except NoLocatorError as error:
            return self._defer(job, Reason(Code.LOCATOR_NOT_LOADED, detail=error))
        input_digest, with_contours = (self._input_digest(job, models, e) for e in (False, True))
        if job.analysed_input in (input_digest, with_contours):
            return ResultCommitter(config, store, job).leave_as_it_is("it arrived again unchanged")

        prior, pacs_queries = PriorResults.of(store, job.study_uid), PacsQueries(config, store)
        with stage("headers"):
            files = [file_at(store, location) for location in job.locations]
            sifted, doubt = sift(files, prior.rejected_uids), None
        if contour_files(sifted.usable):
            input_digest = with_contours
        if sifted.usable:  # the newest may have been a rejected image of somebody else
            header = sifted.usable[0].header
            job = replace(job, patient_digest=store.patient_digest(text(header, "PatientID")))
            try:
                doubt = prior.doubt_about_move(job, header, pacs_queries)
            except RecheckError as error:
                return self._defer(job, error.reason)
        short = pacs_queries.short_series(job.study_uid, (call.sender for call in job.calls), files)
        if short and not sifted.faulty_uids and self._waits_for_the_rest(job, short):
            return None
        plan = plan_for(config, job.calls, job.stated_indication)
        assessor = replace(self._assessor(job, plan, models), follow=pacer.follow)
        result = _with_counts(assessor.study(job.study_uid, sifted.usable, doubt), short)
        # Quick results go ahead only the first time. Later, they would replace a whole result.
        is_first = job.outcome is None and not job.is_requested
        if pacer.has_postponed and not (is_first and (result.findings or result.prognoses)):
            return self._defer(job, lifecycle.POSTPONED, at_latest=0)

        committer = ResultCommitter(config, store, job, sifted.faulty_uids)
        if prior.saw_more(job, sifted, result):
            return committer.leave_as_it_is("only a part has arrived since its images expired")
        if prior.read_more(result):
            return committer.await_the_chart()
        return committer.report(result, plan, input_digest, pacer.has_postponed)

    def _waits_for_the_rest(self, job: jobs.Job, short: Mapping[str, tuple[int, int]]) -> bool:
        """Defers the job, but not for ever, because a routing rule may leave images out."""
        until = job.quiet_since + self._config.node.incomplete_seconds
        with self._store.database.reading() as session:
            if clock.now(session) >= until:
                return False
        arrived, expected = next(iter(short.values()))
        self._defer(job, Reason(Code.SERIES_INCOMPLETE, arrived=arrived, expected=expected), until)
        return True

    def _defer(self, job: jobs.Job, reason: Reason, at_latest: float = math.inf) -> None:
        with self._store.database.writing() as session:
            until = min(clock.now(session) + LOOK_AGAIN_SECONDS, at_latest)
            lifecycle.defer(session, job, until, reason)

    def _assessor(self, job: jobs.Job, plan: RoutingPlan, models: ModelSet) -> Assessor:
        route, stated = plan.indication, []
        if route and route.site:
            stated.append(Indication(route.site, plan.stated_by))
        return Assessor(
            plan.needed_of(models),
            audited(self._read_chart, self._store, job.study_uid),
            tuple(stated),
            bool(route and route.nasal_endoscopy),
            chart_only_if_needed=True,
            isolate=partial(supervised, self._store, job),
            roi_names=self._config.contours,
            find_earlier_imaging=partial(self._earlier_imaging, job, plan),
        )

    def _earlier_imaging(self, job: jobs.Job, plan: RoutingPlan, header: Dataset) -> EarlierImaging:
        """From the sender's PACS or, for a scanner's study, from its first clinical destination."""
        queries = PacsQueries(self._config, self._store)
        asked = queries.of_senders(call.sender for call in job.calls) or [
            each
            for each in self._config.pacs_destinations
            if each.name in plan.handlers_for and not each.research
        ]
        return queries.earlier_imaging(asked[0] if asked else None, header)

    def _input_digest(self, job: jobs.Job, models: ModelSet, has_contours: bool) -> str:
        """A digest of all that decides the results, by which an unchanged resend is known.

        The model that measures contours, and its settings, count only for a study that has some.
        The brief counts only once it is approved, as it came to every node with an upgrade.
        """
        config, plan = self._config, plan_for(self._config, job.calls, job.stated_indication)
        route, came_at = plan.indication, min(job.sent_at.values())
        context = WITHOUT_PATHS if self._store.shared else None
        infos = [each for each in models.infos if has_contours or each.task != CONTOURS]
        infos = [
            e for e in infos if e.task != BRIEF or _state_for(came_at, e) == ModelState.APPROVED
        ]
        parts = (
            job.digests,
            [
                (info.sha256, _state_for(came_at, info), *filter(None, [info.earlier_locator]))
                for info in infos
            ],
            list(filter(None, (route.site, route.nasal_endoscopy))) if route else [],
            [
                (
                    each.name,
                    each.research,
                    each.prognosis,
                    *([] if each.is_pacs else [each.protocol]),
                    *sorted(plan.handlers_for[each.name] or ()),
                )
                for each in config.destinations
                if each.name in plan.handlers_for
            ],
            config.fhir and config.fhir.model_dump(mode="json", context=context),
            *([config.contours.model_dump()] if has_contours else []),
        )
        return self._store.key.digest(json.dumps(parts).encode(), "input")


def note_the_gpu(store: Store) -> None:
    """Raises or clears the alert about an unusable GPU."""
    with store.database.writing() as session:
        if cause := device.gpu_fault():
            faults.note(session, faults.GPU, cause)
        else:
            faults.clear(session, faults.GPU)


def _state_for(came_at: float, model: ModelInfo) -> ModelState:
    """A study that is sent again after an approval is new to that model."""
    return model.state if model.is_for(came_at) else ModelState.SHADOW


def _with_counts(result: StudyResult, short: Mapping[str, tuple[int, int]]) -> StudyResult:
    """Adds to the series' description that some of its images never arrived."""
    located = {
        model: replace(each, exam=_counted(each.exam, short))
        for model, each in result.located.items()
    }
    return replace(result, exam=result.exam and _counted(result.exam, short), located=located)


def _counted(exam: Exam, short: Mapping[str, tuple[int, int]]) -> Exam:
    if not (exam.header and (counts := short.get(text(exam.header, "SeriesInstanceUID")))):
        return exam
    arrived, expected = counts
    description = f"{exam.description}; only {arrived} of the {expected} images in the PACS arrived"
    return replace(exam, description=description)
