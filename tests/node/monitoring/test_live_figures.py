"""Predictions are paired with later pathology, and a model's stream is watched for change."""

import json
from datetime import date, timedelta
from types import SimpleNamespace

import ehr
import numpy as np
import planted
import pytest
from driving import audit_log
from samples import changed, phantom
from stepped_node import SteppedNode

from models.errors import HyoidError
from node.demo.scanner import scan
from node.jobs.retention import expire_once
from node.monitoring import pathology
from node.monitoring.drift import Comparison
from node.monitoring.watch import watches
from node.registry.installed import open_bundle
from node.storage.database.schema import StoredPrediction, Study

SCANNED = f"{date.today() - timedelta(5):%Y%m%d}"


def pathologic(value, **more):
    fields = {"issued": ehr.days_ago(0), "focus": ehr.OUR_CANCER}
    return [ehr.procedure("Pharyngectomy", 2), ehr.observation("21899-0", value, **fields | more)]


@pytest.fixture
def site(tmp_path, staging_bundle):
    chart = SimpleNamespace(resources=[ehr.patient(), ehr.condition()], is_down=False)

    def answer(_):
        return 503 if chart.is_down else ehr.searchset(*chart.resources)

    with ehr.scripted({}, otherwise=answer) as (url, _):
        fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "urn:hyoid:demo"'
        with SteppedNode(tmp_path, f"{fhir}\nretry_seconds = 0", ["clinical"]) as node:
            node.chart, node.model = chart, node.registry.install(open_bundle(staging_bundle))
            node.images = changed(scan(phantom().ct), StudyDate=SCANNED)
            yield node


@pytest.fixture
def model(node, staging_bundle):
    return node.registry.install(open_bundle(staging_bundle))


def monitored(node, *options):
    return json.loads(node.run("models", "monitor", "throat", "--json", *options).stdout)["models"][
        0
    ]


def watch_of(node):
    return watches(node.store, [node.registry.find("throat")])[0]


def test_pathology_is_paired_after_expiry_and_follows_corrections_but_not_outages(site):
    site.process(site.images)
    said = watch_of(site).live.studies[0].label
    with site.store.database.writing() as session:
        session.query(Study).update({Study.settled_at: 0})
    assert expire_once(site.store, site.config.retention)
    assert monitored(site, "--look-now")["accuracy"] is None

    known = site.chart.resources
    site.chart.resources = known + pathologic(f"p{said}")
    pathology.pair_next(site.store, site.config.models, site.read_chart)
    assert monitored(site)["paired_patients"] == 0  # not due until tomorrow
    pathology.look_soon(site.store)
    pathology.pair_next(site.store, site.config.models, site.read_chart)
    assert monitored(site)["accuracy"]["value"] == 1
    assert [each.get("purpose") for each in audit_log(site.config_path)].count("pathology") == 2

    site.chart.is_down = True
    with pytest.raises(HyoidError, match="HTTP 503"):
        monitored(site, "--look-now")
    assert monitored(site)["paired_patients"] == 1
    site.chart.is_down = False
    site.chart.resources = known + pathologic("pT4a", status="corrected")  # no class of its own
    assert monitored(site, "--look-now")["accuracy"]["value"] == 0
    site.chart.resources = known + pathologic("pT4a", status="entered-in-error")
    assert monitored(site, "--look-now")["paired_patients"] == 0

    site.config.models.pathology_days = 0
    pathology.pair(site.store, site.config.models, site.read_chart, 1)
    assert pathology.watched(site.store) == []


def test_hindsight_counts_for_nothing_and_does_not_replace_a_true_prediction(site):
    site.process(site.images)
    site.chart.resources += pathologic("pT1")
    site.run("reassess", site.images[0].StudyInstanceUID)
    site.go_on()
    site.send(changed(scan(phantom().ct), StudyDate=SCANNED))
    site.go_on()
    figures = monitored(site, "--look-now")
    assert (figures["studies"], figures["paired_patients"]) == (2, 1)
    assert watch_of(site).left_unpaired == 1


