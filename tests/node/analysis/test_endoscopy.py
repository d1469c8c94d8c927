"""Endoscopic images, by C-STORE and as files."""

import needs
import numpy as np
import pytest
from driving import analyze, gives
from PIL import Image
from pydicom import Dataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit, SecondaryCaptureImageStorage, VideoEndoscopicImageStorage
from samples import assert_conforms, changed, phantom, report_items, report_text, save_dicom
from stepped_node import SteppedNode

from handlers.kinds.classifier.handler import UNFAMILIAR
from handlers.questions.endoscopy import CARCINOMA
from models.errors import HyoidError
from node.demo.nose import make_frame
from node.demo.scanner import photograph, scan
from node.imaging.endoscopy import is_nasal
from node.registry.installed import open_bundle
from node.report.header import new_uid

FRAME = make_frame(800, CARCINOMA)


@pytest.fixture
def nose_node(tmp_path, nose_bundle):
    route = '[[indications]]\ncalled_ae_title = "HYOID_NOSE"\nnasal_endoscopy = true'
    with SteppedNode(tmp_path, route) as node:
        node.registry.install(open_bundle(nose_bundle))
        node.approve("nose")
        node.start_archives()
        yield node


def as_jpeg(image, tmp_path):
    Image.fromarray(image.pixel_array).save(tmp_path / "frame.jpg", quality=95)
    image.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
    image.PhotometricInterpretation = "YBR_FULL_422"
    image.PixelData = encapsulate([(tmp_path / "frame.jpg").read_bytes()])
    image["PixelData"].VR, image["PixelData"].is_undefined_length = "OB", True
    return image


def test_a_nasal_endoscopy_is_answered_in_its_own_study(nose_node, tmp_path):
    clear, suspect = photograph([make_frame(801, "allergic rhinitis"), FRAME])
    images = [clear, *changed([as_jpeg(suspect, tmp_path)], SeriesInstanceUID=new_uid())]
    assert nose_node.process(images)["state"] == "delivered"
    report, summary, heatmap, *_ = results = nose_node.received("clinical")
    assert {each.StudyInstanceUID for each in results} == {clear.StudyInstanceUID}
    by_code = {item.ConceptNameCodeSequence[0].CodeValue: item for item in report_items(report)}
    assert by_code["PRED_ENDOSCOPY"].ConceptCodeSequence[0].CodeMeaning == CARCINOMA
    assert (
        "Does not exclude carcinoma" in report_text(report) and "larynx" not in str(report).lower()
    )
    assert heatmap.SourceImageSequence[0].ReferencedSOPInstanceUID == suspect.SOPInstanceUID
    assert heatmap.ReferencedSeriesSequence[0].SeriesInstanceUID == suspect.SeriesInstanceUID
    assert len(summary.ReferencedSeriesSequence) == 2
    for path in save_dicom(results, tmp_path / "results").iterdir():
        assert_conforms(path)


def test_a_clinical_archive_hears_only_of_endoscopy_that_is_stated_to_be_nasal(nose_node):
    images = changed(photograph([FRAME]), BodyPartExamined="")
    assert gives(nose_node.process(images), "not_stated_nasal")
    assert "Assumes nasal endoscopy" in report_text(*nose_node.reports("research"))
    assert nose_node.received("clinical") == []
    nose_node.process(images, "HYOID_NOSE")
    assert "Assumes nasal endoscopy" not in report_text(*nose_node.reports("clinical"))


@pytest.mark.parametrize(
    ("change", "code", "detail"),
    [
        ({"BodyPartExamined": "COLON"}, "not_nasal", "not of the nose"),
        (
            {"SOPClassUID": VideoEndoscopicImageStorage, "NumberOfFrames": 50},
            "no_usable_series",
            "video is not read",
        ),
    ],
)
def test_other_endoscopy_is_skipped_even_at_the_nasal_title(nose_node, change, code, detail):
    status = nose_node.process(changed(photograph([FRAME]), **change), "HYOID_NOSE")
    assert status["state"] == "skipped" and gives(status, code, detail=detail)
    assert nose_node.received("research") == []


