"""A person finds a study, learns what to do about it, and does it, on any screen."""

import re
from datetime import date, timedelta

import pytest
from browser import CLINICIAN, DESKTOP, NARROW, PASSWORD, PHONE, WIDTHS, look, press, served
from playwright.sync_api import expect
from samples import changed, phantom, tiny_scan
from stepped_node import SteppedNode

from node.demo.scanner import scan
from node.registry.installed import open_bundle
from node.storage.reasons import Code

PATIENTS = (
    ("SØRENSEN^Åse", "00123456", "A1", "19500304", "20260105"),
    ("MÜLLER^Jörg", "H-7", "A2", "19610708", "20260301"),
    ("MÜLLER^Anna", "H-8", "A2", "19720910", "20260210"),
)


def send(node, images, name, patient_id, accession, born="", day=None, called="HYOID"):
    told = {"PatientName": name, "PatientID": patient_id, "AccessionNumber": accession}
    told |= {"PatientBirthDate": born} | ({"StudyDate": day} if day else {})
    node.send(changed(images, SpecificCharacterSet="ISO_IR 192", **told), called)
    node.go_on()
    return f"/studies/{images[0].StudyInstanceUID}"


@pytest.fixture(scope="module")
def ward(tmp_path_factory, staging_bundle):
    """Three studies with no anatomy, and one that both destinations got."""
    with SteppedNode(tmp_path_factory.mktemp("ward")) as node:
        node.model = node.registry.install(open_bundle(staging_bundle))
        node.approve(node.model.name)
        node.start_archives()
        for each in PATIENTS:
            send(node, tiny_scan(2), *each)
        ct = scan(phantom().ct)
        node.path = send(node, ct, "Neck^Known", "H-9", "A9", called="HYOID_OROPHARYNX")
        with served(node.config, node.store, more_users=CLINICIAN) as node.console:
            yield node


def listed(page):
    return [each.split(", ")[1] for each in page.locator(".patient a").all_inner_texts()]


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    press(page, "Search")
    return listed(page)


def test_a_search_takes_names_numbers_and_days_as_people_type_them(ward):
    with ward.console.tab("viewer") as page:
        page.goto("/studies")
        for text in ("sorensen", "soerensen", "123456", "Sørensen 00123456", "1950-03-04"):
            assert search(page, text) == ["Åse"], text
        expect(page.locator(".patient")).to_contain_text("Born 1950-03-04")
        assert search(page, "mueller") == search(page, "muller") == ["Anna", "Jörg"]
        assert search(page, "mueller, h-7") == search(page, "01.03.2026") == ["Jörg"]
        assert search(page, "mueller 123456") == []


def test_a_search_finds_what_comes_later_and_is_there_after_a_study(ward):
    with ward.console.tab("viewer") as page:
        page.clock.install()
        page.goto("/studies")
        assert search(page, "latecomer") == []
        send(ward, tiny_scan(1), "Latecomer^Lena", "H-10", "A10")
        page.clock.run_for(5000)
        page.get_by_role("link", name="Latecomer, Lena").click()
        page.get_by_role("link", name="Back to the list").click()
        expect(page.get_by_role("searchbox")).to_have_value("latecomer")
        assert listed(page) == ["Lena"]


@pytest.mark.parametrize("size", WIDTHS.values(), ids=WIDTHS)
def test_the_list_filters_and_sorts_by_date(ward, size):
    with ward.console.tab("viewer", size) as page:
        page.goto("/studies")
        row = page.get_by_role("row").filter(has_text="Neck, Known")
        expect(row).to_contain_text(re.compile("Oropharynx.*Predicted T category", re.S))
        page.get_by_text("Filter and sort by date").click()
        page.get_by_label("From").fill(f"{date.today() + timedelta(1)}")
        press(page, "Apply")
        expect(page.get_by_text("No study is within these dates")).to_be_visible()
        page.locator("[name=by]").select_option("Study date")
        page.get_by_label("From").fill("2026-01-01")
        page.locator("[name=last]").fill("2026-03-01")
        press(page, "Apply")
        assert listed(page) == ["Jörg", "Anna", "Åse"]
        page.get_by_label("Order").select_option("Oldest first")
        page.locator("[name=last]").fill("2026-02-28")
        press(page, "Apply")
        assert listed(page) == ["Åse", "Anna"]
        look(page, "studies-dated")


