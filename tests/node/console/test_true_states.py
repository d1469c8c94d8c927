"""What the console says of peers, models and withdrawals is what has really happened."""

import socket
import ssl
import time
from contextlib import suppress
from datetime import date
from unittest import mock

import ehr
import planted
import pytest
from browser import PHONE, look, press, served
from driving import wait_for
from playwright.sync_api import expect
from samples import changed
from stepped_node import SteppedNode

from handlers.contract.evidence import PredictionOutcome
from node.console.connection_status import Checker
from node.console.pages import connections
from node.demo.peers import stand_in_fhir_server
from node.demo.records import IDENTIFIER_SYSTEM
from node.monitoring import pathology
from node.registry.installed import open_bundle
from node.storage import audit
from node.storage.store import Store

INDICATED, OUT_OF_RESOURCES = "HYOID_OROPHARYNX", 0xA700


def fhir_at(url):
    return f'[fhir]\nbase_url = "{url}"\nidentifier_system = "{IDENTIFIER_SYSTEM}"'


def passed_checks():
    checks = {"begun_at": time.time(), "by": "admin", "is_over": True, "fault": ""}
    return mock.Mock(**checks, subjects=["destination research"], results=[(True, "answers")])


def test_checks_that_passed_do_not_hide_a_pacs_that_refuses_or_is_down(
    lone_node, images, staging_bundle
):
    node = lone_node()
    node.registry.install(open_bundle(staging_bundle))
    pacs = node.start_pacs()
    pacs.status_for = lambda _: OUT_OF_RESOURCES
    with (
        mock.patch.object(
            Checker, "last", mock.PropertyMock(return_value=passed_checks()), create=True
        ),
        served(node.config, node.store) as console,
        console.tab("viewer") as page,
    ):
        verdict = page.locator("#checks .heading .badge")
        results = page.locator("#now li", has_text="Results to research")
        page.clock.install()
        page.goto("/connections")
        expect(verdict).to_have_text("All passed")
        expect(results).to_contain_text("Not used yet")

        node.process(images, INDICATED)
        page.clock.run_for(10_000)  # the open page follows
        expect(verdict).to_have_text("Real work is failing")
        expect(results).to_contain_text("A700")
        expect(page.locator("#now li", has_text="Images from PACS")).to_contain_text("Worked")
        look(page, "connections-failing")

        pacs.__exit__()
        node.deliver()
        page.reload()
        expect(results).to_contain_text("No DICOM service answers")

        pacs.__enter__().status_for = lambda _: 0
        node.deliver()
        with mock.patch.object(connections, "FRESH_SECONDS", 0):
            page.reload()
        expect(results.locator(".badge")).to_have_text("Worked")
        expect(verdict).to_contain_text("Passed at")


def test_a_refusal_for_a_full_disk_or_the_wrong_port_is_named_as_such(node):
    caller = {"ae_title": "PACS", "address": "127.0.0.1", "called_ae_title": "HYOID"}
    audit.record_alone(node.store, "refused", cause="unknown_sender", has_tls=False, **caller)
    with socket.create_connection(("127.0.0.1", node.config.node.port)) as plain, suppress(OSError):
        ssl.create_default_context().wrap_socket(plain, server_hostname="localhost").close()
    wait_for(lambda: [e["event"] for e in audit.entries(node.store)].count("refused") == 2)
    with served(node.config, node.store) as console, console.tab("viewer", PHONE) as page:
        with mock.patch.object(Store, "free_bytes", return_value=0):
            page.goto("/connections")
        wrong_port, known = page.locator(".refusal").all()
        expect(known).to_contain_text("Still refused")
        expect(page.locator("#now")).to_contain_text("The disk is full")
        expect(wrong_port).to_contain_text(f"call port {node.config.node.port} without TLS")
        expect(page.locator("#refused")).not_to_contain_text("certificate")
        expect(page.locator("#refused")).not_to_contain_text("Admitted now")
        look(page, "connections-disk-full")


def test_a_bad_evaluation_of_an_approved_model_alerts_and_reaches_new_reports(
    tmp_path, images, staging_bundle
):
    with SteppedNode(tmp_path, names=["clinical"]) as node:
        model = node.registry.install(open_bundle(staging_bundle))
        planted.evaluation(node.store, model)
        node.run("models", "approve", model.name, "--by", "the test")
        replies = [
            PredictionOutcome(**planted.answer("T1"), truth=truth, traits=planted.USUAL)
            for truth in ["T1"] * 9 + ["T3"] * 15
        ]
        bad = {"headline": "accuracy 38%", "beats_chance": False, "replies": replies}
        planted.evaluation(node.store, model, **bad)
        node.start_archives()
        uid = node.process(images, INDICATED)["study_uid"]
        (report,) = node.reports("clinical")
    written = " ".join(str(each.value) for each in report.iterall() if each.keyword == "TextValue")
    assert "accuracy 38%" in written and "accuracy 100%" not in written
    with served(node.config, node.store) as console, console.tab("viewer") as page:
        page.goto("/models")
        row = page.get_by_role("row").filter(has_text=model.name)
        expect(row).to_contain_text(f"most recently on {date.today()}: accuracy 38%")
        expect(row.locator(".badge.bad")).to_have_text(["Evaluation"])
        look(page, "models-worse")
        row.get_by_role("link").click()
        expect(page.locator(".notice.bad")).to_contain_text("would not allow its approval")
        page.goto(f"/studies/{uid}")
        expect(page.locator(".finding")).to_contain_text("accuracy 38%")


