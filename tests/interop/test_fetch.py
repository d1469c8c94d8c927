"""`hyoid fetch` against Orthanc, which is also the node's clinical destination."""

import csv
import json
import subprocess
from datetime import date, datetime, timedelta
from unittest import mock

import pytest
from driving import HYOID, audit_log, gives, hyoid, serving, studies, wait_for, write_config
from hl7_peer import Hl7Receiver
from hospital import Hospital, Patient, neck_ct
from orthanc import orthanc
from samples import changed, tiny_scan
from stepped_node import SteppedNode

from models.errors import HyoidError
from node.demo.peers import free_port, stand_in_pacs
from node.imaging.parsing import parse
from node.ingest.reception import Reception
from node.report.header import new_uid

TODAY = date.today()


def upload(pacs, images):
    Hospital(pacs, 0, "", [], {}, []).upload(Patient("", "", 0), images)


def copy_of(ct, number, days_ago, description="CT Neck"):
    changed(ct, StudyInstanceUID=new_uid(), SeriesInstanceUID=new_uid(), PatientID=f"MRN-{number}")
    for image in ct:
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = new_uid()
    day = f"{TODAY - timedelta(days_ago):%Y%m%d}"
    return changed(ct, AccessionNumber=f"A{number}", StudyDate=day, StudyDescription=description)


def fetched(config, *options):
    return json.loads(hyoid("fetch", "--config", config, "--json", *options).stdout)["studies"]


def test_fifty_studies_are_fetched_across_a_kill_and_none_reaches_a_clinic(
    tmp_path, staging_bundle
):
    port, pacs_port, research_port = free_port(), free_port(), free_port()
    with (
        orthanc(tmp_path, pacs_port, port, LuaScripts=[]) as pacs,  # it must route none of them
        stand_in_pacs(research_port) as research,
        Hl7Receiver() as interface,
    ):
        ct = neck_ct(0, "T3", "", datetime.now() - timedelta(minutes=5))
        for number in range(50):  # all recent, indicated and answered by an approved model
            upload(pacs, copy_of(ct, number, number % 5))
        upload(pacs, copy_of(ct, 50, 9))
        upload(pacs, copy_of(ct, 51, 1, "CT CHEST"))
        destinations = [("archive", pacs_port, False), ("research", research_port, True)]
        config = write_config(tmp_path, port, destinations, interface.section(), quiet_seconds=600)
        hyoid("init", tmp_path)
        hyoid("models", "install", staging_bundle, "--config", config)
        approval = "--by", "the test", "--override", "a test", "--config", config
        hyoid("models", "approve", staging_bundle.name, *approval)
        hyoid("models", "retire", "brief", "--config", config)
        days = "--from", TODAY - timedelta(6), "--to", TODAY
        options = *days, "--description", "neck", "--site", "oropharynx", "--rate", 6000

        planned = fetched(config, *options, "--dry-run")
        assert [each["plan"] for each in planned] == ["to fetch"] * 50 and not studies(config)
        with serving(config):
            command = list(map(str, [HYOID, "fetch", "--config", config, *options]))
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as first:
                wait_for(lambda: len(studies(config)) >= 20 or first.poll() is not None)
                first.kill()
            assert 20 <= len(studies(config)) < 50
            table = hyoid("fetch", "--config", config, *options, "--out", tmp_path / "t.csv")
            wait_for(lambda: {each["state"] for each in studies(config)} == {"delivered"})
            hyoid("reassess", "a7", "--config", config)
            wait_for(lambda: {each["state"] for each in studies(config)} == {"delivered"})
        assert pacs.get("/statistics").json()["CountInstances"] == 52 and not interface.messages

    assert table.exit_code == 0 and "50 assessed" in table.stdout and "MRN" not in table.stdout
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text("utf-8-sig").splitlines()))
    assert {each["accession"] for each in rows} == {f"A{number}" for number in range(50)}
    assert all(each["findings"].startswith("Predicted T category") for each in rows)
    results = [parse(each, stop_before_pixels=True) for each in research]
    assert sum(each.Modality == "SR" for each in results) == 50
    received = [each["study"] for each in audit_log(config) if each["event"] == "received"]
    assert len(set(received)) == 50 and len(received) <= 51  # one may have been cut short


def test_a_part_of_a_study_is_never_assessed_and_a_routed_study_goes_to_the_clinic(tmp_path):
    with (
        SteppedNode(tmp_path, names=["clinical"]) as node,
        orthanc(tmp_path, node.ports["clinical"], node.config.node.port, LuaScripts=[]) as pacs,
    ):
        upload(pacs, ct := copy_of(neck_ct(0, "T3", "", datetime.now(), slices=True), 1, 1))
        upload(pacs, copy_of(tiny_scan(1), 2, 1, "=1+1\x1b[2J"))
        take, taken = Reception.take, iter(range(len(ct) - 2))

        def take_some(reception, content):
            if next(taken, None) is None:
                raise KeyboardInterrupt
            return take(reception, content)

        with mock.patch.object(Reception, "take", take_some):
            assert node.run("fetch", "--accession", "A1").exit_code
        assert not node.worker.work_once() and gives(node.status(), "half_fetched")

        # No node is running, so the command does the work.
        ended = node.run("fetch", "--from", f"{TODAY - timedelta(1):%Y%m%d}", "--site", "larynx")
        assert "1 assessed" in ended.stdout and "It has no CT volume" in ended.stdout
        assert "\x1b" not in ended.stdout
        assert gives(status := node.status(), "only_fetched") and status["instances"] == len(ct)
        assert node.run("fetch", "--accession", "A1", "--accession", "A9").exit_code == 1

        assert gives(node.process(ct), "no_approved_model", destination="clinical")
        (row,) = fetched(node.config_path, "--accession", "a1")
        assert "larynx" in ended.stdout and not row["site"]  # it was stated for the fetch alone
        assert "the PACS had already sent it" in row["remark"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "Give the first day"),
        (["--from", "2026-02-01", "--to", "2026-01-01"], "is after"),
        (["--accession", "A*"], "no wildcard"),
        (["--from", "2026-02-01", "--out", "missing/table.csv"], "folder that exists"),
        (["--from", "2026-02-01"], "clinical failed"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(node, options, words):
    with pytest.raises(HyoidError, match=words):
        node.run("fetch", *options)
