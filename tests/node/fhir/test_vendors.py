"""Long charts, and what Oracle's and Epic's servers do."""

import base64
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial

import ehr
import pytest
import vendors
from driving import hyoid, write_config
from ehr import (
    IDENTITY,
    coded,
    condition,
    days_ago,
    document,
    observation,
    order,
    patient,
    procedure,
    read_from,
    scripted,
    searchset,
    staged,
)
from pydicom import Dataset

from handlers.catalogue import TASKS
from handlers.clinical.sites import THROAT
from handlers.clinical.spread import spread_of
from handlers.clinical.timing import timing_of
from handlers.labels import label_in
from node.admin.checks import run_checks
from node.cli.options import open_node
from node.cohort.eligibility import Rules
from node.cohort.outcomes import Terms
from node.demo.peers import free_port
from node.report.chart_wording import reading_lines

STRICT_ORACLE = partial(vendors.oracle, is_strict=True)
EPIC_AS_RECORDED = partial(vendors.epic, recordings=("017", "022", "042", "056"))
VENDORS = {"oracle": vendors.oracle, "strict oracle": STRICT_ORACLE, "epic": vendors.epic}
NEW = [patient(), condition("C09.9", recordedDate=days_ago(40)), *staged("cT2", "cN1", "cM0", 8)]
OPERATED = [
    *NEW,
    procedure("Transoral robotic surgery", 10),
    *staged("pT3", "pN1", edition=8, pathologic=True),
    document("Doing well after TORS. For adjuvant radiotherapy.", date=days_ago(2)),
]


def now():
    return datetime.now().astimezone()


def read_at(vendor, resources, identity=IDENTITY, **more):
    with scripted({}, otherwise=vendor(resources)) as (url, _):
        return read_from(url, identity, **more)


@pytest.mark.parametrize("vendor", [*VENDORS.values(), EPIC_AS_RECORDED])
def test_a_cohort_and_monitoring_get_their_label(vendor):
    chart, scanned_at = read_at(vendor, OPERATED), now() - timedelta(30)
    header = Dataset()
    header.StudyDate, header.StudyTime = f"{scanned_at:%Y%m%d}", "101500"
    rules = Rules(
        TASKS["staging"], Terms(task="staging", target="T category", archive="pacs"), THROAT, None
    )
    assert rules.member(chart, header, "someone", []).label == "T3"
    assert label_in(chart, "staging", "T category", scanned_at).value == "T3"


@pytest.mark.parametrize("vendor", VENDORS.values(), ids=VENDORS)
def test_a_new_patient_is_untreated_and_the_report_says_what_the_ehr_does_not_give(vendor):
    chart = read_at(vendor, NEW)
    assert (timing_of(chart, now()).phase, chart.gaps) == ("pre-treatment", {})
    assert "MedicationStatement" in reading_lines(chart)[-1]
    assert ("External Radiotherapy" in reading_lines(chart)[-1]) == (vendor is vendors.epic)


def test_a_withheld_part_that_could_tell_of_treatment_makes_it_unknown():
    assert timing_of(read_at(EPIC_AS_RECORDED, NEW), now()).phase == "unknown"
    diagnostics = "Client not authorized for Procedure - Surgeries. Search results are left out."
    issue = {"severity": "warning", "code": "suppressed", "diagnostics": diagnostics}
    warned = searchset({"resourceType": "OperationOutcome", "issue": [issue]})
    with scripted({"Procedure": warned}, otherwise=ehr.searching(NEW)) as (url, _):
        assert read_from(url).gaps == {"procedures": "not authorised"}


