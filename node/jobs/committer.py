"""Writes what came of an analysis, and commits its results to the outbox, in one transaction."""

import json
import logging
import time
from collections.abc import Collection

from sqlalchemy.orm import Session

from handlers.clinical.chart import ChartStatus
from handlers.contract.case import NOT_READ
from node.analysis.result import StudyResult
from node.base.logs import without_message
from node.base.stopwatch import stage
from node.config.settings import Config
from node.delivery.result_sets import releases_for
from node.delivery.routing import RoutingPlan
from node.delivery.superseded import disproved_estimates, lapsed_sets
from node.delivery.withdrawal import DISPROVED, withdraw_unasked, withdraw_unsound
from node.jobs.console_pictures import previews_of
from node.jobs.ehr_polling import wait_after
from node.monitoring.predictions import predicted_in
from node.report import wording
from node.report.results_json import study_entry
from node.storage import audit, clock, previews
from node.storage.counters import Counted, count
from node.storage.database.schema import Awaited, Outcome, RejectedInstance, Study
from node.storage.overview import results_context
from node.storage.queues import jobs, outbox, waiting
from node.storage.queues.outbox import OutgoingResultSet
from node.storage.store import Store

log = logging.getLogger(__name__)

IN_DOUBT = (ChartStatus.UNAVAILABLE, ChartStatus.MISMATCH)
IF_HELD = "correct it and send the study again, after `hyoid forget` if images were removed"


class ResultCommitter:
    """Each does nothing if more of the study has arrived meanwhile, or another has claimed it."""

    def __init__(
        self, config: Config, store: Store, job: jobs.Job, faulty_uids: Collection[str] = ()
    ) -> None:
        self._config, self._store, self._job, self._faulty_uids = config, store, job, faulty_uids

    def leave_as_it_is(self, why: str) -> None:
        with self._store.database.writing() as session:
            if (study := self._study(session)) and self._job.wait:
                study.look_again_at = 0  # it may have been sent because the record changed
        log.info("study %s stays as it is: %s", self._job.study_uid, why)

    def await_the_chart(self) -> None:
        """Its results stand meanwhile."""
        assert self._config.fhir is not None
        with self._store.database.writing() as session:
            if study := self._study(session):
                now, so_far = clock.now(session), self._job.wait
                until = now + self._config.fhir.wait_days * waiting.DAY_SECONDS
                first = so_far.first_waited_at if so_far else now
                waiting.set_wait(study, waiting.Wait(Awaited.RECORD, now, until, first))
                study.analysed_input = None
        log.info("study %s stays as it is until the record can be read", self._job.study_uid)

    def report(self, assessment: StudyResult, plan: RoutingPlan, input_digest: str) -> None:
        while not self._reports(assessment, plan, input_digest):
            log.info("study %s: another has brought its survival estimate", self._job.study_uid)

    def _reports(self, assessment: StudyResult, plan: RoutingPlan, input_digest: str) -> bool:
        """False if what is due was changed meanwhile, by a worker on another of its studies."""
        store, job, chart = self._store, self._job, assessment.chart
        with store.database.reading() as session:
            last_set_id, now = outbox.last_set_id(session), clock.now(session)
        wait = wait_after(assessment, self._config, job.wait, now)
        is_held_back = wait is not None and wait.awaited == Awaited.END_OF_OUTAGE
        lapsed = lapsed_sets(self._config, store, job, plan, assessment)
        disproved = disproved_estimates(store, assessment)
        releases: list[OutgoingResultSet] = []
        withheld = ["nothing is sent meanwhile"]
        if not is_held_back:
            with stage("rendering"):
                releases, withheld = releases_for(
                    self._config, store, job, plan, assessment, lapsed | disproved
                )
        outcome, reason = _outcome(assessment, releases, [*withheld, *plan.remarks])
        # While the record is in doubt, or a model has failed, a resend must look again.
        is_in_doubt = chart.is_in_outage or chart.status in IN_DOUBT or assessment.held
        is_final = not (is_in_doubt or assessment.has_failure)
        with stage("rendering"):
            unsent = previews_of(plan, assessment, releases)

        with store.database.writing() as session:
            if outbox.has_prognosis_since(session, last_set_id, releases):
                return False
            if (study := self._study(session)) is None:
                return True
            if study.outcome == Outcome.HELD and study.recheck_at is not None:
                study.recheck_at = 0  # unchanged results are not sent, so no courier would ask
            study.outcome, study.reason = outcome, reason
            # A stray image does not move a study: only a whole series, of one patient, does.
            if assessment.exam or not (study.patient_digest or assessment.held):
                study.patient_digest = job.patient_digest
            study.analysed_input = input_digest if is_final else None
            study.is_requested = job.is_requested and is_held_back
            waiting.set_wait(study, wait)
            self._keep(session, study, assessment)
            outbox.cancel_pending(session, study.uid, keep=releases)
            outbox.mark_outdated(session, study.uid, releases)
            previews.replace(session, store.key, study.uid, unsent)
            withdraw_unsound(session, store, study, self._faulty_uids, lapsed)
            withdraw_unasked(session, store, disproved, DISPROVED)
            for each in releases:
                if each.files:
                    outbox.commit_set(session, store.key, study, each)
        log.info("study %s %s: %s", job.study_uid, outcome, reason)
        return True

    def _study(self, session: Session) -> Study | None:
        for uid in self._faulty_uids:  # the note that names them will expire
            session.merge(RejectedInstance(study_uid=self._job.study_uid, sop_instance_uid=uid))
        return jobs.conclude(session, self._job)

    def _keep(self, session: Session, study: Study, assessment: StudyResult) -> None:
        entry, key = study_entry(assessment), self._store.key
        study.sealed_results = key.encrypt(
            json.dumps(entry.as_json()).encode(), results_context(study.uid)
        )
        was_asked = self._config.fhir and assessment.chart is not NOT_READ
        study.record_status = assessment.chart.status if was_asked else None
        study.assessed_at = time.time()
        try:
            predicted_in(study, assessment, entry).add_to(session, key, study.uid)
        except Exception as error:  # noqa: BLE001 - the watch over a model must not cost a result
            log.error("study %s is not monitored: %s", study.uid, without_message(error))
        count(session, Counted.ANALYSES, str(study.outcome))
        models = (*assessment.models, *(each.model for each in assessment.survival_results))
        told = {"outcome": study.outcome, "series": entry.series_uid}
        ran = list(map(wording.model_line, models))
        audit.record(session, key, "analysed", study=study.uid, models=ran, **told)


def _outcome(
    assessment: StudyResult, releases: list[OutgoingResultSet], withheld: list[str]
) -> tuple[Outcome, str]:
    if assessment.held:
        return Outcome.HELD, f"{assessment.held}; {IF_HELD}"
    if assessment.skipped:
        return Outcome.SKIPPED, assessment.skipped
    notes = wording.status_notes(assessment)
    if releases:
        return Outcome.REPORTED, "; ".join(
            [*withheld, *(r.remark for r in releases if r.remark), *notes]
        )
    return Outcome.HELD, "; ".join([*(withheld or ["no destination takes it"]), *notes])
