"""The life of a study: its states, and the transitions between them.

This is the only module that writes a study's state. The state is not one column: the database
works it out (see `state_of_study`), because a claim runs out by itself, and because a study that
is queued again must remember its last outcome.

A transition from a state that `TRANSITIONS` does not list changes nothing and is logged. It never
raises, because another process may have moved the study a moment earlier. `arrive` is allowed in
every state, so that an acknowledged image is always analysed.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, bindparam, case, insert, literal_column, select, update
from sqlalchemy.orm import Session

from node.storage import clock
from node.storage.database.prepared import PreparedStatement
from node.storage.database.schema import (
    LIVE,
    AssociationLease,
    Awaited,
    Outcome,
    ResultSet,
    SetState,
    Study,
)
from node.storage.queues.outbox import IS_RESULT, OutgoingResultSet, results_in
from node.storage.queues.waiting import Wait, wait_of
from node.storage.reasons import Code, Reason

if TYPE_CHECKING:
    from node.storage.queues.jobs import Job

log = logging.getLogger(__name__)

SOONEST_POLL_SECONDS, LATEST_POLL_SECONDS = 2, 6 * 3600
POSTPONED = Reason(Code.SLOW_MODEL_WAITS)
"""As a study's delay, it means that a slow model has still to run for the study."""


class StudyState(StrEnum):
    """A study's state, as `hyoid status` and the console show it."""

    RECEIVING = "receiving"
    ANALYSING = "analysing"
    SENDING = "sending"
    WAITING = "waiting"
    DELIVERED = "delivered"
    HELD = "held"
    SKIPPED = "skipped"
    FAILED = "failed"
    WITHDRAWN = "withdrawn"


class Transition(Enum):
    """Something that happens to a study. Each has a function of the same name in this module."""

    ARRIVE = auto()
    CLAIM = auto()
    RELEASE = auto()
    DEFER = auto()
    FAIL = auto()
    GIVE_UP = auto()
    CONCLUDE = auto()
    KEEP = auto()
    AWAIT_CHART = auto()
    POLL = auto()
    DELIVER = auto()
    WITHHOLD = auto()
    HOLD = auto()
    WITHDRAW_SET = auto()
    WITHDRAW = auto()
    REQUEUE = auto()
    RETRY = auto()
    REASSESS = auto()
    FORGET = auto()
    EXPIRE = auto()
    RECOVER = auto()


Moves = dict[StudyState, set[StudyState]]
"""For each state in which a transition is allowed, the states that it can lead to."""


def _moves(sources: set[StudyState], *targets: StudyState) -> Moves:
    return {source: set(targets) for source in sources}


def _stays(sources: set[StudyState]) -> Moves:
    return {source: {source} for source in sources}


RECEIVING, ANALYSING, SENDING, WAITING, DELIVERED, HELD, SKIPPED, FAILED, WITHDRAWN = StudyState
ANY = set(StudyState)
QUEUED = {RECEIVING, ANALYSING}
SETTLED = ANY - QUEUED

# A worker may still hold its claim on a study that was withdrawn during the analysis.
_TO_THE_QUEUE = _moves(ANY, RECEIVING) | _moves({ANALYSING, WITHDRAWN}, RECEIVING, ANALYSING)
_ONE_SET_FEWER = _stays(ANY) | _moves({SENDING}, SENDING, WAITING, DELIVERED)

