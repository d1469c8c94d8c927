"""Which entry of the record is the truth about a scan."""

from datetime import datetime, timedelta

import pytest
from ehr import coded, condition, days_ago, document, observation, procedure, read

from handlers.labels import NoLabelError, has_label_source, label_in

SCANNED = datetime.now().astimezone() - timedelta(200)
LAB = "urn:example:lab"
CODES = [
    {"system": LAB, "code": "CART", "means": "cartilage invasion"},
    {"system": LAB, "code": "BOARD", "means": "resectability"},
]
CANCER = condition("C32.0", recordedDate=days_ago(210))


def after(days):
    return days_ago(200 - days)


def stated(code, value, day, **more):
    entry = observation(code, value, issued=after(day), id=f"{code}-{day}", **more)
    return entry | ({"code": coded(code, LAB)} if code.isalpha() else {})


def pt(value, day=27, **more):
    return stated("21899-0", value, day, **more)


def operation(day=20):
    return procedure("Total laryngectomy", 200 - day)


def chemotherapy(day):
    return procedure("Chemotherapy", 200 - day)


def outcome(*resources, task="staging", target="T category", **more):
    try:
        return label_in(read(CANCER, *resources, codes=CODES), task, target, SCANNED, **more).value
    except NoLabelError as error:
        return str(error)


def test_a_label_says_where_it_is_from():
    chart = read(CANCER, operation(), pt("pT4a", method={"text": "AJCC 8th"}))
    label = label_in(chart, "staging", "T category", SCANNED)
    assert (label.value, label.pathologic, label.ajcc_edition) == ("T4", True, 8)
    assert (label.source, label.available_at) == (
        "Observation/21899-0-27",
        chart.stages[0].available_at,
    )
    with pytest.raises(NoLabelError, match="the scan has no date"):
        label_in(chart, "staging", "T category", None)


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ([pt("pT2")], "T2"),
        ([operation(), pt("pT2", 150)], "T2"),  # a registry enters it months later
        ([operation(), pt("pT2"), chemotherapy(50)], "T2"),
        ([operation(), pt("pT2"), pt("pT3", 30, status="corrected")], "T3"),
        ([operation(), pt("pT2"), operation(180), pt("rpT4a", 185)], "T2"),
        ([operation(), pt("ypT1")], "after radiotherapy"),
        ([chemotherapy(5), operation(), pt("pT1")], "after radiotherapy"),
        ([operation(120), pt("pT2", 125)], "not within 90 days after"),
        ([operation(-3), pt("pT2", 4)], "not within 90 days after"),
        ([operation(), pt("pT2", status="preliminary")], "only preliminary"),
        ([operation(), pt("pTX")], "none of the classes"),
        ([document("Resection: pT3 pN0.")], "no coded pathologic T category"),
        ([stated("21905-5", "cT3", 2)], "no coded pathologic T category"),
    ],
)
def test_a_pathologic_t_counts_only_where_it_is_true_of_the_scan(resources, expected):
    assert expected in outcome(*resources)


def test_two_operations_that_disagree_give_no_label():
    first = operation(10), pt("pT3", 15)
    assert outcome(*first, operation(35), pt("pT1", 40)) == "two operations give different labels"
    assert outcome(*first, operation(35), pt("pT3", 40)) == "T3"


def test_a_stage_group_takes_the_y_of_its_categories():
    group = [operation(), stated("21902-2", "IVA", 27)]
    assert outcome(*group, target="stage group") == "IV"
    assert "after radiotherapy" in outcome(*group, pt("ypT4a"), target="stage group")


def test_a_clinical_stage_counts_on_request_and_after_a_pathologic_one():
    clinical = stated("21905-5", "cT3", 2)
    assert outcome(clinical, allow_clinical=True) == "T3"
    assert outcome(clinical, pt("pT2"), allow_clinical=True) == "T2"
    assert outcome(clinical, pt("ypT1"), allow_clinical=True) == "T3"
    assert "within 90 days of" in outcome(stated("21905-5", "cT3", 150), allow_clinical=True)


def test_mapped_codes_give_the_other_labels_and_nothing_else():
    cartilage = {"task": "cartilage", "target": "thyroid cartilage invasion"}
    found = stated("CART", coded("52101004", "http://snomed.info/sct"), 27)
    assert outcome(operation(), found, stated("CART", "absent", 27), **cartilage) == "invasion"
    assert "within 42 days" in outcome(operation(50), stated("CART", "absent", 55), **cartilage)
    board = [stated("BOARD", "Borderline", 3), chemotherapy(9), stated("BOARD", "Resectable", 60)]
    assert outcome(*board, task="resectability", target="resectability") == "borderline"
    chart = read(CANCER, found, codes=CODES)
    assert chart.answers and not (chart.results or chart.stages)
    assert not chart.as_of(datetime.now().astimezone()).answers


def test_only_some_targets_have_a_place_in_the_record():
    assert has_label_source("staging", "stage group") and has_label_source("cartilage", "")
    assert not any(has_label_source(task, "side") for task in ("staging", "endoscopy", "survival"))
