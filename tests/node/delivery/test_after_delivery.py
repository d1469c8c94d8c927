"""Results that turn out to be wrong after they were delivered."""

import copy
import json
import math
import shutil
import time
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import pairwise

import ehr
import pytest
from clinic import DIAGNOSED, INDICATED, reassess, rejected, uids, with_chart
from driving import audit_log
from paths import STORED
from samples import changed, changed_finding, phantom
from sqlalchemy import select, text

from node.analysis.assessor import Assessor
from node.config.settings import NodeSection
from node.delivery.identity_recheck import Rechecker
from node.demo.scanner import scan
from node.jobs.retention import expire_once
from node.registry.installed import SHIPPED_LOCATOR, open_bundle
from node.storage import clock
from node.storage.database.schema import ResultInstance, ResultSet, Study
from node.storage.store import Store

HOUR, DAY = 3600, 86400
BEFORE = "survival-pretreatment"


@pytest.fixture
def pass_time(monkeypatch):
    passed = []
    monkeypatch.setattr("node.storage.clock._elapsed", lambda: time.monotonic() + sum(passed))
    monkeypatch.setattr("node.storage.clock.LONGEST_GAP_SECONDS", math.inf)

    def move(node, seconds):
        with node.store.database.writing() as session:
            clock.beat(session)
        passed.append(seconds)

    return move


def recheck(node):
    was_due = Rechecker(node.config, node.store).recheck_once()
    node.deliver()
    return was_due


def delivered(node, images):
    pacs = node.start_pacs(images=copy.deepcopy(images))
    assert node.process(images)["state"] == "delivered"
    return pacs


def test_a_study_that_is_moved_and_not_sent_again_loses_its_results(lone_node, images, pass_time):
    pacs = delivered(node := lone_node(), images)
    changed(pacs.images, PatientID="RIGHT")
    assert not recheck(node)
    pass_time(node, HOUR)
    assert recheck(node)
    assert pacs.modalities == ["SR", "OT", "KO", "OT"]
    assert {each.PatientID for each in pacs.results[2:]} == {"RIGHT"}
    status = node.status()
    assert (status["state"], status["reason"][:8]) == ("held", "MISFILED")
    assert "research has this study under a patient of another ID" in status["reason"]
    pass_time(node, 2 * DAY)
    assert not recheck(node)

    assert (reassess(node, images)["state"], len(pacs.files)) == ("held", 4)
    assert node.process(pacs.images)["state"] == "delivered"
    assert [each.PatientID for each in pacs.results[4:]] == ["RIGHT"] * 2


def test_the_same_id_from_another_issuer_is_another_patient(lone_node, images, pass_time):
    pacs = delivered(node := lone_node(), changed(images, IssuerOfPatientID="HERE"))
    changed(pacs.images, IssuerOfPatientID="THERE")
    pass_time(node, HOUR)
    recheck(node)
    assert (node.status()["state"], pacs.modalities[2:]) == ("held", ["KO", "OT"])


def test_a_new_birth_date_holds_the_study_and_a_later_move_withdraws(lone_node, images, pass_time):
    pacs = delivered(node := lone_node(), images)
    changed(pacs.images, PatientBirthDate="19010101")
    pass_time(node, HOUR)
    recheck(node)
    assert (node.status()["state"], len(pacs.files)) == ("held", 2)
    assert "may no longer hold" in node.status()["reason"]
    node.run("retry", images[0].StudyInstanceUID)
    node.go_on()
    assert recheck(node) and node.status()["state"] == "held"
    changed(pacs.images, PatientID="RIGHT")
    pass_time(node, DAY)
    recheck(node)
    assert pacs.modalities[2:] == ["KO", "OT"]


def test_an_outage_or_silence_withdraws_nothing(lone_node, images, pass_time):
    pacs = delivered(node := lone_node(), images)
    changed(pacs.images, PatientID="RIGHT")
    for switches in ({"busy": math.inf}, {"find_status": 0xA700}, {"hidden": uids(images)}):
        vars(pacs).update(switches)
        pass_time(node, DAY)
        assert recheck(node) and not recheck(node)
        assert (node.status()["state"], len(pacs.files)) == ("delivered", 2)
        pacs.busy, pacs.find_status, pacs.hidden = 0, 0xFF00, set()
    pass_time(node, DAY)
    recheck(node)
    assert node.status()["state"] == "held"


