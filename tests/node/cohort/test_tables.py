from datetime import date

import openpyxl
import pytest

from handlers.catalogue import TASKS
from models.errors import HyoidError
from node.cohort.classifier_table import Demands, read_cohort

CLEAN = """patient_id,path,label,age,sex,notes
7,a/1.nii,T1,61.5,female,"Hoarse, 3 weeks"
8,a/2.nii,T4,,,
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a").mkdir()
    for name in "12345":
        (tmp_path / f"a/{name}.nii").touch()
    return tmp_path


def read(folder, text=None, name="cohort.csv", task="staging"):
    if text is not None:
        (folder / name).write_bytes(text.encode())
    patients = read_cohort(folder / name, TASKS[task], Demands()).entries
    return [(each.patient_id, each.path, each.label, each.record) for each in patients]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Cohort 2026\n\nPatient ID;Path;LABEL;Age;Sex;Notes\n;;;;;\n"
        "7;a\\1.nii;cT1;61,5;F;Hoarse, 3 weeks\n8; a/2.nii ;t4A;NA;unknown\n\n",
        "label\tpatient_id\tpath\tage\tsex\tnotes\t\n"
        "T1\t7\ta/1.nii\t61.5\tFemale\tHoarse, 3 weeks\t\n"
        "T4\t8\ta/2.nii\n",
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(folder, saved):
    assert read(folder, saved) == read(folder, CLEAN)


def test_a_workbook_reads_as_the_clean_table(folder):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About this cohort"])
    sheet = workbook.create_sheet()
    sheet.append(["patient_id", "path", "label", "age", "sex", "notes"])
    sheet.append([7, "a/1.nii", "T1", 61.5, "female", "Hoarse, 3 weeks"])
    sheet.append([8, "a/2.nii", "T4"])
    workbook.save(folder / "cohort.xlsx")
    assert read(folder, name="cohort.xlsx") == read(folder, CLEAN)


def test_labels_that_differ_only_in_case_are_one_class(folder):
    patients = read(folder, "patient_id,path,label\n1,a/1.nii,LEFT\n2,a/2.nii,Left\n3,a/3.nii,Left")
    assert {label for _, _, label, _ in patients} == {"Left"}


def test_every_bad_row_is_named_with_its_cause(folder):
    with pytest.raises(HyoidError) as raised:
        read(
            folder,
            CLEAN + "007,a/3.nii,T2\n9,a/9.nii,T2\n10,a/4.nii,T9\n11,a/5.nii,T2,old\n12,a/1.nii,T2",
        )
    lines = str(raised.value).splitlines()[1:]
    causes = [
        "same patient as row 2, with another label",
        "does not exist",
        "not a T category",
        "'old'",
        "same scan as row 2",
    ]
    for number, (line, cause) in enumerate(zip(lines, causes, strict=True), 4):
        assert line.startswith(f"  row {number}: ")
        assert cause in line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient_id,path\n1,a/1.nii", "lacks the column label"),
        ("a,b\n1,2", "no header row"),
        (CLEAN.replace('"', ""), "row 2 has more cells"),
        (CLEAN.replace('weeks"', "weeks"), "quote"),
    ],
)
def test_a_table_that_cannot_be_understood_is_refused(folder, text, message):
    with pytest.raises(HyoidError, match=message):
        read(folder, text)


def test_the_answer_is_masked_from_the_notes_and_only_staging_reads_them(folder):
    table = "patient_id,path,label,notes\n1,a/1.nii,{},Hoarse; cT3N0"
    assert read(folder, table.format("T3"))[0][3].notes == "Hoarse;"
    assert read(folder, table.format("yes"), task="cartilage")[0][3].notes == ""


def test_all_of_a_rows_faults_are_named_at_once(folder):
    with pytest.raises(HyoidError, match=r"row 4: path.*; label.*; age.*; sex"):
        read(folder, CLEAN + "9,nowhere,T7,old,x")


@pytest.mark.parametrize(
    ("task", "written", "classes"),
    [
        ("cartilage", ["Yes", "0.0", "NO INVASION"], ["invasion", "no invasion", "no invasion"]),
        (
            "resectability",
            ["Borderline Resectable", "up-front"],
            ["borderline", "resectable upfront"],
        ),
        (
            "endoscopy",
            ["NPC", "Deviated_Nasal_Septum"],
            ["nasopharyngeal carcinoma", "deviated septum"],
        ),
    ],
)
def test_labels_as_clinicians_write_them(folder, task, written, classes):
    rows = [f"{n},a/{n}.nii,{label}" for n, label in enumerate(written, 1)]
    found = read(folder, "\n".join(["patient_id,path,label", *rows]), task=task)
    assert [label for _, _, label, _ in found] == classes
    with pytest.raises(HyoidError, match=f"row 2: label 'maybe' .*{classes[0]}"):
        read(folder, "patient_id,path,label\n1,a/1.nii,maybe", task=task)


def dates(folder, *written):
    rows = [f"{n};a/{n}.nii;T1;{day}" for n, day in enumerate(written, 1)]
    (folder / "c.csv").write_text("\n".join(["patient_id;path;label;study_date", *rows]))
    cohort = read_cohort(folder / "c.csv", TASKS["staging"], Demands(columns=["study_date"]))
    return [entry.study_date for entry in cohort.entries]


@pytest.mark.parametrize(
    "written",
    [
        ("2024-03-04", "2024/03/28 00:00:00"),
        ("04.03.2024", "28.03.2024"),
        ("3/4/24", "3/28/24"),
        ("20240304", "28 Mar 2024"),
    ],
)
def test_dates_however_they_are_spelt(folder, written):
    assert dates(folder, *written) == [date(2024, 3, 4), date(2024, 3, 28)]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("03/04/2024", "day first or month first"),
        ("March 2024", "not a whole date"),
        ("45355", "not a whole"),
    ],
)
def test_a_date_that_is_in_doubt_is_refused_only_where_it_is_used(folder, written, message):
    with pytest.raises(HyoidError, match=f"row 2: .*{message}"):
        dates(folder, written)
    assert read(folder, name="c.csv")
