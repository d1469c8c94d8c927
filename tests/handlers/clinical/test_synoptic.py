"""Which values from a text may feed a survival estimate or a label."""

from datetime import datetime, timedelta

import ehr
import pytest
from ehr import as_resources, condition, days_ago, document, procedure, read, report, synoptic

from handlers.errors import NotAssessedError
from handlers.labels import NoLabelError, label_in
from models.shipped import shipped_bundle
from node.analysis.loading import load_model

MOUTH = {"age": "60", "sex": "male", "site": "oral cavity", "t": "T3", "n": "N2b", "m": None}
MOUTH |= {"ajcc_edition": 8, "margin": "negative", "grade": "G2", "positive_nodes": "3"}
MOUTH |= {"perineural_invasion": "positive", "lymphovascular_invasion": "negative"}
MOUTH |= {"extranodal_extension": "negative"}
GLOSSECTOMY = synoptic(
    "Tumor Site: Lateral border of tongue",
    "Histologic Type: Squamous cell carcinoma, conventional",
    "Histologic Grade: G2, moderately differentiated",
    "Lymphatic and / or Vascular Invasion: Not identified",
    "Perineural Invasion: Present",
    "Margin Status for Invasive Tumor: All margins negative for invasive tumor",
    "Number of Lymph Nodes with Tumor: 3",
    "Extranodal Extension: Not identified",
    "Number of Lymph Nodes Examined: 31",
    "PATHOLOGIC STAGE CLASSIFICATION (pTNM, AJCC 8th Edition)",
    "pT Category: pT3",
    "pN Category: pN2b",
    operation="Partial glossectomy and neck dissection",
)
CLINIC = document(
    "Squamous cell carcinoma of the left tongue, cT2 N1 M0. Plan: surgery.", date=days_ago(20)
)
CODED = as_resources(MOUTH, pathologic=True)
PATIENT_AND_DIAGNOSIS = CODED[:2]


@pytest.fixture(scope="module")
def estimate():
    handler = load_model(shipped_bundle("survival-oral"), None)
    return lambda *resources: ehr.estimate(handler, *resources, is_calibrated=True)


def test_a_synoptic_report_gives_the_estimate_that_codes_give(estimate):
    coded, written = estimate(*CODED), estimate(*PATIENT_AND_DIAGNOSIS, CLINIC, report(GLOSSECTOMY))
    assert (written.survival, written.inputs) == (coded.survival, coded.inputs)
    assert written.clock_start == coded.clock_start
    assert any("synoptic" in each for each in written.assumptions)
    assert estimate(*CODED, report(GLOSSECTOMY)).survival == coded.survival


@pytest.mark.parametrize(
    "source",
    [
        report(GLOSSECTOMY, status="preliminary"),
        document(GLOSSECTOMY, docStatus="preliminary"),
        document(GLOSSECTOMY, type={"text": "Progress note"}),
        report("FINAL DIAGNOSIS: Tongue, glossectomy: squamous cell carcinoma, pT3 pN2b."),
    ],
)
def test_prose_and_unfinished_or_pasted_reports_give_no_estimate(estimate, source):
    with pytest.raises(NotAssessedError, match="no pathologic T or N"):
        estimate(*PATIENT_AND_DIAGNOSIS, procedure("Partial glossectomy", 7), source)


def test_a_report_that_contradicts_the_codes_stops_the_estimate(estimate):
    with pytest.raises(NotAssessedError, match="contradicts the pathology report") as raised:
        estimate(*CODED, report(GLOSSECTOMY.replace("pT3", "pT4a")))
    assert raised.value.entry.source == "DiagnosticReport/report"


def label(*resources, task="staging", target="T category", scanned=30):
    chart = read(condition("C32.0", recordedDate=days_ago(scanned + 10)), *resources)
    try:
        return label_in(chart, task, target, datetime.now().astimezone() - timedelta(scanned)).value
    except NoLabelError as error:
        return str(error)


def staged_as(value, name="report", **more):
    return report(synoptic(f"pT Category: {value}"), name, **more)


ADDENDUM = "ADDENDUM to the pathology report: on review the stage is corrected to pT4a N0."
UNREADABLE = {"presentedForm": [{"contentType": "image/tiff", "data": "AAAA"}]}


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ([staged_as("pT3")], "T3"),
        ([document(synoptic("pT Category: pT3"), type={"text": "Pathology report"})], "T3"),
        ([staged_as("pT3"), staged_as("pT4a", "new", issued=2, status="amended")], "T4"),
        ([staged_as("ypT3")], "after radiotherapy"),
        ([staged_as("pT3", taken=35)], "not within 90 days after"),
        ([staged_as("pT3", status="partial")], "none in a final synoptic report"),
        ([staged_as("pT3"), report(ADDENDUM, "new", issued=2, status="amended")], "none in a"),
        ([staged_as("pT3"), report("", "new", issued=2, **UNREADABLE)], "none in a"),
        ([staged_as("pT3"), staged_as("pT2", "new", issued=2)], "disagree about the T category"),
        ([staged_as("pT3"), *ehr.staged("pT2", None, pathologic=True)], "disagree"),
        ([staged_as("pT3"), condition("C34.1", "lung")], "T3"),
    ],
)
def test_a_final_synoptic_line_is_a_label(resources, expected):
    assert expected in label(*resources)


def test_a_later_recurrence_does_not_cost_the_first_label():
    first, second = staged_as("pT2", taken=290, issued=285), staged_as("rpT4a", "new")
    assert label(first, second, scanned=300) == "T2"


def test_a_copy_filed_as_a_document_does_not_make_a_report_final():
    text = synoptic("pT Category: pT3")
    assert "none in a" in label(report(text, status="preliminary"), document(text))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Thyroid Cartilage Invasion: Present", "invasion"),
        ("Cartilage Invasion: Not identified", "no invasion"),
        ("Cricoid Cartilage Invasion: Present", "the chart has no coded"),
    ],
)
def test_only_the_thyroid_cartilage_is_the_cartilage_label(line, expected):
    found = label(report(synoptic("pT Category: pT3", line)), task="cartilage", target="")
    assert found.startswith(expected)
