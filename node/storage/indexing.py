"""Keeps the ledger's index of the spool."""

import time

from sqlalchemy.orm import Session

from node.storage.schema import (
    Instance,
    Segment,
    Study,
)
from node.storage.spool import Entry, Location


def note_arrival(session: Session, entry: Entry) -> None:
    study = session.get(Study, entry.study_uid)
    if study is None:
        study = Study(uid=entry.study_uid, arrivals=0)
        session.add(study)
    study.arrivals += 1
    study.last_arrival_at = time.time()
    study.needs_work = True
    study.attempts = study.interruptions = study.retry_at = 0
    study.delay, study.expired_at, study.queued_at = "", None, None
    session.flush()


def index_instance(session: Session, entry: Entry, location: Location) -> None:
    if segment := session.get(Segment, location.segment):
        segment.indexed_bytes = location.end
    else:
        session.add(
            Segment(
                name=location.segment,
                study_uid=entry.study_uid,
                called_ae_title=entry.called_ae_title,
                calling_ae_title=entry.calling_ae_title,
                patient_digest=entry.patient_digest,
                called_at=entry.received_at,
                indexed_bytes=location.end,
            )
        )
    held = session.get(Instance, (entry.study_uid, entry.sop_instance_uid))
    if held is None:
        held = Instance(study_uid=entry.study_uid, sop_instance_uid=entry.sop_instance_uid)
        session.add(held)
    elif held.received_at > entry.received_at:
        return
    held.digest, held.received_at = entry.digest, entry.received_at
    held.segment, held.start_byte, held.end_byte = location.segment, location.start, location.end
