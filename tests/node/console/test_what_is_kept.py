"""What the console keeps of a study: for whom, encrypted how, and until when."""

import csv
import re
import shutil
from contextlib import closing
from unittest import mock

import ehr
import pytest
from browser import WIDTHS, look, served
from driving import wait_for, write_config
from paths import STORED
from playwright.sync_api import expect
from samples import changed, tiny_scan
from stepped_node import SteppedNode

from models.bundle import Bundle
from node.admin import key_rotation
from node.admin.restoring import restore
from node.admin.verifying import faults_in
from node.config.settings import RetentionSection, load_config
from node.console.pages import studies
from node.demo.peers import stand_in_fhir_server
from node.demo.records import IDENTIFIER_SYSTEM
from node.jobs.retention import expire_once
from node.registry.installed import open_bundle
from node.report.result_set import pages_of
from node.storage import audit, identities
from node.storage.database.schema import Preview, StoredFeedback, StudyIdentity
from node.storage.feedback import feedback_on
from node.storage.store import Store

NAME, NOTE, INDICATED = "Quillfeather", "seen at the tumour board", "HYOID_OROPHARYNX"


def pictures_in(page):
    return re.findall(r'<img src="(/studies[^"]+)', page)


def finding_in(page):
    return re.search(r'name="finding" value="(\w+)"', page)[1]


def kept(store):
    with store.database.reading() as session:
        notes = session.query(StoredFeedback).filter(StoredFeedback.sealed_note.is_not(None))
        rows = (
            session.query(StudyIdentity).filter(StudyIdentity.sealed_identity.is_not(None)),
            session.query(Preview),
            notes,
        )
        return [each.count() > 0 for each in rows]


