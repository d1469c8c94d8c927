"""What Hyoid sends besides results: withdrawals, and the trial of a destination."""

import subprocess
import sys

import needs
import pytest
from pydicom import Dataset
from pydicom.uid import (
    BasicTextSRStorage,
    ExplicitVRLittleEndian,
    SecondaryCaptureImageStorage,
    SegmentationStorage,
)
from samples import assert_conforms, changed, report_items, report_text, save_dicom, tiny_scan

from node.imaging.parsing import encode, parse
from node.imaging.reading import is_own_result
from node.report.header import new_uid
from node.report.sample_results import PATIENT_ID, PATIENT_NAME, sample_results
from node.report.withdrawal import rejection_note, withdrawn_page

CAUSE = "The model that made them was retired."
KINDS = {"SR": BasicTextSRStorage, "OT": SecondaryCaptureImageStorage, "SEG": SegmentationStorage}


def sent(modality, series_number, time="091500", series_uid=None):
    (header,) = changed(
        [Dataset()],
        SOPClassUID=KINDS[modality],
        SOPInstanceUID=new_uid(),
        SeriesInstanceUID=series_uid or new_uid(),
        SeriesNumber=series_number,
        Modality=modality,
        ContentDate="20240229",
        ContentTime=time,
    )
    return header


@pytest.fixture
def withdrawn():
    heatmaps = [sent("OT", 9002, series_uid="1.2.3") for _ in range(2)]
    return [sent("SR", 9100), sent("OT", 9001), *heatmaps, sent("SEG", 9200)]


def test_a_rejection_note_lists_each_withdrawn_instance_once_and_no_other(withdrawn, tmp_path):
    (source,) = tiny_scan(1)
    note = parse(encode(rejection_note(source, [*withdrawn, withdrawn[0]])))
    (title,) = note.ConceptNameCodeSequence
    assert (title.CodeValue, title.CodingSchemeDesignator) == ("113037", "DCM")
    listed = [
        (item.ValueType, item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID)
        for item in report_items(note)
        if "ReferencedSOPSequence" in item
    ]
    kinds = ["COMPOSITE", *["IMAGE"] * 4]
    assert listed == [(k, each.SOPInstanceUID) for k, each in zip(kinds, withdrawn, strict=True)]
    (study,) = note.CurrentRequestedProcedureEvidenceSequence
    assert study.StudyInstanceUID == source.StudyInstanceUID
    assert sorted(
        (series.SeriesInstanceUID, each.ReferencedSOPClassUID, each.ReferencedSOPInstanceUID)
        for series in study.ReferencedSeriesSequence
        for each in series.ReferencedSOPSequence
    ) == sorted((w.SeriesInstanceUID, w.SOPClassUID, w.SOPInstanceUID) for w in withdrawn)
    (path,) = save_dicom([note], tmp_path).iterdir()
    dumped = subprocess.run([needs.program("dsrdump"), path], capture_output=True)
    assert dumped.returncode == 0 and b"E:" not in dumped.stderr, dumped.stderr


@pytest.mark.filterwarnings("ignore")
def test_a_withdrawal_is_valid_and_filed_with_the_study(withdrawn, tmp_path):
    awkward = {"PatientSex": "U", "PatientBirthDate": "00000000", "IssuerOfPatientID": "NORTH"}
    (image,) = tiny_scan(1, SpecificCharacterSet="ISO_IR 144", PatientName="Фантом^Шея", **awkward)
    source = parse(encode(image))
    made = withdrawn_page(source, withdrawn, CAUSE), rejection_note(source, withdrawn)
    page, note = results = [parse(encode(each)) for each in made]
    assert (page.SeriesNumber, note.SeriesNumber) == (9000, 9199)
    for result in results:
        assert result.SeriesDescription.startswith("AI WITHDRAWN") and is_own_result(result)
        assert result.file_meta.TransferSyntaxUID == ExplicitVRLittleEndian
        for keyword in ("PatientName", "PatientID", "IssuerOfPatientID", "StudyInstanceUID"):
            assert result[keyword].value == source[keyword].value
    for path in save_dicom(results, tmp_path).iterdir():
        assert_conforms(path)


def test_the_page_names_each_time_with_its_series_and_no_patient(withdrawn):
    withdrawn += [sent("SR", 9101, time="235959.5"), sent("OT", None, time="")]
    one, other = (
        withdrawn_page(tiny_scan(1, PatientID=name, PatientName=name)[0], withdrawn, CAUSE)
        for name in ("ONE", "OTHER")
    )
    assert one.PixelData == other.PixelData
    assert one.ImageComments.splitlines()[2:9] == [
        *("2024-02-29 09:15:00", "Series 9001, 9002, 9100, 9200"),
        *("2024-02-29 23:59:59", "Series 9101"),
        *("Time unknown", "Series unknown"),
        CAUSE,
    ]


def test_a_long_list_makes_a_taller_page_and_is_not_cut_off():
    many = [sent("SR", 9100, time=f"09{minute}00") for minute in range(10, 20)]
    page = withdrawn_page(tiny_scan(1)[0], many, CAUSE)
    assert page.Rows > 2 * page.Columns
    assert page.pixel_array[-120:].any() and not page.pixel_array[-60:].any()


def test_nothing_cannot_be_withdrawn():
    (source,) = tiny_scan(1)
    with pytest.raises(ValueError, match="nothing"):
        withdrawn_page(source, [], CAUSE)
    with pytest.raises(ValueError, match="At least one"):
        rejection_note(source, [])


def test_a_trial_is_a_new_valid_study_of_the_test_patient(tmp_path):
    results = [parse(encode(each)) for each in sample_results(with_segmentation=True)]
    plain = sample_results(with_segmentation=False)
    assert [each.Modality for each in results] == ["SR", "OT", "SEG"]
    assert [each.Modality for each in plain] == ["SR", "OT"]
    assert len({each.StudyInstanceUID for each in results}) == 1
    assert plain[0].StudyInstanceUID != results[0].StudyInstanceUID
    for result in results:
        assert (result.PatientID, result.PatientName) == (PATIENT_ID, PATIENT_NAME)
        assert result.SeriesDescription.startswith("AI TEST") and is_own_result(result)
    assert report_text(results[0]).count("TEST: not a patient") == 2
    for path in save_dicom(results, tmp_path).iterdir():
        assert_conforms(path)


def test_none_of_them_imports_torch():
    modules = "node.dicom.sr_classes, node.report.sample_results, node.report.withdrawal"
    program = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