@pytest.mark.parametrize("vendor", VENDORS.values(), ids=VENDORS)
def test_a_chart_of_5000_results_and_600_notes_loses_nothing(vendor):
    results = [observation("718-7", 13.0, id=f"blood-{n}") for n in range(5000)]
    texts = [*(f"Ward round {n}: comfortable." for n in range(599)), "Laryngectomy in 2019. cM1."]
    notes = []
    for n, text in enumerate(texts):
        link = [{"attachment": {"contentType": "text/plain", "url": f"Binary/{n}"}}]
        notes.append(document("", name=f"note-{n}", content=link, date=days_ago(1 + n / 20)))
        data = base64.b64encode(text.encode()).decode()
        notes.append({"resourceType": "Binary", "id": str(n), "data": data})
    p16 = observation("CDKN2A p16 by IHC", "Positive")
    chart = read_at(vendor, [*NEW, *results, p16, *notes])
    assert (len(chart.notes), chart.gaps, chart.latest("hpv").value) == (600, {}, "positive")
    entries = timing_of(chart, now()).entry, spread_of(chart).entry
    assert [each.source for each in entries] == ["DocumentReference/note-599"] * 2


def test_a_search_past_its_limit_is_a_gap():
    results = [observation("718-7", 13.0, id=f"blood-{n}") for n in range(500)]
    chart = read_at(vendors.epic, [*NEW, *results], max_pages=2)
    assert chart.gaps == {"laboratory results": "could not read"}


def test_a_search_that_stops_short_of_its_total_is_a_gap():
    cut = searchset(procedure("Biopsy")) | {"total": 30}
    with scripted({"Procedure": cut}, otherwise=ehr.searching(NEW)) as (url, _):
        assert read_from(url).gaps == {"procedures": "could not read"}


def test_a_404_for_a_kind_that_the_server_says_it_has_is_a_gap():
    statement = vendors.capability_statement({"MedicationStatement": ["patient"]})
    replies = {"metadata": statement, "MedicationStatement": 404}
    with scripted(replies, otherwise=ehr.searching(NEW)) as (url, _):
        assert read_from(url).gaps == {"medications": "could not read"}
        del replies["metadata"]
        replies["Procedure"] = 404
        assert read_from(url).gaps == {"procedures": "not offered"}


@pytest.mark.parametrize("vendor", [vendors.oracle, STRICT_ORACLE])
def test_an_order_with_no_identifier_is_the_only_recent_one_for_a_neck_ct(vendor):
    identity = replace(IDENTITY, studied_on=date.today())
    ct = order({"text": "Post-treatment surveillance"}) | {"code": {"text": "CT Neck w/ Contrast"}}
    blood = ct | {"id": "blood", "code": {"text": "CBC"}}
    assert read_at(vendor, [*NEW, blood, ct], identity).order.is_follow_up
    assert read_at(vendor, [*NEW, ct, ct | {"id": "twin"}], identity).order is None
    assert read_at(vendor, [*NEW, ct | {"authoredOn": days_ago(400)}], identity).order is None


def checked(folder, vendor, resources, patient_id):
    with scripted({}, otherwise=vendor(resources)) as (url, _):
        fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "{ehr.IDENTIFIER_SYSTEM}"'
        config = write_config(folder, free_port(), extra=fhir)
        hyoid("init", folder)
        results = run_checks(*open_node(config), patient_id=patient_id)
        return {each.subject.removeprefix("EHR, "): each for each in results}


def test_check_says_which_features_an_ehr_supports_and_why_not(tmp_path):
    unknown = procedure("", 3, code=coded("X1", "urn:local"))
    found = checked(tmp_path, vendors.oracle, [*OPERATED, unknown], "PHANTOM-1")
    assert "does not offer MedicationStatement" in found["FHIR"].detail
    assert (
        found["survival"].detail == found["labels for cohorts and monitoring"].detail == "supported"
    )
    assert "urn:local|X1" in found["this patient's doubts"].detail
    assert "--patients" in found["finding a cohort"].detail

    found = checked(tmp_path, EPIC_AS_RECORDED, NEW, "PHANTOM-1")
    assert not found["survival"].passed and "Encounter Diagnosis" in found["survival"].detail
    assert "no coded pathologic stage" in found["labels for cohorts and monitoring"].detail
    assert not checked(tmp_path, vendors.oracle, NEW, "NOBODY")["chart"].passed
