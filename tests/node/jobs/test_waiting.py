"""Studies that wait for their record, and who gets a survival report."""

import time
from contextlib import contextmanager
from datetime import datetime, timedelta

import ehr
import pytest
from driving import gives, hyoid
from ehr import as_resources, condition, days_ago, document, observation, procedure, searchset
from samples import changed, phantom, report_text, tiny_scan
from stepped_node import SteppedNode

from models.errors import HyoidError
from node.demo import peers
from node.demo.records import IDENTIFIER_SYSTEM, fhir_resources
from node.demo.scanner import scan
from node.imaging.rejections import evidence_in
from node.registry.installed import open_bundle

ROW = {"age": "60", "sex": "male", "site": "oropharynx", "t": "T3", "n": "N2b", "m": "M0"}
DIAGNOSED = as_resources(ROW | {"ajcc_edition": 7, "ecog": "1"})[1:]
DAY = 86400


@pytest.fixture
def pass_time(monkeypatch):
    """Moves the clocks that the node reads."""
    real, passed = time.time, [0]

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromtimestamp(time.time(), tz)

    monkeypatch.setattr("time.time", lambda: real() + sum(passed))
    monkeypatch.setattr("node.storage.clock._elapsed", lambda: time.monotonic() + sum(passed))
    monkeypatch.setattr("node.storage.clock.LONGEST_GAP_SECONDS", float("inf"))
    monkeypatch.setattr("node.analysis.assessor.datetime", Later)
    return passed.append


@contextmanager
def hospital(folder, resources, bundle=None, fails=lambda: False):
    def answer(_):
        return 503 if fails() else searchset(ehr.patient(), *resources)

    with ehr.scripted({}, otherwise=answer) as (url, seen):
        fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "urn:hyoid:demo"'
        with SteppedNode(folder, fhir) as node:
            if bundle:
                node.approve(node.registry.install(open_bundle(bundle)).name)
            node.start_archives()
            node.requests = seen
            yield node


def survival_reports(node, name):
    return [each for each in node.reports(name) if "survival" in each.SeriesDescription]


def reassess(node, images):
    hyoid("reassess", images[0].StudyInstanceUID, "--config", node.config_path)
    node.go_on()


def test_a_diagnosis_ten_days_later_brings_the_result_from_what_was_known_at_the_scan(
    tmp_path, staging_bundle, images, pass_time, monkeypatch
):
    resources, read = [condition("R22.1", "mass"), document("Neck mass.")], []
    monkeypatch.setattr(
        "handlers.kinds.classifier.handler.record_row", lambda notes, *_: read.append(notes)
    )
    monkeypatch.setattr(
        "handlers.kinds.classifier.handler.ClassifyingHandler._why_no_chart", lambda *_: ""
    )
    with hospital(tmp_path, resources, staging_bundle) as node:
        status = node.process(images)
        assert (status["state"], status["codes"][0]) == ("waiting", "awaiting_diagnosis")
        node.requests.clear()
        pass_time(9 * DAY)
        node.go_on()
        assert {each.path for each in node.requests} <= {"Patient", "Condition", "ServiceRequest"}
        assert node.requests and node.received("clinical") == []

        resources += [
            condition(recordedDate=days_ago(-10)),
            observation("21905-5", "cT1", issued=days_ago(-10)),
            document("Biopsy: carcinoma.", name="later", date=days_ago(-10)),
        ]
        pass_time(1.1 * DAY)
        node.go_on()
        text = report_text(*node.reports("clinical"))
        assert node.status()["state"] == "delivered"
    assert read == [["Neck mass."]]
    assert "Assumes known cancer" in text and "documented cT1" in text


