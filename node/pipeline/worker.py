"""Analyses a settled study and commits its results to the outbox, all in one transaction."""

import json
import logging
from collections.abc import Callable
from functools import partial

from handlers.contract.case import Indication
from handlers.contract.record import RecordStatus
from models.errors import HyoidError
from node.assessment import Assessment
from node.config import Config, Destination, IndicationRoute
from node.dicom.reading import DicomFile
from node.logs import without_message
from node.pipeline.assess import Assessor
from node.pipeline.loading import ModelSet
from node.pipeline.records import record_reader
from node.pipeline.release import WithheldError, released_to
from node.report import wording
from node.report.result_set import content_of, render_dicom
from node.report.results_json import study_entry
from node.storage import jobs, outbox
from node.storage.outbox import Release
from node.storage.overview import results_context
from node.storage.schema import Outcome
from node.storage.store import Store

log = logging.getLogger(__name__)

IF_HELD = "correct it and send the study again, after `hyoid forget` if images were removed"


class Worker:
    def __init__(self, config: Config, store: Store, models: Callable[[], ModelSet]) -> None:
        self._config = config
        self._store = store
        self._models = models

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
                jobs.conclude(session, job)
            log.info("study %s came again unchanged", study_uid)
            return

        files = [DicomFile(partial(store.spool.read, location)) for location in job.locations]
        reader = record_reader(self._config.fhir)
        stated = (
            (Indication(route.site, f"the AE title {route.called_ae_title}"),)
            if route and route.site
            else ()
        )
        is_nasal = bool(route and route.nasal_endoscopy)
        assessor = Assessor(models, reader, stated, is_nasal, record_only_if_needed=True)
        assessment = assessor.study(study_uid, files)
        releases, withheld = self._releases(job, assessment)
        outcome, reason = _outcome(assessment, releases, withheld)
        results = json.dumps(study_entry(assessment)).encode()
        # While the record is unread or in doubt, sending the study again must look again.
        is_final = assessment.record.status not in (RecordStatus.UNAVAILABLE, RecordStatus.MISMATCH)

        with store.ledger.writing() as session:
            if (study := jobs.conclude(session, job)) is None:
                return
            study.outcome, study.reason = outcome, reason
            if not assessment.held:
                study.patient_digest = job.patient_digest
            study.analysed_input = input_digest if is_final else None
            study.sealed_results = store.key.seal(results, results_context(study_uid))
            outbox.cancel_pending(session, study_uid, {r.destination: r.digest for r in releases})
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
            [(each.name, each.research) for each in self._config.destinations],
            self._config.fhir and self._config.fhir.model_dump(mode="json"),
        )
        return self._store.key.digest(json.dumps(parts).encode(), "input")

    def _releases(self, job: jobs.Job, assessment: Assessment) -> tuple[list[Release], list[str]]:
        if assessment.held or assessment.skipped:
            return [], []
        releases, withheld = [], []
        for destination in self._config.destinations:
            try:
                view = released_to(destination, assessment)
            except WithheldError as reason:
                withheld.append(f"not sent to {destination.name}: {reason}")
            else:
                releases.append(self._release(job, destination, view))
        return releases, withheld

    def _release(self, job: jobs.Job, destination: Destination, view: Assessment) -> Release:
        approved = None if destination.research else " ".join(m.sha256 for m in view.models)
        digest = self._store.key.digest(content_of(view) + str(approved).encode(), "result set")
        with self._store.ledger.reading() as session:
            current = outbox.current_set(session, job.study_uid, destination.name)
            earlier = outbox.last_in_archive(session, job.study_uid, destination.name)
        if current and current.content_digest == digest:
            return Release(destination.name, digest, approved, [])
        replaces = None
        if earlier:
            uids = earlier.report_series_uid, earlier.report_instance_uid
            misfiled = earlier.patient_digest != job.patient_digest
            replaces = wording.Predecessor(*uids, earlier.created_at, misfiled)
        return Release(destination.name, digest, approved, render_dicom(view, replaces))


def _outcome(
    assessment: Assessment, releases: list[Release], withheld: list[str]
) -> tuple[Outcome, str]:
    if assessment.held:
        return Outcome.HELD, f"{assessment.held}; {IF_HELD}"
    if assessment.skipped:
        return Outcome.SKIPPED, assessment.skipped
    notes = wording.status_notes(assessment)
    if releases:
        return Outcome.REPORTED, "; ".join([*withheld, *notes])
    return Outcome.HELD, "; ".join([*(withheld or ["no destination is set up"]), *notes])
