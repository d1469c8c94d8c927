"""The Studies pages, in Chromium at both widths, over a node that a test steps."""

import csv
import io
import re
from contextlib import closing
from unittest import mock

import numpy as np
import pytest
from browser import DESKTOP, PHONE, WIDTHS, look, press, served
from driving import audit_log
from PIL import Image
from playwright.sync_api import expect
from samples import changed, phantom, tiny_scan
from stepped_node import SteppedNode

from models.errors import HyoidError
from node.demo.scanner import scan
from node.registry.installed import open_bundle
from node.storage.feedback import feedback_on
from node.storage.queues import jobs

HTML = "<img src=x onerror=alert(1)><b>Bold</b>"
FORMULA = '=HYPERLINK("x")'
INDICATED = "HYOID_OROPHARYNX"
both_widths = pytest.mark.parametrize("size", WIDTHS.values(), ids=WIDTHS)


def sent(node, images, name, patient_id, accession, called="HYOID"):
    told = {"PatientName": name, "PatientID": patient_id, "AccessionNumber": accession}
    node.send(changed(images, SpecificCharacterSet="ISO_IR 192", **told), called)
    return images[0].StudyInstanceUID


def fail(node, uid):
    with mock.patch.object(node.worker, "_run", side_effect=HyoidError("the disk was unreadable")):
        for _ in range(jobs.MAX_ATTEMPTS):
            node.worker.attempt(uid)


@pytest.fixture(scope="module")
def ward(tmp_path_factory, staging_bundle):
    """One study that was delivered to `research`, and three with no anatomy."""
    with SteppedNode(tmp_path_factory.mktemp("ward")) as node:
        node.model = node.registry.install(open_bundle(staging_bundle))
        node.start_archives()
        node.uid = sent(node, scan(phantom().ct), "Müller^Anna", "H-1042", "A77120", INDICATED)
        node.html_uid = sent(node, tiny_scan(2), HTML, "H-2000", "A77121")
        sent(node, tiny_scan(2), FORMULA, "+H-3000", "@A77122")
        sent(node, tiny_scan(2), "O'Neill^Seán", "H-10420", "A77123")
        node.go_on()
        with served(node.config, node.store) as node.console:
            yield node


def events(node, *wanted):
    return [each for each in audit_log(node.config_path) if each["event"] in wanted]


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.get_by_role("button", name="Search").click()
    return page.locator(".patient a").all_inner_texts()


@both_widths
def test_a_search_finds_studies_and_puts_nobody_in_a_url(ward, size):
    with ward.console.tab("viewer", size) as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto("/")
        assert page.locator("tbody tr").count() == 4
        look(page, "studies")
        assert search(page, " h-1042 ") == ["Müller, Anna"]
        assert search(page, "sean oneill") == ["O'Neill, Seán"]
        assert search(page, "A7712") == []
        look(page, "studies-no-match")
        page.get_by_role("link", name="Clear the search").click()
        page.get_by_role("link", name="Delivered 1").click()
        expect(page.locator(".patient a")).to_have_text(["Müller, Anna"])
    assert not re.search("h-1042|oneill|A7712", " ".join(asked))
    last = events(ward, "searched")[-1]
    assert (last["text"], last["found"], last["by"]) == ("A7712", 0, "viewer (console)")


@pytest.mark.parametrize("text", ["a77120", "MULLER", "anna mül", "uid"])
def test_each_kind_of_search(ward, text):
    with closing(ward.console.client(follow_redirects=False)) as client:
        found = client.post_form("/studies/search", text=ward.uid if text == "uid" else text)
        shown = client.get(found.headers["Location"]).text
    assert re.findall(r'href="/studies/([\d.]+)"', shown) == [ward.uid]


def test_the_pictures_are_those_that_the_pacs_got(ward):
    with closing(ward.console.client("viewer")) as client:
        page = client.get(f"/studies/{ward.uid}").text
        pngs = [client.get(each).content for each in re.findall(r'<img src="(/studies[^"]+)', page)]
        (report,) = ward.reports("research")
        elsewhere = re.search(r'<img src="(/studies[^"]+)', page)[1].replace(
            ward.uid, ward.html_uid
        )
        for wrong in (f"/studies/{ward.uid}/pictures/{report.SOPInstanceUID}.png", elsewhere):
            assert client.get(wrong).status_code == 404
    captures = [each.pixel_array for each in ward.received("research") if "PixelData" in each]
    assert len(pngs) == len(captures) > 1 and "Only in the console" not in page
    for png, capture in zip(pngs, captures, strict=True):
        assert np.array_equal(np.asarray(Image.open(io.BytesIO(png))), capture)


@both_widths
def test_a_viewer_gives_feedback_and_html_stays_text(ward, size):
    with ward.console.tab("viewer", size) as page:
        page.goto("/studies")
        page.get_by_role("link", name=HTML).click()
        expect(page.locator("h1")).to_have_text(HTML)
        expect(page.locator(".standing")).to_contain_text("Skipped")
        look(page, "study-skipped")

        page.goto(f"/studies/{ward.uid}")
        expect(page.get_by_text(re.compile("^(Retry|Reassess|Withdraw)"))).to_have_count(0)
        expect(page.locator(".finding")).to_contain_text("Research use, not for diagnosis")
        expect(page.locator(".timeline")).to_contain_text("Results stored by research")
        press(page, "Agree")
        expect(page.locator(".feedback .badge")).to_have_text("Agrees")
        page.get_by_label("Note").fill(f"</textarea>{HTML}")
        press(page, "Disagree")
        expect(page.locator(".feedback .note")).to_have_text(f"</textarea>{HTML}")
        expect(page.locator("main b, main img[src=x]")).to_have_count(0)
        look(page, "study")
    assert [each.agrees for each in feedback_on(ward.store, ward.model.version)] == [False]
    assert events(ward, "disagreed")[-1]["by"] == "viewer (console)"
    assert "onerror" not in str(events(ward, "disagreed"))