def test_the_wait_ends_and_a_tumour_board_can_still_ask(
    tmp_path, staging_bundle, images, pass_time
):
    resources = []
    with hospital(tmp_path, resources, staging_bundle) as node:
        node.process(images)
        pass_time(46 * DAY)
        node.go_on()
        resources.append(condition())
        pass_time(DAY)
        node.go_on()
        assert (node.status()["state"], node.reports("clinical")) == ("delivered", [])
        for _ in range(2):
            reassess(node, images)
        assert "Assumes known cancer" in report_text(*node.reports("clinical"))
        with pytest.raises(HyoidError, match="No study has the UID"):
            hyoid("reassess", "1.2.3", "--config", node.config_path)


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ([procedure("Radiotherapy", 90)], "the chart shows that the cancer has been treated"),
        ([], "the scan was made over 6 months before the cancer began"),
    ],
)
def test_a_scan_after_radiotherapy_or_long_before_the_cancer_gets_no_stage(
    tmp_path, staging_bundle, images, more, reason
):
    images = (
        images if more else changed(images, StudyDate=f"{datetime.now() - timedelta(400):%Y%m%d}")
    )
    with hospital(
        tmp_path, [condition(onsetDateTime=days_ago(120)), *more], staging_bundle
    ) as node:
        node.process(images)
        text = report_text(*node.reports("research"))
    assert f"not assessed: {reason}" in text and "Assumes known cancer" not in text
    assert ("post-treatment: radiotherapy from" in text) == bool(more)


@pytest.mark.parametrize("seconds", [20, 600])
def test_an_outage_holds_the_result_back_for_a_bounded_time(
    tmp_path, staging_bundle, images, pass_time, seconds
):
    until = time.time() + seconds + 3600
    with hospital(tmp_path, [condition()], staging_bundle, lambda: time.time() < until) as node:
        status = node.process(images, "HYOID_OROPHARYNX")
        assert (status["state"], node.received("clinical")) == ("waiting", [])
        until = time.time() + seconds
        for _ in range(8):
            pass_time(10)
            node.go_on()
        first = report_text(*node.reports("clinical"))
        assert ("the chart could not be read" in first) == (seconds == 600)
        pass_time(3600)
        node.go_on()
        assert "patient matched" in report_text(node.reports("clinical")[-1])
        assert len(node.reports("clinical")) == 1 + (seconds == 600)
        assert node.status()["state"] == "delivered"


def test_survival_goes_only_where_it_is_wanted_and_approved(tmp_path, images):
    with hospital(tmp_path, DIAGNOSED) as node:
        research, clinical = node.config.destinations
        clinical.prognosis = True
        node.process(images)
        assert node.received("clinical") == []
        hyoid(
            "models",
            "approve",
            "survival-pretreatment",
            "--by",
            "me",
            "--override",
            "a test",
            "--config",
            node.config_path,
        )
        reassess(node, images)
        (report,) = node.received("clinical")
        assert report.SeriesDescription == "AI survival estimate"
        assert node.received("research") and all(
            "urvival" not in str(e) for e in node.received("research")
        )

        research.prognosis = True
        node.send(images)
        assert node.worker.work_once()
        research.prognosis = False
        node.deliver()
        assert survival_reports(node, "research") == []


def test_survival_goes_once_for_a_cancer_unless_asked_for_again(tmp_path, images):
    resources = list(DIAGNOSED)
    with hospital(tmp_path, resources) as node:
        node.config.destinations[0].prognosis = True
        node.send(images)
        assert node.worker.work_once()
        node.send(changed(images, PatientName="Corrected^Name"))
        assert node.worker.work_once()
        second = scan(phantom().ct)
        node.send(second)
        node.go_on()
        reassess(node, second)
        (first,) = survival_reports(node, "research")
        assert first.StudyInstanceUID == images[0].StudyInstanceUID
        assert first.PatientName == "Corrected^Name"

        resources.append(observation("p16", "Positive"))
        reassess(node, second)
        _, replacement = survival_reports(node, "research")
    assert replacement.PredecessorDocumentsSequence[0].StudyInstanceUID == first.StudyInstanceUID
    assert "HPV or p16 positive" in report_text(replacement)


