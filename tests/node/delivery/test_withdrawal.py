"""Taking results back."""

import copy
import json

import pytest
from driving import audit_log, gives, studies
from pacs import rejection_note
from pydicom.uid import Comprehensive3DSRStorage, SecondaryCaptureImageStorage
from samples import changed, phantom, report_text, tiny_scan

from models.errors import HyoidError
from node.delivery import withdrawal
from node.demo.peers import stand_in_fhir_server
from node.demo.records import IDENTIFIER_SYSTEM, fhir_resources
from node.demo.scanner import scan
from node.imaging.rejections import evidence_in
from node.jobs.retention import expire_once
from node.registry.installed import open_bundle
from node.storage.queues import jobs
from node.storage.reasons import Code, Reason

NO_NOTES = Comprehensive3DSRStorage, SecondaryCaptureImageStorage


def uids(results):
    return {each.SOPInstanceUID for each in results}


@pytest.mark.parametrize(
    ("traits", "notices"),
    [
        ({"obeys_notes": True, "images": []}, ["KO"]),
        ({"images": []}, ["KO", "OT"]),
        ({"obeys_notes": True}, ["KO", "OT"]),
        ({"classes": NO_NOTES}, ["OT"]),
    ],
    ids=["hides them", "goes on showing them", "cannot be asked", "takes no note"],
)
def test_a_page_follows_the_note_unless_the_results_are_seen_to_be_gone(
    lone_node, images, traits, notices
):
    node = lone_node()
    pacs = node.start_pacs(**traits)
    node.process(images)
    results = pacs.results
    told = node.run("withdraw", images[0].StudyInstanceUID).stdout
    assert all(each.SOPInstanceUID in told and each.SeriesInstanceUID in told for each in results)
    assert gives(node.status(), "notice_waiting")
    node.deliver()
    assert pacs.modalities == ["SR", "OT", *notices]
    for notice in pacs.results[2:]:
        assert (notice.PatientID, notice.AccessionNumber) == ("PHANTOM-1", "DEMO1")
        assert notice.StudyInstanceUID == images[0].StudyInstanceUID
        assert notice.Modality == "OT" or set(evidence_in(notice)) == uids(results)
    assert gives(node.status(), "results_withdrawn", destination="research")


def test_a_withdrawn_study_stays_quiet_until_it_is_reassessed(lone_node, images):
    node, uid = lone_node(), images[0].StudyInstanceUID
    pacs = node.start_pacs()
    node.process(images)
    assert "nothing was changed" in node.run("withdraw", uid, "--dry-run").stdout
    with pytest.raises(HyoidError, match="No study has the UID"):
        node.run("withdraw", uid, "1.2")
    assert node.status()["state"] == "delivered"

    for ending in ("The notices are queued", "no new notice is needed"):
        said = node.run("withdraw", uid, "--reason", "why").stdout
        assert pacs.results[0].SOPInstanceUID in said and ending in said
        node.deliver()
    assert node.process(changed(images, ContrastBolusAgent=""))["state"] == "withdrawn"
    with pytest.raises(HyoidError, match="was withdrawn"):
        node.run("retry", uid)
    assert pacs.modalities == ["SR", "OT", "KO", "OT"]
    (entry,) = (each for each in audit_log(node.config_path) if each["event"] == "withdrawn")
    assert (entry["reason"], entry["destination"]) == ("why", "research")

    node.run("reassess", uid)
    node.go_on()
    assert (node.status()["state"], pacs.modalities[4:]) == ("delivered", ["SR", "OT"])


def test_what_never_left_needs_no_notice_and_never_leaves(lone_node, images):
    node = lone_node()
    node.process(images)
    said = node.run("withdraw", images[0].StudyInstanceUID).stdout
    assert "No such results had been sent" in said and "until you run `hyoid reassess`" in said
    pacs = node.start_pacs()
    node.go_on()
    assert pacs.files == []