def test_a_study_that_moved_to_another_patient_leaves_the_figures(site):
    site.process(site.images)
    site.chart.resources += pathologic("pT1")
    assert monitored(site, "--look-now")["paired_patients"] == 1
    site.process(changed(site.images, PatientID="ANOTHER"))
    assert monitored(site, "--look-now")["studies"] == 0
    site.run("forget", site.images[0].StudyInstanceUID)
    with site.store.database.reading() as session:
        assert session.query(StoredPrediction).count() == 0


def test_only_a_study_that_the_model_is_for_can_be_an_abstention(site):
    for attributes in ({}, {"SliceThickness": 8}, {"PatientID": "HEALTHY"}):
        site.send(changed(scan(phantom().ct), **attributes))
        site.go_on()
    live = watch_of(site).live
    assert (live.abstention.value, live.abstention.n) == (0.5, 2)
    assert live.studies[1].traits["slice thickness"] == "8.0 mm"
    with site.store.database.reading() as session:
        assert session.query(StoredPrediction).count() == 2


def test_the_figures_count_a_patient_once_and_no_other_edition(node, model):
    planted.prediction(node.store, model, "T3", patient_id="twice", truth="T1")
    planted.prediction(node.store, model, "T1", patient_id="twice", truth="T1", sure=0.9)
    planted.prediction(node.store, model, "T1", truth="T3", sure=0.7, ajcc_edition=8)
    planted.prediction(node.store, model, "T1", truth="T3", ajcc_edition=7)
    planted.prediction(node.store, model, None)
    figures = monitored(node)
    assert (figures["studies"], figures["abstention"]["value"]) == (5, 0.2)
    wilson = {"value": 0.5, "low": 0.0945, "high": 0.9055, "n": 2}
    assert figures["accuracy"] == pytest.approx(wilson, abs=1e-4)
    gap = {"value": 0.3, "low": -0.1055, "high": 0.7055, "n": 2}
    assert figures["overconfidence"] == pytest.approx(gap, abs=1e-4)
    assert "50% (95% CI 9% to 91%, n=2)" in node.run("models", "monitor").stdout


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("scanner", lambda label: {"traits": planted.USUAL | {"scanner": "ACME Two"}}),
        ("protocol", lambda label: {"traits": planted.USUAL | {"kernel": "BONE"}}),
        ("predictions", lambda label: {"label": "T3", "truth": "T3"}),
        ("abstention", lambda label: {"label": None, "truth": None}),
        ("accuracy", lambda label: {"truth": "T2"}),
    ],
)
def test_each_change_raises_its_own_alert_and_no_other(node, model, kind, change):
    planted.evaluation(node.store, model)
    for label in ("T1", "T3") * 5:
        planted.prediction(node.store, model, label, truth=label)
    assert watch_of(node).alerts == []
    for label in ("T1", "T3") * 10:
        planted.prediction(node.store, model, **{"label": label, "truth": label} | change(label))
    assert [each["kind"] for each in monitored(node)["alerts"]] == [kind]


def test_with_no_evaluation_the_first_studies_are_the_reference():
    assert Comparison.of([], ["a"] * 20 + ["b"] * 4).rise() is None
    assert Comparison.of([], ["a"] * 20 + ["b"] * 5).rise().value == "b"
    assert Comparison.of(["b"] * 20, ["a"] * 20 + ["b"] * 20).rise().value == "a"


def test_an_overdue_review_raises_an_alert_and_stops_nothing(node, model, monkeypatch):
    monkeypatch.setattr("node.registry.eligibility.REVIEW_DAYS_IF_OVERRIDDEN", -1)
    approved = node.approve("throat")
    assert approved.state == "approved" and "REVIEW OVERDUE" in approved.note
    assert [kind for kind, _ in watch_of(node).alerts] == ["review"]


def test_a_steady_mix_seldom_raises_an_alert_and_a_new_scanner_soon_does():
    rng = np.random.default_rng(0)

    def drawn(count, shares):
        return rng.choice(list("abcd"), count, p=shares).tolist()

    def rises(shares):
        return Comparison.of(drawn(30, (0.6, 0.3, 0.1, 0)), drawn(20, shares)).rise() is not None

    assert sum(rises((0.6, 0.3, 0.1, 0)) for _ in range(300)) <= 1
    assert sum(rises((0.2, 0.1, 0, 0.7)) for _ in range(100)) >= 95
