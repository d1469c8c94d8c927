"""What happens between the outbox and an archive."""

import socket
import time

import pytest
from driving import audit_log, gives
from pydicom.uid import (
    BasicTextSRStorage,
    EnhancedSRStorage,
    ImplicitVRLittleEndian,
    SecondaryCaptureImageStorage,
)
from samples import assert_conforms, changed, report_text

from node.storage.database.schema import ResultInstance, ResultSet
from node.storage.queues import deliveries
from node.storage.reasons import Code, Reason


def the_set(node):
    with node.store.database.reading() as session:
        return session.query(ResultSet).one()


def test_an_old_archive_gets_the_class_and_syntax_that_it_takes(lone_node, images, tmp_path):
    node = lone_node()
    classes = BasicTextSRStorage, SecondaryCaptureImageStorage
    pacs = node.start_pacs(classes=classes, syntaxes=[ImplicitVRLittleEndian])
    assert "accepts Basic Text SR" in node.run("check").stdout
    assert node.process(changed(images, ContrastBolusAgent=""))["state"] == "delivered"
    assert [each.SOPClassUID for each in pacs.results] == list(classes)
    for content, result in zip(pacs.files, pacs.results, strict=True):
        assert result.file_meta.TransferSyntaxUID == ImplicitVRLittleEndian
        (tmp_path / "result.dcm").write_bytes(content)
        assert_conforms(tmp_path / "result.dcm")

    node.process(changed(images, ContrastBolusAgent="iodine"))
    earlier = node.reports("research")[1].PredecessorDocumentsSequence[0]
    reference = earlier.ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert reference.ReferencedSOPClassUID == BasicTextSRStorage


def test_a_class_that_is_accepted_and_then_refused_falls_back_too(lone_node, images):
    node = lone_node("segmentation = true")
    pacs = node.start_pacs()
    pacs.status_for = lambda result: 0x0122 if "Comprehensive" in result.SOPClassUID.name else 0
    assert node.process(images)["state"] == "delivered"
    assert pacs.modalities == ["SR", "OT", "SEG"]
    assert pacs.results[0].SOPClassUID == EnhancedSRStorage
    assert "located" in report_text(pacs.results[0])


def test_a_refusal_is_retried_and_a_warning_means_stored(lone_node, images):
    node = lone_node("segmentation = true")
    pacs = node.start_pacs(classes=[SecondaryCaptureImageStorage])
    assert "it does not accept Basic Text SR" in node.process(images)["reason"]
    assert "does not accept any kind of SR or Segmentation" in node.run("check").stdout
    pacs.__exit__()

    pacs = node.start_pacs()
    pacs.status_for = lambda result: 0xA700
    node.deliver()
    assert "refused a result with status 0xA700" in node.status()["reason"]
    warnings = {"SR": 0xB000, "OT": 0xB006, "SEG": 0xB007}
    pacs.status_for = lambda result: warnings[result.Modality]
    node.deliver()
    assert (node.status()["state"], pacs.modalities) == ("delivered", list(warnings))
    assert "Comprehensive 3D" in pacs.results[0].SOPClassUID.name


