"""The patient's page and the tumour-board list, over a scripted EHR."""

import io
import json
import logging
import re
import threading
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from unittest import mock

import ehr
import pytest
from browser import CLINICIAN, PHONE, look, served
from bs4 import BeautifulSoup
from driving import audit_log
from outline_cases import crowded_result
from playwright.sync_api import expect
from pypdf import PdfReader
from samples import tiny_scan
from stepped_node import SteppedNode

from handlers.clinical.confirmed import Confirmation
from handlers.clinical.facts import FactName
from handlers.clinical.known_facts import Slot
from node.analysis.assessor import Assessor
from node.console import patient_sheet
from node.console.patient_lookups import READERS, PatientLookups
from node.demo.records import follow_up_resources
from node.registry.installed import SHIPPED_BRIEF, Registry
from node.registry.model_info import ModelState
from node.storage import confirmations
from node.storage.database.schema import Study
from node.storage.overview import results_context, stored_results

pytestmark = pytest.mark.slow

HTML = "<img src=x onerror=alert(1)>"
CLINIC_NOTE = "Left glottic squamous cell carcinoma, cT3 N0. The left vocal cord is fixed."


def chart_of(patient_id, family, *resources, **more):
    names = [{"use": "old", "family": "Former"}, {"family": family, "given": ["Alex"]}]
    subject = {"reference": f"Patient/{patient_id}"}
    return [
        ehr.patient(patient_id, id=patient_id, name=names, **more),
        *(e | {"id": f"{e['id']}-{patient_id}", "subject": subject} for e in resources),
    ]


def crowded_chart(patient_id):
    treatments = [
        ehr.procedure(words, days)
        for words, days in (("Neck dissection", 300), ("Chemotherapy", 380), ("Chemotherapy", 360))
    ]
    notes = (
        "Recurrent squamous cell carcinoma of the right tonsil. Lung metastases.",
        "The left vocal cord is fixed.",
    )
    documents = [ehr.document(each, name=f"note{n}") for n, each in enumerate(notes)]
    own = follow_up_resources(patient_id, "A1")[1:]
    return [*chart_of(patient_id, "Crowded", *treatments, *documents, ehr.condition("C61")), *own]


CHARTS = [
    *chart_of("H-100", "Müller", ehr.condition("C32.0"), ehr.document(CLINIC_NOTE)),
    *crowded_chart("H-200"),
    *chart_of("H-300", HTML, ehr.document("Asthma, well controlled."), deceasedBoolean=True),
    *chart_of(
        "H-099", "Müller", link=[{"type": "replaced-by", "other": {"reference": "Patient/H-100"}}]
    ),
    *chart_of("H-400", "Twin"),
    ehr.patient("H-400", id="other-twin"),
]


def analysed(node, result, patient_id, day, **attributes):
    """A study whose chart is matched as usual, and whose answers are this result's."""
    images = tiny_scan(1, PatientID=patient_id, StudyDate=day, **attributes)

    def study(*arguments, **options):
        own = {"study_uid": images[0].StudyInstanceUID, "chart": node.read_chart(identity)}
        return replace(result, **own)

    identity = ehr.Identity.of(images[0])
    with (
        mock.patch.object(Assessor, "study", study),
        mock.patch("node.jobs.committer.result_sets_for", return_value=([], [])),
        mock.patch("node.jobs.committer.previews_of", return_value=[]),
    ):
        node.send(images)
        assert node.worker.attempt(images[0].StudyInstanceUID)
    return images[0].StudyInstanceUID


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    charts, replies = list(CHARTS), {}
    with ehr.scripted(replies, otherwise=ehr.searching(charts)) as (url, _):
        fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "urn:hyoid:demo"'
        with SteppedNode(tmp_path_factory.mktemp("ward"), fhir, ["clinical"]) as node:
            result = crowded_result(7)
            days = ("20260301", "20260101", "20250601", "20250101")
            node.uids = [analysed(node, result, "H-200", day) for day in days]
            node.stranger = analysed(node, result, "H-200", "20260401", PatientBirthDate="19990909")
            node.merged = analysed(node, result, "H-099", "20240101")
            node.charts, node.replies, node.url, node.model = charts, replies, url, result.models[0]
            node.console = node.enter_context(served(node.config, node.store, more_users=CLINICIAN))
            with closing(node.console.client("surgeon", follow_redirects=False)) as node.client:
                yield node


def shown(node, text):
    made = node.client.post_form("/patients", text=text)
    return BeautifulSoup(node.client.get(made.headers["Location"]).text, "html.parser")


