"""Contours that come with a study, from the listener to the PACS and through `hyoid analyze`."""

import copy
import json
from dataclasses import replace

import pytest
from clinic import INDICATED, rejected
from contour_files import Egg, rtstruct, seg
from driving import analyze, hyoid
from pacs import rejection_note
from pydicom.uid import generate_uid
from samples import as_files, assert_conforms, changed, phantom, report_text, save_dicom, tiny_scan
from stepped_node import locate_once

from handlers.clinical.sites import Site
from models.errors import HyoidError
from node.demo.scanner import scan
from node.jobs.analyze_files import make_assessor
from node.registry.installed import SHIPPED, SHIPPED_CONTOURS
from node.report.results_json import study_entry
from node.storage.queues import jobs

pytestmark = pytest.mark.slow

TUMOUR = Egg((18, -5, 30), (23, 12, 14))
NODE, NEXT_NODE = Egg((42, 14, 10), (6, 9, 9)), Egg((42, 14, -6), (6, 8, 9))
PAROTID = Egg((-45, 20, 70), (9, 12, 12))


@pytest.fixture(scope="module")
def ct():
    return scan(phantom().ct)


@pytest.fixture(scope="module")
def assess(ct):
    assessor, files = make_assessor(None, [], None, Site.OROPHARYNX), as_files(ct)

    def entry(*more, images=None, **changes):
        study = [*(as_files(images) if images else files), *as_files(more)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("node.analysis.exams.locate", locate_once)
            return study_entry(replace(assessor, **changes).study("1.2", study)).as_json()

    return entry


def lesions(entry):
    (finding,) = entry["findings"]
    return [(each["name"], each["title"]) for each in finding["structures"]]


def refusals(entry):
    return [each["reason"] for each in entry["not_assessed"] if each["handler"] == "contours"]


def test_each_file_gives_a_finding_and_a_damaged_one_costs_no_other(ct, assess):
    rois = {"GTVp_R_Smith": TUMOUR, "GTVn": NODE, "Parotid_R": PAROTID, "PTV70": TUMOUR, "x": []}
    damaged = seg(ct, {"GTVp": NODE}, SeriesNumber=6, PixelData=b"\0\0")
    entry = assess(rtstruct(ct, rois), seg(ct, {"GTVn": NODE}, SeriesNumber=5), damaged)
    first, second = entry["findings"]
    assert first["source"]["credit"] == "RTSTRUCT series 4 of 2026-03-02, made with Planner"
    assert [(e["name"], e["title"], e["role"], e["side"]) for e in first["structures"]] == [
        ("GTVp_R_Smith", "Primary tumour", "primary", "left"),
        ("GTVn", "Node 1", "node", "left"),
        ("Parotid_R", "Right parotid", "anatomy", "right"),
    ]
    assert first["structures"][0]["volume_ml"] == pytest.approx(TUMOUR.volume_ml, rel=0.03)
    assert "Not measured: 2 ROIs with a name that has no role." in first["remarks"]
    assert any("T3" in each for each in first["prompts"])
    assert any("right tumour contour lies on the patient's left" in e for e in first["remarks"])
    assert json.dumps(entry).count("Smith") == 1
    assert second["source"]["modality"] == "SEG"
    assert refusals(entry) == [
        "SEG series 6: its pixel data does not have the length of its frames"
    ]


def test_with_no_usable_contours_the_model_appears_nowhere(ct, assess):
    plain = assess()
    assert "contours" not in json.dumps(plain)
    own = rtstruct(ct, {"GTVp": TUMOUR}, Manufacturer="Hyoid")
    assert assess(rtstruct(ct, {"PTV": TUMOUR, "GTVp": []}), own) == plain


def test_a_lesion_that_was_drawn_twice_counts_once(ct, assess):
    on_pet = replace(TUMOUR, radii=(25, 15, 16))
    both = [each for egg in (NODE, NEXT_NODE) for each in egg.contours(ct)]
    rois = {"GTVp_PET": on_pet, "GTVp_CT": TUMOUR, "GTV": on_pet, "GTVn": both}
    entry = assess(rtstruct(ct, rois | {"GTVn1": NODE, "GTVn2": NEXT_NODE}))
    assert sorted(name for name, _ in lesions(entry)) == ["GTVn1", "GTVn2", "GTVp_CT"]
    apart = [*NODE.contours(ct), *replace(NODE, centre=(-42, 14, 10)).contours(ct)]
    assert len(lesions(assess(rtstruct(ct, {"GTVn": apart, "GTVn1": NODE})))) == 2


@pytest.mark.parametrize("name", ["GTVp_05", "GTVp_b", "GTVp 7000"])
def test_an_expansion_does_not_take_the_tumours_place(ct, assess, name):
    rois = {name: replace(TUMOUR, radii=(28, 17, 19)), "GTVp": TUMOUR}
    assert lesions(assess(rtstruct(ct, rois))) == [("GTVp", "Primary tumour")]


@pytest.mark.parametrize(
    ("name", "told"), [("GTV2", "1 separate GTV"), ("GTV_L_Neck", "1 GTV with a name")]
)
def test_a_lesion_that_is_left_out_is_named_beside_the_sizes(ct, assess, name, told):
    apart = replace(NODE, centre=(-42, 14, 10))
    (finding,) = assess(rtstruct(ct, {"GTVp": TUMOUR, name: apart}))["findings"]
    assert told in finding["unmeasured"] and "not measured" in finding["answer"]
    assert not any("counted twice" in each for each in finding["remarks"])


def test_a_tumour_with_missing_slices_is_not_hidden_behind_its_nodes(ct, assess):
    kept = [each for each in ct if abs(float(each.ImagePositionPatient[2]) - 30) > 3]
    (finding,) = assess(rtstruct(ct, {"GTVp": TUMOUR, "GTVn": NEXT_NODE}), images=kept)["findings"]
    assert "1 tumour contour (CT slices are missing" in finding["unmeasured"]


def test_a_bare_gtv_is_not_called_the_primary_tumour(ct, assess):
    entry = assess(rtstruct(ct, {"GTV": TUMOUR}))
    assert lesions(entry) == [("GTV", "Gross tumour")] and not entry["findings"][0]["prompts"]


def test_without_an_indication_sizes_are_given_but_no_prompt(ct, assess):
    (finding,) = assess(rtstruct(ct, {"GTVp": TUMOUR}), stated=())["findings"]
    assert finding["structures"] and not finding["prompts"]


def test_contours_are_measured_on_their_own_series(ct, assess):
    other = tiny_scan(StudyInstanceUID=ct[0].StudyInstanceUID, SeriesNumber=3)
    written = rtstruct(other, {"GTVp": Egg((0, 16, 41), (6, 6, 6))})
    entry = assess(written, *other)
    (finding,) = entry["findings"]
    assert entry["series_uid"] == ct[0].SeriesInstanceUID and not finding["prompts"]
    assert finding["structures"][0]["key_image"]["series_uid"] == other[0].SeriesInstanceUID
    assert "another frame of reference" in refusals(assess(written))[0]
    assert assess(written, images=other)["state"] == "assessed"
    assert assess(written, images=other, measures_any_ct=False)["state"] == "skipped"


def test_a_lesion_with_slices_missing_through_it_is_not_assessed(assess):
    images = tiny_scan(16)
    written = rtstruct(images, {"GTVp": Egg((0, 16, 45), (6, 6, 8))})
    entry = assess(written, images=images[:7] + images[8:])
    assert refusals(entry) == ["RTSTRUCT series 4: CT slices are missing through it"]


def test_another_patients_contours_hold_the_study(ct, assess):
    entry = assess(rtstruct(ct, {"GTVp": TUMOUR}, PatientID="OTHER"))
    assert entry["state"] == "held" and not entry["findings"]


def test_analyze_measures_a_ct_with_no_neck_without_a_config(tmp_path):
    images = tiny_scan()
    written = rtstruct(images, {"GTVp": Egg((0, 16, 41), (6, 6, 6))})
    (entry,) = analyze(save_dicom([*images, written], tmp_path / "in"), tmp_path / "out")
    assert lesions(entry) == [("GTVp", "Primary tumour")]
    for name in entry["files"]:
        if name.endswith(".dcm"):
            assert_conforms(tmp_path / "out" / name)


def measuring(node, destination):
    return [each for each in node.reports(destination) if "RTSTRUCT series" in report_text(each)]


def test_late_contours_reach_a_clinical_pacs_once_approved_until_rejected(node, ct):
    node.start_archives()
    first = rtstruct(ct, {"GTVp": TUMOUR})
    node.process([*ct, first], INDICATED)
    assert measuring(node, "research") and not node.received("clinical")

    with pytest.raises(HyoidError, match="needs --override"):
        node.run("models", "approve", "contours", "--by", "A. Person")
    assert "predicts nothing" in node.run("models", "show", "contours").output.splitlines()[-1]
    node.approve("contours")
    node.process(ct, INDICATED)
    before = len(measuring(node, "clinical"))
    assert before

    later = changed([copy.deepcopy(first)], SOPInstanceUID=generate_uid(), StructureSetTime="1200")
    node.process(later, INDICATED)
    assert "This file replaces 1 earlier version" in report_text(
        measuring(node, "clinical")[before]
    )
    node.process([rejection_note([first, *later])], INDICATED)
    assert {each.SOPInstanceUID for each in measuring(node, "clinical")} <= rejected(node)
    assert "RTSTRUCT series" not in report_text(node.reports("research")[-1])


def test_an_upgrade_that_adds_the_model_does_not_analyse_a_study_again(lone_node, ct, monkeypatch):
    node = lone_node()
    node.start_archives()
    with monkeypatch.context() as before:
        earlier = tuple(each for each in SHIPPED if each != SHIPPED_CONTOURS)
        before.setattr("node.registry.installed.SHIPPED", earlier)
        assert SHIPPED_CONTOURS not in node.registry.running()
        node.process(ct)
    digest = jobs.read_job(node.store, ct[0].StudyInstanceUID).analysed_input
    node.process(ct)
    assert digest and jobs.read_job(node.store, ct[0].StudyInstanceUID).analysed_input == digest
    node.run("reassess", ct[0].StudyInstanceUID)
    node.go_on()
    assert len(node.reports("research")) == 1

    node.process([seg(ct, {"GTVn": NODE})])
    assert any("SEG series 4" in report_text(each) for each in node.reports("research")[1:])
    node.run("withdraw", "--model", SHIPPED_CONTOURS.version, "--reason", "a test")
    assert "contours" not in [each.name for each in node.registry.running()]


def test_it_cannot_be_evaluated(tmp_path):
    (tmp_path / "cohort.csv").touch()
    with pytest.raises(HyoidError, match=r"nothing to score.*--override"):
        hyoid("evaluate", "contours", "--cohort", tmp_path / "cohort.csv", "--out", tmp_path / "o")
