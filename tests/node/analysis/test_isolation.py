"""One model's failure, or the GPU's, costs no other model its result."""

import json
import threading
import warnings
from functools import cache

import poison
import pytest
import torch
from driving import analyze, gives
from samples import flip_a_byte, renamed, report_text, save_dicom

from handlers.kinds.classifier.handler import ClassifyingHandler
from handlers.kinds.survival.handler import SurvivalHandler
from models import device
from models.bundle import MANIFEST, WEIGHTS
from models.errors import HyoidError
from models.shipped import shipped_bundle
from node.analysis import loading
from node.jobs import worker
from node.jobs.supervisor import Supervisor
from node.monitoring.watch import Alert, watches
from node.registry.installed import open_bundle
from node.report import result_set
from node.storage import faults
from node.storage.database.schema import Fault
from node.storage.queues import jobs
from node.storage.reasons import Code, Reason

STATED = "HYOID_OROPHARYNX"
NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def site(node, staging_bundle):
    """With an approved model, and a shadow that runs before it."""
    node.shadow = node.registry.install(renamed(open_bundle(staging_bundle), poison.MODEL))
    node.approve(node.registry.install(open_bundle(staging_bundle)).name)
    node.start_archives()
    return node


def alerts(node):
    return {w.model.name: dict(w.alerts)[Alert.FAILURE] for w in watches(node.store) if w.alerts}


def has_its_finding(node):
    (report,) = node.reports("clinical")
    return "not assessed" not in report_text(report)


def file_of(node, model, name):
    return node.store.folder / "models" / model.sha256 / name


@pytest.mark.parametrize("error", [ValueError, MemoryError, OSError, KeyError, RuntimeError])
def test_a_shadow_that_raises_is_not_assessed_and_raises_an_alert(site, images, monkeypatch, error):
    monkeypatch.setattr(device, "_gpu_works", lambda: False)  # or it would be tried on both
    calls, assess = [], ClassifyingHandler.assess

    def first_fails(handler, case):
        calls.append(handler)
        if len(calls) == 1:
            raise error("PHANTOM^NECK")
        return assess(handler, case)

    monkeypatch.setattr(ClassifyingHandler, "assess", first_fails)
    assert site.process(images, STATED)["state"] == "delivered" and has_its_finding(site)
    told = f"the model failed ({error.__name__})"
    assert told in report_text(site.reports("research")[0])
    assert told in alerts(site)[poison.MODEL] and len(alerts(site)) == 1
    listed = site.run("models", "list").stdout
    assert f"ALERT {poison.MODEL}" in listed and "PHANTOM" not in listed

    site.process(images, STATED)  # the same study again gets the answer that it missed
    assert told not in report_text(site.reports("research")[-1])
    assert len(site.reports("clinical")) == 1 and alerts(site)
    with site.store.database.writing() as session:
        session.query(Fault).update({Fault.noted_at: Fault.noted_at - faults.STANDS_SECONDS})
    site.run("reassess", images[0].StudyInstanceUID)
    site.go_on()
    assert not alerts(site)


def test_so_does_a_survival_model(site, images, monkeypatch):
    monkeypatch.setattr(SurvivalHandler, "assess", lambda *_: 1 / 0)
    assert site.process(images, STATED)["state"] == "delivered" and has_its_finding(site)
    assert set(alerts(site)) == {"survival-oral", "survival-pretreatment"}


def test_a_shadows_finding_that_cannot_be_drawn_costs_no_approved_result(site, images, monkeypatch):
    pages_of = result_set.pages_of

    def draw(assessment, *rest):
        if any(each.model == site.shadow for each in assessment.answers):
            raise ValueError
        return pages_of(assessment, *rest)

    monkeypatch.setattr(result_set, "pages_of", draw)
    monkeypatch.setattr("node.jobs.committer.pages_of", draw)
    status = site.process(images, STATED)
    assert has_its_finding(site) and gives(status, "not_drawn", destination="research")


@pytest.mark.parametrize("name", [WEIGHTS, MANIFEST])
def test_a_damaged_shadow_is_named_until_it_is_installed_again(
    site, images, staging_bundle, tmp_path, name
):
    flip_a_byte(file_of(site, site.shadow, name))
    assert site.process(images, STATED)["state"] == "delivered" and has_its_finding(site)
    assert "the model could not be loaded" in report_text(site.reports("research")[0])
    assert "install it again, or retire it" in alerts(site)[poison.MODEL]

    options = "--site", "oropharynx", "--config", site.config_path
    (study,) = analyze(save_dicom(images, tmp_path / "in"), tmp_path / "out", *options)
    assert len(study["findings"]) == 1 and "could not be loaded" in json.dumps(study)

    site.registry.install(renamed(open_bundle(staging_bundle), poison.MODEL))
    site.process(images, STATED)
    assert "could not be loaded" not in report_text(site.reports("research")[-1])
    assert not alerts(site)