def test_an_endoscopy_model_says_nothing_of_a_ct(nose_node):
    nose_node.process(scan(phantom().ct), "HYOID_OROPHARYNX")
    assert nose_node.received("clinical") == []
    assert "endoscopy" not in str(*nose_node.reports("research")).lower()


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, None),
        ({"BodyPartExamined": "NOSE", "StudyDescription": "Laryngoscopy"}, True),
        ({"BodyPartExamined": "LARYNX", "StudyDescription": "Nasal endoscopy"}, False),
        ({"BodyPartExamined": "HEAD", "StudyDescription": "Flexible nasendoscopy"}, True),
        ({"StudyDescription": "Screening colonoscopy"}, False),
        ({"StudyDescription": "Transnasal gastroscopy"}, False),
        ({"StudyDescription": "Nasolaryngoscopy"}, None),
        ({"AnatomicRegionSequence": changed([Dataset()], CodeMeaning="Nasopharynx")}, True),
    ],
)
def test_what_the_header_says_was_examined(attributes, expected):
    assert is_nasal(*changed([Dataset()], **attributes)) is expected


def test_jpeg_png_and_dicom_agree(nose_bundle, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    Image.fromarray(FRAME).convert("RGBA").save(folder / "a.PNG")
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.rot90(FRAME)).save(folder / "b.jpeg", quality=98, exif=turned)
    png, jpeg = analyze(folder, tmp_path / "out", "--model", nose_bundle)
    assert png["photo"].endswith("a.PNG") and not set(png["files"]) & set(jpeg["files"])
    capture = changed(photograph([FRAME]), SOPClassUID=SecondaryCaptureImageStorage)
    (dicom,) = analyze(
        save_dicom(capture, tmp_path / "in"), tmp_path / "out", "--model", nose_bundle
    )
    expected = png["findings"][0]["probabilities"]
    assert dicom["findings"][0]["probabilities"] == expected
    assert jpeg["findings"][0]["probabilities"] == pytest.approx(expected, abs=0.03)
    assert analyze(folder / "b.jpeg", tmp_path / "out")[0]["not_assessed"] == [
        {"handler": "endoscopy", "reason": "no model"}
    ]


def test_a_model_of_phantoms_abstains_on_nearly_every_real_nose(nose_bundle, tmp_path):
    studies = analyze(needs.data("endoscopy"), tmp_path, "--model", nose_bundle)
    reasons = [each["reason"] for study in studies for each in study["not_assessed"]]
    assert len(studies) == 79
    assert reasons.count(UNFAMILIAR) >= 0.9 * 79


def test_one_broken_photograph_does_not_stop_a_folder(nose_bundle, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    (folder / "a.jpg").write_text("not a picture")
    Image.fromarray(FRAME).save(folder / "b.png")
    broken, whole = analyze(folder, tmp_path / "out", "--model", nose_bundle)
    assert broken["state"] == "skipped" and "cannot be read" in broken["reason"]
    assert whole["findings"][0]["label"] == CARCINOMA


def test_a_photograph_past_the_limit_is_refused(nose_bundle, tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "vast.png")
    with pytest.raises(HyoidError, match="over 64 megapixels"):
        analyze(tmp_path / "vast.png", tmp_path / "out", "--model", nose_bundle)


def test_a_photograph_that_declares_text_is_in_no_picture(nose_bundle, tmp_path):
    def mucosa_in_each_picture(burned_in):
        images = changed(photograph([FRAME]), BurnedInAnnotation=burned_in)
        out = tmp_path / f"out-{burned_in}"
        analyze(save_dicom(images, tmp_path / burned_in), out, "--model", nose_bundle)
        pictures = (np.asarray(Image.open(path), int) for path in out.glob("*.png"))
        return [bool((rgb[..., 0] > 1.5 * rgb[..., 1] + 9).mean() > 0.001) for rgb in pictures]

    assert mucosa_in_each_picture("NO") == [True, True]
    assert mucosa_in_each_picture("YES") == [False]
