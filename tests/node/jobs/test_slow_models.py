"""A slow model shows its progress, and holds up no other study's quick results."""

import threading
from types import SimpleNamespace

import poison
import pytest
from driving import gives, studies, wait_for
from samples import phantom, renamed, report_text

from node.analysis import loading, pacing
from node.analysis.isolation import ModelFailedError, PostponedError
from node.demo.scanner import scan
from node.jobs.supervisor import Supervisor
from node.monitoring.watch import watches
from node.registry.installed import open_bundle
from node.registry.model_info import ModelInfo, ModelState
from node.storage.queues import jobs

STATED = "HYOID_OROPHARYNX"
MODEL = ModelInfo("big", "segmentation", "a" * 64, ModelState.SHADOW)


@pytest.fixture
def hospital(node, staging_bundle, monkeypatch):
    """With an approved model, and a shadow that the tests make slow."""
    node.registry.install(renamed(open_bundle(staging_bundle), poison.MODEL))
    node.approve(node.registry.install(open_bundle(staging_bundle)).name)
    node.start_archives()
    monkeypatch.setattr(jobs, "FREE_WORKER_SECONDS", 0)
    monkeypatch.setattr(pacing, "SLOW_SECONDS", 0)
    return node


def slow_down(monkeypatch, is_done):
    load = loading.load_model

    def load_slowed(bundle, key):
        model = load(bundle, key)
        if bundle.manifest.name == poison.MODEL:
            model.assess = poison.slowed(model.assess, is_done)
        return model

    monkeypatch.setattr(loading, "load_model", load_slowed)


def status_of(node, images):
    uid = images[0].StudyInstanceUID
    return next(each for each in studies(node.config_path) if each["study_uid"] == uid)


def reports_on(node, destination, images):
    uid = images[0].StudyInstanceUID
    return [report_text(r) for r in node.reports(destination) if uid == r.StudyInstanceUID]


def test_another_studys_quick_results_are_sent_during_a_pause(hospital, images, monkeypatch):
    second, seen = scan(phantom().ct, patient_id="SECOND"), {}

    def is_done():
        if not seen:
            seen["first"] = status_of(hospital, images)
            hospital.send(second, STATED)
            return False
        if "clinical" not in seen:
            hospital.deliver()
            seen["clinical"] = reports_on(hospital, "clinical", second)
            seen["research"] = reports_on(hospital, "research", second)
            seen["requeued"] = jobs.queue_postponed(hospital.store)
            seen["second"] = status_of(hospital, second)
            return False  # one more pause, in which the second study must be left waiting
        return True

    slow_down(monkeypatch, is_done)
    hospital.send(images, STATED)
    assert hospital.worker.work_once()
    assert seen["first"]["state"] == "analysing" and "has done 0%" in seen["first"]["reason"]
    assert len(seen["clinical"]) == 1 and "not assessed" not in seen["clinical"][0]
    assert "waits for its turn" in seen["research"][0]
    assert seen["requeued"] and gives(seen["second"], "slow_model_waits")

    hospital.go_on()
    assert [each["state"] for each in studies(hospital.config_path)] == ["delivered"] * 2
    assert len(reports_on(hospital, "clinical", second)) == 1
    _, whole = reports_on(hospital, "research", second)
    assert "waits for its turn" not in whole
    assert len(reports_on(hospital, "research", images)) == 1
    assert not any(each.alerts for each in watches(hospital.store))


def test_a_much_smaller_study_goes_ahead_of_one_that_is_being_read(node, images, monkeypatch):
    monkeypatch.setattr(jobs, "FREE_WORKER_SECONDS", 0)
    monkeypatch.setattr(pacing, "STEPS_SECONDS", 0)
    alike = scan(phantom().ct, patient_id="ALIKE")
    for each in (images, alike, small := scan(phantom().ct, patient_id="SMALL")[:12]):
        node.send(each, STATED)
    assert node.worker.work_once()
    states = [status_of(node, each)["state"] for each in (images, alike, small)]
    assert states == ["sending", "receiving", "skipped"]


