"""The brief in results.json, the picture, the SR and the text of `hyoid analyze`."""

import json
from unittest import mock

import ehr
import pytest
from driving import hyoid
from PIL import Image, ImageDraw
from samples import assert_conforms, changed, phantom, report_text, save_dicom, tiny_scan
from stepped_node import locate_once

from models.locator.anatomy import Anatomy
from node.demo.records import follow_up_resources
from node.demo.scanner import scan
from node.imaging.parsing import parse

TREATED = follow_up_resources("PHANTOM-1", "DEMO1")
UNTREATED = [ehr.patient(), ehr.condition("C32.0"), *ehr.staged("T3", "N1", "M0", 8)]
QUOTED = "Tumor Laterality"


@pytest.fixture
def analyze(tmp_path, monkeypatch):
    """Gives the study's entry, what was printed, and the drawn lines, with | between them."""
    monkeypatch.setattr("node.analysis.exams.locate", locate_once)

    def run(images, resources, *options):
        (chart := tmp_path / "chart.json").write_text(json.dumps(ehr.searchset(*resources)))
        source, out = save_dicom(images, tmp_path / "in"), tmp_path / "out"
        write = ImageDraw.ImageDraw.text
        with mock.patch.object(
            ImageDraw.ImageDraw, "text", autospec=True, side_effect=write
        ) as spy:
            done = hyoid("analyze", source, "--out", out, "--fhir-bundle", chart, *options)
        (entry,) = json.loads((out / "results.json").read_text())["studies"]
        return entry, done.stdout, " | ".join(each.args[2] for each in spy.call_args_list)

    return run


def test_a_follow_up_scan_gets_one_page_that_quotes_and_names_nothing(analyze, images, tmp_path):
    entry, printed, drawn = analyze(images, TREATED)
    facts = {each["name"]: each for each in entry["brief"]}
    assert facts["side"] == {
        "name": "side",
        "value": "left",
        "source": "DiagnosticReport/pathology-PHANTOM-1",
        "date": ehr.days_ago(430)[:10],
        "from_text": True,
        "confirmed": False,
    }
    assert [facts[name]["value"] for name in ("site", "t", "hpv", "positive_nodes")] == [
        *("oropharynx", "T2", "positive", 2)
    ]
    assert entry["findings"] == [] and not facts["site"]["from_text"]
    (report,), (page,) = ((tmp_path / "out").glob(f"*-{e}") for e in ("report.dcm", "summary.png"))
    assert_conforms(report)
    in_the_report = report_text(parse(report.read_bytes()))
    for shown in (drawn, printed, in_the_report):
        assert "14 months before the scan" in shown and "2 of 31 nodes positive" in shown
        assert "from text" in shown and QUOTED not in shown
    assert QUOTED not in json.dumps(entry) and "PHANTOM" not in drawn and "levels chosen" in drawn
    assert "no extranodal extension" in drawn and "no lymphovascular invasion" in drawn
    width, height = Image.open(page).size
    assert height / width < 297 / 210


def test_a_neck_with_no_larynx_gets_the_series_that_shows_it(analyze, images, monkeypatch):
    def without_larynx(volume, locator):
        mandible = locate_once(volume, locator).whole["mandible"]
        return Anatomy({"mandible": mandible}, {"larynx": "not found"})

    monkeypatch.setattr("node.analysis.exams.locate", without_larynx)
    # The head's slices are finer, so that its series would otherwise be preferred.
    head = [e for e in scan(phantom().ct) if e.ImagePositionPatient[2] > 5]
    changed(head, StudyInstanceUID=images[0].StudyInstanceUID, SeriesNumber=1, SliceThickness=2)
    changed(images, ImageType=["DERIVED", "SECONDARY", "AXIAL"])
    entry, _, drawn = analyze([*head, *images], UNTREATED)
    assert entry["series_uid"] == images[0].SeriesInstanceUID
    assert "No whole larynx was located" in drawn and "40 mm below the mandible, bone" in drawn
    assert "cT3 cN1 cM0 (AJCC 8)" in drawn and "paraglottic space" in drawn


def test_burned_in_text_leaves_the_key_images_out(analyze, images):
    images[-1].BurnedInAnnotation = "YES"
    entry, _, drawn = analyze(images, UNTREATED)
    assert entry["brief"] and "Key images" not in drawn
    assert "so the CT is not shown" in drawn.replace(" | ", " ")


@pytest.mark.parametrize("case", ["no neck", "no cancer", "nothing in the chart", "no match"])
def test_with_nothing_to_say_it_is_an_empty_list(analyze, images, case):
    resources = {"no neck": UNTREATED, "no match": [ehr.patient("OTHER")]}.get(
        case, [ehr.patient()]
    )
    options = () if case == "no cancer" else ("--site", "larynx")
    entry, printed, _ = analyze(tiny_scan() if case == "no neck" else images, resources, *options)
    assert (entry["brief"], entry["brief_details"]) == ([], None)
    assert "brief (" not in printed.lower()
