"""The Models pages, in a browser."""

import re
from contextlib import closing
from datetime import date, timedelta

import planted
import pytest
from browser import WIDTHS, look, served
from driving import audit_log
from playwright.sync_api import expect
from releases import bolder_locator
from stepped_node import SteppedNode

from models.bundle import CARD, MANIFEST, Bundle
from node.registry.installed import open_bundle
from node.storage import faults

HTML = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    fhir = '[fhir]\nbase_url = "http://127.0.0.1/unused"\nidentifier_system = "urn:hyoid:demo"'
    folder = tmp_path_factory.mktemp("node")
    with SteppedNode(folder, fhir) as node, served(node.config, node.store) as node.console:
        yield node


def install(site, path, name):
    bundle = open_bundle(path)
    files = {name: content for name, content in bundle.contents.items() if name != MANIFEST}
    files[CARD] += f"\n{HTML} ![a picture](/nowhere.png) [a link](/nowhere)\n".encode()
    manifest = bundle.manifest.model_copy(update={"name": name})
    return site.registry.install(Bundle.assemble(manifest, files))


@pytest.mark.parametrize("width", WIDTHS)
def test_a_model_is_read_approved_watched_and_retired(site, staging_bundle, width):
    model = install(site, staging_bundle, f"throat-{width}")
    planted.evaluation(site.store, model)
    for k, label in enumerate(("T1", "T3") * 8):
        traits = planted.USUAL | ({"scanner": HTML} if k > 9 else {})
        truth = label if k % 5 else "T1"
        planted.prediction(site.store, model, label, traits, truth=truth, sure=0.6 + k / 50)

    with site.console.tab("viewer", WIDTHS[width]) as page:
        page.goto("/models")
        row = page.get_by_role("row").filter(has_text=model.name)
        expect(row).to_contain_text("88% (95% CI 64% to 97%, n=16)")
        look(page, "models")
        row.get_by_role("link").click()
        expect(page.get_by_text("in 5 of the last 5, against 0 of 24")).to_be_visible()
        for section in ("#drift", "#card"):
            expect(page.locator(section)).to_contain_text(HTML)
        expect(page.locator("main form, #card img, #card a")).to_have_count(0)

    with site.console.tab("admin", WIDTHS[width]) as page:
        page.goto(f"/models/{model.version}")
        page.get_by_text("Approve…").click()
        expect(page.locator("img.plot")).to_have_count(5)
        look(page, "model")
        page.get_by_role("button", name="Approve").click()
        expect(page.locator("#approval")).to_contain_text("Approved by admin")
        approved = site.registry.find(model.name)
        assert (approved.state, approved.review_on) == ("approved", date.today() + timedelta(365))
        page.get_by_text("Retire…").click()
        page.get_by_role("button", name="Retire").click()
        expect(page.get_by_role("status")).to_contain_text("is retired")
    assert site.registry.find(model.version).state == "retired"


@pytest.mark.parametrize("width", WIDTHS)
def test_with_no_evidence_it_takes_an_administrator_and_a_reason(site, staging_bundle, width):
    model = install(site, staging_bundle, f"untested-{width}")
    path = f"/models/{model.version}"
    for user, override, status in (("viewer", "a reason", 403), ("admin", " ", 400)):
        with closing(site.console.client(user)) as client:
            edition = "".join(re.findall(r'name="edition" value="(\w+)"', client.get(path).text))
            reply = client.post_form(f"{path}/approve", edition=edition, override=override)
        assert reply.status_code == status and "after you opened" not in reply.text
    assert site.registry.find(model.name).state == "shadow"

    with site.console.tab("admin", WIDTHS[width]) as page:
        page.goto(path)
        page.get_by_text("Approve by override…").click()
        page.get_by_label("Why it is fit").fill(HTML)
        look(page, "model-override")
        page.get_by_role("button", name="Approve").click()
        expect(page.locator("#approval")).to_contain_text(f"Override: {HTML}")
    event = [each for each in audit_log(site.config_path) if each["event"] == "model approved"][-1]
    assert event["override"] == HTML and "admin" in event["by"]


def test_the_shipped_models_have_pages_and_no_other_does(site):
    with closing(site.console.client("viewer")) as client:
        for name in ("locator", "survival-oral"):
            path = f"/models/{site.registry.find(name).version}"
            assert "Model card" in client.get(path).text
            assert client.get(f"{path}/live/accuracy.png").status_code == 404
        assert client.get("/models/nothing").status_code == 404


def test_a_damaged_model_is_named_and_can_be_retired(site, staging_bundle):
    model = install(site, staging_bundle, "damaged")
    (site.store.folder / "models" / model.sha256 / MANIFEST).write_text("{")
    with site.store.database.writing() as session:
        faults.note(session, faults.GPU, "the GPU cannot be used, so the CPU does its work")
    with site.console.tab("admin") as page:
        page.goto("/models")
        row = page.get_by_role("row").filter(has_text=model.name)
        expect(row).to_contain_text("Failure")
        expect(page.get_by_text("The GPU cannot be used")).to_be_visible()
        look(page, "models-failed")
        row.get_by_role("link").click()
        expect(page.get_by_text("install it again, or retire it")).to_be_visible()
        look(page, "model-failed")
        page.get_by_text("Retire…").click()
        page.get_by_role("button", name="Retire damaged").click()
        expect(page.get_by_text(f"damaged {model.version} is retired")).to_be_visible()
        expect(row).not_to_contain_text("Failure")


def test_a_model_with_an_earlier_locator_says_how_to_move_it(tmp_path, staging_bundle):
    with SteppedNode(tmp_path) as node, served(node.config, node.store) as console:
        earlier = node.registry.locator()
        model = node.registry.install(open_bundle(staging_bundle))
        planted.evaluation(node.store, model, locator=earlier.sha256)
        node.approve(model.name)
        node.registry.install(bolder_locator("mine"))
        with console.tab("viewer") as page:
            page.goto("/models")
            row = page.get_by_role("row").filter(has_text=earlier.version)
            expect(row).to_contain_text("an earlier locator, kept for throat")
            look(page, "models-earlier-locator")
            page.get_by_role("link", name="Earlier locator").click()
            told = f"served with the earlier locator {earlier.version}"
            expect(page.locator("#approval")).to_contain_text(told)
            look(page, "model-earlier-locator")
