"""What a person types into the console is kept, and what they press happens once."""

import csv
import re
from contextlib import closing
from unittest import mock

import planted
import pytest
from browser import PASSWORD, look, press, served
from driving import audit_log
from playwright.sync_api import expect
from samples import phantom
from stepped_node import SteppedNode

from models.bundle import Bundle
from node.config.settings import RetentionSection
from node.console.sessions import Sessions
from node.demo.scanner import scan
from node.jobs.retention import expire_once
from node.registry.installed import open_bundle

NOTE, INDICATED = "the tumour crosses the midline", "HYOID_OROPHARYNX"


def another(path, card=b"Next.", **changes):
    first = open_bundle(path)
    files = {name: first.contents[name] for name in first.manifest.files}
    return Bundle.assemble(
        first.manifest.model_copy(update=changes), files | {"model-card.md": card}
    )


@pytest.fixture(scope="module")
def ward(tmp_path_factory, staging_bundle):
    """One study, with the findings of two models."""
    with SteppedNode(tmp_path_factory.mktemp("ward"), names=["research"]) as node:
        node.registry.install(open_bundle(staging_bundle))
        node.registry.install(another(staging_bundle, name="second"))
        node.start_archives()
        node.path = f"/studies/{node.process(scan(phantom().ct), INDICATED)['study_uid']}"
        with served(node.config, node.store) as node.console:
            yield node


def test_feedback_outlasts_a_new_version_another_site_and_expiry(lone_node, images, staging_bundle):
    node = lone_node()
    first = node.registry.install(open_bundle(staging_bundle))
    node.start_archives()
    uid = node.process(images, INDICATED)["study_uid"]

    def upgrade():
        node.registry.retire(first.sha256)
        node.registry.install(another(staging_bundle))
        node.run("reassess", uid)

    changes = (
        upgrade,
        lambda: node.run("reassess", uid, "--site", "oral cavity"),
        lambda: expire_once(node.store, RetentionSection(delivered_days=0, held_days=0)),
    )
    with served(node.config, node.store) as console, console.tab("viewer") as page:
        page.goto(f"/studies/{uid}")
        right = "T4"  # which this model cannot say
        page.get_by_label("Note").fill(NOTE)
        page.get_by_label("The right answer").select_option(right)
        press(page, "Disagree")
        for change in changes:
            change()
            node.go_on()
            page.reload()
            expect(page.locator("#earlier-feedback")).to_contain_text(
                re.compile(f"{first.version}.*viewer: the right answer is {right}.*{NOTE}", re.S)
            )
            with closing(console.client()) as client:
                rows = csv.DictReader(client.get("/studies/export").text.splitlines())
            (row,) = (each for each in rows if each["finding_is"] == "earlier")
            assert (row["disagreed_by"], row["notes"]) == ("viewer", f"{NOTE} (viewer)")
            assert row["right_answers"] == f"{right} (viewer)"
        expect(page.locator("h1")).to_have_text("Name deleted")
        look(page, "study-earlier-feedback")
        page.goto(f"/models/{first.version}")
        expect(page.locator("main")).to_contain_text(re.compile(f"disagreed.*{right}", re.I))


def test_saving_one_note_keeps_the_other_and_so_does_an_idle_logout(ward):
    with ward.console.tab("viewer") as page:
        page.goto(ward.path)
        one, other = page.locator(".finding").all()
        other.get_by_label("Note").fill("half a thought")
        one.get_by_label("Note").fill(NOTE)
        press(one, "Disagree")
        expect(one.locator(".note")).to_have_text(NOTE)
        expect(other.get_by_label("Note")).to_have_value("half a thought")

        with mock.patch.object(Sessions, "_has_expired", return_value=True):
            page.wait_for_url("**/login?*")
        page.get_by_label("Name").fill("viewer")
        page.get_by_label("Password").fill(PASSWORD)
        press(page, "Log in")
        expect(other.get_by_label("Note")).to_have_value("half a thought")
        assert page.evaluate("localStorage.length + sessionStorage.length") == 0
    with ward.console.tab("admin") as page:
        page.goto(ward.path)
        expect(page.locator("main")).not_to_contain_text("half a thought")


def approvals(node):
    return [each["event"] for each in audit_log(node.config_path)].count("model approved")


def test_a_refused_approval_keeps_its_reason_and_a_double_click_approves_once(ward):
    with ward.console.tab("admin") as page:
        page.goto(f"/models/{ward.registry.find('second').version}")
        page.get_by_text("Approve by override…").click()
        page.get_by_label("Why it is fit").fill("a pilot, with every result read twice")
        review_on = page.get_by_label("Review by").input_value()
        page.get_by_label("Review by").fill("2020-01-01")
        press(page, "Approve second")
        expect(page.get_by_role("alert")).to_be_visible()
        expect(page.get_by_label("Why it is fit")).to_have_value(re.compile("^a pilot"))
        page.get_by_label("Review by").fill(review_on)
        before = approvals(ward)
        page.get_by_role("button", name="Approve second").dblclick()
        expect(page.get_by_role("status")).to_contain_text("is approved")
        expect(page.locator("#approval")).to_contain_text("Approved by admin")
    assert approvals(ward) == before + 1


def test_a_stale_form_does_not_approve_a_model_that_was_just_retired(ward, staging_bundle):
    model = ward.registry.install(another(staging_bundle, name="third"))
    planted.evaluation(ward.store, model)
    with ward.console.tab("admin") as stale, ward.console.tab("admin") as other:
        for page in (stale, other):
            page.goto(f"/models/{model.version}")
        other.get_by_text("Retire…").click()
        press(other, "Retire third")
        stale.get_by_text("Approve…").click()
        press(stale, "Approve third")
        expect(stale.get_by_role("alert")).to_contain_text("Nothing was approved")
        expect(stale.locator("#approval")).to_contain_text("It was retired by admin (console) on")
    assert ward.registry.find(model.version).state == "retired"
