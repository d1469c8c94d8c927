"""A sheet is read by what it holds, not by the size that it claims."""

import re
import tracemalloc
import zipfile

import openpyxl
import pytest
from openpyxl.styles import Font

from models.errors import HyoidError
from node.cohort import table
from node.cohort.lists import read_patients
from node.cohort.table import read_table

ROWS = [(2, {"patient_id": "a", "label": "T1"}), (3, {"patient_id": "b", "label": "T2"})]


def saved(path, values=(), formats=(), xml=lambda text: text):
    """A table of two patients, with more cells, or with its sheet's XML changed."""
    workbook = openpyxl.Workbook()
    for row in (["patient_id", "label"], ["a", "T1"], ["b", "T2"]):
        workbook.active.append(row)
    for place, value in dict(values).items():
        workbook.active[place] = value
    for place in formats:
        workbook.active[place].font = Font(bold=True)
    workbook.save(path := path / "table.xlsx")
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(name, xml(text) if name.endswith("sheet1.xml") else text)
    return path


def read(path):
    return [(row.number, row.cells) for row in read_table(path, ["patient_id", "label"])]


@pytest.mark.parametrize("place", ["XFD1048576", "A1048576", "XFD2"])
def test_a_formatted_cell_far_out_changes_nothing(tmp_path, place):
    assert read(saved(tmp_path, formats=[place])) == ROWS


def test_a_formatted_column_far_out_takes_no_memory(tmp_path):
    path = saved(tmp_path, formats=[f"XFD{row}" for row in range(1, 500)])
    tracemalloc.start()
    try:
        assert read(path) == ROWS and tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("claimed", ["A1:XFD1048576", "A1:A1", "A1:B2"])
def test_the_claimed_size_is_not_believed(tmp_path, claimed):
    def claiming(text):
        return re.sub(r'(?<=<dimension ref=")[^"]+', claimed, text)

    assert read(saved(tmp_path, xml=claiming)) == ROWS


def test_data_far_out_are_read_under_their_own_row_numbers(tmp_path):
    far = {"XFD1": "age", "A1048576": "c", "B1048576": "T3", "XFD1048576": 61, "ZZ2": "a remark"}
    first, _, (number, last) = read(saved(tmp_path, far))
    assert (first[1]["age"], first[1]["label"]) == ("", "T1")
    assert (number, last["patient_id"], last["age"]) == (1048576, "c", "61")


def test_a_stray_value_far_out_is_pointed_to(tmp_path):
    with pytest.raises(HyoidError, match="row 1048576: patient_id is empty"):
        read_patients(saved(tmp_path, {"XFD1048576": "x"}))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text[: len(text) // 2],
        lambda text: text.replace('<row r="3"', '<row r="99999999999"'),
        lambda text: text.replace('r="B2"', 'r="ZZZZZZ2"'),
    ],
)
def test_a_malformed_sheet_is_named(tmp_path, change):
    with pytest.raises(HyoidError, match="cannot be read as a table"):
        read(saved(tmp_path, xml=change))


def test_too_much_is_refused_before_it_is_held(tmp_path, monkeypatch):
    diagonal = {f"{openpyxl.utils.get_column_letter(n)}{n}": 1 for n in range(4, 4600)}
    with pytest.raises(HyoidError, match="over 20,000,000 cells"):
        read(saved(tmp_path, diagonal))
    monkeypatch.setattr(table, "MOST_UNPACKED_BYTES", 2**20)
    with pytest.raises(HyoidError, match="unpacks to over 1 MiB"):
        read(saved(tmp_path, xml=lambda text: text + " " * 2**20))
