"""Analyses a settled study and commits its results to the outbox, all in one transaction."""

import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from sqlalchemy.orm import Session

from handlers.contract.case import NOT_READ, Indication
from handlers.contract.record import RecordStatus
from models.errors import HyoidError
from node.assessment import Assessment
from node.config import Config
from node.dicom.reading import DicomFile, text
from node.dicom.rejections import sift
from node.logs import without_message
from node.pipeline.archives import Archives
from node.pipeline.assess import Assessor
from node.pipeline.loading import ModelSet
from node.pipeline.lookout import wait_after
from node.pipeline.records import RecordReader, audited
from node.pipeline.routing import Plan, plan_for
from node.pipeline.sets import releases_for
from node.pipeline.withdrawing import withdraw_unsound
from node.report import wording
from node.report.results_json import study_entry
from node.storage import audit, jobs, outbox, waiting
from node.storage.counters import Counted, count
from node.storage.outbox import Release
from node.storage.overview import results_context
from node.storage.schema import Awaited, Outcome, Study
from node.storage.store import Store

log = logging.getLogger(__name__)

IN_DOUBT = (RecordStatus.UNAVAILABLE, RecordStatus.MISMATCH)
IF_HELD = "correct it and send the study again, after `hyoid forget` if images were removed"
COUNT_AGAIN_SECONDS = 60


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
        if study_uid:
            self.attempt(study_uid)
        return study_uid is not None

    def attempt(self, study_uid: str) -> None:
        """For a study that has been claimed."""
        try:
            self._run(jobs.read_job(self._store, study_uid))
        except HyoidError as error:
            log.error("study %s: %s", study_uid, error)
            jobs.record_failure(self._store, study_uid, str(error).rstrip("."))
        except Exception as error:  # noqa: BLE001 - one study must not stop all the others
            log.error("study %s: %s", study_uid, without_message(error))
            jobs.record_failure(
                self._store, study_uid, f"unexpected {type(error).__name__}; see the log"
            )

    def _run(self, job: jobs.Job) -> None:
        store, models = self._store, self._models()
        input_digest = self._input_digest(job, models)
        is_withdrawn = job.outcome == Outcome.WITHDRAWN and not job.is_requested
        if input_digest == job.analysed_input or is_withdrawn:
            with store.ledger.writing() as session:
                if (study := jobs.conclude(session, job)) and job.wait:
                    study.look_again_at = 0  # it may have been sent because the record changed
            log.info("study %s came again, and needs no analysis", job.study_uid)
            return

        files = [DicomFile(partial(store.spool.read, location)) for location in job.locations]
        sifted = sift(files)
        if sifted.usable:  # the newest may have been a rejected image of somebody else
            patient_id = text(sifted.usable[0].header, "PatientID")
            job = replace(job, patient_digest=store.patient_digest(patient_id))
        senders = (call.sender for call in job.calls)
        short = Archives(self._config, store).short_series(job.study_uid, senders, files)
        if short and not sifted.faulty_uids and self._waits_for_the_rest(job, short):
            return
        plan = plan_for(self._config, job.calls)
        assessment = _with_counts(self._assess(job, plan, models, files), short)
        wait = wait_after(assessment, self._config, job.wait)
        is_held_back = wait is not None and wait.awaited == Awaited.END_OF_OUTAGE
        releases: list[Release] = []
        withheld = ["nothing is sent meanwhile"]
        if not is_held_back:
            releases, withheld = releases_for(self._config, store, job, plan, assessment)
        outcome, reason = _outcome(assessment, releases, withheld)
        # While the record is unread or in doubt, sending the study again must look again.
        is_final = not assessment.record.is_in_outage and assessment.record.status not in IN_DOUBT

        with store.ledger.writing() as session:
            if (study := jobs.conclude(session, job)) is None:
                return
            is_afterthought = bool(
                job.has_lost_images and assessment.skipped and not sifted.faulty_uids
            )
            if is_afterthought and job.outcome == Outcome.REPORTED:
                return  # such as a dose report, for a study whose CT has expired
            study.outcome, study.reason = outcome, reason
            if not assessment.held:
                study.patient_digest = job.patient_digest
            study.analysed_input = input_digest if is_final else None
            study.is_requested = job.is_requested and is_held_back
            waiting.set_wait(study, wait)
            self._keep(session, study, assessment)
            outbox.cancel_pending(session, study.uid, keep=releases)
            is_moved = not assessment.held and not assessment.skipped
            withdraw_unsound(session, store, study, sifted.faulty_uids, is_moved)
            for each in releases:
                if each.files:
                    outbox.commit_set(session, store.key, study, each)
        log.info("study %s %s: %s", job.study_uid, outcome, reason)

    def _waits_for_the_rest(self, job: jobs.Job, short: Mapping[str, tuple[int, int]]) -> bool:
        """Not for ever: a routing rule may leave some of a series out."""
        now, until = time.time(), job.last_arrival_at + self._config.node.incomplete_seconds
        if now >= until:
            return False
        came, has = next(iter(short.values()))
        reason = f"{came} of a series' {has} images have come; waiting for the rest"
        jobs.defer(self._store, job, min(now + COUNT_AGAIN_SECONDS, until), reason)
        return True

    def _assess(
        self, job: jobs.Job, plan: Plan, models: ModelSet, files: Sequence[DicomFile]
    ) -> Assessment:
        route, stated = plan.indication, []
        if route and route.site:
            stated.append(Indication(route.site, f"the AE title {route.called_ae_title}"))
        assessor = Assessor(
            plan.needed_of(models),
            audited(self._read_record, self._store, job.study_uid),
            tuple(stated),
            bool(route and route.nasal_endoscopy),
            record_only_if_needed=True,
        )
        return assessor.study(job.study_uid, files)

    def _keep(self, session: Session, study: Study, assessment: Assessment) -> None:
        entry, key = study_entry(assessment), self._store.key
        study.sealed_results = key.seal(json.dumps(entry).encode(), results_context(study.uid))
        was_asked = self._config.fhir and assessment.record is not NOT_READ
        study.record_status = assessment.record.status if was_asked else None
        study.assessed_at = time.time()
        count(session, Counted.ANALYSES, str(study.outcome))
        models = (*assessment.models, *(each.model for each in assessment.outlooks))
        told = {"outcome": study.outcome, "series": entry["series_uid"]}
        ran = list(map(wording.model_line, models))
        audit.record(session, key, "analysed", study=study.uid, models=ran, **told)

    def _input_digest(self, job: jobs.Job, models: ModelSet) -> str:
        config, plan = self._config, plan_for(self._config, job.calls)
        route = plan.indication
        parts = (
            job.digests,
            [(info.sha256, info.state) for info in models.infos],
            list(filter(None, (route.site, route.nasal_endoscopy))) if route else [],
            [
                (
                    each.name,
                    each.research,
                    each.prognosis,
                    *sorted(plan.handlers_for[each.name] or ()),
                )
                for each in config.destinations
                if each.name in plan.handlers_for
            ],
            config.fhir and config.fhir.model_dump(mode="json"),
        )
        return self._store.key.digest(json.dumps(parts).encode(), "input")


def _with_counts(assessment: Assessment, short: Mapping[str, tuple[int, int]]) -> Assessment:
    exam = assessment.exam
    if not (exam and exam.header and (counts := short.get(text(exam.header, "SeriesInstanceUID")))):
        return assessment
    told = "{}; only {} of the archive's {} images came".format(exam.description, *counts)
    return replace(assessment, exam=replace(exam, description=told))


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
    return Outcome.HELD, "; ".join([*(withheld or ["no destination takes it"]), *notes])