TRANSITIONS: dict[Transition, Moves] = {
    Transition.ARRIVE: _TO_THE_QUEUE,
    Transition.CLAIM: _moves(QUEUED, ANALYSING),
    Transition.RELEASE: _stays(ANY) | _moves({ANALYSING}, RECEIVING, ANALYSING),
    # A job's study is receiving if the claim ran out, and is so again if more arrived meanwhile.
    Transition.DEFER: _moves(QUEUED, RECEIVING),
    Transition.FAIL: _moves(QUEUED, ANALYSING),
    Transition.GIVE_UP: _moves(QUEUED, FAILED, WITHDRAWN),
    Transition.CONCLUDE: _moves(QUEUED, RECEIVING, SENDING, WAITING, DELIVERED, HELD, SKIPPED),
    Transition.KEEP: _moves(QUEUED, RECEIVING, *SETTLED - {FAILED}),
    Transition.AWAIT_CHART: _moves(QUEUED, RECEIVING, SENDING, DELIVERED),
    Transition.POLL: _stays({SENDING, DELIVERED}) | _moves({WAITING}, WAITING, DELIVERED, HELD),
    Transition.DELIVER: _ONE_SET_FEWER,
    Transition.WITHHOLD: _stays(QUEUED) | _moves({SENDING}, SENDING, WAITING, DELIVERED, HELD),
    Transition.HOLD: _moves(SETTLED, HELD) | _stays({WITHDRAWN}),
    Transition.WITHDRAW_SET: _ONE_SET_FEWER,
    Transition.WITHDRAW: _moves(ANY, WITHDRAWN),
    Transition.REQUEUE: _TO_THE_QUEUE,
    Transition.RETRY: {state: _TO_THE_QUEUE[state] for state in ANY - {WITHDRAWN}},
    Transition.REASSESS: _TO_THE_QUEUE,
    # A study is receiving if its fetch was cut short, even one that was withdrawn before.
    Transition.FORGET: _moves(SETTLED, SKIPPED)
    | _moves({RECEIVING}, SKIPPED, WITHDRAWN)
    | _stays({WITHDRAWN}),
    Transition.EXPIRE: _stays({DELIVERED, HELD, SKIPPED, WITHDRAWN}),
    Transition.RECOVER: _moves(QUEUED, HELD),
}


def state_of_study(session: Session) -> ColumnElement[str]:
    """A study's state as an SQL expression, so that the database can count and filter by it."""
    pending = select(ResultSet.study_uid).filter_by(state=SetState.PENDING).where(IS_RESULT)
    is_sending, is_reported = Study.uid.in_(pending), Study.outcome == Outcome.REPORTED
    is_running = (Study.job_lease_until > clock.now(session)) | (Study.attempts > 0)
    has_its_results = is_reported & (Study.waiting_for != Awaited.DIAGNOSIS)
    return case(
        (Study.needs_work, case((is_running, ANALYSING), else_=RECEIVING)),
        (
            Study.waiting_for.is_not(None) & ~is_sending,
            case((has_its_results, DELIVERED), else_=WAITING),
        ),
        (is_reported, case((is_sending, SENDING), else_=DELIVERED)),
        (Study.outcome.in_((HELD, SKIPPED, WITHDRAWN)), Study.outcome),
        else_=FAILED,
    )


def state_of(session: Session, study: Study) -> StudyState:
    """One study's state, with this transaction's changes."""
    return StudyState(
        session.scalars(select(state_of_study(session)).where(Study.uid == study.uid)).one()
    )


def _allows(session: Session, study: Study, transition: Transition) -> bool:
    state = state_of(session, study)
    if state not in TRANSITIONS[transition]:
        log.info("study %s is %s, so '%s' is ignored", study.uid, state, transition.name.lower())
    return state in TRANSITIONS[transition]


# Receiving. These statements run for every slice or association, so they are prepared.

_ARRIVAL = PreparedStatement(
    update(Study)
    .filter_by(uid=bindparam("study"))
    .values(arrivals=Study.arrivals + 1, needs_work=True)
    .values(last_arrival_at=bindparam("wall"), quiet_since=bindparam("now"))
    .values(attempts=0, interruptions=0, retry_at=0, expired_at=None, queued_at=None)
    .values(delay=literal_column("''"))  # no reason, as it is stored
)
_SENT_BY = select(AssociationLease.study_uid).filter_by(association=bindparam("holder"))
_QUIET_FROM_NOW = PreparedStatement(
    update(Study).where(Study.uid.in_(_SENT_BY)).values(quiet_since=bindparam("now"))
)


def arrive(session: Session, study_uid: str) -> None:
    """An image has been stored. The study is created if it is new, and queued for analysis."""
    wall, now = time.time(), clock.now(session)
    if not _ARRIVAL.change(session, study=study_uid, wall=wall, now=now):
        new = insert(Study).values(uid=study_uid, arrivals=1, last_arrival_at=wall, quiet_since=now)
        session.execute(new)