def test_two_workers_on_two_studies_of_a_cancer_send_one_estimate(tmp_path, images, monkeypatch):
    with hospital(tmp_path, DIAGNOSED) as node:
        node.config.destinations[0].prognosis = True
        node.send(images)
        node.send(scan(phantom().ct))

        def let_the_other_finish_first(*_):
            node.worker.work_once()
            return []

        monkeypatch.setattr("node.jobs.committer.previews_of", let_the_other_finish_first)
        node.go_on()
        assert (len(survival_reports(node, "research")), len(node.reports("research"))) == (1, 3)


def test_survival_follows_a_stage_that_comes_later_and_is_flagged_once_it_is_outdated(
    tmp_path, images, pass_time
):
    resources = [condition()]
    with hospital(tmp_path, resources) as node:
        node.config.destinations[0].prognosis = True
        assert node.process(images)["codes"][0] == "awaiting_stage"
        assert node.status()["state"] == "delivered"
        resources += ehr.staged("T3", None)
        reassess(node, images)
        resources[:] = DIAGNOSED
        pass_time(4 * DAY)
        node.go_on()
        assert len(survival_reports(node, "research")) == 1
        resources.append(condition("C78.0", "lungs"))
        reassess(node, images)
        assert gives(node.status(), "estimate_in_doubt")


def test_a_survival_report_is_withdrawn_alone_and_comes_back_only_on_request(tmp_path, images):
    with hospital(tmp_path, DIAGNOSED) as node:
        node.config.destinations[0].prognosis = True
        node.process(images)
        node.run("withdraw", images[0].StudyInstanceUID, "--survival")
        node.deliver()
        (first,), note = survival_reports(node, "research"), node.received("research")[-2]
        assert list(evidence_in(note)) == [first.SOPInstanceUID]
        assert node.status()["state"] == "delivered"
        node.send(second := scan(phantom().ct))
        node.go_on()
        assert len(survival_reports(node, "research")) == 1
        reassess(node, second)
        assert len(survival_reports(node, "research")) == 2


def test_a_patient_is_one_under_two_ids_and_a_misfiled_estimate_is_not_theirs(tmp_path, images):
    ids = [{"system": "urn:hyoid:demo", "value": each} for each in ("PHANTOM-1", "OLD")]
    with hospital(tmp_path, [*DIAGNOSED, ehr.patient(identifier=ids)]) as node:
        node.config.destinations[0].prognosis = True
        node.process(images)
        second = changed(scan(phantom().ct), PatientID="OLD")
        node.send(second)
        node.go_on()
        assert len(survival_reports(node, "research")) == 1
        node.send(changed(images, PatientID="SOMEONE-ELSE"))
        node.go_on()
        reassess(node, second)
        assert [each.PatientID for each in survival_reports(node, "research")] == [
            "PHANTOM-1",
            "OLD",
        ]


def test_a_shipped_model_can_be_retired_and_brought_back(node):
    def running():
        return [each.name for each in node.registry.running()]

    hyoid("models", "retire", "survival-oral", "--config", node.config_path)
    assert running() == ["locator", "survival-pretreatment", "contours", "brief"]
    hyoid("models", "install", "survival-oral", "--config", node.config_path)
    assert sorted(running()) == [
        "brief",
        "contours",
        "locator",
        "survival-oral",
        "survival-pretreatment",
    ]


def test_an_outage_does_not_replace_a_result_that_had_the_record(lone_node, images):
    port = peers.free_port()
    fhir = f'[fhir]\nbase_url = "http://127.0.0.1:{port}/fhir"\nretry_seconds = 0\n'
    node = lone_node(f'{fhir}identifier_system = "{IDENTIFIER_SYSTEM}"')
    pacs = node.start_pacs()
    with peers.stand_in_fhir_server(fhir_resources("T2", 0), port):
        node.process(images)
    status = node.process(late := tiny_scan(1, StudyInstanceUID=images[0].StudyInstanceUID))
    assert (status["state"], pacs.modalities) == ("delivered", ["SR", "OT"])
    assert status["state"] == "delivered" and gives(status, "awaiting_chart")
    node.process(changed([*images, *late], PatientName="CORRECTED^NAME"))
    assert [each.PatientName for each in node.reports("research")][1:] == ["CORRECTED^NAME"]
