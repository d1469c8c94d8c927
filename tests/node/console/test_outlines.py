"""Outlines on a study's page and on an upload's, in a browser."""

import csv
from contextlib import closing
from dataclasses import replace
from unittest import mock

import pytest
from browser import WIDTHS, look, served
from outline_cases import crowded_result, with_outlines
from outlined import outlined_images
from playwright.sync_api import expect
from stepped_node import SteppedNode
from uploading import outcome, send

from node.analysis.assessor import Assessor
from node.console import upload_analysis
from node.console.uploads import Uploads

pytestmark = pytest.mark.slow

NAME = "<img src=x onerror=alert({})>"
LARGER = "Larger than the documented cT2 allows."
NO_MODEL = "Not assessed, as no model is installed: staging, cartilage, resectability."


@pytest.fixture(scope="module")
def result():
    return with_outlines(crowded_result(7, 2, NAME), comparison=LARGER, disagrees=True)


def answering(result):
    """The node finds the anatomy itself, and is then given this result's answers."""
    study = Assessor.study

    def with_answers(*arguments, **options):
        found = study(*arguments, **options)
        return replace(found, answers=(*result.answers, *found.answers))

    return mock.patch.object(Assessor, "study", with_answers)


@pytest.fixture(scope="module")
def site(tmp_path_factory, result):
    with SteppedNode(tmp_path_factory.mktemp("node"), names=["clinical"]) as node:
        with answering(result):
            uid = node.process(outlined_images("T3", "left", False), "HYOID_OROPHARYNX")[
                "study_uid"
            ]
        with served(node.config, node.store) as console:
            yield node, console, uid


def assert_shows_the_outlines(page, result):
    primary = result.answers[0].finding.value.structures[0]
    row = page.get_by_role("row").filter(has_text="Primary tumour")
    expect(row).to_contain_text(f"{primary.size.short_axis.length_mm:.1f} mm")
    expect(row).to_contain_text("left")
    expect(page.locator(".notice.warning", has_text=LARGER)).to_be_visible()
    expect(page.get_by_text("Node 7", exact=False).last).to_be_hidden()
    for summary in page.locator(".finding summary").all():
        summary.click()
    expect(page.get_by_text("Node 7", exact=False).last).to_be_visible()
    expect(page.get_by_text(NAME.format(2), exact=True)).to_be_visible()
    assert page.locator(".finding img").count() == 0
    assert page.get_by_alt_text("Outlines 1").count() > 6


@pytest.mark.parametrize("width", WIDTHS)
def test_a_study_shows_its_lesions_and_takes_feedback(site, result, width):
    _, console, uid = site
    with console.tab("viewer", WIDTHS[width]) as page:
        page.goto(f"/studies/{uid}")
        page.get_by_label("Note").fill(f"Too wide on a {width}")
        page.get_by_role("button", name="Disagree").click()
        expect(page.locator(".feedback .note")).to_have_text(f"Too wide on a {width}")
        assert_shows_the_outlines(page, result)
        expect(page.get_by_text(NO_MODEL)).to_be_visible()
        expect(page.get_by_role("heading", name="Not assessed")).to_have_count(0)
        look(page, "outlines")
    with closing(console.client()) as client:
        (row,) = csv.DictReader(client.get("/studies/export").text.splitlines())
    assert row["answer"].startswith("Primary tumour, left") and row["disagreed"] == "1"


def test_an_upload_shows_the_same(site, result):
    _, console, _ = site
    analysed = mock.patch.object(Uploads, "_analyse", return_value=upload_analysis._drawn(result))
    with analysed, closing(console.client()) as client:
        sent = send(client, "study", b"a study", "oropharynx")
        assert "Model attention" not in outcome(client, sent)
    with console.tab(size=WIDTHS["phone"]) as page:
        page.goto(sent.text)
        assert_shows_the_outlines(page, result)
        look(page, "outlines-upload")


def test_feedback_does_not_pass_to_an_outline_of_another_size(site, result):
    node, console, uid = site

    def page_after(result):
        node.run("reassess", uid)
        with answering(result):
            node.go_on()
        return client.get(f"/studies/{uid}").text

    primary, *_ = result.answers[0].finding.value.structures
    small = with_outlines(result, structures=(primary,))
    larger = replace(primary, size=replace(primary.size, volume_ml=primary.size.volume_ml + 5))
    with closing(console.client()) as client:
        digest = page_after(small).split('name="finding" value="')[1].split('"')[0]
        client.post_form(f"/studies/{uid}/opinion", finding=digest, verdict="agree", note="Exact")
        assert "Exact" in page_after(small)
        page = page_after(with_outlines(result, structures=(larger,)))
        current, earlier = page.split("Feedback on earlier findings")
        assert "Exact" not in current and "Exact" in earlier