def start_quiet_period(session: Session, association: str) -> None:
    """Starts the quiet period of each study that an association sent, when it ends."""
    _QUIET_FROM_NOW.change(session, holder=association, now=clock.now(session))


def end_quiet_period(session: Session, study_uid: str) -> None:
    """A fetched study is known to be complete, so no more images are waited for."""
    session.execute(update(Study).filter_by(uid=study_uid).values(quiet_since=0))


def restart_quiet_periods(session: Session) -> None:
    """Gives senders that a restart has cut off a whole quiet period in which to come back."""
    session.execute(update(Study).where(Study.needs_work).values(quiet_since=clock.now(session)))


def recover(session: Session) -> None:
    """The database was lost. The studies found in the spool are held, as they may have results."""
    queued = update(Study).where(Study.needs_work)
    held = queued.values(outcome=Outcome.HELD, reason=(Reason(Code.DATABASE_LOST),))
    session.execute(held.values(needs_work=False, waiting_for=None, settled_at=clock.now(session)))


# Analysis


@dataclass(frozen=True)
class AnalysisOutcome:
    """What a finished analysis records about its study."""

    outcome: Outcome
    reasons: Sequence[Reason] = ()
    wait: Wait | None = None
    result_sets: Sequence[OutgoingResultSet] = ()
    """The sets that the destinations should now have. Other pending sets are cancelled."""
    input_digest: str | None = None
    """None if the study must be analysed again even when it arrives unchanged."""
    chart_status: str | None = None
    has_postponed: bool = False
    """A slow model has still to run, so the study will be queued again."""


def claim(session: Session, study: Study, seconds: float, token: str | None) -> bool:
    """The quiet period is over, and one worker takes the study for a limited time."""
    if not _allows(session, study, Transition.CLAIM):
        return False
    study.interruptions += 1  # taken back when the job ends, however it ends
    study.job_lease_until, study.job_token = clock.now(session) + seconds, token
    study.delay = ()
    return True


def renew_claim(session: Session, study_uid: str, seconds: float, token: str) -> None:
    """Extends a claim, unless another worker has claimed the study since."""
    claimed = update(Study).filter_by(uid=study_uid, job_token=token)
    session.execute(claimed.values(job_lease_until=clock.now(session) + seconds))


def note_running_model(session: Session, job: "Job", sha256: str | None) -> None:
    """Notes which model is running, so that a model that kills the worker can be found."""
    claimed = update(Study).filter_by(uid=job.study_uid, job_token=job.token)
    session.execute(claimed.values(model_in_hand=sha256))


def note_progress(session: Session, job: "Job", progress: Reason) -> bool:
    """Notes how far a slow model has got. Returns False if the job's work is out of date."""
    claimed = update(Study).filter_by(uid=job.study_uid, job_token=job.token, arrivals=job.arrivals)
    return bool(session.scalar(claimed.values(delay=(progress,)).returning(Study.uid)))


def give_back(session: Session, study_uid: str, token: str) -> None:
    """Ends a claim without counting an attempt, because another study stopped the worker."""
    _end_claim(session, study_uid, token)


def release(session: Session) -> None:
    """The node has started or been restored, so no job is running and every claim is ended."""
    claimed = update(Study).where(Study.job_lease_until > 0)
    session.execute(claimed.values(job_lease_until=0, job_token=None))


def invalidate_running_jobs(session: Session) -> None:
    """Makes every analysis that is running now start again instead of saving its results."""
    session.execute(update(Study).where(Study.needs_work).values(arrivals=Study.arrivals + 1))


def defer(session: Session, job: "Job", until: float, reason: Reason) -> None:
    """The worker cannot analyse the study yet, and puts it back in the queue for later."""
    if study := _end_job(session, job, Transition.DEFER):
        study.needs_work, study.retry_at, study.delay = True, until, (reason,)


def fail(session: Session, study_uid: str, token: str | None, pause: float) -> Study | None:
    """An attempt at the analysis has failed, and will be repeated after a pause.

    Returns None if the failure does not count, for example because the results were saved first.
    """
    study = _end_claim(session, study_uid, token)
    if study is None or not _allows(session, study, Transition.FAIL):
        return None
    study.attempts += 1
    study.retry_at = clock.now(session) + pause * study.attempts
    return study


