"""Every study's state, as `hyoid status` shows it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, case, func, select
from sqlalchemy.orm import Session

from node.storage import clock
from node.storage.database.schema import (
    Awaited,
    InstalledModel,
    Instance,
    Outcome,
    ResultSet,
    SetState,
    Study,
)
from node.storage.queues.outbox import IN_PACS, IS_RESULT
from node.storage.store import Store

NEWEST_FIRST = (Study.last_arrival_at.desc(), Study.uid)
NONE_APPROVED = "no model is approved"
NONE_WAS_APPROVED = "it was analysed when no model was approved"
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
    unchecked: str = ""
    """The part of the reason that says with whom the patient's identity was not rechecked."""


def state_of_study(session: Session) -> ColumnElement[str]:
    """Worked out by the ledger, so that studies can be counted and chosen by it."""
    pending = select(ResultSet.study_uid).filter_by(state=SetState.PENDING).where(IS_RESULT)
    is_sending, is_reported = Study.uid.in_(pending), Study.outcome == Outcome.REPORTED
    is_running = (Study.job_lease_until > clock.now(session)) | (Study.attempts > 0)
    is_watching = is_reported & (Study.waiting_for != Awaited.DIAGNOSIS)
    return case(
        (Study.needs_work, case((is_running, "analysing"), else_="receiving")),
        (
            Study.waiting_for.is_not(None) & ~is_sending,
            case((is_watching, "delivered"), else_="waiting"),
        ),
        (is_reported, case((is_sending, "sending"), else_="delivered")),
        else_=Study.outcome,
    )


def study_statuses(store: Store, study_uids: Collection[str] | None = None) -> list[StudyStatus]:
    """Newest first. Of all, unless some are named."""
    instances = select(func.count()).where(Instance.study_uid == Study.uid).scalar_subquery()
    studies = select(Study, instances)
    sets = select(ResultSet).order_by(ResultSet.id)
    if study_uids is not None:
        studies = studies.where(Study.uid.in_(study_uids))
        sets = sets.where(ResultSet.study_uid.in_(study_uids))
    with store.database.reading() as session:
        waiting, notices = defaultdict(list), {}
        undelivered = ResultSet.state.in_((SetState.PENDING, SetState.CANCELLED))
        for result_set in session.scalars(sets.where(undelivered)):
            if result_set.withdraws:
                notices[result_set.withdraws] = result_set
            elif result_set.state == SetState.PENDING:
                waiting[result_set.study_uid].append(result_set)
        stored = defaultdict(list)
        for result_set in session.scalars(sets.where(IS_RESULT, IN_PACS)):
            stored[result_set.study_uid].append(result_set)
        approved = select(func.max(InstalledModel.approved_at)).filter_by(state="approved")
        last_approved_at, statuses = session.scalar(approved) or 0, []
        studies_in_order = studies.add_columns(state_of_study(session)).order_by(*NEWEST_FIRST)
        for study, held, state in session.execute(studies_in_order):
            reason = _reason_for(session, state, study, waiting[study.uid])
            if (study.assessed_at or 0) < last_approved_at:
                reason = reason.replace(NONE_APPROVED, NONE_WAS_APPROVED)
            if study.expired_at:
                reason = f"its images have expired, so send it again to retry or reassess; {reason}"
            left = _left_in_pacs(study, stored[study.uid], notices)
            unchecked = _unchecked(stored[study.uid])
            reason = "; ".join(filter(None, (*left, reason.strip("; "), unchecked)))
            statuses.append(
                StudyStatus(study.uid, state, held, reason, study.last_arrival_at, unchecked)
            )
        return statuses


def _left_in_pacs(
    study: Study, stored: list[ResultSet], notices: dict[int, ResultSet]
) -> list[str]:
    """Someone must be told when a result that was delivered no longer holds."""
    warnings, misfiled = [], []
    for each in stored:
        sent = f"the results of {datetime.fromtimestamp(each.created_at):%Y-%m-%d %H:%M}"
        is_misfiled, notice = each.patient_digest != study.patient_digest, notices.get(each.id)
        if is_misfiled:
            misfiled.append(f"{sent} went to {each.destination}")
        if notice and notice.state == SetState.PENDING:
            warnings.append(f"the withdrawal of {sent} is {_waiting_for(notice)}")
        elif notice:
            warnings.append(f"{each.destination} got no notice about {sent}: {notice.last_error}")
        elif not is_misfiled and each.state == SetState.WITHDRAWN:
            warnings.append(f"{sent} were withdrawn from {each.destination}")
        elif not is_misfiled and _is_in_doubt(study):
            warnings.append(f"{sent} went to {each.destination}, and may no longer hold")
    if misfiled:
        told = f"MISFILED: {', '.join(dict.fromkeys(misfiled))} under another patient ID"
        warnings.insert(0, f"{told}: delete those that `hyoid withdraw UID --dry-run` marks so")
    return list(dict.fromkeys(warnings))


def _unchecked(stored: list[ResultSet]) -> str:
    standing = (each for each in stored if each.unchecked and each.state != SetState.WITHDRAWN)
    return "; ".join(dict.fromkeys(gap for each in standing for gap in each.unchecked.split("; ")))


def _is_in_doubt(study: Study) -> bool:
    is_decided = study.outcome in (Outcome.REPORTED, Outcome.WITHDRAWN)
    return not is_decided and study.waiting_for != Awaited.END_OF_OUTAGE


def _waiting_for(result_set: ResultSet) -> str:
    return ": ".join(filter(None, (f"waiting for {result_set.destination}", result_set.last_error)))


def _reason_for(session: Session, state: str, study: Study, waiting: list[ResultSet]) -> str:
    if state == "receiving":
        return study.delay or "waiting until nothing more arrives, and then for its turn"
    if state == "analysing":
        failed = f"attempt {study.attempts} failed and will be repeated; see the log"
        return failed if study.attempts and study.job_lease_until <= clock.now(session) else ""
    if state == "sending":
        return "; ".join(dict.fromkeys(map(_waiting_for, waiting)))
    if study.waiting_for and not waiting:
        until = datetime.fromtimestamp(clock.on_the_wall(session, study.waiting_until or 0))
        reason = f"for {AWAITED[study.waiting_for]}, until {until:%Y-%m-%d %H:%M}; {study.reason}"
        return ("watching " * (state == "delivered") + reason).rstrip("; ")
    return study.reason


def results_context(study_uid: str) -> str:
    return f"results of {study_uid}"


def prediction_context(study_uid: str) -> str:
    return f"prediction for {study_uid}"


def evidence_context(model_sha256: str) -> str:
    return f"evaluation of {model_sha256}"


def approval_context(model_sha256: str) -> str:
    return f"approval of {model_sha256}"


def stored_results(store: Store, study_uid: str) -> bytes:
    """The JSON of a study's latest assessment."""
    with store.database.reading() as session:
        encrypted = session.get_one(Study, study_uid).sealed_results
    return store.key.decrypt(encrypted or b"", results_context(study_uid))
