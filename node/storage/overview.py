"""Every study's state and the reasons for it, as `hyoid status` and the console show them."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from node.storage import clock
from node.storage.database.schema import (
    Awaited,
    InstalledModel,
    Instance,
    Outcome,
    Reasons,
    ResultSet,
    SetState,
    Study,
)
from node.storage.lifecycle import StudyState, state_of_study
from node.storage.queues.fetches import IS_HALF_FETCHED
from node.storage.queues.outbox import IN_PACS, IS_RESULT
from node.storage.reasons import Code, Reason, remedies, sentences
from node.storage.store import Store

NEWEST_FIRST = (Study.last_arrival_at.desc(), Study.uid.desc())
WAITS: dict[str, Code] = {
    Awaited.END_OF_OUTAGE: Code.AWAITING_EHR,
    Awaited.RECORD: Code.AWAITING_CHART,
    Awaited.DIAGNOSIS: Code.AWAITING_DIAGNOSIS,
    Awaited.STAGE: Code.AWAITING_STAGE,
}


@dataclass(frozen=True)
class StudyStatus:
    """One study's line in `hyoid status`."""

    study_uid: str
    state: StudyState
    instances: int
    reasons: Reasons
    """The most urgent first."""
    last_arrival_at: float
    unchecked: bool
    """Whether results in force were sent without rechecking the patient's identity."""

    @property
    def reason(self) -> str:
        return sentences(self.reasons)

    @property
    def remedy(self) -> str:
        return remedies(self.reasons)


def study_statuses(store: Store, study_uids: Collection[str] | None = None) -> list[StudyStatus]:
    """The status of the named studies, or of all, newest first."""
    instances = select(func.count()).where(Instance.study_uid == Study.uid).scalar_subquery()
    studies = select(Study, instances).order_by(*NEWEST_FIRST)
    sets = select(ResultSet).order_by(ResultSet.id)
    if study_uids is not None:
        studies = studies.where(Study.uid.in_(study_uids))
        sets = sets.where(ResultSet.study_uid.in_(study_uids))
    with store.database.reading() as session:
        pending, stored, notices = defaultdict(list), defaultdict(list), {}
        undelivered = ResultSet.state.in_((SetState.PENDING, SetState.CANCELLED))
        for result_set in session.scalars(sets.where(undelivered)):
            if result_set.withdraws:
                notices[result_set.withdraws] = result_set
            elif result_set.state == SetState.PENDING:
                pending[result_set.study_uid].append(result_set)
        for result_set in session.scalars(sets.where(IS_RESULT, IN_PACS)):
            stored[result_set.study_uid].append(result_set)
        approved = select(func.max(InstalledModel.approved_at)).filter_by(state="approved")
        last_approved_at, statuses = session.scalar(approved) or 0, []
        for study, held, state in session.execute(studies.add_columns(state_of_study(session))):
            reasons = list(_about_sent_results(study, stored[study.uid], notices))
            reasons += _about_state(session, study, state, pending[study.uid])
            if study.expired_at:
                reasons.append(Reason(Code.EXPIRED))
            if (study.assessed_at or 0) < last_approved_at:
                reasons = [_after_an_approval(each) for each in reasons]
            in_force = [each for each in stored[study.uid] if each.state != SetState.WITHDRAWN]
            unchecked = [reason for each in in_force for reason in each.unchecked]
            left_out = [reason for each in in_force for reason in each.left_out]
            shown = (*reasons, *unchecked, *left_out)
            statuses.append(
                StudyStatus(
                    study.uid,
                    StudyState(state),
                    held,
                    shown,
                    study.last_arrival_at,
                    bool(unchecked),
                )
            )
        return statuses


def _about_sent_results(
    study: Study, stored: list[ResultSet], notices: dict[int, ResultSet]
) -> Iterator[Reason]:
    """Someone must be told when a result that was delivered no longer holds."""

    def about(result_set: ResultSet, code: Code) -> Reason:
        made, what = minute(result_set.created_at), result_set.what
        return Reason(code, what=what, made=made, destination=result_set.destination)

    left = [each for each in stored if not (each.deleted_at or each.is_message)]
    misfiled = [each for each in left if each.patient_digest != study.patient_digest]
    yield from (about(each, Code.MISFILED) for each in misfiled)
    is_decided = study.outcome in (Outcome.REPORTED, Outcome.WITHDRAWN)
    for each in stored:
        if notice := notices.get(each.id):
            if any(reason.code == Code.ALREADY_REPLACED for reason in notice.last_error):
                continue
            is_waiting = notice.state == SetState.PENDING
            yield about(each, Code.NOTICE_WAITING if is_waiting else Code.NOTICE_NOT_SENT)
            yield from (*each.withdrawn_for, *notice.last_error)
        elif each in misfiled:
            continue
        elif each.state == SetState.WITHDRAWN:
            yield from (about(each, Code.RESULTS_WITHDRAWN), *each.withdrawn_for)
        elif not is_decided and study.waiting_for != Awaited.END_OF_OUTAGE:
            yield about(each, Code.RESULTS_IN_DOUBT)
        if each.state == SetState.WITHDRAWN and each in left:
            yield about(each, Code.MAY_STILL_SHOW)


def _about_state(
    session: Session, study: Study, state: str, pending: list[ResultSet]
) -> Iterator[Reason]:
    if state == StudyState.RECEIVING:
        delay = [each for each in study.delay if each.code != Code.SLOW_MODEL_RUNS]
        if session.scalar(select(IS_HALF_FETCHED).where(Study.uid == study.uid)):
            delay = [Reason(Code.HALF_FETCHED)]
        yield from delay or [Reason(Code.QUEUED)]
    elif state == StudyState.ANALYSING:
        if study.job_lease_until > clock.now(session):
            yield from study.delay
        elif study.attempts:
            yield Reason(Code.ATTEMPT_FAILED, attempt=study.attempts)
    elif state == StudyState.SENDING:
        for each in pending:
            yield from (Reason(Code.SENDING, destination=each.destination), *each.last_error)
    else:
        if study.waiting_for and not pending:
            until = clock.on_the_wall(session, study.waiting_until or 0)
            yield Reason(WAITS[study.waiting_for], until=minute(until))
        yield from study.reason


def _after_an_approval(reason: Reason) -> Reason:
    """It is no longer true that no model is approved, and the remedy is another."""
    if reason.code in (Code.NO_APPROVED_MODEL, Code.ONLY_SURVIVAL_APPROVED):
        return Reason(Code.APPROVED_SINCE, **reason.parameters)
    return reason


def minute(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}"


# The contexts under which these are encrypted. Stored data depends on them.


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