def test_a_result_whose_answer_was_lost_is_withdrawn_too(lone_node, images, monkeypatch):
    node = lone_node()
    pacs = node.start_pacs()
    with monkeypatch.context() as patch:
        patch.setattr("node.storage.queues.deliveries.mark_stored", lambda *_: 1 / 0)
        assert node.process(images)["state"] == "sending"
    node.run("withdraw", images[0].StudyInstanceUID)
    node.deliver()
    report, note, _ = pacs.results
    assert list(evidence_in(note)) == [report.SOPInstanceUID]


def test_a_models_results_are_found_after_they_expire_and_no_others(
    lone_node, images, staging_bundle
):
    node = lone_node("[retention]\ndelivered_days = 0")
    pacs = node.start_pacs()
    node.process(images)
    model = node.registry.install(open_bundle(staging_bundle))
    node.send(later := scan(phantom().ct), "HYOID_OROPHARYNX")
    node.go_on()
    while expire_once(node.store, node.config.retention):
        pass
    assert node.store.spool.segment_sizes() == {}
    theirs = pacs.results[2:]

    (listed,) = json.loads(node.run("withdraw", "--model", model.version, "--json").stdout)[
        "withdrawn"
    ]
    assert {uid for each in listed["series"].values() for uid in each} == uids(theirs)
    node.deliver()
    note, page = pacs.results[-2:]
    assert (set(evidence_in(note)), page.PatientName) == (uids(theirs), "PHANTOM^NECK")
    assert {each["study_uid"]: each["state"] for each in studies(node.config_path)} == {
        images[0].StudyInstanceUID: "delivered",
        later[0].StudyInstanceUID: "withdrawn",
    }
    assert model.sha256 not in [each.sha256 for each in node.registry.running()]
    with pytest.raises(HyoidError, match="No model"):
        node.run("withdraw", "--model", "0123456789ab")
    with pytest.raises(HyoidError, match="Give the model's version"):
        node.run("withdraw", "--model", "locator")


