"""Every study's state, as `hyoid status` shows it."""

import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select

from node.storage.outbox import IN_ARCHIVE
from node.storage.schema import Awaited, Instance, Outcome, ResultSet, SetState, Study
from node.storage.store import Store

AWAITED: dict[str, str] = {
    Awaited.END_OF_OUTAGE: "the FHIR server to answer",
    Awaited.RECORD: "the record to be readable",
    Awaited.DIAGNOSIS: "a diagnosis",
    Awaited.STAGE: "the T and N categories",
}


@dataclass(frozen=True)
class StudyStatus:
    study_uid: str
    state: str
    instances: int
    reason: str
    last_arrival_at: float


def study_statuses(store: Store) -> list[StudyStatus]:
    """Newest first."""
    counted = select(Study, func.count(Instance.sop_instance_uid)).outerjoin(Instance)
    with store.ledger.reading() as session:
        waiting = defaultdict(list)
        for result_set in session.scalars(select(ResultSet).filter_by(state=SetState.PENDING)):
            waiting[result_set.study_uid].append(result_set)
        stored = defaultdict(list)
        for result_set in session.scalars(select(ResultSet).where(IN_ARCHIVE)):
            stored[result_set.study_uid].append(result_set)
        rows = session.execute(counted.group_by(Study.uid).order_by(Study.last_arrival_at.desc()))
        statuses = []
        for study, instances in rows:
            state, reason = _state_of(study, waiting[study.uid])
            reason = "; ".join(filter(None, [*_left_in_archives(study, stored[study.uid]), reason]))
            statuses.append(StudyStatus(study.uid, state, instances, reason, study.last_arrival_at))
        return statuses


def _left_in_archives(study: Study, stored: list[ResultSet]) -> list[str]:
    """Hyoid cannot take a result back, so someone must be told when one no longer holds."""
    warnings = []
    for each in stored:
        sent = f"the results of {datetime.fromtimestamp(each.created_at):%Y-%m-%d %H:%M}"
        if each.patient_digest != study.patient_digest:
            warnings.append(f"MISFILED: {sent} went to {each.destination} under another patient ID")
        elif study.outcome != Outcome.REPORTED and study.waiting_for != Awaited.END_OF_OUTAGE:
            warnings.append(f"{sent} went to {each.destination}, and may no longer hold")
    return list(dict.fromkeys(warnings))


def _state_of(study: Study, waiting: list[ResultSet]) -> tuple[str, str]:
    if study.needs_work:
        if study.job_lease_until > time.time():
            return "analysing", ""
        if study.attempts:
            return "analysing", f"attempt {study.attempts} failed and will be repeated; see the log"
        return "receiving", "waiting until nothing more arrives"
    if study.waiting_for and not waiting:
        until = datetime.fromtimestamp(study.waiting_until or 0)
        reason = f"for {AWAITED[study.waiting_for]}, until {until:%Y-%m-%d %H:%M}; {study.reason}"
        if study.outcome == Outcome.REPORTED and study.waiting_for != Awaited.DIAGNOSIS:
            return "delivered", f"watching {reason}".rstrip("; ")
        return "waiting", reason.rstrip("; ")
    if study.outcome != Outcome.REPORTED:
        return str(study.outcome), study.reason
    if waiting:
        return "sending", "; ".join(
            f"waiting for {each.destination}" + (f": {each.last_error}" if each.last_error else "")
            for each in waiting
        )
    return "delivered", study.reason


def results_context(study_uid: str) -> str:
    return f"results of {study_uid}"


def stored_results(store: Store, study_uid: str) -> bytes:
    """The JSON of a study's latest assessment."""
    with store.ledger.reading() as session:
        sealed = session.get_one(Study, study_uid).sealed_results
    return store.key.unseal(sealed or b"", results_context(study_uid))