def test_an_archive_that_calls_a_resend_a_duplicate_has_it(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs()
    pacs.status_for = lambda result: 0x0111 * (result.Modality == "SR")
    assert (node.process(images)["state"], pacs.modalities) == ("delivered", ["OT"])


def test_changing_the_settings_frees_a_set_or_says_that_it_is_stranded(lone_node, images):
    node = lone_node("segmentation = true")
    pacs = node.start_pacs(classes=[EnhancedSRStorage, SecondaryCaptureImageStorage])
    assert "or set segmentation = false" in node.process(images)["reason"]
    node.config_path.write_text(node.config_path.read_text().replace('"research"', '"renamed"'))
    assert "FAIL  routes: Results cannot be sent to research" in node.run("check").stdout
    assert gives(node.status(), "destination_removed")
    node.config.destinations[0].segmentation = False
    node.deliver()
    assert (node.status()["state"], pacs.modalities) == ("delivered", ["SR", "OT"])


def test_a_host_that_takes_the_connection_and_says_nothing_is_given_up_on(
    lone_node, images, monkeypatch
):
    monkeypatch.setattr("node.dicom.sender.CONNECT_SECONDS", 0.3)
    node = lone_node()
    with socket.create_server(("127.0.0.1", node.ports["research"])):
        assert "no DICOM service answers" in node.process(images)["reason"]


def test_retries_slow_down_outlast_a_weekend_and_can_be_hurried(lone_node, images):
    node = lone_node("[retention]\ndelivered_days = 0")
    node.process(images)
    waits, set_id = [], the_set(node).id
    with node.store.database.writing() as session:
        while sum(waits) < 4 * 86400:
            deliveries.postpone(session, set_id, Reason(Code.SEND_FAILED))
            waits.append(round(session.get(ResultSet, set_id).retry_at - time.time()))
    assert (waits[:3], max(waits)) == ([4, 8, 16], 300)
    assert (node.status()["state"], deliveries.next_due(node.store, "research")) == (
        "sending",
        None,
    )
    assert "1 result set" in node.run("retry").stdout
    assert deliveries.next_due(node.store, "research").id == set_id


def test_a_damaged_result_is_never_sent_and_a_retry_makes_it_anew(lone_node, images):
    node = lone_node()
    node.process(images)
    with node.store.database.writing() as session:
        report = session.query(ResultInstance).filter_by(position=0).one()
        report.sealed_file = report.sealed_file[:-1] + bytes([report.sealed_file[-1] ^ 1])
    pacs = node.start_pacs()
    node.deliver()
    assert (pacs.files, gives(node.status(), "results_damaged")) == ([], True)
    node.run("retry", images[0].StudyInstanceUID)
    node.go_on()
    assert pacs.modalities == ["SR", "OT"]


def test_results_are_delivered_only_once_the_archive_commits_to_them(lone_node, images):
    node = lone_node("commitment = true")
    pacs = node.start_pacs()
    status = node.process(images)
    assert status["state"] == "sending" and gives(status, "awaiting_commitment")
    report, summary = (each.SOPInstanceUID for each in pacs.results)
    assert not pacs.report(pacs.requests[0], calling="OTHER")

    assert pacs.report(pacs.requests[0], failed=[summary])
    assert gives(node.status(), "not_committed", missing="1", total="2")
    node.deliver()
    assert [each.SOPInstanceUID for each in pacs.results] == [report, summary, summary]
    assert pacs.files[1] == pacs.files[2]

    pacs.report(pacs.requests[0])  # answered already, and from before the resend
    assert node.status()["state"] == "sending"
    pacs.report(pacs.requests[1])
    assert node.status()["state"] == "delivered"
    assert "committed" in [each["event"] for each in audit_log(node.config_path)]


def test_commitment_may_be_reported_on_the_association_that_asked(lone_node, images):
    node = lone_node("commitment = true")
    node.start_pacs().reports_at_once = True
    assert node.process(images)["state"] == "delivered"


@pytest.mark.parametrize("status", [0, 0xC000])
def test_a_test_patient_shows_whether_a_destination_stores(lone_node, status):
    node = lone_node()
    pacs = node.start_pacs(classes=[EnhancedSRStorage, SecondaryCaptureImageStorage])
    pacs.status_for = lambda result: status
    assert "test results" not in node.run("check").stdout
    assert pacs.files == []
    told = node.run("check", "--send-test").stdout
    if status:
        assert "FAIL  test results to research: it refused a result" in told
    else:
        assert "ok    test results to research: stored Enhanced SR and Secondary Capture" in told
        assert [each.PatientID for each in pacs.results] == ["HYOID-TEST"] * 2