def test_a_damaged_model_that_is_retired_no_longer_spoils_backups(site, tmp_path):
    flip_a_byte(file_of(site, site.shadow, WEIGHTS))
    with pytest.raises(HyoidError):
        site.run("backup", tmp_path / "first")
    site.run("models", "retire", poison.MODEL)
    assert site.run("backup", tmp_path / "second").exit_code == 0


def test_studies_wait_for_a_damaged_locator(node, images):
    locator = node.registry.install(renamed(shipped_bundle("locator"), "mine"))
    flip_a_byte(file_of(node, locator, WEIGHTS))
    assert gives(node.process(images), "locator_not_loaded")
    assert list(alerts(node)) == ["mine"]
    node.run("models", "retire", "mine")
    node.start_archives()
    assert node.process(images)["state"] == "delivered"


def test_a_model_that_kills_the_worker_is_found_and_left_out(site, images, monkeypatch):
    monkeypatch.setattr("node.jobs.supervisor._work", poison.work_with_a_fatal_model)
    monkeypatch.setattr(jobs, "RETRY_SECONDS", 0)
    site.send(images, STATED)
    for _ in range(jobs.MAX_ATTEMPTS - 1):  # as two attempts would leave it, without their time
        jobs.record_failure(site.store, images[0].StudyInstanceUID, Reason(Code.WORKER_CRASHED))
    supervisor = Supervisor(site.config, site.store, threading.Event())
    site.callback(supervisor.close)
    while supervisor.work_once():
        pass
    site.deliver()
    assert site.status()["state"] == "delivered" and has_its_finding(site)
    assert "stopped the analysis" in alerts(site)[poison.MODEL]


@pytest.fixture
def gpu_alert(site, monkeypatch):
    """The process has not looked at its GPU yet."""
    monkeypatch.setattr(device, "_gpu_faults", [])
    monkeypatch.setattr(device, "_gpu_works", cache(device._gpu_works.__wrapped__))

    def standing():
        with site.store.database.reading() as session:
            return faults.standing(session).get(faults.GPU, "")

    return standing


def no_kernels(*_):
    raise RuntimeError(f"{NO_KERNELS}\nCUDA kernel errors might be reported later")


def old_driver():
    warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
    return False


@pytest.mark.parametrize(("probe", "cause"), [(no_kernels, NO_KERNELS), (old_driver, "too old")])
def test_an_unusable_gpu_is_named_and_the_cpu_goes_on(
    site, images, gpu_alert, monkeypatch, probe, cause
):
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", probe)
        assert device.best_device().type == "cpu"
    assert site.process(images, STATED)["state"] == "delivered" and has_its_finding(site)
    assert "the GPU cannot be used" in gpu_alert() and cause in gpu_alert()
    assert cause in site.run("check").stdout and not alerts(site)

    device._gpu_faults.clear()  # as after a restart, with the fault put right
    worker.note_the_gpu(site.store)
    assert not gpu_alert()


@pytest.mark.parametrize("fails_on_the_cpu_too", [False, True])
def test_the_gpu_is_blamed_only_for_what_works_on_the_cpu(
    site, images, gpu_alert, monkeypatch, fails_on_the_cpu_too
):
    load = loading.load_model

    def load_as_if_on_a_gpu(bundle, key):
        is_on_gpu = device.best_device().type == "cuda"
        with device.on_the_cpu():
            model = load(bundle, key)
        if bundle.manifest.name == poison.MODEL and (is_on_gpu or fails_on_the_cpu_too):
            model.assess = no_kernels
        return model

    monkeypatch.setattr(device, "_gpu_works", lambda: True)
    monkeypatch.setattr(loading, "load_model", load_as_if_on_a_gpu)
    assert site.process(images, STATED)["state"] == "delivered" and has_its_finding(site)
    has_failed = "the model failed" in report_text(site.reports("research")[0])
    assert has_failed == bool(alerts(site)) == (not gpu_alert()) == fails_on_the_cpu_too
