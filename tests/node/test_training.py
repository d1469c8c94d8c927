import openpyxl
import pytest
from driving import analyze, hyoid

from models.errors import HyoidError
from node.training.staging_cohort import read_staging_cohort

CLEAN = """patient_id,path,label,age,sex,notes
7,a/1.nii,T1,61.5,female,"Hoarse, 3 weeks"
8,a/2.nii,T4,,,
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a").mkdir()
    for name in "123":
        (tmp_path / f"a/{name}.nii").touch()
    return tmp_path


def read(folder, text=None, name="cohort.csv"):
    if text is not None:
        (folder / name).write_bytes(text.encode())
    patients = read_staging_cohort(folder / name, None).patients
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
            CLEAN + "7,a/3.nii,T2\n9,a/9.nii,T2\n10,a/3.nii,T9\n11,a/3.nii,T2,old\n12,a/1.nii,T2",
        )
    lines = str(raised.value).splitlines()[1:]
    causes = [
        "same patient as row 2",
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


def test_a_model_trained_on_notes_is_encrypted_with_the_nodes_key(phantom_cohort, tmp_path):
    header, *rows = phantom_cohort.read_text().splitlines()
    table = phantom_cohort.with_name("with-notes.csv")
    table.write_text("\n".join([f"{header},notes", *(f"{row},odynophagia" for row in rows)]))
    train = "train", "staging", "--cohort", table, "--out", tmp_path / "model", "--epochs", 1
    with pytest.raises(HyoidError, match="Give --config"):
        hyoid(*train)

    for site in ("ours", "theirs"):
        hyoid("init", tmp_path / site)
    printed = hyoid(*train, "--config", tmp_path / "ours/hyoid.toml").stdout
    assert "| images and record |" in printed
    assert "does not show that the model does better" in printed
    assert not any(b"odynophagia" in path.read_bytes() for path in (tmp_path / "model").iterdir())

    run = phantom_cohort.with_name("0.nii"), tmp_path / "out", "--model", tmp_path / "model"
    with pytest.raises(HyoidError, match="is encrypted"):
        analyze(*run)
    with pytest.raises(HyoidError, match="another site's key"):
        analyze(*run, "--config", tmp_path / "theirs/hyoid.toml")
    assert analyze(*run, "--config", tmp_path / "ours/hyoid.toml", "--site", "larynx")[0][
        "findings"
    ]