def test_in_the_export_a_formula_stays_text(ward):
    with ward.console.tab("admin") as page:
        page.goto(f"/studies/{ward.uid}")
        page.get_by_label("Note").fill("-2+3")
        page.get_by_role("button", name="Agree", exact=True).click()
        expect(page.locator(".feedback")).to_contain_text("admin")
        page.goto("/studies")
        with page.expect_download() as download:
            page.get_by_role("link", name="Export as CSV").click()
        text = download.value.path().read_text("utf-8-sig")
    rows = {each["accession"]: each for each in csv.DictReader(io.StringIO(text))}
    assert rows["'@A77122"]["patient_name"] == f"'{FORMULA}"
    assert rows["'@A77122"]["patient_id"] == "'+H-3000"
    found = rows["A77120"]
    assert (found["patient_name"], found["model"], found["agreed"]) == (
        "Müller, Anna",
        "throat",
        "1",
    )
    assert "-2+3 (admin)" in found["notes"]
    assert not [cell for row in rows.values() for cell in row.values() if cell[:1] in set("=+-@")]
    assert events(ward, "studies exported")[-1]["studies"] == len(rows)


@pytest.mark.parametrize("order", ["retry", "reassess", "withdraw"])
def test_a_viewer_is_refused_an_administrators_order(ward, order):
    with closing(ward.console.client("viewer")) as client:
        assert client.post_form(f"/studies/{ward.uid}/{order}", reason="x").status_code == 403
    assert not ward.worker.work_once()
    assert events(ward, "refused to a viewer")[-1]["path"].endswith(order)


@both_widths
def test_an_administrator_retries_and_the_state_follows_by_itself(ward, size):
    uid = sent(ward, tiny_scan(2), "Failed^Once", f"H-{size['width']}", "A1")
    fail(ward, uid)
    with ward.console.tab("admin", size) as page:
        page.clock.install()
        page.goto(f"/studies/{uid}")
        expect(page.locator(".standing")).to_contain_text("the disk was unreadable")
        look(page, "study-failed")
        page.get_by_role("button", name="Retry").click()
        expect(page.get_by_role("status")).to_have_text("The study is queued for analysis.")
        page.wait_for_load_state()
        entries = len(events(ward, "study viewed"))
        assert ward.worker.work_once()
        page.clock.run_for(3000)
        expect(page.locator(".standing")).to_contain_text("Skipped")
        assert len(events(ward, "study viewed")) == entries
        page.get_by_role("link", name="Show it as it is now").click()
        expect(page.locator(".timeline")).to_contain_text("by admin (console)")


def test_the_list_is_live_and_leaves_a_search_that_is_being_typed(ward):
    with ward.console.tab("viewer", DESKTOP) as page:
        page.clock.install()
        page.goto("/studies")
        page.get_by_role("searchbox").fill("half a na")
        sent(ward, tiny_scan(1), "Just^Arrived", "H-9", "A9")
        page.clock.run_for(5000)
        expect(page.locator("tbody tr").first).to_contain_text(
            re.compile("Just, Arrived.*Receiving", re.S)
        )
        expect(page.get_by_role("searchbox")).to_have_value("half a na")
        ward.go_on()

        ward.run("users", "role", "viewer", "administrator")
        page.clock.run_for(5000)
        page.wait_for_url("**/login?next=%2Fstudies")
        ward.run("users", "role", "viewer", "viewer")


def test_a_withdrawal_asks_first_and_takes_the_pictures_away(ward):
    with ward.console.tab("admin", PHONE) as page, closing(ward.console.client()) as client:
        page.goto(f"/studies/{ward.uid}")
        picture = page.locator(".gallery img").first.get_attribute("src")
        seen = page.locator("[name=finding]").get_attribute("value")
        page.get_by_role("link", name="Withdraw…").click()
        look(page, "withdraw")
        assert client.post_form(f"/studies/{ward.uid}/withdraw", reason=" ").status_code == 400
        page.get_by_label("Reason").fill("wrong series")
        page.get_by_role("button", name="Withdraw results").click()
        (report,) = ward.reports("research")
        expect(page.locator("main")).to_contain_text("Withdrawn: delete these")
        expect(page.locator("main")).to_contain_text(report.SeriesInstanceUID)
        ward.deliver()
        assert "KO" in [each.Modality for each in ward.received("research")]

        page.get_by_role("link", name="Back to the study").click()
        expect(page.locator(".finding")).to_contain_text("Withdrawn")
        expect(page.locator(".timeline")).to_contain_text("by admin (console): wrong series")
        expect(page.locator(".gallery img")).to_have_count(0)
        look(page, "study-withdrawn")
        assert client.get(picture).status_code == 404
        late = client.post_form(f"/studies/{ward.uid}/opinion", finding=seen, verdict="agree")
        assert "was not recorded" in late.text

        page.get_by_role("link", name="Reassess").click()
        look(page, "reassess")
        page.get_by_role("button", name="Reassess and send").click()
        expect(page.get_by_role("status")).to_contain_text("queued")
    ward.go_on()
    assert len(ward.reports("research")) == 2
