"""The table of transitions against a real database, and the rule that it has one writer."""

import ast
import re
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest
from driving import hyoid, write_config
from sqlalchemy import select

import node
from node.config.settings import load_config
from node.storage import clock, lifecycle
from node.storage.database.schema import Awaited, Outcome, ResultSet, SetState, Study
from node.storage.lifecycle import TRANSITIONS, AnalysisOutcome, StudyState, Transition
from node.storage.queues import outbox
from node.storage.queues.outbox import OutgoingResultSet, ResultFile
from node.storage.queues.waiting import Wait, wait_of
from node.storage.reasons import Code, Reason
from node.storage.store import Store

UID, REASON = "1.2.3", Reason(Code.UNEXPECTED_ERROR, error="Error")


class NotApplicableError(Exception):
    """The transition's caller would never ask for it here."""


class Driver:
    """Takes one study through transitions, each as its caller in the node does."""

    def __init__(self, session, key):
        self.session, self.key, self.files = session, key, 0

    @property
    def study(self):
        return self.session.get_one(Study, UID)

    def take(self, transition, **options):
        getattr(self, transition.name.lower())(**options)
        self.session.flush()
        self.session.expire_all()

    def state(self):
        return lifecycle.state_of(self.session, self.study)

    def snapshot(self):
        """All but the claim, which a job gives back whatever has become of its study."""
        claim = {"job_lease_until", "job_token", "interruptions", "attempts"}
        columns = [each for each in Study.__table__.columns if each.name not in claim]
        sets = self.session.scalars(outbox.results_in(UID))
        return self.session.execute(select(*columns)).one(), [each.state for each in sets]

    def job(self, is_stale=False):
        study = self.study
        arrivals = study.arrivals - 1 if is_stale else study.arrivals
        known = {"token": study.job_token, "wait": wait_of(study), "is_requested": False}
        return SimpleNamespace(study_uid=UID, arrivals=arrivals, **known)

    def wait(self, awaited):
        now = clock.now(self.session)
        return awaited and Wait(awaited, now, now + 600, now)

    def new_set(self):
        self.files += 1
        files = [ResultFile("1.2", f"1.2.{self.files}", b"a result")]
        lifecycle.assign_patient(self.study, "a patient")
        outgoing = OutgoingResultSet("pacs", "a digest", None, files)
        return outbox.commit_set(self.session, self.key, self.study, outgoing)

    def pending_set(self):
        """A result if one is pending, or else a withdrawal notice."""
        if result := self.session.scalar(outbox.results_in(UID).filter_by(state=SetState.PENDING)):
            return result
        return ResultSet(study_uid=UID, withdraws=1, state=SetState.PENDING)

    def arrive(self):
        lifecycle.arrive(self.session, UID)

    def claim(self):
        lifecycle.claim(self.session, self.study, 600, "a token")

    def release(self):
        lifecycle.release(self.session)

    def defer(self):
        lifecycle.defer(self.session, self.job(), 0, REASON)

    def fail(self):
        lifecycle.fail(self.session, UID, self.study.job_token, 0)

    def give_up(self):
        lifecycle.give_up(self.session, self.study, REASON)

    def conclude(self, outcome=Outcome.REPORTED, sets=0, awaited=None, is_stale=False):
        analysis = AnalysisOutcome(outcome, wait=self.wait(awaited))
        if lifecycle.conclude(self.session, self.job(is_stale), analysis):
            for _ in range(sets):
                self.new_set()

    def keep(self, is_stale=False):
        if self.study.needs_work and self.study.outcome in (None, Outcome.FAILED):
            raise NotApplicableError
        lifecycle.keep(self.session, self.job(is_stale))

    def await_chart(self, is_stale=False):
        if self.study.needs_work and self.study.outcome != Outcome.REPORTED:
            raise NotApplicableError
        lifecycle.await_chart(self.session, self.job(is_stale), self.wait(Awaited.RECORD))

    def poll(self, is_over=False):
        if is_over and self.study.waiting_for and not self.study.needs_work:
            self.study.waiting_until = 1
        lifecycle.poll(self.session, self.study)

    def deliver(self):
        lifecycle.deliver(self.session, self.pending_set())

    def withhold(self):
        lifecycle.withhold(self.session, self.pending_set(), REASON)

    def hold(self):
        lifecycle.hold(self.session, self.study, REASON)

    def withdraw_set(self):
        lifecycle.withdraw_set(self.pending_set(), Code.WITHDRAWN_LAPSED)

    def withdraw(self):
        lifecycle.withdraw(self.session, self.study)

    def requeue(self):
        lifecycle.requeue(self.study)

    def retry(self):
        lifecycle.retry(self.session, self.study)

    def reassess(self):
        lifecycle.reassess(self.study)

    def forget(self):
        lifecycle.forget(self.session, self.study)

    def expire(self):
        lifecycle.expire(self.session, self.study)

    def recover(self):
        lifecycle.recover(self.session)


