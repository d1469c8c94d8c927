"""Saves the outcome of an analysis, and its result sets, in one transaction."""

import json
import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sqlalchemy.orm import Session

from handlers.clinical.chart import ChartStatus
from handlers.contract.case import NOT_READ
from node.analysis.result import StudyResult
from node.base.logs import without_message
from node.base.stopwatch import stage
from node.config.destinations import DestinationProtocol
from node.config.settings import Config
from node.delivery.result_sets import result_sets_for
from node.delivery.routing import RoutingPlan
from node.delivery.superseded import disproved_estimates, lapsed_sets
from node.delivery.withdrawal import withdraw_unasked, withdraw_unsound
from node.jobs.ehr_polling import wait_after
from node.monitoring.predictions import predicted_in
from node.report import wording
from node.report.drawing import as_png
from node.report.result_set import pages_of
from node.report.results_json import study_entry
from node.storage import audit, clock, lifecycle, previews
from node.storage.counters import Counted, count
from node.storage.database.schema import Awaited, Outcome, RejectedInstance, Study
from node.storage.lifecycle import AnalysisOutcome
from node.storage.overview import results_context
from node.storage.previews import PreviewPicture
from node.storage.queues import jobs, outbox
from node.storage.queues.outbox import OutgoingResultSet
from node.storage.queues.waiting import DAY_SECONDS, Wait
from node.storage.reasons import Code, Reason, sentences
from node.storage.store import Store

log = logging.getLogger(__name__)

IN_DOUBT = (ChartStatus.UNAVAILABLE, ChartStatus.MISMATCH)


class ResultCommitter:
    """Ends a job. Nothing is saved if more images have arrived or another worker has claimed it."""

    def __init__(
        self, config: Config, store: Store, job: jobs.Job, faulty_uids: Collection[str] = ()
    ) -> None:
        self._config, self._store, self._job, self._faulty_uids = config, store, job, faulty_uids

    def leave_as_it_is(self, why: str) -> None:
        """Ends the job without new results. `why` is for the log."""
        with self._writing() as session:
            lifecycle.keep(session, self._job)
        log.info("study %s stays as it is: %s", self._job.study_uid, why)

    def await_the_chart(self) -> None:
        """Ends the job without new results, and has the chart polled until it can be read."""
        assert self._config.fhir is not None
        with self._writing() as session:
            now, so_far = clock.now(session), self._job.wait
            until = now + self._config.fhir.wait_days * DAY_SECONDS
            first = so_far.first_waited_at if so_far else now
            lifecycle.await_chart(session, self._job, Wait(Awaited.RECORD, now, until, first))
        log.info("study %s stays as it is until the chart can be read", self._job.study_uid)

    def report(
        self, result: StudyResult, plan: RoutingPlan, input_digest: str, has_postponed: bool
    ) -> None:
        """Saves the result, queues what is due, and withdraws what the result shows to be wrong."""
        while not self._try_to_report(result, plan, input_digest, has_postponed):
            log.info("study %s: another study has brought the estimate", self._job.study_uid)

    def _try_to_report(
        self, result: StudyResult, plan: RoutingPlan, input_digest: str, has_postponed: bool
    ) -> bool:
        """Returns False if another of the patient's studies got a survival report meanwhile."""
        config, store, job, chart = self._config, self._store, self._job, result.chart
        with store.database.reading() as session:
            last_set_id, now = outbox.last_set_id(session), clock.now(session)
        wait = wait_after(result, config, job.wait, now)
        lapsed = lapsed_sets(config, store, job, plan, result)
        disproved = disproved_estimates(store, result)
        sets: list[OutgoingResultSet] = []
        withheld = [Reason(Code.EHR_OUTAGE)]
        with stage("rendering"):
            if wait is None or wait.awaited != Awaited.END_OF_OUTAGE:
                sets, withheld = result_sets_for(
                    config, store, job, plan, result, lapsed | disproved
                )
            pictures = previews_of(plan, result, sets)
        if plan.is_only_fetched:
            withheld.append(Reason(Code.ONLY_FETCHED))
        outcome, reasons = _outcome(result, sets, [*withheld, *plan.remarks])
        # While the chart is in doubt, or a model has failed, a resend must be analysed again.
        is_in_doubt = chart.is_in_outage or chart.status in IN_DOUBT or result.held
        digest = None if is_in_doubt or result.has_failure else input_digest
        chart_status = chart.status if config.fhir and chart is not NOT_READ else None
        analysis = AnalysisOutcome(
            outcome, reasons, wait, sets, digest, chart_status, has_postponed
        )

        with self._writing() as session:
            if outbox.has_prognosis_since(session, last_set_id, sets):
                return False
            if (study := lifecycle.conclude(session, job, analysis)) is None:
                return True
            # A stray image does not move a study to another patient. Only a whole series does.
            if result.exam or not (study.patient_digest or result.held):
                lifecycle.assign_patient(study, job.patient_digest)
            self._save(session, study, result)
            outbox.mark_outdated(session, study.uid, sets)
            previews.replace(session, store.key, study.uid, pictures)
            withdraw_unsound(session, store, study, self._faulty_uids, lapsed)
            withdraw_unasked(session, store, disproved, Code.WITHDRAWN_DISPROVED)
            for each in sets:
                if each.files:
                    outbox.commit_set(session, store.key, study, each)
        log.info("study %s %s: %s", job.study_uid, outcome, sentences(reasons))
        return True

    @contextmanager
    def _writing(self) -> Iterator[Session]:
        with self._store.database.writing() as session:
            for uid in self._faulty_uids:  # kept, because the note that names them will expire
                session.merge(RejectedInstance(study_uid=self._job.study_uid, sop_instance_uid=uid))
            yield session

    def _save(self, session: Session, study: Study, result: StudyResult) -> None:
        entry, key = study_entry(result), self._store.key
        content = json.dumps(entry.as_stored()).encode()
        study.sealed_results = key.encrypt(content, results_context(study.uid))
        try:
            predicted_in(study, result, entry).add_to(session, key, study.uid)
        except Exception as error:  # noqa: BLE001 - a fault in monitoring must not lose a result
            log.error("study %s is not monitored: %s", study.uid, without_message(error))
        count(session, Counted.ANALYSES, str(study.outcome))
        models = (*result.models, *(each.model for each in result.survival_results))
        details = {"outcome": study.outcome, "series": entry.series_uid}
        ran = list(map(wording.model_line, models))
        audit.record(session, key, "analysed", study=study.uid, models=ran, **details)