def test_the_intervals_grow_to_a_day_and_end_with_the_study(lone_node, images, pass_time):
    delivered(node := lone_node(), images)
    hours = []
    for hour in range(1, 81):
        pass_time(node, HOUR + 60)
        hours += [hour] * Rechecker(node.config, node.store).recheck_once()
    gaps = [later - earlier for earlier, later in pairwise([0, *hours])]
    assert (gaps[0], gaps[-2:], gaps) == (1, [24, 24], sorted(gaps)) and len(gaps) >= 7
    node.config.retention.delivered_days = 0
    assert expire_once(node.store, node.config.retention)
    pass_time(node, DAY)
    recheck(node)
    with node.store.database.reading() as session:
        assert session.scalar(select(Study.recheck_at)) is None


def test_a_scanners_study_is_rechecked_where_its_results_are(approved, images, pass_time):
    node, (research, clinical) = approved  # neither is known as the sender's
    node.process(images, INDICATED)
    sent = clinical.results
    research.images = changed(copy.deepcopy(images), PatientID="PSEUDONYM")
    pass_time(node, HOUR)
    assert recheck(node) and node.status()["state"] == "delivered"
    clinical.images = changed(copy.deepcopy(images), PatientID="RIGHT")
    pass_time(node, DAY)
    recheck(node)
    assert rejected(node) == uids(sent) and "KO" in research.modalities


def test_studies_from_before_the_upgrade_are_due_and_are_found_by_an_index(tmp_path):
    old = shutil.copytree(STORED / "0.1.0", tmp_path / "old")
    store = Store.open(NodeSection(data_dir=old / "data", keys_dir=old / "keys"))
    due = "SELECT * FROM studies WHERE recheck_at <= 1 ORDER BY recheck_at"
    with store.database.reading() as session:
        unexpired = select(ResultSet.study_uid).join(Study).where(Study.expired_at.is_(None))
        assert set(session.scalars(text(due))) == set(session.scalars(unexpired)) != set()
        assert "ix_studies_recheck_at" in str(
            session.execute(text(f"EXPLAIN QUERY PLAN {due}")).all()
        )


@pytest.fixture
def approved(node, staging_bundle):
    node.approve(node.registry.install(open_bundle(staging_bundle)).name)
    return node, [node.start_pacs(name, images=[]) for name in ("research", "clinical")]


@pytest.fixture
def answer(monkeypatch):
    """Sets what the one model says, and what a second, of another question, says beside it."""
    study, said = Assessor.study, {}

    def answered(*arguments):
        whole = study(*arguments)
        real, answers = whole.answers[0], []
        for name, told in said.items():
            question = replace(real.question, code=name)
            each = replace(real, question=question, model=replace(real.model, name=name))
            if told in ("refused", "failed"):
                each = replace(each, finding=None, not_assessed=told, has_failed=told == "failed")
            else:
                first, *_ = possible = tuple(told.split())
                chances = dict.fromkeys(possible, 1 / len(possible))
                changes = {"label": first, "possible": possible, "probabilities": chances}
                each = replace(
                    each, finding=changed_finding(real.finding, attention=None, **changes)
                )
            answers.append(each)
        return replace(whole, answers=tuple(answers))

    monkeypatch.setattr(Assessor, "study", answered)
    return lambda **now: said.clear() or said.update(now)


@pytest.mark.parametrize(
    ("then", "is_withdrawn"),
    [
        ({"a": "T3", "b": "T1 T2"}, True),
        ({"a": "T1 T3", "b": "T1 T2"}, True),
        ({"a": "refused", "b": "T1 T2"}, True),
        ({"a": "failed", "b": "T1 T2"}, False),
        ({"b": "T1 T2"}, False),
        ({"a": "T1", "b": "T2 T1", "c": "T3"}, False),
    ],
)
def test_a_successor_with_another_answer_withdraws_its_predecessor(
    approved, images, answer, then, is_withdrawn
):
    node, (research, clinical) = approved
    answer(a="T1", b="T1 T2")
    node.process(images, INDICATED)
    first = clinical.results
    answer(**then)
    clinical.status_for = lambda _: 0xA700
    assert reassess(node, images)["state"] == "sending"
    assert "withdraw" not in node.status()["reason"]
    clinical.status_for = lambda _: 0
    node.deliver()
    assert clinical.modalities == ["SR", "OT"] * 2 + ["KO", "OT"] * is_withdrawn
    assert rejected(node) == (uids(first) if is_withdrawn else set())
    assert "KO" not in research.modalities and node.status()["state"] == "delivered"