def give_up(session: Session, study: Study, reason: Reason) -> None:
    """Too many attempts have failed. A withdrawn study that nobody asked for stays withdrawn."""
    if not _allows(session, study, Transition.GIVE_UP):
        return
    if study.outcome != Outcome.WITHDRAWN or study.is_requested:
        study.outcome, study.reason = Outcome.FAILED, (reason,)
    _stop_sending(session, study)
    study.needs_work = study.is_requested = False
    study.model_in_hand = study.job_token = None


def conclude(session: Session, job: "Job", analysis: AnalysisOutcome) -> Study | None:
    """The analysis has finished, and its outcome is saved.

    Returns None, and saves nothing, if more images arrived or another worker claimed the study.
    """
    if (study := _end_job(session, job, Transition.CONCLUDE)) is None:
        return None
    if study.outcome == Outcome.HELD and study.recheck_at is not None:
        study.recheck_at = 0  # unchanged results are not sent, so delivery would not recheck
    study.outcome, study.reason = analysis.outcome, tuple(analysis.reasons)
    study.analysed_input, study.record_status = analysis.input_digest, analysis.chart_status
    study.assessed_at = time.time()
    _set_wait(session, study, analysis.wait)
    study.is_requested = job.is_requested and study.waiting_for == Awaited.END_OF_OUTAGE
    study.delay = (POSTPONED,) if analysis.has_postponed else ()
    _cancel_pending_sets(session, study, keep=analysis.result_sets)
    return study


def keep(session: Session, job: "Job") -> None:
    """The job has found nothing new, so the study returns to the state that it had before."""
    if (study := _end_job(session, job, Transition.KEEP)) and job.wait:
        study.look_again_at = 0  # it may have been sent again because the chart changed


def await_chart(session: Session, job: "Job", wait: Wait) -> None:
    """The chart cannot be read now, so the results that were made with it stay in force."""
    if study := _end_job(session, job, Transition.AWAIT_CHART):
        _set_wait(session, study, wait)
        study.analysed_input = None


def poll(session: Session, study: Study) -> None:
    """The chart has nothing new. The next look is planned, or the wait ends if its time is up."""
    if (wait := wait_of(study)) and _allows(session, study, Transition.POLL):
        _set_wait(session, study, wait if clock.now(session) < wait.until else None)


def assign_patient(study: Study, patient_digest: str) -> None:
    """Records whose study it is. Results made under another patient then count as misfiled."""
    study.patient_digest = patient_digest


# Delivery and withdrawal


def deliver(session: Session, result_set: ResultSet) -> None:
    """A destination has stored a whole result set, and committed to it if it was asked to."""
    if result_set.state == SetState.PENDING:
        result_set.state, result_set.last_error = SetState.DELIVERED, ()
    session.get_one(Study, result_set.study_uid).settled_at = clock.now(session)


def withhold(session: Session, result_set: ResultSet, reason: Reason) -> None:
    """A pending result set may no longer be sent. With no other set left, the study is held."""
    study = session.get_one(Study, result_set.study_uid)
    changes_study = not result_set.withdraws and _allows(session, study, Transition.WITHHOLD)
    # Whatever the study's state is, the set must not be sent.
    result_set.state, result_set.last_error = SetState.CANCELLED, (reason,)
    if changes_study:
        live = results_in(study.uid).where(ResultSet.state.in_(LIVE))
        if not session.scalar(select(live.exists())):
            study.outcome = Outcome.HELD
        study.reason, study.analysed_input = (reason,), None
        study.settled_at = clock.now(session)


def hold(session: Session, study: Study, reason: Reason) -> None:
    """A PACS contradicts the patient's identity, so nothing more is sent to any destination."""
    if _allows(session, study, Transition.HOLD):
        _set_aside(session, study, Outcome.HELD, reason)


def plan_recheck(study: Study, at: float | None) -> None:
    """Sets when a PACS is next asked whose study it is. None ends the rechecks."""
    study.recheck_at = at


def withdraw_set(result_set: ResultSet, cause: Code) -> None:
    """One result set is withdrawn. The study's other results stay in force."""
    result_set.state, result_set.withdrawn_for = SetState.WITHDRAWN, (Reason(cause),)