def _outcome(
    result: StudyResult, sets: list[OutgoingResultSet], withheld: list[Reason]
) -> tuple[Outcome, list[Reason]]:
    if result.held:
        return Outcome.HELD, [result.held]
    if result.skipped:
        return Outcome.SKIPPED, [result.skipped]
    reasons = [*withheld, *(each.remark for each in sets if each.remark)]
    if not sets and not reasons:
        reasons.append(Reason(Code.NO_DESTINATION))
    if notes := wording.status_notes(result):
        reasons.append(Reason(Code.NOTES, detail="; ".join(notes)))
    return Outcome.REPORTED if sets else Outcome.HELD, reasons


def previews_of(
    plan: RoutingPlan, result: StudyResult, sets: Sequence[OutgoingResultSet]
) -> list[PreviewPicture]:
    """The summary and heatmaps of the findings that are in none of these sets."""
    if result.held or result.skipped:
        return []
    answers = result.answers
    for outgoing in (
        e for e in sets if not e.cancer_digest and e.protocol == DestinationProtocol.DICOM
    ):
        sent = _models_in(outgoing, plan, result)
        answers = tuple(a for a in answers if a.finding and a.model and a.model.sha256 not in sent)
    if not answers:
        return []
    try:
        pages = pages_of(replace(result.with_answers(answers), survival_results=()))
        return [PreviewPicture(page.series, as_png(page.image)) for page in pages]
    except Exception as error:  # noqa: BLE001 - a shadow model must not stop an approved one
        study = result.study_uid
        log.error("study %s has no pictures for the console: %s", study, without_message(error))
        return []


def _models_in(outgoing: OutgoingResultSet, plan: RoutingPlan, result: StudyResult) -> list[str]:
    if outgoing.approved_models is not None:
        return outgoing.approved_models.split()
    return [model.sha256 for model in plan.view_for(outgoing.destination, result).models]
