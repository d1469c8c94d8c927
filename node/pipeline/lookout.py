"""Decides what a study waits for, and watches the record until that comes."""

import logging
import time
from functools import partial

from handlers.contract.record import ClinicalRecord, RecordStatus
from models.errors import HyoidError
from node.assessment import Assessment
from node.dicom.identity import Identity
from node.dicom.reading import DicomFile
from node.fhir.settings import FhirSection
from node.logs import without_message
from node.pipeline.records import RecordReader
from node.storage import jobs, waiting
from node.storage.schema import Awaited
from node.storage.store import Store
from node.storage.waiting import Wait

log = logging.getLogger(__name__)

DAY_SECONDS = 86400


def wait_after(
    assessment: Assessment, fhir: FhirSection | None, so_far: Wait | None
) -> Wait | None:
    if fhir is None or assessment.held or assessment.skipped:
        return None
    record, now = assessment.record, time.time()
    first = so_far.first_waited_at if so_far else now
    scanned = min(assessment.scanned_at.timestamp(), first) if assessment.scanned_at else first
    was_sent_without = so_far is not None and so_far.awaited == Awaited.RECORD
    is_unindicated = assessment.examined.scan is not None and not assessment.indications
    for awaited, applies in (
        (Awaited.END_OF_OUTAGE, record.is_in_outage and not was_sent_without),
        (Awaited.RECORD, _is_unread(record)),
        (Awaited.DIAGNOSIS, is_unindicated),
    ):
        since = so_far.since if so_far and so_far.awaited == awaited else now
        is_outage = awaited == Awaited.END_OF_OUTAGE
        until = since + fhir.retry_seconds if is_outage else scanned + fhir.wait_days * DAY_SECONDS
        if applies and now < until:
            return Wait(awaited, since, until, first)
    return None


def look_once(store: Store, read_record: RecordReader) -> bool:
    """False when no study is due. It reads one header and the record, and runs no model."""
    if (study_uid := waiting.next_due(store)) is None:
        return False
    has_news = True  # on any fault too: the worker is the one to report it
    try:
        job = jobs.read_job(store, study_uid)
        identity = Identity.of(DicomFile(partial(store.spool.read, job.locations[0])).header)
        if job.wait and job.wait.awaited == Awaited.DIAGNOSIS:
            record = read_record(identity, diagnosis_only=True)
            has_news = bool(record.cancers) or record.status == RecordStatus.MISMATCH
        else:
            record = read_record(identity)
            is_outage = job.wait and job.wait.awaited == Awaited.END_OF_OUTAGE
            has_news = not (record.is_in_outage if is_outage else _is_unread(record))
    except Exception as error:  # noqa: BLE001 - one study must not end the watch over the others
        cause = error if isinstance(error, HyoidError) else without_message(error)
        log.error("study %s: %s", study_uid, cause)
    waiting.after_looking(store, study_uid, has_news)
    return True


def _is_unread(record: ClinicalRecord) -> bool:
    return record.status == RecordStatus.UNAVAILABLE or record.is_in_outage
