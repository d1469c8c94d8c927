"""The tutorial's commands, in order, in a hospital of phantoms with Orthanc as its PACS."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from driving import fix_the_key, hyoid, serving, studies, write_config
from hospital import days_in, hospital
from prometheus_client.parser import text_string_to_metric_families
from samples import report_text
from stepped_node import locate_once
from tutorials import CONFIG, Reader, results_in, routed

from node.config.settings import load_config
from node.demo.peers import free_port


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr("node.analysis.exams.locate", locate_once)
    (tmp_path / "node").mkdir()
    monkeypatch.chdir(tmp_path / "node")
    node_port = free_port()
    with hospital(tmp_path, node_port) as site:
        site.node_port = node_port
        site.fill(days_in(2024, 40), several=2, no_scan=2, post_operative=2)
        site.fill(days_in(2025, 24), several=2)
        yield site


def assessed(site, label, **protocol):
    """A new patient, once the node has done with their study."""
    patient = site.add_untreated(label, **protocol)
    patient.state = routed(site, patient)
    return patient


def gauges(name, label):
    url = f"http://127.0.0.1:{load_config(CONFIG).console.port}/metrics"
    families = text_string_to_metric_families(httpx.get(url, trust_env=False, timeout=60).text)
    samples = (each for family in families for each in family.samples if each.name == name)
    return {e.labels[label]: e.value for e in samples if e.labels["model"] == "throat"}


def alerts():
    by_kind = gauges("hyoid_model_alert", "kind")
    assert "protocol" in by_kind
    return {kind for kind, is_raised in by_kind.items() if is_raised}


def test_from_the_archive_to_an_approved_and_watched_model(site):
    reader = Reader("tutorial.md")
    fix_the_key(Path())
    assert "password" in reader.runs("init")
    archive = ("archive", site.dicom_port, False)
    write_config(Path(), site.node_port, [archive], site.fhir_section)
    reader.runs("check")

    quickly = ("--request-rate", 1000)
    for flow in (reader.runs("cohort build", *quickly) for _ in ("dry", "early")):
        assert re.search(r"\b64  patients found", flow) and "T1: 18, T4: 18" in flow
        assert "-2  the PACS has no CT" in flow and "-2  no CT is from before treatment" in flow
    assert "T1: 12, T4: 12" in reader.runs("cohort build", *quickly)
    assert studies(CONFIG) == []
    reader.runs("train")
    reader.runs("evaluate")
    figures = json.loads(Path("throat-on-late/evaluation.json").read_text())
    assert figures["beats_guessing"] and figures["ablation"]["image"]["beats_guessing"]
    assert Path("throat-on-late/evaluation.html").exists()

    with ExitStack() as stack:
        reader.takes("serve")
        stack.enter_context(serving(CONFIG))
        stored = site.pacs.get("/statistics").json()["CountInstances"]
        reader.runs("models install")
        in_shadow = [assessed(site, label) for label in ("T1", "T4", "T1", "T4", "T1")]
        assert {each.state for each in in_shadow} == {"held"}
        assert "no model is approved" in reader.runs("status")

        assert "enough to approve" in reader.runs("models show")
        assert "override" not in reader.runs("models approve").lower()
        patient = assessed(site, "T4")
        (report,) = results_in(site, "SR")
        assert (report.PatientID, report.StudyInstanceUID) == (patient.id, patient.study_uid)
        assert "T4" in report_text(report) and "Research use" not in report_text(report)
        for told in (r"Tested at this hospital: accuracy [^)]*n=24", "rule out T2 or T3"):
            assert re.search(told, report_text(report))
        theirs = site.pacs.post(
            "/tools/find", json={"Level": "Instance", "Query": {"PatientID": patient.id}}
        )
        now_stored = site.pacs.get("/statistics").json()["CountInstances"]
        assert now_stored == stored + len(in_shadow) + len(theirs.json())

        assert "Patients with pathology since: 0" in reader.runs("models monitor")
        assert reader.commands == []
        for operated, truth, accuracy in ((patient, "T4", 1), (in_shadow[0], "T4", 0.5)):
            site.post_pathology(operated, truth)
            hyoid("models", "monitor", "--look-now")
            assert gauges("hyoid_model_accuracy", "bound")["value"] == accuracy

        assert alerts() == set()
        for label in ("T1", "T4", "T1", "T4", "T1"):
            assessed(site, label, kernel="DETAIL", kvp=100)
        assert alerts() == {"protocol"}
