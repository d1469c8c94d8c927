import json

import pytest
from driving import associate, studies
from samples import changed, phantom, report_text, tiny_scan

from models.errors import HyoidError
from node.demo.peers import stand_in_fhir_server
from node.demo.records import IDENTIFIER_SYSTEM, fhir_resources
from node.demo.scanner import scan
from node.imaging.parsing import parse
from node.jobs.retention import expire_once, sweep
from node.registry.installed import open_bundle
from node.storage.database.schema import ResultInstance, StoredPrediction, Study
from node.storage.overview import prediction_context
from node.storage.queues import outbox


def expire_after(node, days):
    """Gives how many studies expire once that much more time has passed."""
    with node.store.database.writing() as session:
        session.query(Study).update({Study.settled_at: Study.settled_at - days * 86400})
    return sum(iter(lambda: expire_once(node.store, node.config.retention), False))


def fhir(url):
    return f'[fhir]\nbase_url = "{url}"\nidentifier_system = "{IDENTIFIER_SYSTEM}"'


def test_images_and_record_go_30_days_after_delivery_and_the_prediction_stays(
    lone_node, images, staging_bundle
):
    with stand_in_fhir_server(fhir_resources("T2", 0)) as url:
        node = lone_node(fhir(url))
        node.registry.install(open_bundle(staging_bundle))
        assert node.process(images)["state"] == "sending"
        assert expire_after(node, 400) == 0
        pacs = node.start_pacs()
        node.deliver()
        assert (expire_after(node, 29), expire_after(node, 1)) == (0, 1)
    status, key = node.status(), node.store.key
    assert (status["state"], status["instances"]) == ("delivered", 0)
    assert node.store.spool.segment_sizes() == {}
    with node.store.database.reading() as session:
        assert session.query(Study).one().sealed_results is None
        for kept in session.query(ResultInstance):
            stub = parse(outbox.content_of(kept, key))
            assert "PixelData" not in stub and "ContentSequence" not in stub
        encrypted = session.query(StoredPrediction).one().sealed_findings
    prediction = key.decrypt(encrypted, prediction_context(status["study_uid"]))
    assert json.loads(prediction)["patient_id"] == "PHANTOM-1"
    assert set(json.loads(prediction)["findings"][0]["probabilities"]) == {"T1", "T3"}
    assert "cT2" in report_text(pacs.results[0]) and b"cT2" not in prediction
    with pytest.raises(HyoidError, match="have expired"):
        node.run("reassess", status["study_uid"])


def test_a_study_that_comes_again_after_it_expired_gets_no_second_result(
    lone_node, images, staging_bundle
):
    node = lone_node()
    node.registry.install(open_bundle(staging_bundle))
    node.start_pacs()
    node.process(images, "HYOID_OROPHARYNX")
    expire_after(node, 30)
    uid = images[0].StudyInstanceUID
    lesser = changed(scan(phantom().ct), StudyInstanceUID=uid, ContrastBolusAgent="")
    for again in (tiny_scan(1, StudyInstanceUID=uid), lesser, images):
        assert node.process(again)["state"] == "delivered"
    assert len(node.reports("research")) == 1
    assert (expire_after(node, 29), expire_after(node, 1)) == (0, 1)


def test_skipped_and_held_studies_expire_and_failed_ones_do_not(lone_node):
    node = lone_node()
    held = tiny_scan(2)
    changed(held[:1], PatientID="OTHER")
    for each in (held, tiny_scan(2), tiny_scan(2, StudyInstanceUID="1.2")):
        node.send(each)
    node.go_on()
    with node.store.database.writing() as session:
        session.get(Study, "1.2").outcome = "failed"
    assert [expire_after(node, days) for days in (6, 1, 22, 1, 999)] == [0, 1, 0, 1, 0]
    kept = {each["state"]: each["instances"] for each in studies(node.config_path)}
    assert kept == {"held": 0, "skipped": 0, "failed": 2}


def test_a_waiting_study_expires_once_its_wait_is_over(lone_node, images):
    with stand_in_fhir_server(fhir_resources("T2", 0)[:1]) as url:
        node = lone_node(fhir(url))
        node.start_pacs()
        assert (node.process(images)["state"], expire_after(node, 44)) == ("waiting", 0)
        with node.store.database.writing() as session:
            session.query(Study).update({Study.waiting_until: 0, Study.look_again_at: 0})
        node.go_on()
    assert expire_after(node, 0) == 1


def test_nothing_expires_under_a_sender_and_a_crash_leaves_no_file_behind(lone_node, monkeypatch):
    node, images = lone_node(), tiny_scan(2)
    node.process(images)
    association = associate(node)
    association.send_c_store(images[0])
    node.worker.work_once()
    assert expire_after(node, 99) == 0
    association.release()
    node.process(images)

    with monkeypatch.context() as patch:
        patch.setattr(node.store.spool, "remove", lambda _: None)
        assert expire_after(node, 99) == 1
    node.send(tiny_scan(1))
    assert len(node.store.spool.segment_sizes()) == 2
    sweep(node.store, node.config.retention)
    assert len(node.store.spool.segment_sizes()) == 1
