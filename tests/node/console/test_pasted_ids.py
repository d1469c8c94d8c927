"""Lists of patient IDs, as people paste them."""

import pytest

from models.errors import HyoidError
from node.console.pasted_ids import read_pasted

IDS = ("00123", "H-1042", "7788990")


@pytest.mark.parametrize(
    "text",
    [
        "00123\nH-1042\n7788990",
        "\ufeff 00123\u00a0\r\n\r\n\u200bH\u20111042\r\n7788990\r\n00123\r\n",
        "00123, H-1042,7788990,",
        "00123\tH-1042;7788990",
        "00123 H-1042  7788990.",
        '\'00123\n"H-1042"\n7788990.0',
        "1. 00123\n2) H-1042\n\u2022 7788990",
        "1\t00123\t63\n2\tH-1042\t70\n3\t7788990\t58",
        "00123, 63\nH-1042, 70\n7788990, 58",
        "MRN\n00123\nH-1042\n7788990",
        "Patient IDs:\n00123, H-1042, 7788990",
        "Tumour board, 12 March 2027\n\nID\tName\tpatient_id\tAge\n1\tDoe, Jane\t00123\t63\n"
        "2\tRoe\tH-1042\t70\n\t\t\t\n3\t\t7788990",
        'Name,Hospital No.\n"Doe, Jane",00123\nRoe,H-1042\nPoe,7788990',
        "PATIENT ID;Name\n00123;Doe\nH-1042;Roe\n7788990;Poe",
        "Doe, Jane\t00123\t1960-01-01\t63\nRoe (H-1042) 09:30\nMRN: 7788990, 1/2/1960",
    ],
)
def test_the_same_list_in_any_form(text):
    pasted = read_pasted(text)
    assert (pasted.patient_ids, pasted.unread_lines) == (IDS, ())


@pytest.mark.parametrize(
    ("text", "unread"),
    [
        ("00123\nDoe, Jane, 63", "Doe, Jane, 63"),
        ("Board of March 2027\n00123", "Board of March 2027"),
        ("00123\nRoe 55501 ACC-9001", "Roe 55501 ACC-9001"),
        ("00123\t63\n55501\t9001", "55501\t9001"),
        ("Name,MRN\nRoe,00123\nDoe, Jane,55501", "Doe, Jane,55501"),
        ("Name\tMRN\nRoe\t00123\nDoe\t", "Doe"),
    ],
)
def test_a_line_with_no_clear_id_is_shown_and_not_guessed_at(text, unread):
    pasted = read_pasted(text)
    assert (pasted.patient_ids, pasted.unread_lines) == (("00123",), (unread,))


def test_ids_with_spaces_or_no_digit_survive_a_change_of_the_list():
    pasted = read_pasted("MRN\n943 476 5919\nABCDEF")
    assert pasted.patient_ids == ("9434765919", "ABCDEF")
    assert read_pasted(pasted.as_text()) == pasted


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (" \n", "No patient ID"),
        ("Jane Doe", "No patient ID"),
        ("00123\n1,23457E+11", "rounded"),
        ("\n".join(f"P{n}" for n in range(51)), "51 IDs, and a list may have 50"),
        ("1" * 65, "over 64 characters"),
        ("1 " * 10_001, "over 20,000 characters"),
    ],
    ids=range(6),
)
def test_what_is_refused(text, told):
    with pytest.raises(HyoidError, match=told):
        read_pasted(text)
