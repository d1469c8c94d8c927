"""What a radiologist is sent."""

import copy
import json
import subprocess
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import needs
import numpy as np
import pydicom
import pytest
from driving import analyze
from pydicom import Dataset
from pydicom.uid import BasicTextSRStorage, EnhancedSRStorage, ImplicitVRLittleEndian
from samples import (
    as_files,
    assert_conforms,
    changed,
    changed_finding,
    phantom,
    report_items,
    report_text,
    save_dicom,
    save_nifti,
    tiny_scan,
    with_finding,
)

from handlers.clinical.sites import Site
from handlers.contract.case import Indication
from handlers.contract.prognosis import Chance, Prognosis
from handlers.questions.staging import T_CATEGORY
from models.errors import HyoidError
from node.analysis.assessor import Assessor
from node.analysis.loading import ModelSet
from node.analysis.result import SurvivalResult
from node.demo.records import fhir_resources
from node.demo.scanner import scan
from node.dicom.sr_classes import SR_CLASSES, as_class
from node.fhir.chart import NO_SOURCE
from node.imaging.parsing import encode, parse
from node.registry.installed import SHIPPED_LOCATOR, describe
from node.registry.model_info import ModelInfo, ModelState
from node.report.heatmap import VIEW_LEFT, VIEW_SIZE, VIEW_TOP
from node.report.renderers import Wanted
from node.report.result_set import content_of, render_dicom, render_prognosis
from node.report.results_json import study_entry
from node.report.structured_report import structured_report
from node.report.wording import Predecessor

PROGNOSIS = Prognosis(
    site=Site.OROPHARYNX,
    clock_start="the start of treatment",
    survival={5: Chance(0.615, 0.55, 0.68)},
    probabilities={"under 5 years": 0.385, "5 years or more": 0.615},
    inputs=("age 60",),
    missing=(),
    conversions=(),
    drivers=(),
    assumptions=(),
    performance="Made up for this test.",
)


@pytest.fixture(scope="module")
def assess(locator, demo_bundles, demo_handlers):
    staging = describe(demo_bundles["staging"], ModelState.DEMO), demo_handlers["staging"]
    models = ModelSet.of([(SHIPPED_LOCATOR, locator), staging])
    assessor = Assessor(models, lambda _: NO_SOURCE, (Indication(Site.OROPHARYNX, "the test"),))
    return lambda images: assessor.study(images[0].StudyInstanceUID, as_files(images))


@pytest.fixture(scope="module")
def assessed(assess):
    return assess(scan(phantom().ct))


def results_of(assessment, with_segmentation=False):
    wanted = Wanted(rough_anatomy=with_segmentation)
    return [parse(file.content) for file in render_dicom(assessment, None, wanted)]


def survival_report_of(assessment, prognosis=PROGNOSIS):
    survival_result = SurvivalResult(
        ModelInfo("years", "survival", "ab" * 32, ModelState.SHADOW), prognosis
    )
    return parse(
        render_prognosis(replace(assessment, survival_results=(survival_result,)), None)[0].content
    )


def one_of_each_kind(assessment, header):
    """The report, summary, segmentation and survival report, had the images had this header."""
    assessment = with_finding(assessment, attention=None, remarks=("Taken as ≥ 4 cm…",))
    assessment = replace(assessment, exam=replace(assessment.exam, header=header))
    return [*results_of(assessment, with_segmentation=True), survival_report_of(assessment)]


def by_code(root):
    return {item.ConceptNameCodeSequence[0].CodeValue: item for item in report_items(root)}


def assert_all_conform(results, folder):
    for path in save_dicom(results, folder).iterdir():
        assert_conforms(path)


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
    assert np.linalg.norm(finding.value.attention.peak - lesion.centre) < lesion.diameter_mm / 2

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
    plane = finding.value.attention.places[0]
    offset = (np.array([column, row]) / VIEW_SIZE - 0.5) * plane.field_mm
    drawn_at = [*(plane.centre[:2] + offset), source.ImagePositionPatient[2]]
    assert np.linalg.norm(drawn_at - lesion.centre) < lesion.diameter_mm / 2


def test_the_report_is_unverified_coded_and_never_under_a_clinicians_code(assessed):
    report, *captures = results_of(assessed)
    assert report.VerificationFlag == "UNVERIFIED"
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    items = by_code(report)
    answer = items["PRED_T"]
    assert answer.ConceptNameCodeSequence[0].CodingSchemeDesignator == "99HYOID"
    assert answer.ConceptCodeSequence[0].CodeMeaning == "T2"
    assert 34 < items["122157"].MeasuredValueSequence[0].NumericValue <= 100
    assert not {"399504009", "385356007", "21905-5"} & set(items)
    for result in (report, *captures):
        assert result.SeriesDescription.startswith("AI DEMO")
        assert (result.AccessionNumber, result.SeriesNumber > 9000) == ("DEMO1", True)


