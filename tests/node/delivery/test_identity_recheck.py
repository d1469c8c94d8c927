"""A recheck of the patient's identity that could not be made is not one that passed."""

import copy
import html
import math
from contextlib import closing

import pytest
from browser import served
from driving import gives
from pydicom import Dataset
from samples import changed
from stepped_node import SteppedNode

from node.delivery.pacs_queries import PacsQueries, RecheckError
from node.delivery.worker import DeliveryWorker
from node.dicom import queries
from node.dicom.peer import SendError
from node.jobs.prior_results import PriorResults
from node.storage.database.schema import Study
from node.storage.queues import jobs
from node.storage.reasons import Code, Reason


def waits_for_recheck(status, **parameters):
    return any(gives(status, c, **parameters) for c in ("recheck_unreachable", "recheck_failed"))


def match(**attributes):
    return changed([Dataset()], **attributes)[0]


def aborting(event):
    event.assoc.abort()
    yield 0, None


def answering(*responses):
    return {"answers": lambda event: iter(responses)}


def failures(images):
    """Each as the switches that cause it, and the words that status gives for it."""
    uid, patient_id = images[0].StudyInstanceUID, images[0].PatientID
    ours = (0xFF00, match(StudyInstanceUID=uid, PatientID=patient_id))
    return [
        ({"busy": math.inf}, "it is busy"),
        ({"busy": math.inf, "rejection": (2, 3, 1)}, "it is busy"),
        ({"busy": math.inf, "rejection": (1, 1, 3)}, "register HYOID there"),
        ({"answers": aborting}, "ended the association"),
        *(({"find_status": s}, f"0x{s:04X}") for s in (0xA700, 0xA900, 0xC001, 0xFE00, 0x0124)),
        (answering(ours, (0xA700, None)), "0xA700"),
        (answering((0xFF00, match(StudyInstanceUID=uid, PatientID=""))), "has no patient ID"),
        (answering((0xFF00, match(PatientID="RIGHT"))), "does not name the study"),
        (answering((0xFF00, match(StudyInstanceUID="1.2", PatientID="X"))), "does not name"),
    ]


@pytest.mark.parametrize("has_answered", [False, True])
def test_results_wait_through_every_failure_and_are_then_held(lone_node, images, has_answered):
    node = lone_node()
    pacs = node.start_pacs(images=images)
    pacs.busy, pacs.patient_ids = 0 if has_answered else 1, {images[0].StudyInstanceUID: "RIGHT"}
    node.send(images)
    node.worker.work_once()
    for switches, words in failures(images):
        vars(pacs).update(switches)
        node.deliver()
        status = node.status()
        assert (status["state"], pacs.files) == ("sending", []), words
        assert waits_for_recheck(status, pacs="research", detail=words), words
        pacs.busy, pacs.answers, pacs.find_status = 0, None, 0xFF00
    node.deliver()
    assert (node.status()["state"], pacs.files) == ("held", [])