def step(name, **options):
    return Transition[name.upper()], options


CONCLUSIONS = [
    step("conclude"),
    step("conclude", sets=1),
    step("conclude", sets=2),
    step("conclude", awaited=Awaited.STAGE),
    step("conclude", awaited=Awaited.DIAGNOSIS),
    step("conclude", awaited=Awaited.DIAGNOSIS, sets=1),
    step("conclude", outcome=Outcome.HELD),
    step("conclude", outcome=Outcome.HELD, awaited=Awaited.END_OF_OUTAGE),
    step("conclude", outcome=Outcome.SKIPPED),
]
STEPS = [
    *(step(each.name) for each in Transition),
    *CONCLUSIONS[1:],
    *(step(name, is_stale=True) for name in ("conclude", "keep", "await_chart")),
    step("poll", is_over=True),
]
SETTLING = [
    *([each] for each in CONCLUSIONS),
    [step("conclude", sets=2), step("deliver")],
    [step("give_up")],
    [step("withdraw")],
]
HISTORIES = [
    [],
    [step("claim")],
    [step("claim"), step("fail")],
    [step("claim"), step("withdraw")],
    *SETTLING,
    *([*each, step("arrive")] for each in SETTLING),
    *([*each, step("arrive"), step("claim")] for each in SETTLING),
]


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    """Every step after every history: the transition, both states, and any forbidden change."""
    folder = tmp_path_factory.mktemp("lifecycle")
    config = write_config(folder, 11112)
    hyoid("init", folder)
    store, found = Store.open(load_config(config).node), []
    with store.database.writing() as session:
        driver = Driver(session, store.key)
        for history in HISTORIES:
            with session.begin_nested() as whole_history:
                for transition, options in (step("arrive"), *history):
                    driver.take(transition, **options)
                found += tried_steps(driver)
                whole_history.rollback()
    store.database.close()
    return found


def tried_steps(driver):
    before, snapshot = driver.state(), driver.snapshot()
    for transition, options in STEPS:
        with driver.session.begin_nested() as one_step:
            try:
                driver.take(transition, **options)
                is_forbidden = before not in TRANSITIONS[transition]
                broke_the_rule = is_forbidden and driver.snapshot() != snapshot
                yield transition, before, driver.state(), broke_the_rule
            except NotApplicableError:
                pass
            one_step.rollback()


@pytest.mark.parametrize("transition", Transition, ids=lambda each: each.name.lower())
def test_a_transition_makes_every_move_of_its_row_and_no_other(trials, transition):
    allowed, seen = TRANSITIONS[transition], defaultdict(set)
    for taken, before, after, broke_the_rule in trials:
        if taken == transition:
            seen[before].add(after)
            assert not broke_the_rule, f"it changed a study that is {before}"
    assert seen == {state: allowed.get(state, {state}) for state in StudyState}


def test_an_image_is_queued_for_analysis_whatever_the_state_of_its_study():
    arrivals = TRANSITIONS[Transition.ARRIVE]
    assert all(arrivals[state] <= lifecycle.QUEUED for state in StudyState)


STATE_COLUMNS = set(Study.__table__.columns.keys()) - {"uid", "sealed_results"}
ALSO_ELSEWHERE = {"arrivals", "assessed_at", "attempts", "patient_digest", "reason", "retry_at"}
"""Other tables and classes have attributes of these names."""
WRITES = re.compile(
    r"\b(update|insert|delete|query)\(Study\b|\bStudy\(\s*uid=|\bsetattr\(study\b"
    r"|(?i:\b(update|insert into|delete from) studies\b)"
    r"|\.values\([^()]*\bstate=SetState|\.state(, [\w.]+)* = SetState"
)


def state_writes(source):
    """The pieces of a module that write a study's state, or a result set's."""
    found = [each[0] for each in WRITES.finditer(source)]
    for each in ast.walk(ast.parse(source)):
        if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store):
            owner = ast.unparse(each.value)
            may_be_a_study = owner != "self" and each.attr not in ALSO_ELSEWHERE
            if each.attr in STATE_COLUMNS and (may_be_a_study or "study" in owner.lower()):
                found.append(ast.unparse(each))
    return found


@pytest.mark.parametrize(
    "source",
    [
        "row.needs_work = True",
        "study.attempts += 1",
        "x, session.get_one(Study, uid).reason = 1, ()",
        "update(Study).values(outcome='held')",
        "text('UPDATE studies SET outcome = NULL')",
        "each.state, each.last_error = SetState.CANCELLED, ()",
    ],
)
def test_a_write_is_recognised(source):
    assert state_writes(source)


def test_no_other_module_writes_the_state_of_a_study():
    modules = Path(node.__file__).parent.rglob("*.py")
    writers = {
        str(path): writes
        for path in modules
        if "migrations" not in path.parts and (writes := state_writes(path.read_text()))
    }
    assert writers.pop(lifecycle.__file__)
    assert writers == {}
