"""Analyses a settled study and commits its results to the outbox, all in one transaction."""

import json
import logging
from collections.abc import Callable
from datetime import date
from functools import partial

from handlers.contract.case import Indication
from handlers.contract.record import RecordStatus
from models.errors import HyoidError
from node.assessment import Assessment
from node.config import Config
from node.dicom.reading import DicomFile
from node.dicom.settings import IndicationRoute
from node.logs import without_message
from node.pipeline.assess import Assessor
from node.pipeline.loading import ModelSet
from node.pipeline.lookout import wait_after
from node.pipeline.records import RecordReader
from node.pipeline.release import WithheldError, released_to
from node.pipeline.sets import sets_due, why_no_estimate
from node.report import wording
from node.report.results_json import study_entry
from node.storage import jobs, outbox, waiting
from node.storage.outbox import Release
from node.storage.overview import results_context
from node.storage.schema import Awaited, Outcome
from node.storage.store import Store

log = logging.getLogger(__name__)

IN_DOUBT = (RecordStatus.UNAVAILABLE, RecordStatus.MISMATCH)
IF_HELD = "correct it and send the study again, after `hyoid forget` if images were removed"


class Worker:
    def __init__(
        self,
        config: Config,
        store: Store,
        models: Callable[[], ModelSet],
        read_record: RecordReader,
    ) -> None:
        self._config = config
        self._store = store
        self._models = models
        self._read_record = read_record

    def work_once(self) -> bool:
        """False when no study is ready."""
        study_uid = jobs.claim_settled_study(self._store, self._config.node.quiet_seconds)
        if study_uid is None:
            return False
        try:
            self.run_job(study_uid)
        except HyoidError as error:
            log.error("study %s: %s", study_uid, error)
            jobs.record_failure(self._store, study_uid, str(error).rstrip("."))
        except Exception as error:  # noqa: BLE001 - one study must not stop all the others
            log.error("study %s: %s", study_uid, without_message(error))
            jobs.record_failure(
                self._store, study_uid, f"unexpected {type(error).__name__}; see the log"
            )
        return True

    def run_job(self, study_uid: str) -> None:
        store = self._store
        job, models = jobs.read_job(store, study_uid), self._models()
        route = self._route(job)
        input_digest = self._input_digest(job, models, route)
        if input_digest == job.analysed_input:
            with store.ledger.writing() as session:
                if (study := jobs.conclude(session, job)) and job.wait:
                    study.look_again_at = 0  # it may have been sent because the record changed
            log.info("study %s came again unchanged", study_uid)
            return

        files = [DicomFile(partial(store.spool.read, location)) for location in job.locations]
        stated = (
            (Indication(route.site, f"the AE title {route.called_ae_title}"),)
            if route and route.site
            else ()
        )
        is_nasal = bool(route and route.nasal_endoscopy)
        assessor = Assessor(models, self._read_record, stated, is_nasal, record_only_if_needed=True)
        assessment = assessor.study(study_uid, files)
        wait = wait_after(assessment, self._config, job.wait)
        is_held_back = wait is not None and wait.awaited == Awaited.END_OF_OUTAGE
        releases, withheld = (
            ([], ["nothing is sent meanwhile"]) if is_held_back else self._releases(job, assessment)
        )
        outcome, reason = _outcome(assessment, releases, withheld)
        results = json.dumps(study_entry(assessment)).encode()
        # While the record is unread or in doubt, sending the study again must look again.
        is_final = not assessment.record.is_in_outage and assessment.record.status not in IN_DOUBT

        with store.ledger.writing() as session:
            if (study := jobs.conclude(session, job)) is None:
                return
            study.outcome, study.reason = outcome, reason
            if not assessment.held:
                study.patient_digest = job.patient_digest
            study.analysed_input = input_digest if is_final else None
            study.sealed_results = store.key.seal(results, results_context(study_uid))
            study.is_requested = job.is_requested and is_held_back
            waiting.set_wait(study, wait)
            outbox.cancel_pending(session, study_uid, keep=releases)
            for each in releases:
                if each.files:
                    outbox.commit_set(session, store.key, study, each)
        log.info("study %s %s: %s", study_uid, outcome, reason)

    def _route(self, job: jobs.Job) -> IndicationRoute | None:
        """The latest counts, so that a study sent to the wrong title can be put right."""
        routes = {route.called_ae_title: route for route in self._config.indications}
        return next((routes[t] for t in reversed(job.called_ae_titles) if t in routes), None)

    def _input_digest(self, job: jobs.Job, models: ModelSet, route: IndicationRoute | None) -> str:
        parts = (
            job.digests,
            [(info.sha256, info.state) for info in models.infos],
            list(filter(None, (route.site, route.nasal_endoscopy))) if route else [],
            [(each.name, each.research, each.prognosis) for each in self._config.destinations],
            self._config.fhir and self._config.fhir.model_dump(mode="json"),
        )
        return self._store.key.digest(json.dumps(parts).encode(), "input")

    def _releases(self, job: jobs.Job, assessment: Assessment) -> tuple[list[Release], list[str]]:
        if assessment.held or assessment.skipped:
            return [], []
        came_on = date.fromtimestamp(job.wait.first_waited_at) if job.wait else date.today()
        releases: list[Release] = []
        withheld = []
        for destination in self._config.destinations:
            try:
                view = released_to(destination, assessment, None if job.is_requested else came_on)
            except WithheldError as reason:
                withheld.append(f"not sent to {destination.name}: {reason}")
                continue
            releases += sets_due(self._store, job, destination, view)
            withheld += why_no_estimate(self._store, job, destination, view)
        return releases, withheld


def _outcome(
    assessment: Assessment, releases: list[Release], withheld: list[str]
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
    return Outcome.HELD, "; ".join([*(withheld or ["no destination is set up"]), *notes])