def test_a_pacs_that_was_only_busy_gets_results_with_no_remark(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs(images=images)
    pacs.busy = 2
    assert node.process(images)["state"] == "sending"
    node.deliver()
    status = node.status()
    assert (status["state"], any(each.startswith("recheck") for each in status["codes"])) == (
        "delivered",
        False,
    )


def test_other_destinations_wait_for_the_senders_pacs(node, images):
    node.config.sources[0].archive = "clinical"
    research = node.start_pacs("research")
    status = node.process(images)
    assert (status["state"], research.files) == ("sending", [])
    assert gives(status, "recheck_unreachable", pacs="clinical")
    node.start_pacs("clinical", images=changed(copy.deepcopy(images), PatientID="RIGHT"))
    node.deliver()
    assert (node.status()["state"], research.files) == ("held", [])


def test_a_pacs_that_used_to_answer_and_now_offers_no_queries_is_waited_for(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs(images=images)
    assert "answers queries" in node.run("check").stdout
    pacs.__exit__()
    pacs = node.start_pacs()
    assert "though it used to" in node.process(images)["reason"]
    assert pacs.files == []
    assert "FAIL  destination research: results will wait" in node.run("check").stdout


@pytest.mark.parametrize(
    ("extra", "held", "why"),
    [
        ("", None, "it does not accept C-FIND"),
        ("query = false", [], "it has query = false"),
    ],
)
def test_going_without_is_said_by_status_and_check(lone_node, images, extra, held, why):
    node = lone_node(extra)
    node.start_pacs(images=held)
    status = node.process(images)
    assert status["state"] == "delivered"
    assert gives(status, "recheck_no_queries", pacs="research", detail=why)
    assert f"identity is not rechecked with it, as {why}" in node.run("check").stdout


def test_a_pacs_that_does_not_list_the_study_has_confirmed_nothing(lone_node, images):
    node = lone_node()
    node.start_pacs(images=[])
    assert gives(node.process(images), "recheck_not_listed", pacs="research")


def test_a_sender_with_no_pacs_to_ask_is_named(tmp_path, images):
    with SteppedNode(tmp_path) as node:  # both destinations have the sender's AE title
        for name in node.ports:
            node.start_pacs(name, images=[])
        assert gives(node.process(images), "recheck_no_pacs", sender="PACS")
        assert "is not rechecked with the sender PACS" in node.run("check").stdout


def test_a_move_is_not_judged_while_the_pacs_cannot_say(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs(images=images)
    node.process(images)
    stale = changed(copy.deepcopy(images), PatientID="STALE")
    node.send(stale)
    job = jobs.read_job(node.store, stale[0].StudyInstanceUID)
    history, archives = (
        PriorResults.of(node.store, job.study_uid),
        PacsQueries(node.config, node.store),
    )
    pacs.busy = 1
    with pytest.raises(RecheckError, match="it is busy"):
        history.doubt_about_move(job, stale[0], archives)
    assert history.doubt_about_move(job, stale[0], archives).code == Code.NEW_ID_UNCONFIRMED


def test_a_withdrawal_waits_and_is_then_filed_where_the_study_is_now(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs(images=images)
    node.process(images)
    node.run("withdraw", uid := images[0].StudyInstanceUID)
    pacs.busy, pacs.patient_ids = 2, {uid: "RIGHT"}
    node.deliver()
    assert (len(pacs.files), waits_for_recheck(node.status())) == (2, True)
    node.deliver()
    node.deliver()
    assert {each.PatientID for each in pacs.results[2:]} == {"RIGHT"}


def test_an_answer_confirms_only_by_the_patients_id():
    ours, nameless = match(PatientID="A"), match(PatientID="")
    assert queries.difference(ours, [nameless, ours]) is None
    assert queries.difference(nameless, [nameless]) is None
    assert queries.difference(nameless, [ours]) == "ID"  # an unknown patient has been identified
    with pytest.raises(SendError, match="no patient ID"):
        queries.difference(ours, [match(PatientID="B"), nameless])


def test_the_console_says_which_delivery_went_without(lone_node, images):
    node = lone_node()
    node.start_pacs()
    node.process(images)
    with served(node.config, node.store) as console, closing(console.client("viewer")) as client:
        listing, study = (
            html.unescape(client.get(path).text).lower()
            for path in ("/studies", f"/studies/{images[0].StudyInstanceUID}")
        )
    reason = Reason(Code.RECHECK_NO_QUERIES, pacs="research", detail="it does not accept C-FIND")
    told = str(reason).lower()
    assert (told in listing, f"2 files; {told}" in study) == (True, True)
    assert ">what to do<" in listing and reason.code.remedy.lower() in study
    assert ">identity not rechecked<" in listing


def test_a_study_that_came_under_another_id_waits_for_the_pacs(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs(images=images)
    node.process(images)
    pacs.busy = 1
    status = node.process(changed(copy.deepcopy(images), PatientID="STALE"))
    assert (status["state"], waits_for_recheck(status)) == ("receiving", True)
    with node.store.database.writing() as session:
        session.query(Study).one().retry_at = 0
    node.go_on()
    assert (node.status()["state"], len(pacs.files)) == ("held", 2)


def test_retry_ends_the_pause_after_a_timeout(lone_node, images, monkeypatch):
    node = lone_node()
    pacs = node.start_pacs(images=images)
    pacs.slow_finds = 60
    with monkeypatch.context() as patch:
        patch.setattr("node.dicom.sender.REPLY_SECONDS", 0.3)
        node.send(images)
        node.worker.work_once()
    pacs.slow_finds = 0
    node.run("retry")
    DeliveryWorker(node.config, node.store, node.config.destinations[0]).deliver_once()
    assert node.status()["state"] == "delivered"
