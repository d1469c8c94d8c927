"""How a finding's SEG, measurements and RTSTRUCT reach each kind of PACS, and leave it again."""

import copy
from dataclasses import replace

import pytest
from driving import audit_log, gives
from outlined import outlined_images, outlined_result
from pacs import rejection_note
from PIL import Image
from pydicom.uid import (
    BasicTextSRStorage,
    EnhancedSRStorage,
    RTStructureSetStorage,
    SecondaryCaptureImageStorage,
)
from samples import assert_conforms, changed, report_text, save_dicom, with_finding

from handlers.contract.outlines import ContourSource
from node.analysis.assessor import Assessor
from node.imaging.parsing import parse
from node.imaging.rejections import evidence_in
from node.report import result_set
from node.report.drawing import Page
from node.report.header import new_uid

EVERYTHING = ["SR", "OT", "SEG", "SR", "RTSTRUCT"]


@pytest.fixture
def analyses(monkeypatch):
    """Each analysis gives the last result in this list, with a small summary as its one page."""
    results = [outlined_result(names=("GTVp",))]
    monkeypatch.setattr(Assessor, "study", lambda *_: results[-1])
    page = Page("summary", "summary", Image.new("RGB", (8, 8)), ())
    monkeypatch.setattr(result_set, "pages_of", lambda *_: [page])
    return results


@pytest.fixture
def images(analyses):
    return outlined_images("T3", "left", False)


def uids(results):
    return {each.SOPInstanceUID for each in results}


def test_all_are_committed_listed_and_withdrawn(lone_node, images):
    node = lone_node("rtstruct = true\ncommitment = true")
    pacs = node.start_pacs()
    pacs.reports_at_once = True
    status = node.process(images)
    assert (status["state"], pacs.modalities) == ("delivered", EVERYTHING)
    assert not gives(status, "class_left_out")
    results, (request,) = pacs.results, pacs.requests
    assert {e.ReferencedSOPInstanceUID for e in request.ReferencedSOPSequence} == uids(results)
    assert results[2].SOPInstanceUID in evidence_in(results[3])

    told = node.run("withdraw", images[0].StudyInstanceUID, "--reason", "a test").stdout
    assert all(each.SeriesInstanceUID in told for each in results)
    node.deliver()
    note, page = pacs.results[len(results) :]
    assert set(evidence_in(note)) == uids(results)
    assert "Series 9001, 9100, 9111, 9201, 9301" in page.ImageComments
    for path in save_dicom([note], node.config_path.with_name("note")).iterdir():
        assert_conforms(path)


def test_a_pacs_that_refuses_some_classes_gets_the_rest(lone_node, images, tmp_path):
    node = lone_node("rtstruct = true")
    pacs = node.start_pacs(classes=[EnhancedSRStorage, SecondaryCaptureImageStorage])
    assert "or set rtstruct = false" in node.run("check").stdout
    status = node.process(images)
    assert (status["state"], pacs.modalities) == ("delivered", ["SR", "OT", "SR"])
    for kind in ("Segmentation", "RT Structure Set"):
        assert gives(status, "class_left_out", destination="research", kind=kind)
    assert [each["event"] for each in audit_log(node.config_path)].count("left out") == 2

    measurements = parse(pacs.files[2])
    named = {e.value for e in measurements.iterall() if e.keyword == "ReferencedSOPInstanceUID"}
    assert named == uids(images)
    assert sum(each.keyword == "GraphicData" for each in measurements.iterall()) == 2
    assert_conforms(next(save_dicom([measurements], tmp_path / "out").iterdir()))
    told = node.run("withdraw", images[0].StudyInstanceUID, "--dry-run").stdout
    assert told.count("2.25.") == 1 + 2 * 3  # the study, and each stored series and instance


def test_a_pacs_with_only_basic_text_reads_the_sizes_in_the_report(lone_node, images, analyses):
    node = lone_node()
    pacs = node.start_pacs(classes=[BasicTextSRStorage, SecondaryCaptureImageStorage])
    assert "it gets outlines only as pictures" in node.run("check").stdout
    status = node.process(images)
    assert (status["state"], pacs.modalities) == ("delivered", ["SR", "OT"])
    assert gives(status, "class_left_out", kind="an SR with coordinates")
    (lesion,) = analyses[0].findings[0][1].value.lesions
    assert f"\n{lesion.size.short_axis.length_mm:.1f} mm\n" in report_text(pacs.results[0])


@pytest.mark.parametrize("is_turned_off", [False, True])
def test_another_refusal_is_retried_and_holds_up_nothing_else(lone_node, images, is_turned_off):
    node = lone_node("rtstruct = true")
    pacs = node.start_pacs()
    pacs.status_for = lambda result: 0xA700 * (result.Modality == "SEG")
    status = node.process(images)
    assert status["state"] == "sending" and gives(status, "send_failed", detail="0xA700")
    assert pacs.modalities == ["SR", "OT", "SR", "RTSTRUCT"]
    pacs.status_for = lambda result: 0
    if is_turned_off:
        node.config.destinations[0].segmentation = False
    node.deliver()
    assert node.status()["state"] == "delivered"
    assert pacs.modalities[4:] == ([] if is_turned_off else ["SEG"])


def test_rejected_contours_take_their_measurements_with_them(lone_node, images, analyses):
    (contours,) = changed(
        [copy.deepcopy(images[0])], SOPInstanceUID=new_uid(), SeriesInstanceUID=new_uid()
    )
    where = contours.SeriesInstanceUID, RTStructureSetStorage, contours.SOPInstanceUID
    source = ContourSource("RTSTRUCT", *where, contours.FrameOfReferenceUID, "RTSTRUCT series 4")
    analyses.append(with_finding(analyses[0], source=source))
    node = lone_node("rtstruct = true")
    pacs = node.start_pacs()
    node.process([*images, contours])
    assert pacs.modalities == ["SR", "OT", "SR"]
    measured = uids(pacs.results)

    analyses.append(replace(analyses[0], answers=()))
    node.process([rejection_note([contours])])
    (note,) = (each for each in pacs.results if each.Modality == "KO")
    assert set(evidence_in(note)) == measured


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ("", ["SEG"]),
        ("segmentation = false", []),
        ("rtstruct = true", ["SEG", "RTSTRUCT"]),
    ],
)
def test_a_test_patient_has_each_kind_that_is_turned_on(lone_node, settings, sent, tmp_path):
    node = lone_node(settings)
    pacs = node.start_pacs()
    assert "ok    test results to research" in node.run("check", "--send-test").stdout
    assert pacs.modalities == ["SR", "OT", *sent]
    assert_conforms(next(save_dicom([parse(pacs.files[-1])], tmp_path / "out").iterdir()))