def test_a_link_by_accession_opens_the_study_after_a_login_in_either_tab(ward):
    with ward.console.tab(None) as page:
        tabs = page, page.context.new_page()
        for each in tabs:
            each.goto("/open?accession=a9")
        for each in tabs:
            each.get_by_label("Name").fill("viewer")
            each.get_by_label("Password").fill(PASSWORD)
            press(each, "Log in")
            expect(each.locator("h1")).to_have_text("Neck, Known")
        page.goto("/open?accession=A2")
        assert listed(page) == ["Anna", "Jörg"]
        page.goto("/open?accession=A2&patient=H-7")
        expect(page.locator("h1")).to_have_text("MÜLLER, Jörg")
        assert page.goto("/open?accession=A9&patient=H-7").status == 404
        expect(page.locator("main")).to_contain_text("but not under that patient ID")


def test_a_clinician_states_the_site_of_a_held_study(ward):
    path = send(ward, scan(phantom().ct), "Neck^Unknown", "H-11", "A11")
    with ward.console.tab("viewer") as page:
        page.goto(path)
        expect(page.locator(".standing")).to_contain_text("A clinician has this button")
        assert page.goto(f"{path}/site").status == 403
    with ward.console.tab("surgeon", PHONE) as page:
        page.goto(path)
        expect(page.locator(".standing")).not_to_contain_text("hyoid ")
        look(page, "study-no-indication")
        page.get_by_role("link", name="State the site…").click()
        page.get_by_label("Site of the known cancer").select_option("Oropharynx")
        look(page, "site")
        press(page, "State the site and reassess")
        ward.go_on()
        page.reload()
        expect(page.locator(".standing .badge")).to_have_text("Delivered")
        expect(page.locator(".timeline")).to_contain_text(re.compile("Site stated.*by surgeon"))
    (report,) = (each for each in ward.reports("clinical") if each.PatientID == "H-11")
    assert "surgeon" not in str([each.value for each in report.iterall()])


def test_no_remedy_names_a_command_that_has_a_button_or_runs_long():
    for code in Code:
        remedy = code.remedy_with(lambda action: f"press {action.button}")
        assert not re.search("hyoid (retry|reassess|withdraw|check)", remedy), code
        assert len(code.sentence.split()) <= 30 and len(remedy.split()) <= 30, code


def test_the_clinical_pictures_open_first_and_the_paragraph_is_copied(ward):
    with ward.console.tab("viewer", PHONE) as page:
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.goto(ward.path)
        opened = page.locator(".gallery", has=page.locator("details[open]"))
        expect(opened.locator("h2")).to_have_text("Destination: clinical")
        assert page.locator(".anatomy").first.bounding_box()["height"] >= 14
        page.get_by_role("button", name="Copy the paragraph").click()
        expect(page.locator("#for-the-report")).to_contain_text("Copied")
        copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.startswith("Hyoid's prediction") and "not detect or exclude cancer" in copied
    assert "chooses only among T1, T3" in copied and "without a sufficient test" in copied


def every_page(ward):
    study = [f"{ward.path}{each}" for each in ("", "/site", "/reassess", "/withdraw", "/survival")]
    others = "/studies", "/patients", "/models", "/connections", "/try", "/users", "/account"
    return [*others, f"/models/{ward.model.version}", *study]


@pytest.mark.parametrize(
    ("size", "percent"), [(DESKTOP, 100), (DESKTOP, 200), (PHONE, 100), (PHONE, 200), (NARROW, 100)]
)
def test_every_page_fits_a_narrow_screen_and_large_text(ward, size, percent):
    with ward.console.tab("admin", size) as page:
        for path in every_page(ward):
            assert page.goto(path).ok
            page.evaluate(f"document.documentElement.style.fontSize = '{percent}%'")
            page.evaluate("document.querySelectorAll('details').forEach((e) => (e.open = true))")
            look(page, f"every{re.sub(r'[^a-z]+', '-', path)[:24]}-{percent}")
            for link in page.locator(".top a").all():
                box = link.bounding_box()
                assert box["x"] >= 0 and box["x"] + box["width"] <= size["width"], path


def test_the_keyboard_reaches_every_control_and_shows_where_it_is(ward):
    # Tab reaches one radio button of a group, and the arrow keys reach the others.
    controls = "a[href], button:enabled, select, textarea, summary, input:checked"
    controls += ", input:not([type=hidden], [type=radio])"
    unreached = f"""[...document.querySelectorAll('{controls}')]
        .filter((e) => e.checkVisibility() && !e.dataset.seen).map((e) => e.outerHTML)"""
    with ward.console.tab("admin") as page:
        page.clock.install()  # no part of a page is refreshed meanwhile
        for path in every_page(ward):
            page.goto(path)
            page.evaluate("""addEventListener("focusin", ({ target }) => {
                if (getComputedStyle(target).outlineStyle !== "none") target.dataset.seen = 1;
            })""")
            for _ in range(page.locator(controls).count() + 12):  # a date has several stops
                page.keyboard.press("Tab")
            assert page.evaluate(unreached) == [], path