def test_an_uncertain_case_reads_as_indeterminate_and_is_coded_as_no_class(assessed, tmp_path):
    assessment = with_finding(assessed, possible=("T2", "T3"))
    report, *_ = results_of(assessment)
    assert "indeterminate: T2 or T3" in report_text(report)
    items = by_code(report)
    assert items["PRED_T"].ConceptCodeSequence[0].CodeMeaning == "indeterminate"
    assert_all_conform([report], tmp_path)
    (finding,) = study_entry(assessment).as_json()["findings"]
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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("character_set", "name", "as_sent"),
    [
        ("ISO IR 192", "Prüfung^Été", "Prüfung^Été".encode()),
        ("iso_ir192", "Prüfung^Été", "Prüfung^Été".encode()),
        ("ISO_IR144", "Фантом^Шея", "Фантом^Шея".encode("iso8859_5")),
        ("ISO_IR 203", "Œil^Šea", "Œil^Šea".encode("iso8859_15")),
        ("GB18030", "Test^Jing=测试^颈", "Test^Jing=测试^颈".encode("gb18030")),
        (
            "\\ISO 2022 IR 149",
            "Test^Mok=시험^목",
            b"Test^Mok=" + b"^".join(b"\x1b$)C" + part.encode("euc_kr") for part in ("시험", "목")),
        ),
        ("", "Prüfung^Été", "Prüfung^Été".encode("latin_1")),
    ],
    ids=[
        "misspelt UTF-8",
        "worse",
        "misspelt Cyrillic",
        "Latin-9",
        "Chinese",
        "Korean",
        "undeclared Latin-1",
    ],
)
def test_names_and_our_own_characters_survive(assessed, tmp_path, character_set, name, as_sent):
    # Put in as bytes, so that pydicom has no chance to mend them first.
    declared, room = "ISO 2022 IR 100", "Q" * 40
    image = copy.deepcopy(assessed.header)
    image.SpecificCharacterSet, image.PatientName = declared, room
    content = encode(image).replace(room.encode(), as_sent.ljust(len(room)))
    content = content.replace(f"{declared} ".encode(), character_set.encode().ljust(16))
    results = one_of_each_kind(assessed, parse(content))
    assert [each.Modality for each in results] == ["SR", "OT", "SEG", "SR"]
    for result in results:
        assert (result.SpecificCharacterSet, result.PatientName) == ("ISO_IR 192", name)
    assert "≥ 4 cm…" in report_text(results[0])
    assert_all_conform(results, tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "values",
    [{}, {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyTime": "25:61:00"}],
    ids=["absent", "not valid"],
)
def test_what_a_source_lacks_is_written_empty(assessed, tmp_path, values):
    lacking = (
        *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime"),
        *("StudyID", "AccessionNumber", "ReferringPhysicianName"),
    )
    header = copy.deepcopy(assessed.header)
    for keyword in lacking:
        header.pop(keyword, None)
    results = one_of_each_kind(assessed, *changed([header], **values))
    assert len(results) == 4
    for result in results:
        assert all(result[keyword].is_empty for keyword in lacking)
        assert result.StudyInstanceUID == header.StudyInstanceUID
    assert_all_conform(results, tmp_path)


def test_numpy_numbers_are_written_as_any_others(assessed):
    plain = with_finding(assessed, probabilities={"T1": 0.125, "T2": 0.75, "T3": 0.125})
    ((_, finding),) = plain.findings
    narrow = with_finding(
        plain,
        probabilities={label: np.float32(p) for label, p in finding.value.probabilities.items()},
    )
    assert content_of(narrow) == content_of(plain)
    assert by_code(results_of(narrow)[0])["122157"].MeasuredValueSequence[0].NumericValue == 75
    survival = {5: Chance(*np.float32([0.615, 0.55, 0.68]))}
    assert "61.5 %" in report_text(
        as_class(
            survival_report_of(assessed, replace(PROGNOSIS, survival=survival)), BasicTextSRStorage
        )
    )


@pytest.mark.parametrize("broken", [float("nan"), float("inf")])
def test_a_probability_that_is_no_number_gives_no_finding(assessed, locator, broken):
    ((model, finding),) = assessed.findings
    finding = changed_finding(finding, probabilities={"T1": broken, "T2": 0.75, "T3": 0.125})
    estimate = replace(PROGNOSIS, survival={5: Chance(0.6, broken, 0.7)})
    staging = SimpleNamespace(target=T_CATEGORY, assess=lambda _: finding)
    survival = SimpleNamespace(assess=lambda *_: estimate)
    models = ModelSet(SHIPPED_LOCATOR, locator, [(model, staging)], [(model, survival)])
    assessment = Assessor(models, lambda _: NO_SOURCE, ()).unidentified(assessed.exam)
    entry = study_entry(assessment).as_json()
    assert entry["findings"] == []
    reasons = {each["handler"]: each["reason"] for each in entry["not_assessed"]}
    assert reasons["staging"] == reasons["survival"] == "the model gave no valid probability"


def test_each_finding_is_in_a_group_that_names_its_algorithm(assessed):
    report, *captures = results_of(assessed)
    assert report.ConceptNameCodeSequence[0].CodeValue == "126001"
    containers = [item for item in report_items(report) if item.ValueType == "CONTAINER"]
    assert {each.ContinuityOfContent for each in (report, *containers)} == {"SEPARATE"}
    root = by_code(report)
    assert "PRED_T" not in by_code(root["C0034375"])
    groups = root["126010"].ContentSequence
    staging, larynx = by_code(groups[0]), by_code(groups[-2])
    models = [(model.name, model.version) for model in assessed.models]
    assert [(g["111001"].TextValue, g["111003"].TextValue) for g in (staging, larynx)] == models
    observations = [each.ObservationUID for each in (*groups, staging["PRED_T"])]
    assert len(set(observations)) == len(groups) + 1
    for result in (report, *captures):
        equipment = result.ContributingEquipmentSequence
        assert [(each.ManufacturerModelName, each.SoftwareVersions) for each in equipment] == models
    for capture in captures:
        assert (capture.PhotometricInterpretation, capture.PlanarConfiguration) == ("RGB", 0)


def test_implicit_vr_loses_nothing(assessed, tmp_path):
    def values(dataset):
        return [(each.tag, each.value) for each in dataset.iterall() if each.VR != "SQ"]

    for result in one_of_each_kind(assessed, assessed.header):
        expected = values(result)
        result.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
        implicit = parse(encode(result))
        assert implicit.original_encoding == (True, True)
        assert values(implicit) == expected
        assert_all_conform([implicit], tmp_path / result.SOPInstanceUID)


@pytest.fixture(scope="module", params=["findings", "survival"])
def stored_report(request, assessed):
    if request.param == "survival":
        return encode(survival_report_of(assessed))
    earlier = Predecessor("1.2.3", "1.2.4", "1.2.5", 0.0, misfiled=False)
    return encode(structured_report(with_finding(assessed, remarks=("≥ 4 cm",)), earlier))


def as_read(report):
    """Each item's heading, and its value in words."""
    for item in report_items(report):
        value = item.get("TextValue") or item.get("UID")
        for code in item.get("ConceptCodeSequence", []):
            value = code.CodeValue, code.CodeMeaning
        for number in item.get("MeasuredValueSequence", []):
            unit = number.MeasurementUnitsCodeSequence[0].CodeValue
            value = f"{float(number.NumericValue):g} {unit}"
        yield item.ConceptNameCodeSequence[0].CodeMeaning, value, item.get("ObservationUID")


@pytest.mark.parametrize("sop_class", SR_CLASSES[1:], ids=lambda uid: uid.keyword)
def test_an_older_class_of_report_is_valid_and_says_the_same(stored_report, sop_class, tmp_path):
    original = parse(stored_report)
    lowered = parse(encode(as_class(original, sop_class)))
    assert encode(original) == stored_report
    assert lowered.SOPClassUID == lowered.file_meta.MediaStorageSOPClassUID == sop_class
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "PatientID"):
        assert lowered[keyword] == original[keyword]
    assert list(as_read(lowered)) == list(as_read(original))
    claims_a_template = any(each.keyword == "TemplateIdentifier" for each in lowered.iterall())
    assert claims_a_template == (sop_class != BasicTextSRStorage)

    assert_all_conform([lowered], tmp_path)
    for program in ("dsrdump", "dsr2html"):
        run = subprocess.run([needs.program(program), *tmp_path.iterdir()], capture_output=True)
        assert run.returncode == 0 and b"E:" not in run.stderr, run.stderr


def test_a_report_lowered_in_steps_is_the_same_bytes_and_is_never_raised(stored_report):
    stepped = stored_report
    for sop_class in SR_CLASSES:
        stepped = encode(as_class(parse(stepped), sop_class))
    assert stepped == encode(as_class(parse(stored_report), BasicTextSRStorage))
    with pytest.raises(ValueError, match="cannot be lowered"):
        as_class(parse(stepped), EnhancedSRStorage)


def test_a_predecessor_is_named_in_the_class_in_which_it_was_stored(assessed):
    earlier = Predecessor(assessed.study_uid, "1.2.4", "1.2.5", 0.0, False, BasicTextSRStorage)
    (study,) = structured_report(assessed, earlier).PredecessorDocumentsSequence
    (reference,) = study.ReferencedSeriesSequence[0].ReferencedSOPSequence
    assert reference.ReferencedSOPClassUID == BasicTextSRStorage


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
    (study,) = analyze(folder, tmp_path / "out", "--model", staging_bundle, "--segmentation")
    assert pydicom.dcmread(tmp_path / "out" / study["files"][-1]).Modality == "SEG"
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
