"""A clinician confirms and corrects what was read from a chart's text."""

from contextlib import closing

import ehr
import pytest
from browser import CLINICIAN, PHONE, look, served
from clinic import INDICATED, rejected, uids, with_chart
from driving import audit_log
from playwright.sync_api import expect
from samples import report_text

from models.errors import HyoidError
from node.admin import key_rotation
from node.console.fact_form import decisions, rows_for
from node.storage import confirmations
from node.storage.store import Store

WORDS = "Squamous cell carcinoma of the left tonsil <mark>, cT2 N1 M0."


def test_a_correction_is_audited_and_replaces_the_brief_in_the_pacs(tmp_path, images):
    resources = [ehr.condition("C09.9"), ehr.document(WORDS, date=ehr.days_ago(3))]
    with with_chart(tmp_path, resources, "brief") as node:
        uid = node.process(images, INDICATED)["study_uid"]
        first, path = node.received("clinical"), f"/studies/{uid}/facts"
        with served(node.config, node.store, more_users=CLINICIAN) as console:
            with closing(console.client("viewer")) as viewer:
                assert viewer.get(path).status_code == viewer.post_form(path).status_code == 403
                assert viewer.get("/patients").status_code == 403
                assert viewer.get(f"/patients/of-study/{uid}").status_code == 200
                assert path not in viewer.get(f"/studies/{uid}").text
            with closing(console.client("surgeon")) as surgeon:
                assert surgeon.post_form(f"/studies/{uid}/reassess").status_code == 403
            with console.tab("surgeon", PHONE) as page:
                page.goto(path)
                look(page, "facts")
            with console.tab("surgeon") as page:
                page.goto(f"/studies/{uid}")
                page.get_by_text("Confirm or correct").click()
                expect(page.locator("q").first).to_contain_text("<mark>")
                save = page.get_by_role("button", name="Save and reassess")

                page.get_by_label("Confirm cN").check()
                resources.append(ehr.document("Tonsil cancer, p16 positive.", name="newer"))
                save.click()
                expect(page.get_by_role("alert")).to_contain_text("changed after you opened")

                page.get_by_label("Confirm cN").check()
                page.get_by_label("cT", exact=True).select_option("T3")
                page.get_by_label("Cord mobility", exact=True).select_option("normal")
                save.click()
                expect(page.get_by_role("alert")).to_contain_text("date of the examination")
                page.get_by_label("Date of the examination").fill(ehr.days_ago(2)[:10])
                save.click()
                done = "Cord mobility entered, cT corrected, cN confirmed"
                expect(page.get_by_role("status").first).to_contain_text(done)
                node.go_on()
                assert rejected(node) == uids(first)
                told = report_text(node.reports("clinical")[-1])
                assert "T3 N1" in told and "confirmed" in told and "surgeon" not in told

                page.goto(path)
                look(page, "facts")
                page.get_by_label("Confirm cN").uncheck()
                save.click()
                expect(page.get_by_role("status").first).to_contain_text("cN no longer confirmed")
        node.go_on()
        events = [e for e in audit_log(node.config_path) if e["event"] == "facts reviewed"]
        assert (events[0]["by"], events[0]["reason"]) == ("surgeon (console)", done)

        assert key_rotation.rotate(node.config.node) == []
        store, chart = Store.open(node.config.node), ehr.read(*resources)
        assert confirmations.applied_to(chart, store).coded_stages(False).keys() == {"t"}
        node.run("forget", uid)
        assert not confirmations.applied_to(chart, store).coded_stages(False)


@pytest.mark.parametrize(
    ("form", "fault"),
    [
        ({"value-positive_nodes": "50"}, "more positive nodes than examined"),
        ({"value-pn": "N0", "operated": "2020-01-01"}, "pN does not fit"),
        ({"value-t": "T2", "examined": "1950-01-01"}, "before the patient's birth"),
    ],
)
def test_an_impossible_value_is_not_saved(form, fault):
    counts = ("Number of Lymph Nodes with Tumor: 2", "Number of Lymph Nodes Examined: 39")
    chart = ehr.read(ehr.condition("C32.0"), ehr.report(ehr.synoptic(*counts)))
    rows = rows_for(chart, [])
    assert decisions(rows, {"value-positive_nodes": "3"}, chart.birth_date)
    with pytest.raises(HyoidError, match=fault):
        decisions(rows, form, chart.birth_date)
