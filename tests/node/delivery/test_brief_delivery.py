"""A hospital reviews the brief in shadow, and goes live with it alone."""

from contextlib import closing
from dataclasses import replace

import ehr
import pytest
from browser import served
from clinic import INDICATED, reassess, rejected, uids, with_chart
from driving import gives
from samples import report_text
from stepped_node import SteppedNode

from models.errors import HyoidError
from node.analysis.chart_reader import ChartReader
from node.analysis.loading import warm_models
from node.demo import peers
from node.demo.records import IDENTIFIER_SYSTEM
from node.demo.scanner import earlier_listing, listing
from node.jobs.worker import Worker

QUOTED = "Tumor Laterality: Left"
CANCER, SURGERY = ehr.condition("C09.9"), ehr.procedure("Partial pharyngectomy", 7)


def pathology(*lines, **more):
    return ehr.report(ehr.synoptic(*lines, operation="Partial pharyngectomy"), **more)


def test_it_is_only_in_the_console_until_it_is_approved(tmp_path, images):
    resources = [ehr.patient(), CANCER, SURGERY, pathology(QUOTED)]
    listed = [listing(images[0]), earlier_listing(images[0], "MR", "MR neck", 40)]
    with ehr.scripted({}, otherwise=ehr.searching(resources)) as (url, _):
        fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "{IDENTIFIER_SYSTEM}"'
        with (
            SteppedNode(tmp_path, fhir, ["clinical"]) as node,
            peers.stand_in_pacs(node.ports["clinical"], listed) as received,
        ):
            node._received["clinical"] = received
            status = node.process(images)
            assert gives(status, "no_approved_model") and not received
            with served(node.config, node.store) as console, closing(console.client()) as client:
                page = client.get(f"/studies/{status['study_uid']}").text
                assert "predicts nothing" in client.get(f"/models/{brief_version(node)}").text
            assert f"<q>{QUOTED}</q>" in page and "Only in the console" in page
            assert f'"/studies/{status["study_uid"]}/facts">Confirm or correct' in page
            with pytest.raises(HyoidError, match="Compare some of its briefs"):
                node.run("models", "approve", "brief", "--by", "A")
            node.run("models", "approve", "brief", "--by", "A", "--override", "compared")
            assert node.process(images)["state"] == "delivered"
            report, picture = node.received("clinical")
            told = report_text(report)
            assert f"MR {ehr.days_ago(40)[:10]}" in told and "Larynx" not in told
            assert picture.ImageComments.startswith("Automatic summary of the chart")
            assert picture.SeriesDescription == "Hyoid summary" and picture.ImageComments in told
            node.run("withdraw", "--model", brief_version(node))
            node.deliver()
            assert rejected(node) == uids([report, picture])
    written = [each.read_bytes() for each in tmp_path.rglob("*") if each.is_file()]
    assert not [each for each in (*written, *received) if QUOTED.encode() in each]


def brief_version(node):
    return node.registry.find("brief").version


def test_only_news_is_sent_and_only_a_wrong_brief_is_withdrawn(tmp_path, images):
    resources = [CANCER, SURGERY, pathology(QUOTED, "pT Category: pT2")]
    with with_chart(tmp_path, resources, "brief") as node:
        node.process(images, INDICATED)
        resources.append(ehr.document("Left tonsil carcinoma, pT2.", date=ehr.days_ago(1)))
        reassess(node, images)
        assert len(node.reports("clinical")) == 1

        resources.append(ehr.observation("p16 by immunohistochemistry", "positive"))
        reassess(node, images)
        assert len(node.reports("clinical")) == 2 and not rejected(node)

        wrong = uids(node.received("clinical"))
        resources[2:4] = [pathology("Tumor Laterality: Right", "pT Category: pT2")]
        reassess(node, images)
        corrected = node.reports("clinical")[-1]
        assert "(tonsil), right" in report_text(corrected) and rejected(node) == wrong

        resources.clear()
        assert gives(reassess(node, images), "no_answer")
        assert corrected.SOPInstanceUID in rejected(node) and len(node.reports("clinical")) == 3


def test_a_study_that_comes_again_after_the_upgrade_is_left_as_it_is(tmp_path, images):
    with with_chart(tmp_path, [CANCER]) as node:
        upgraded, models = node.worker, warm_models(node.registry, node.store.key)
        reader = ChartReader(node.config.fhir)
        node.worker = Worker(node.config, node.store, lambda: replace(models(), briefs=()), reader)
        before = node.process(images)
        node.worker = upgraded
        assert node.process(images)["reasons"] == before["reasons"]
        assert node.run("audit", "export").stdout.count('"analysed"') == 1


def test_it_follows_a_finding_and_replaces_one_that_no_longer_holds(
    tmp_path, images, staging_bundle
):
    resources = [CANCER]
    with with_chart(tmp_path, resources, staging_bundle) as node:
        node.process(images)
        first = node.received("clinical")
        assert "Clinical brief" not in report_text(first[0])
        node.approve("brief")
        reassess(node, images)
        assert "Clinical brief" in report_text(node.reports("clinical")[1]) and not rejected(node)
        wrong = uids(node.received("clinical"))
        resources.append(SURGERY)
        reassess(node, images)
        told = report_text(node.reports("clinical")[2])
        assert "After surgery" in told and "not assessed" in told and rejected(node) == wrong
