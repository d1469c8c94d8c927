"""Deletes a study's images, record and results when its time is up. Its predictions stay."""

import json
import logging
import time
from contextlib import suppress

from pydicom import Dataset
from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.config import RetentionSection
from node.dicom import reading
from node.monitoring.predictions import Predicted
from node.report.header import filing_attributes
from node.report.result_set import encode
from node.storage import audit, outbox
from node.storage.holdings import current_header, is_arriving
from node.storage.orders import clear_from_console
from node.storage.overview import results_context
from node.storage.schema import (
    Instance,
    Outcome,
    Prediction,
    ResultSet,
    Segment,
    SetState,
    Study,
)
from node.storage.store import BusyError, Lock, Store
from node.storage.waiting import DAY_SECONDS

log = logging.getLogger(__name__)

FOR_A_WITHDRAWAL = (
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber", "Modality"),
    *("ContentDate", "ContentTime", "ContributingEquipmentSequence"),
    *("CurrentRequestedProcedureEvidenceSequence", "PertinentOtherEvidenceSequence"),
)


def expire_once(store: Store, retention: RetentionSection) -> bool:
    """False when no study is due."""
    due = select(Study).where(_is_due(retention)).limit(1)
    with store.ledger.reading() as session:
        if session.scalar(due) is None:
            return False
    with suppress(BusyError), store.alone(Lock.SPOOL):
        with store.ledger.writing() as session:
            if (study := session.scalar(due)) is None:
                return False
            segments = _expire(session, store, study)
        for segment in segments:
            store.spool.remove(segment)
        log.info("study %s has expired: its images and record are deleted", study.uid)
        return True
    return False


def sweep(store: Store, retention: RetentionSection) -> None:
    """What a crash left: segments that had expired, or in which nothing was acknowledged."""
    longest = max(1, *retention.model_dump().values()) * DAY_SECONDS
    with suppress(BusyError), store.alone(Lock.SPOOL), store.ledger.reading() as session:
        old = store.spool.written_before(time.time() - longest)
        for name in store.spool.segment_sizes():
            segment = session.get(Segment, name)
            if segment.is_expired if segment else name in old:
                store.spool.remove(name)


def _is_due(retention: RetentionSection) -> ColumnElement[bool]:
    """Never one that failed, or has anything left to send or to wait for."""

    def is_over(days: float, *outcomes: Outcome) -> ColumnElement[bool]:
        return Study.outcome.in_(outcomes) & (Study.settled_at <= time.time() - days * DAY_SECONDS)

    unsent = select(ResultSet.study_uid).filter_by(state=SetState.PENDING)
    return (
        Study.expired_at.is_(None)
        & ~Study.needs_work
        & Study.waiting_for.is_(None)
        & (
            is_over(retention.delivered_days, Outcome.REPORTED)
            | is_over(retention.held_days, Outcome.HELD, Outcome.WITHDRAWN)
            | is_over(retention.skipped_days, Outcome.SKIPPED)
        )
        & Study.uid.not_in(unsent)
        & ~is_arriving(Study.uid)
    )


def _expire(session: Session, store: Store, study: Study) -> list[str]:
    key = store.key
    with suppress(HyoidError):  # what is damaged must be deleted too
        _keep_its_prediction(session, store, study)
    sets = select(ResultSet).filter_by(study_uid=study.uid, is_expired=False)
    for result_set in session.scalars(sets).all():
        result_set.is_expired = True
        for instance in outbox.instances_of(session, result_set.id):
            kept = b""
            with suppress(HyoidError):
                if instance.offered_at:
                    kept = _stub(reading.parse(outbox.content_of(instance, key), True))
            outbox.keep_content(instance, key, kept)
    segments = session.scalars(select(Segment.name).filter_by(study_uid=study.uid)).all()
    session.execute(delete(Instance).filter_by(study_uid=study.uid))
    session.execute(update(Segment).filter_by(study_uid=study.uid).values(is_expired=True))
    clear_from_console(session, study.uid)
    study.sealed_results, study.expired_at = None, time.time()
    audit.record(session, key, "expired", study=study.uid)
    return list(segments)


def _keep_its_prediction(session: Session, store: Store, study: Study) -> None:
    """One that was assessed before Hyoid 0.5 has it in its results alone."""
    kept = select(Prediction).filter_by(study_uid=study.uid)
    if study.sealed_results is None or session.scalar(select(kept.exists())):
        return
    entry = json.loads(store.key.unseal(study.sealed_results, results_context(study.uid)))
    header = None
    with suppress(HyoidError):
        header = current_header(store, study.uid)
    Predicted.of(study, entry, header).add_to(session, store.key, study.uid)


def _stub(result: Dataset) -> bytes:
    stub = filing_attributes(result)
    stub.file_meta = result.file_meta
    for keyword in FOR_A_WITHDRAWAL:
        if keyword in result:
            stub.add(result[keyword])
    return encode(stub)