def test_every_predecessor_that_differs_goes_and_a_damaged_one_stops_nothing(
    approved, images, answer
):
    node, (_, clinical) = approved
    answer(a="T1")
    for name in ("ONE", "TWO", "THREE"):
        node.process(changed(images, PatientName=name), INDICATED)
    first = clinical.results
    with node.store.database.writing() as session:
        session.get_one(ResultInstance, first[1].SOPInstanceUID).sealed_file = b"damaged"
    answer(a="T3")
    assert reassess(node, images)["state"] == "delivered"
    assert rejected(node) == uids(first[2:])


def test_an_estimate_is_withdrawn_by_one_that_differs(tmp_path, images):
    resources = list(DIAGNOSED)
    with with_chart(tmp_path, resources, BEFORE) as node:
        node.process(images)
        (first,) = node.received("clinical")
        resources.append(ehr.observation("p16", "Positive"))
        node.send(second := scan(phantom().ct))
        node.run("reassess", second[0].StudyInstanceUID)
        node.go_on()
        assert rejected(node) == uids([first]) and len(node.reports("clinical")) == 2


def lungs(days, **more):
    return ehr.condition("C78.0", "lungs", recordedDate=ehr.days_ago(days), **more)


def lymphoma(days):
    return ehr.observation("31206-6", "Lymphoma", focus=ehr.OUR_CANCER, issued=ehr.days_ago(days))


def long_ago(days):
    return [each | {"recordedDate": ehr.days_ago(days)} for each in DIAGNOSED[:1]]


YEAR_BEFORE_LAST = date.today().year - 2
AGE = (date.today() - date(YEAR_BEFORE_LAST, 3, 15)).days
"""Of the estimate, in days."""


@pytest.mark.parametrize(
    ("news", "is_withdrawn"),
    [
        ([lungs(AGE - 10)], True),
        ([lungs(1, onsetDateTime=ehr.days_ago(AGE + 5))], True),
        ([ehr.observation("21907-1", "cM1", id="pet", issued=ehr.days_ago(AGE - 20))], True),
        ([lymphoma(AGE - 10)], True),
        ([ehr.procedure("Radiotherapy to the neck", AGE + 40)], True),
        ([lungs(AGE - 200), ehr.procedure("Radiotherapy to the neck", AGE - 5)], False),
        ([lungs(1, onsetDateTime=str(YEAR_BEFORE_LAST))], False),
        ([lungs(AGE, verificationStatus=ehr.coded("provisional"))], False),
        ([long_ago(AGE + 50)[0] | {"note": [{"text": "Now has lung metastases."}]}], False),
    ],
    ids=[
        "spread",
        "onset",
        "M1",
        "lymphoma",
        "treated",
        "later",
        "a-year",
        "suspected",
        "commented",
    ],
)
def test_a_later_study_withdraws_an_estimate_that_never_applied(
    tmp_path, images, news, is_withdrawn
):
    resources = list(DIAGNOSED)
    with with_chart(tmp_path, resources, BEFORE) as node:
        node.process(images)
        (estimate,) = node.received("clinical")
        with node.store.database.writing() as session:
            made_at = datetime.now() - timedelta(AGE)
            session.scalars(select(ResultSet)).one().created_at = made_at.timestamp()
        chart = {each["id"]: each for each in (*resources, *long_ago(AGE + 50), *news)}
        resources[:] = chart.values()
        node.send(scan(phantom().ct))
        node.go_on()
        assert rejected(node) == (uids([estimate]) if is_withdrawn else set())
        notices = node.received("clinical")[1:]
        assert all(each.StudyInstanceUID == estimate.StudyInstanceUID for each in notices)


def test_withdrawing_the_shipped_locator_ends_the_approvals_that_rest_on_it(approved, images):
    node, (_, clinical) = approved
    node.approve(BEFORE)
    withdraw = ("withdraw", "--model", SHIPPED_LOCATOR.version)
    told = json.loads(node.run(*withdraw, "--dry-run", "--json").stdout)
    throat = node.registry.find("throat")
    assert (told["approvals_lapsed"], throat.state) == ([throat.version], "approved")

    assert "It is now a shadow model" in node.run(*withdraw).stdout
    assert "its locator was withdrawn" in node.registry.find("throat").note
    assert node.registry.find(BEFORE).state == "approved"
    assert "approval lapsed" in [each["event"] for each in audit_log(node.config_path)]
    node.process(images, INDICATED)
    assert clinical.files == []

    node.approve("throat")
    reassess(node, images)
    assert len(node.reports("clinical")) == 1