@pytest.mark.parametrize("has_ehr", [True, False])
def test_accuracy_that_cannot_be_measured_and_a_silent_model_say_so(
    tmp_path, staging_bundle, has_ehr, caplog
):
    with (
        ehr.scripted({}, otherwise=401) as (url, _),
        SteppedNode(tmp_path, fhir_at(url) if has_ehr else "") as node,
    ):
        model = node.registry.install(open_bundle(staging_bundle))
        for _ in range(26):
            planted.prediction(node.store, model, None)
        if has_ehr:
            planted.prediction(node.store, model, "T1")
            pathology.pair(node.store, node.config.models, node.read_chart, 27)
            assert "its pathology cannot be read" in caplog.text
    with served(node.config, node.store) as console, console.tab("viewer") as page:
        page.goto("/models")
        row = page.get_by_role("row").filter(has_text=model.name)
        why = "the pathology cannot be read" if has_ehr else "no EHR is set up"
        expect(row).to_contain_text(f"Not measured: {why}")
        expect(row.locator(".badge.bad")).to_have_text(["Abstention", *["Pathology"] * has_ehr])
        page.goto("/connections")
        expect(page.locator("#now")).to_contain_text("401" if has_ehr else "Not set up")


def test_a_withdrawal_is_shown_step_by_step_until_the_series_are_deleted(
    tmp_path, images, staging_bundle
):
    with SteppedNode(tmp_path) as node, served(node.config, node.store) as console:
        node.registry.install(open_bundle(staging_bundle))
        pacs = node.start_pacs(images=list(images))
        node.start_archives("clinical")
        path = f"/studies/{node.process(images, INDICATED)['study_uid']}"
        with console.tab("admin") as admin, console.tab("viewer", PHONE) as viewer:
            state, timeline = viewer.locator(".standing"), viewer.locator(".timeline")
            viewer.goto(path)
            expect(state.locator(".badge")).to_have_text("Partly sent")
            expect(viewer.locator(".standing .badge.good")).to_have_count(0)

            pacs.status_for = lambda _: OUT_OF_RESOURCES
            admin.goto(f"{path}/withdraw")
            admin.get_by_label("Reason").fill("wrong series")
            press(admin, "Withdraw results")
            node.deliver()
            viewer.reload()
            expect(state.locator(".badge")).to_have_text("Withdrawing")
            expect(timeline).to_contain_text("Withdrawal of results queued for research")
            expect(timeline).not_to_contain_text("notice stored")
            look(viewer, "study-withdrawing")

            pacs.status_for = lambda _: 0
            node.deliver()
            viewer.reload()
            expect(timeline).to_contain_text("Withdrawal notice stored by research")
            expect(state).to_contain_text("research may still show the withdrawn results")

            admin.reload()
            (report,) = node.reports("research")
            expect(admin.locator(".series")).to_contain_text(report.SeriesDescription)
            look(admin, "withdraw-to-delete")
            press(admin, "I have deleted the withdrawn series")
            expect(admin.get_by_role("alert")).to_contain_text("research still lists")
            pacs.files.clear()
            pacs.find_status = OUT_OF_RESOURCES
            press(admin, "I have deleted the withdrawn series")
            expect(admin.get_by_role("alert")).to_contain_text("could not be asked")
            pacs.find_status = 0xFF00
            press(admin, "I have deleted the withdrawn series")
            expect(admin.locator(".series")).to_have_count(0)
            viewer.reload()
            expect(state).not_to_contain_text("may still show")


def test_withdrawing_only_survival_does_not_read_as_withdrawing_everything(
    tmp_path, images, staging_bundle
):
    row = {"age": "60", "sex": "male", "site": "oropharynx", "t": "T3", "n": "N2b", "m": "M0"}
    chart = ehr.as_resources(row | {"ajcc_edition": 7})
    changed(images, PatientBirthDate=chart[0]["birthDate"].replace("-", ""))
    with (
        stand_in_fhir_server(chart) as url,
        SteppedNode(tmp_path, f"prognosis = true\n{fhir_at(url)}", ["research"]) as node,
        served(node.config, node.store) as console,
    ):
        node.registry.install(open_bundle(staging_bundle))
        node.start_archives()
        path = f"/studies/{node.process(images, INDICATED)['study_uid']}"
        with console.tab("viewer") as page:
            page.goto(path)
            expect(page.get_by_role("link", name="Show the estimate")).to_have_count(0)
            assert page.goto(f"{path}/survival").status == 403
        with console.tab("admin") as page:
            page.goto(f"{path}/withdraw")
            page.get_by_label("Reason").fill("treated elsewhere")
            page.get_by_label("Only the survival report").check()
            press(page, "Withdraw results")
            node.deliver()
            page.goto(path)
            expect(page.locator(".standing .badge")).to_have_text("Partly withdrawn")
            expect(page.locator(".timeline")).to_contain_text("Withdrawal of survival")
            expect(page.locator(".timeline")).not_to_contain_text("Withdrawal of results")
            expect(page.locator(".finding").first).not_to_contain_text("Withdrawn")
            look(page, "study-survival-withdrawn")