def words(element):
    return " ".join(element.get_text(" ").split())


def test_a_patient_needs_no_study_and_the_look_is_audited(ward, caplog):
    ward.charts += chart_of("H-500", "Nowak", ehr.condition("C09.9"))
    with caplog.at_level(logging.DEBUG, "node"):
        page = shown(ward, " H-500 ")
    assert words(page.select_one("article header")).startswith("Nowak, Alex ID H-500 Born 1960-01")
    assert "p16 or HPV result" in words(page.select_one(".work-up"))
    assert "Research use" in words(page) and "no study that was matched" in words(page)
    assert "H-500" not in page.title.text + "".join(e["href"] for e in page.select("a"))
    assert not [e for e in caplog.records if e.name.startswith("node") and "H-500" in e.message]
    read, viewed = audit_log(ward.config_path)[-3:-1]
    assert (read["event"], read["entries"]) == ("record read", ["Condition/cancer-H-500"])
    assert (viewed["event"], viewed["patient"]) == ("patient viewed", "Patient/H-500")
    assert read["by"] == viewed["by"] == "surgeon (console)"


def test_a_list_says_what_became_of_each_id(ward):
    page = shown(ward, "H-100\nH-099\nH-300\nH-400\nH-999\nDoe, Jane")
    rows = [words(each) for each in page.select(".roster tbody tr")]
    for row, told in zip(
        rows,
        ("Larynx (glottis), left", "same patient as no. 1", "no head-and", "several", "no match"),
        strict=True,
    ):
        assert told in row
    assert "Doe, Jane" in words(page.select_one(".roster .notice"))
    assert [each.text for each in page.select("article h1")] == ["Müller, Alex", f"{HTML}, Alex"]
    assert "Deceased" in rows[2] and len(page.select(".work-up")) == 1
    assert "ID H-100 (found by the ID H-099)" in words(shown(ward, "H-099"))


def test_only_studies_matched_to_this_patient_are_joined(ward):
    def studies(patient_id):
        page = shown(ward, patient_id)
        return [e["href"].split("/")[2] for e in page.select(".imaging a")], words(page)

    uids, text = studies("H-200")
    assert uids == ward.uids and "Left out: 1 study" in text and "Primary tumour, left" in text
    assert studies("H-099")[0] == [ward.merged]
    assert "surgeon" in ward.client.get(f"/studies/{ward.uids[0]}").text.split("Who has viewed")[1]
    # The EHR now gives that ID to somebody else.
    patient = next(each for each in ward.charts if each["id"] == "H-200")
    with mock.patch.dict(patient, birthDate="1999-09-09"):
        uids, text = studies("H-200")
        refused = ward.client.get(f"/patients/of-study/{ward.uids[0]}").text
    assert uids == [] and "Left out: 5 studies" in text
    assert "contradicts the images" in refused and "Crowded" not in refused


def test_retired_and_withdrawn_results_are_left_out(ward):
    retired = [replace(each, state=ModelState.RETIRED) for each in (SHIPPED_BRIEF, ward.model)]
    with mock.patch.object(Registry, "models", return_value=retired):
        text = words(shown(ward, "H-200"))
    assert "The brief is retired" in text and "retired model are left out" in text
    assert "Oropharynx" not in text and "Primary tumour" not in text
    assert "Primary tumour" in words(shown(ward, "H-099"))
    ward.run("withdraw", ward.merged, "--reason", "a test")
    text = words(shown(ward, "H-099"))
    assert "2024-01-01 (results withdrawn)" in text and "Primary tumour" not in text


def test_a_confirmed_value_is_used(ward):
    assert "M category" in words(shown(ward, "H-100").select_one(".work-up"))
    chart = ward.read_chart(replace(ehr.IDENTITY, patient_id="H-100"))
    slot, now = Slot(FactName.M, False, False), datetime.now().astimezone()
    entered = {slot: Confirmation(slot=slot, value="M0", decided_at=now)}
    with ward.store.database.writing() as session:
        confirmations.replace(session, ward.store.key, chart, ward.merged, "admin", entered)
    page = shown(ward, "H-100")
    assert "M category" not in words(page.select_one(".work-up"))
    assert "M0" in words(page.select_one(".brief"))