def test_a_whole_result_is_not_replaced_by_one_without_the_slow_model(
    hospital, images, monkeypatch
):
    second, steps = scan(phantom().ct, patient_id="SECOND"), []
    slow_down(monkeypatch, lambda: not steps or steps.pop()())
    hospital.send(second, STATED)
    hospital.go_on()
    steps.append(lambda: hospital.run("reassess", second[0].StudyInstanceUID) and False)
    hospital.send(images, STATED)
    assert hospital.worker.work_once()
    assert gives(status_of(hospital, second), "slow_model_waits")
    hospital.go_on()
    assert len(reports_on(hospital, "research", second)) == 1
    assert status_of(hospital, second)["state"] == "delivered"


def test_a_slow_model_stops_when_its_study_is_withdrawn(hospital, images, monkeypatch):
    asked = []

    def is_done():
        asked.append(hospital.run("withdraw", images[0].StudyInstanceUID, "--reason", "a test"))
        return len(asked) > 1

    slow_down(monkeypatch, is_done)
    hospital.send(images, STATED)
    hospital.go_on()
    assert len(asked) == 1 and hospital.status()["state"] == "withdrawn"
    assert not hospital.received("research")


def test_a_worker_process_takes_studies_in_its_pauses_and_survives_their_faults(
    hospital, images, monkeypatch
):
    monkeypatch.setattr("node.jobs.supervisor._work", poison.work_with_a_slow_model)
    monkeypatch.setattr(jobs, "RETRY_SECONDS", 3600)
    supervisor = Supervisor(hospital.config, hospital.store, stopping := threading.Event())

    def work():
        while not stopping.is_set():
            supervisor.work_once() or stopping.wait(0.1)

    (thread := threading.Thread(target=work)).start()
    try:
        hospital.send(images, STATED)
        wait_for(lambda: "has done 40%" in status_of(hospital, images)["reason"], 120)
        fatal = scan(phantom().ct, patient_id="FATAL")[:1]
        fatal[0].StudyInstanceUID = poison.KILLS
        hospital.send(fatal, STATED)
        wait_for(lambda: gives(status_of(hospital, fatal), "attempt_failed"), 60)
        wait_for(lambda: "has done 40%" in status_of(hospital, images)["reason"], 120)
        hospital.send(second := scan(phantom().ct, patient_id="SECOND"), STATED)
        wait_for(lambda: status_of(hospital, second)["state"] == "sending", 120)
        assert status_of(hospital, images)["state"] == "analysing"
        assert jobs.read_job(hospital.store, images[0].StudyInstanceUID).attempts == 0
        (hospital.config.node.data_dir / "finish").touch()
        wait_for(lambda: status_of(hospital, images)["state"] == "sending", 120)
    finally:
        (hospital.config.node.data_dir / "finish").touch()
        stopping.set()
        thread.join()
        supervisor.close()


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    return now


def run(pacer, clock, steps, seconds_each):
    on_progress = pacer.follow(MODEL)
    for done in range(steps + 1):
        on_progress(done / steps)
        clock.seconds += seconds_each


def test_a_quick_model_is_neither_paused_nor_postponed(clock):
    run(pacing.Pacer(pause=pytest.fail), clock, 4, 1)
    run(pacer := pacing.Pacer(), clock, 4, 1)
    assert not pacer.has_postponed
    with pytest.raises(PostponedError):
        run(pacer, clock, 40, 1)
    assert pacer.has_postponed


def test_a_model_that_cannot_finish_is_stopped_early(clock):
    with pytest.raises(ModelFailedError, match=r"about 100 min.*limit is 30 min"):
        run(pacing.Pacer(lambda _: None, 1800), clock, 3000, 2)
    assert clock.seconds < 30


def test_pauses_count_neither_towards_the_limit_nor_the_time_left(clock):
    shown = []

    def pause(progress):
        shown.append(str(progress))
        clock.seconds += 600

    run(pacing.Pacer(pause, 300), clock, 100, 2)
    assert "big has done 10% of its work, with about 3 min left" in shown