def test_a_held_study_is_shown_from_encrypted_rows_that_go_with_its_images(
    tmp_path, images, staging_bundle
):
    with SteppedNode(tmp_path, names=["clinical"]) as node:
        model = node.registry.install(open_bundle(staging_bundle))
        status = node.process(changed(images, PatientName=NAME), INDICATED)
    path = f"/studies/{status['study_uid']}"
    with served(node.config, node.store) as console, closing(console.client()) as client:
        page = client.get(path).text
        assert status["state"] == "held" and "Only in the console" in page
        client.post_form(f"{path}/opinion", finding=finding_in(page), verdict="agree", note=NOTE)
        client.post_form("/studies/search", text=NAME)
        summary, *heatmaps = pictures_in(page)
        png = client.get(summary).content
    assert heatmaps and png.startswith(b"\x89PNG") and kept(node.store) == [True] * 3
    written = b"".join(each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
    assert not [each for each in (NAME.encode(), NOTE.encode(), png[99:199]) if each in written]

    assert key_rotation.rotate(node.config.node) == []
    store = Store.open(node.config.node)
    with served(node.config, store) as console, closing(console.client()) as client:
        assert client.get(summary).content == png and NOTE in client.get(path).text
        assert expire_once(store, RetentionSection(held_days=0))
        shown = client.get(path).text + client.get("/studies").text
        assert "Name deleted" in shown and client.get(summary).status_code == 404
        assert not re.search(f"{NAME}|PHANTOM-1", shown + client.get("/studies/export").text)
    assert kept(store) == [False, False, True] and not identities.with_patient_ids(
        store, ["PHANTOM-1"]
    )
    assert [e.note for e in feedback_on(store, model.version)] == [NOTE] and list(
        faults_in(store)
    ) == []


def test_only_a_shadow_model_is_drawn_again_and_forget_clears_it(tmp_path, images, staging_bundle):
    with SteppedNode(tmp_path, names=["clinical"]) as node:
        first = open_bundle(staging_bundle)
        node.approve(node.registry.install(first).name)
        files = {name: first.contents[name] for name in first.manifest.files}
        node.registry.install(Bundle.assemble(first.manifest, files | {"model-card.md": b"Next."}))
        node.start_archives()
        with mock.patch("node.jobs.committer.pages_of", wraps=pages_of) as drawn:
            uid = node.process(images, INDICATED)["study_uid"]
    assert [each.model.state for each in drawn.call_args.args[0].answers] == ["shadow"]
    with served(node.config, node.store) as console, closing(console.client()) as client:
        page = client.get(f"/studies/{uid}").text
        sent, unsent = map(pictures_in, page.split("Only in the console"))
        assert unsent and len(sent) == len(node.received("clinical")) - 1
        verdict = {"finding": finding_in(page), "verdict": "agree", "note": NOTE}
        client.post_form(f"/studies/{uid}/opinion", **verdict)
        assert kept(node.store) == [True] * 3
        node.run("forget", uid)
        assert "PHANTOM" not in client.get(f"/studies/{uid}").text
        assert client.get(sent[0]).status_code == 404 and kept(node.store) == [False] * 3


def test_results_are_never_shown_beside_another_name_or_as_current_once_outdated(
    lone_node, images, staging_bundle
):
    node = lone_node()
    node.registry.install(open_bundle(staging_bundle))
    node.start_archives()
    path = f"/studies/{node.process(images, INDICATED)['study_uid']}"
    with served(node.config, node.store) as console, closing(console.client()) as client:
        before = client.get(path).text
        verdict = {"finding": finding_in(before), "verdict": "agree"}
        client.post_form(f"{path}/opinion", **verdict, note=NOTE)

        node.send(changed(images, PatientID="OTHER", PatientName=NAME), INDICATED)
        between = client.get(path).text
        assert NAME in between and "Predicted T" not in between and not pictures_in(between)
        assert client.get(pictures_in(before)[0]).status_code == 404
        node.go_on()
        after = client.get(path).text
        assert NAME in after and NOTE not in after and "Outdated" not in after
        assert pictures_in(after) and not set(pictures_in(after)) & set(pictures_in(before))
        assert client.get(pictures_in(before)[0]).status_code == 404
        assert "was not recorded" in client.post_form(f"{path}/opinion", **verdict).text

        node.process(changed(images[:1], PatientName="Somebody^Else"))
        held = client.get(path).text
        assert "disagree about the patient" in held and "Outdated" in held
        assert "<details open>" not in held


def test_survival_is_behind_a_click_of_its_own(tmp_path, images):
    row = {"age": "60", "sex": "male", "site": "oropharynx", "t": "T3", "n": "N2b", "m": "M0"}
    chart = ehr.as_resources(row | {"ajcc_edition": 7})
    changed(images, PatientBirthDate=chart[0]["birthDate"].replace("-", ""))
    with stand_in_fhir_server(chart) as url:
        fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "{IDENTIFIER_SYSTEM}"'
        with SteppedNode(tmp_path, fhir, ["clinical"]) as node:
            path = f"/studies/{node.process(images, INDICATED)['study_uid']}"
    with served(node.config, node.store) as console:
        for size in WIDTHS.values():
            with console.tab("admin", size) as page:
                page.goto(path)
                expect(page.locator("main")).not_to_contain_text("%")
                look(page, "study-held")
                page.get_by_role("link", name="Show the estimate").click()
                expect(page.locator("tr", has_text="5 years")).to_contain_text(re.compile(r"\d%"))
                look(page, "survival")
        with closing(console.client()) as client:
            (exported,) = csv.DictReader(client.get("/studies/export").text.splitlines())
    assert exported["answer"] == ""
    assert [e["event"] for e in audit.entries(node.store)].count("survival viewed") == 2


@pytest.mark.parametrize("release", ["0.1.0", "0.4.0"])
def test_studies_of_earlier_releases_are_listed_found_and_have_their_timeline(tmp_path, release):
    config = load_config(write_config(tmp_path, 11112))
    shutil.copytree(STORED / release / "keys", tmp_path / "keys")
    if release == "0.1.0":
        shutil.copytree(STORED / release / "data", tmp_path / "data")
    else:
        restore(config.node, STORED / release / "backup")
    store = Store.open(config.node)
    with served(config, store) as console, closing(console.client()) as client:
        wait_for(
            lambda: (
                identities.with_patient_ids(store, ["PHANTOM-1"]) and not audit.index_some(store)
            )
        )
        paths = re.findall(r'href="(/studies/[\d.]+)"', client.get("/studies").text)
        pages = [client.get(path).raise_for_status().text for path in paths]
    assert len(pages) == {"0.1.0": 1, "0.4.0": 3}[release]
    assert sum("PHANTOM, NECK" in page for page in pages) == 1
    assert all(("Received from" in page) == (release == "0.4.0") for page in pages)


def test_the_list_is_paged(node, monkeypatch):
    monkeypatch.setattr(studies, "PAGE_ROWS", 2)
    for number in range(3):
        node.send(tiny_scan(1, StudyInstanceUID=f"1.2.{number}"))
    with served(node.config, node.store) as console, closing(console.client()) as client:
        pages = [client.get("/studies", params={"page": each}).text for each in (1, 2, 99)]
        assert client.get("/studies?state=lost").status_code == 400
    listed = [re.findall(r'href="/studies/1\.2\.(\d)"', page) for page in pages]
    assert listed == [["2", "1"], ["0"], ["0"]]


def test_a_risk_group_is_shown_with_no_percentage(tmp_path, images):
    row = {"age": "60", "sex": "male", "site": "oral cavity", "t": "T3", "n": "N2b", "m": "M0"}
    chart = ehr.as_resources(row | {"ajcc_edition": 7}, pathologic=True)
    changed(images, PatientBirthDate=chart[0]["birthDate"].replace("-", ""))
    with stand_in_fhir_server(chart) as url:
        fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "{IDENTIFIER_SYSTEM}"'
        with SteppedNode(tmp_path, fhir, ["clinical"]) as node:
            path = f"/studies/{node.process(images)['study_uid']}/survival"
    with served(node.config, node.store) as console, console.tab("admin") as page:
        page.goto(path)
        expect(page.locator("main")).to_contain_text("Higher risk")
        expect(page.locator("main")).to_contain_text("Procedure/done-7")
        expect(page.locator("main")).not_to_contain_text("%")
        look(page, "risk-group")