def test_a_notice_follows_the_study_to_its_new_patient(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs(images=copy.deepcopy(images))
    node.process(images)
    changed(pacs.images, PatientID="RIGHT", PatientName="RIGHT^ONE")
    node.run("withdraw", images[0].StudyInstanceUID)
    node.deliver()
    assert [(e.PatientID, e.PatientName) for e in pacs.results[2:]] == [("RIGHT", "RIGHT^ONE")] * 2


def test_no_notice_makes_a_study_that_is_gone_again(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs(images=images)
    node.process(images)
    pacs.hidden = uids([*images, *pacs.results])
    node.run("withdraw", images[0].StudyInstanceUID)
    node.deliver()
    assert pacs.modalities == ["SR", "OT"]
    assert gives(node.status(), "study_gone")


def test_results_under_a_corrected_id_are_withdrawn_unasked(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs()
    node.process(images)
    node.process(changed(images, PatientID="RIGHT"))
    assert pacs.modalities == ["SR", "OT", "KO", "OT", "SR", "OT"]
    assert set(evidence_in(pacs.results[2])) == uids(pacs.results[:2])
    assert {each.PatientID for each in pacs.results[2:]} == {"RIGHT"}
    told = node.run("withdraw", images[0].StudyInstanceUID, "--dry-run").stdout
    to_delete, to_keep = told.split("(still in force)")
    assert "(MISFILED, withdrawn earlier)" in to_delete and "MISFILED" not in to_keep
    assert pacs.results[0].SOPInstanceUID in to_delete and pacs.results[4].SOPInstanceUID in to_keep


@pytest.mark.parametrize("has_expired", [False, True])
def test_results_from_rejected_images_are_withdrawn(lone_node, images, has_expired):
    node = lone_node("[retention]\ndelivered_days = 0")
    pacs = node.start_pacs()
    node.process(images)
    assert not has_expired or expire_once(node.store, node.config.retention)
    status = node.process([rejection_note(images)])
    assert (status["state"], pacs.modalities) == ("skipped", ["SR", "OT", "KO", "OT"])
    assert status["codes"][:4] == [
        *("results_withdrawn", "withdrawn_rejected", "may_still_show", "images_rejected")
    ]
    node.config.retention.skipped_days = 0
    assert expire_once(node.store, node.config.retention)  # and the note with it
    assert node.process(images)["state"] == "skipped"


def test_rejecting_one_series_leaves_the_results_of_another(lone_node, images):
    node, uid = lone_node(), images[0].StudyInstanceUID
    pacs = node.start_pacs()
    node.process(images)
    stray = tiny_scan(1, StudyInstanceUID=uid, PatientID="STRAY")
    assert node.process(stray)["state"] == "held"
    assert node.process([rejection_note(stray, "113038")])["state"] == "delivered"
    assert pacs.modalities == ["SR", "OT"]

    lesser = changed(
        scan(phantom().ct), StudyInstanceUID=uid, SeriesNumber=7, ContrastBolusAgent=""
    )
    node.process([*lesser, rejection_note(images, "113001")])
    assert pacs.modalities == ["SR", "OT", "KO", "OT", "SR", "OT"]
    assert "series 7" in report_text(pacs.results[4])


def test_an_archive_that_only_purges_a_study_is_sent_nothing(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs()
    node.process(images)
    assert node.process([rejection_note(images, "113039")])["state"] == "delivered"
    assert pacs.modalities == ["SR", "OT"]


@pytest.mark.parametrize("answers_queries", [True, False])
def test_a_copy_from_before_a_correction_withdraws_nothing(lone_node, images, answers_queries):
    node, right = lone_node(), changed(copy.deepcopy(images), PatientID="RIGHT")
    pacs = node.start_pacs(images=right if answers_queries else None)
    if not answers_queries:
        node.process(images)
    node.process(right)
    sent = len(pacs.files)
    assert (node.process(images)["state"], len(pacs.files)) == ("held", sent)
    assert (node.process(right)["state"], len(pacs.files)) == ("delivered", sent)


def test_a_notice_goes_under_a_correction_that_is_yet_to_be_analysed(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs()
    node.process(images)
    node.send(changed(images, PatientID="RIGHT"))
    node.run("withdraw", images[0].StudyInstanceUID)
    node.go_on()
    assert [each.PatientID for each in pacs.results[2:]] == ["RIGHT"] * 2


def test_the_old_ids_results_are_withdrawn_even_if_the_new_one_is_held(lone_node, images):
    with stand_in_fhir_server(fhir_resources("T2", 0)) as url:
        node = lone_node(f'[fhir]\nbase_url = "{url}"\nidentifier_system = "{IDENTIFIER_SYSTEM}"')
        pacs = node.start_pacs()
        node.process(changed(images, PatientID="WRONG"))
        status = node.process(changed(images, PatientID="PHANTOM-1", PatientBirthDate="19010101"))
    assert (status["state"], pacs.modalities) == ("held", ["SR", "OT", "KO", "OT"])


def test_a_withdrawal_outlasts_failures_and_a_refusal_that_crosses_it(lone_node, images):
    node, uid = lone_node("[retention]\nheld_days = 0"), images[0].StudyInstanceUID
    pacs = node.start_pacs()
    pacs.status_for = lambda _: (
        withdrawal.of_studies(node.store, [uid], False, "", False) and 0xA700
    )
    node.process(images)
    node.send(images)
    for _ in range(jobs.MAX_ATTEMPTS):
        jobs.record_failure(node.store, uid, Reason(Code.WORKER_CRASHED))
    node.run("retry")
    node.go_on()
    assert (node.status()["state"], pacs.files) == ("withdrawn", [])
    assert expire_once(node.store, node.config.retention)


def test_a_shared_accession_number_shows_both_studies_and_withdraws_neither(lone_node, images):
    node = lone_node()
    node.start_pacs()
    node.process(images)
    node.send(scan(phantom().ct))
    with pytest.raises(HyoidError, match="2 studies have the accession number"):
        node.run("withdraw", "DEMO1")
    shown = json.loads(node.run("status", "DEMO1", "--json").stdout)["studies"]
    assert [each["state"] for each in shown] == ["receiving", "delivered"]
