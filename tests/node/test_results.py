"""What a radiologist is sent."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from driving import analyze
from pydicom import Dataset
from samples import (
    as_files,
    assert_conforms,
    changed,
    phantom,
    report_items,
    report_text,
    save_dicom,
    save_nifti,
    tiny_scan,
)

from handlers.contract.case import Indication
from handlers.contract.sites import Site
from models.errors import HyoidError
from node.assessment import ModelState
from node.demo.records import fhir_resources
from node.demo.scanner import scan
from node.dicom.reading import parse
from node.fhir.record import NO_SOURCE
from node.pipeline.assess import Assessor
from node.pipeline.loading import ModelSet
from node.registry import SHIPPED_LOCATOR, describe
from node.report.heatmap import VIEW_LEFT, VIEW_SIZE, VIEW_TOP
from node.report.result_set import render_dicom
from node.report.results_json import study_entry


@pytest.fixture(scope="module")
def assess(locator, demo_bundles, demo_handlers):
    staging = describe(demo_bundles["staging"], ModelState.DEMO), demo_handlers["staging"]
    models = ModelSet.of([(SHIPPED_LOCATOR, locator), staging])
    assessor = Assessor(models, lambda _: NO_SOURCE, (Indication(Site.OROPHARYNX, "the test"),))
    return lambda images: assessor.study(images[0].StudyInstanceUID, as_files(images))


def results_of(assessment):
    return [parse(file.content) for file in render_dicom(assessment, None)]


@pytest.mark.parametrize("feet_first", [False, True], ids=["head first", "feet first"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("t_category", ["T1", "T2", "T3"])
def test_the_heatmap_peaks_in_the_lesion_on_the_right_side_of_the_image(
    assess, t_category, side, feet_first
):
    unseen = phantom(600 + 10 * int(t_category[1]) + 2 * len(side) + feet_first, t_category, side)
    lesion, images = unseen.lesion, scan(unseen.ct, feet_first)
    assessment = assess(images)
    ((_, finding),) = assessment.findings
    assert np.linalg.norm(finding.attention.peak - lesion.centre) < lesion.diameter_mm / 2

    # From the returned pixels alone: heat is warm where CT is grey.
    heatmap = results_of(assessment)[2]
    ct = heatmap.pixel_array[
        VIEW_TOP : VIEW_TOP + VIEW_SIZE, VIEW_LEFT : VIEW_LEFT + VIEW_SIZE
    ].astype(int)
    warmth = np.minimum(ct[..., 0], ct[..., 1]) - ct[..., 2]
    row, column = np.unravel_index(warmth.argmax(), warmth.shape)
    assert (column > VIEW_SIZE / 2) == (side == "left")
    source_uid = heatmap.SourceImageSequence[0].ReferencedSOPInstanceUID
    (source,) = (image for image in images if image.SOPInstanceUID == source_uid)
    plane = finding.attention.places[0]
    offset = (np.array([column, row]) / VIEW_SIZE - 0.5) * plane.field_mm
    drawn_at = [*(plane.centre[:2] + offset), source.ImagePositionPatient[2]]
    assert np.linalg.norm(drawn_at - lesion.centre) < lesion.diameter_mm / 2


def test_the_report_is_unverified_coded_and_never_under_a_clinicians_code(assess):
    report, *captures = results_of(assess(scan(phantom().ct)))
    assert report.VerificationFlag == "UNVERIFIED"
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    by_code = {item.ConceptNameCodeSequence[0].CodeValue: item for item in report_items(report)}
    answer = by_code["PRED_T"]
    assert answer.ConceptNameCodeSequence[0].CodingSchemeDesignator == "99HYOID"
    assert answer.ConceptCodeSequence[0].CodeMeaning == "T2"
    assert 34 < by_code["122157"].MeasuredValueSequence[0].NumericValue <= 100
    assert not {"399504009", "385356007", "21905-5"} & set(by_code)
    for result in (report, *captures):
        assert result.SeriesDescription.startswith("AI DEMO")
        assert (result.AccessionNumber, result.SeriesNumber > 9000) == ("DEMO1", True)


def test_an_uncertain_case_reads_as_indeterminate_and_is_coded_as_no_class(assess, tmp_path):
    assessment = assess(scan(phantom().ct))
    answer, *rest = assessment.answers
    unsure = replace(answer, finding=replace(answer.finding, possible=("T2", "T3")))
    assessment = replace(assessment, answers=(unsure, *rest))
    report, *_ = results_of(assessment)
    assert "indeterminate: T2 or T3" in report_text(report)
    by_code = {item.ConceptNameCodeSequence[0].CodeValue: item for item in report_items(report)}
    assert by_code["PRED_T"].ConceptCodeSequence[0].CodeMeaning == "indeterminate"
    assert_conforms(next(save_dicom([report], tmp_path).iterdir()))
    (finding,) = study_entry(assessment)["findings"]
    assert (finding["answer"], finding["indeterminate"]) == ("indeterminate: T2 or T3", True)


def test_no_identifier_is_drawn(assess):
    images = scan(phantom().ct)
    first = assess(images)
    second = assess(changed(images, PatientName="OTHER^NAME", PatientID="2", AccessionNumber="3"))
    object.__setattr__(second, "assessed_at", first.assessed_at)
    for one, other in zip(results_of(first)[1:], results_of(second)[1:], strict=True):
        assert one.PatientID != other.PatientID
        assert one.PixelData == other.PixelData


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Prüfung^Été"),
        ("ISO_IR 144", "Фантом^Шея"),
        (["", "ISO 2022 IR 87"], "Test^Kubi=試験^首"),
    ],
)
def test_awkward_headers_give_valid_results_filed_under_the_same_patient(
    tmp_path, staging_bundle, character_set, name
):
    images = changed(
        scan(phantom().ct),
        SpecificCharacterSet=character_set,
        PatientName=name,
        PatientSex="U",
        PatientBirthDate="00000000",
        StudyTime="12:30:00",
        IssuerOfPatientID="NORTH",
        IssuerOfAccessionNumberSequence=changed([Dataset()], LocalNamespaceEntityID=name[:3]),
    )
    out = tmp_path / "out"
    analyze(save_dicom(images, tmp_path / "in"), out, "--model", staging_bundle, "--site", "Larynx")
    assert len(list(out.glob("*.dcm"))) == len(list(out.glob("*.png"))) + 1 >= 3
    for path in out.glob("*.dcm"):
        result = pydicom.dcmread(path)
        assert (result.PatientName, result.IssuerOfPatientID) == (name, "NORTH")
        assert result.IssuerOfAccessionNumberSequence[0].LocalNamespaceEntityID == name[:3]
        assert (result.StudyInstanceUID, result.StudyTime) == (images[0].StudyInstanceUID, "123000")
        assert_conforms(path)


def test_a_zip_a_folder_and_nifti_agree(tmp_path, staging_bundle):
    folder = save_dicom(scan(phantom().ct, feet_first=True), tmp_path / "in")
    (folder / "notes.txt").write_text("not DICOM")
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, f"export/{path.name}")
    sources = folder, tmp_path / "in.zip", save_nifti(phantom().ct, tmp_path / "in.nii.gz")
    options = "--model", staging_bundle, "--site", "larynx"
    first, *others = (analyze(source, tmp_path / "out", *options)[0] for source in sources)
    for other in others:
        centres = (each["anatomy"]["larynx"]["centre_lps_mm"] for each in (first, other))
        assert np.allclose(*centres, atol=0.5)
        expected = pytest.approx(first["findings"][0]["probabilities"], abs=0.02)
        assert other["findings"][0]["probabilities"] == expected
    left = {path.name for path in (tmp_path / "out").iterdir()}
    assert left == {"results.json", *others[-1]["files"]}
    assert not any(name.endswith(".dcm") for name in left)


def test_a_saved_bundle_indicates_and_without_one_there_is_no_stage(tmp_path, staging_bundle):
    folder = save_dicom(scan(phantom().ct), tmp_path / "in")
    (study,) = analyze(folder, tmp_path / "out", "--model", staging_bundle)
    assert study["findings"] == []
    assert "no head-and-neck cancer" in study["not_assessed"][0]["reason"]

    entries = [{"resource": each} for each in fhir_resources("T2", 0)]
    saved = tmp_path / "record.json"
    saved.write_text(json.dumps({"resourceType": "Bundle", "entry": entries}))
    (study,) = analyze(folder, tmp_path / "out", "--model", staging_bundle, "--fhir-bundle", saved)
    assert (study["record"]["status"], study["record"]["documented"]) == ("matched", {"t": "T2"})
    assert study["findings"][0]["model_state"] == "shadow"


def test_a_study_with_no_usable_series_says_why(tmp_path):
    (study,) = analyze(save_dicom(tiny_scan(3), tmp_path / "in"), tmp_path / "out")
    assert "series 2: 3 slices" in study["reason"]
    assert study["files"] == []


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.zip", "holds no DICOM study"), ("a.nii.gz", "cannot be read as NIfTI")],
)
def test_bad_input_is_named(tmp_path, name, message):
    (tmp_path / name).write_text("something else")
    with pytest.raises(HyoidError, match=message):
        analyze(tmp_path / name, tmp_path / "out")