def withdraw(session: Session, study: Study) -> None:
    """A person withdraws the study's results. Nothing more is sent until a person asks for it."""
    _stop_sending(session, study)
    study.arrivals += 1  # so that an analysis that is running now saves nothing
    study.needs_work = study.is_requested = False
    study.outcome, study.reason = Outcome.WITHDRAWN, (Reason(Code.STOPPED),)
    study.settled_at = clock.now(session)


# Commands and retention


def requeue(study: Study) -> None:
    """Hyoid queues the study again, because the chart has news or the clock was wrong."""
    study.needs_work, study.analysed_input = True, None
    study.attempts = study.interruptions = study.retry_at = 0
    study.queued_at = time.time()
    study.arrivals += 1  # so that a job that is running now does not count as the new one


def retry(session: Session, study: Study) -> None:
    """`hyoid retry` queues the study again. The usual limits on what is sent still apply."""
    if _allows(session, study, Transition.RETRY):
        requeue(study)


def reassess(study: Study) -> None:
    """`hyoid reassess` queues the study, and has it sent even if it is old or was withdrawn."""
    requeue(study)
    study.is_requested = True


def forget(session: Session, study: Study) -> None:
    """`hyoid forget` deletes the study's images and its stored assessment."""
    if _allows(session, study, Transition.FORGET):
        _set_aside(session, study, Outcome.SKIPPED, Reason(Code.FORGOTTEN))
        study.needs_work = study.is_requested = False
        study.sealed_results = None


def expire(session: Session, study: Study) -> bool:
    """The retention period is over, so the images and the stored assessment are deleted."""
    if not _allows(session, study, Transition.EXPIRE):
        return False
    study.sealed_results, study.expired_at = None, time.time()
    return True


def _end_claim(session: Session, study_uid: str, token: str | None) -> Study | None:
    """Returns None if the claim ran out and another worker has claimed the study since."""
    study = session.get_one(Study, study_uid)
    if study.job_token != token:
        log.warning("study %s is no longer this worker's, so its attempt is dropped", study_uid)
        return None
    study.job_lease_until, study.interruptions, study.job_token = 0, 0, None
    return study


def _end_job(session: Session, job: "Job", transition: Transition) -> Study | None:
    """Takes the study out of the queue. Returns None if the job's work is out of date."""
    if (study := _end_claim(session, job.study_uid, job.token)) is None:
        return None
    study.attempts, study.model_in_hand = 0, None
    if study.arrivals != job.arrivals or not _allows(session, study, transition):
        return None
    study.needs_work, study.delay, study.settled_at = False, (), clock.now(session)
    return study


def _set_aside(session: Session, study: Study, outcome: Outcome, reason: Reason) -> None:
    _stop_sending(session, study)
    if study.outcome != Outcome.WITHDRAWN:  # only a person may end a withdrawal
        study.outcome, study.reason = outcome, (reason,)
    study.settled_at = clock.now(session)


def _stop_sending(session: Session, study: Study) -> None:
    _cancel_pending_sets(session, study)
    _set_wait(session, study, None)
    study.analysed_input, study.delay = None, ()


def _cancel_pending_sets(
    session: Session, study: Study, keep: Sequence[OutgoingResultSet] = ()
) -> None:
    kept = {(each.destination, each.digest) for each in keep}
    for result_set in session.scalars(results_in(study.uid).filter_by(state=SetState.PENDING)):
        if (result_set.destination, result_set.content_digest) not in kept:
            result_set.state = SetState.CANCELLED


def _set_wait(session: Session, study: Study, wait: Wait | None) -> None:
    """The longer a study has waited, the less often its chart is read. The end gets a last look."""
    study.waiting_for = study.waiting_since = study.waiting_until = None
    study.look_again_at = study.first_waited_at = None
    if wait:
        now = clock.now(session)
        pause = min(max((now - wait.since) / 2, SOONEST_POLL_SECONDS), LATEST_POLL_SECONDS)
        study.waiting_for, study.look_again_at = wait.awaited, min(now + pause, wait.until)
        study.waiting_since, study.waiting_until = wait.since, wait.until
        study.first_waited_at = wait.first_waited_at