@pytest.mark.parametrize("kind", ["Patient", "Condition", "DocumentReference"])
def test_an_outage_is_never_an_empty_chart_and_costs_nobody_else(ward, kind):
    def failing(request):
        return 500 if "H-200" in str(request.query) else ehr.searching(ward.charts)(request)

    with mock.patch.dict(ward.replies, {kind: failing}):
        page = shown(ward, "H-200, H-100")
    failed, read = (words(each) for each in page.select(".roster tbody tr"))
    assert "THE CHART WAS NOT READ" in failed and "HTTP 500" in failed and "Larynx" in read
    assert len(page.select(".work-up")) == 1


def test_a_fault_in_one_brief_costs_nobody_else(ward):
    real = patient_sheet.brief_of
    briefs = [mock.Mock(side_effect=ValueError("Müller")), real]
    with mock.patch.object(patient_sheet, "brief_of", lambda *given: briefs.pop(0)(*given)):
        rows = shown(ward, "H-100, H-200").select(".roster tbody tr")
    assert "Hyoid had a fault" in words(rows[0]) and "Oropharynx" in words(rows[1])


def test_charts_are_read_together_and_a_dead_ehr_is_not_asked_for_all(ward):
    together, asked = threading.Barrier(READERS), []

    def down(request):
        asked.append(request)
        if len(asked) <= READERS:
            together.wait(20)
        return 500

    with (
        mock.patch.dict(ward.replies, Patient=down),
        closing(PatientLookups(ward.config.fhir, ward.store)) as lookups,
    ):
        found = lookups.by_ids([f"X{n}" for n in range(50)])
    assert not together.broken and len(asked) < 2 * READERS
    assert [each.chart.is_unread for each in found] == [True] * 50


def test_a_refused_list_is_kept_and_a_list_is_its_own_session_s(ward):
    refused = ward.client.post_form("/patients", text="H-100\n1.2E+11")
    assert refused.status_code == 400 and "H-100\n1.2E+11</textarea>" in refused.text
    address = ward.client.post_form("/patients", text="H-100").headers["Location"]
    assert ">H-100</textarea>" in ward.client.get(f"{address}/change").text
    with closing(ward.console.client()) as another:
        assert another.get(address).headers["Location"] == "/patients"


def with_more_answers(node, uid):
    entry = json.loads(stored_results(node.store, uid))
    told = {"handler": "survival", "model": "m", "version": "v", "question": "Survival"}
    entry["findings"].append(told | {"answer": "43% at five years", "assumptions": []})
    staged = {"handler": "staging", "model_state": "approved", "question": "T category"}
    entry["findings"].append(told | staged | {"label": "T3", "probabilities": {"T3": 0.9}})
    encrypted = node.store.key.encrypt(json.dumps(entry).encode(), results_context(uid))
    with node.store.database.writing() as session:
        session.get_one(Study, uid).sealed_results = encrypted


def test_in_a_browser_and_on_paper(ward):
    with_more_answers(ward, ward.uids[0])
    with ward.console.tab("surgeon") as page:
        page.goto(f"/studies/{ward.uids[0]}")
        page.get_by_role("link", name="This patient's page").click()
        expect(page.locator("h1")).to_have_text("Crowded, Alex")
        expect(page.locator(".brief")).to_contain_text("12 months ago")
        assert "scan" not in page.locator(".brief table").inner_text()
        expect(page.locator(".imaging")).to_contain_text("T3 (probability 90%) AI result")
        assert "43%" not in page.content()
        link = page.get_by_role("link", name="Show the survival estimate")
        expect(link).to_have_attribute("href", f"/studies/{ward.uids[0]}/survival")

        page.get_by_role("link", name="Patients").click()
        page.get_by_label("Patient IDs").fill("H-200\nH-100\nH-300\nH-999")
        look(page, "patients")
        page.get_by_role("button", name="Show the patients").click()
        expect(page.locator("article")).to_have_count(3)
        look(page, "tumour-board")
        assert "H-" not in page.url
        for paper in ("A4", "Letter"):
            printed = [
                e.extract_text() for e in PdfReader(io.BytesIO(page.pdf(format=paper))).pages
            ]
            assert [re.findall(r"H-\d+", each) for each in printed[1:]] == [
                *(["H-200"], ["H-100"], ["H-300"])
            ]
            assert "Node 5" in printed[1] and "survival" not in "".join(printed).lower()
        page.set_viewport_size(PHONE)
        look(page, "tumour-board")
        page.locator(".made").last.evaluate("end => (end.innerText = 'More\\n'.repeat(120))")
        run_over = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages[3:]
        assert len(run_over) > 1 and all("H-300" in each.extract_text() for each in run_over)
