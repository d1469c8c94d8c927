"""The node as its own processes."""

import os
import signal
import subprocess
import threading

import httpx
import poison
import psutil
from driving import (
    HYOID,
    associate,
    gives,
    hyoid,
    is_closed,
    serving,
    studies,
    wait_for,
    write_config,
)
from samples import tiny_scan

from node.analysis.loading import ModelSet
from node.base.processes import NICENESS
from node.config.settings import load_config
from node.demo import peers
from node.imaging.parsing import parse
from node.jobs.polling_threads import PollingThreads
from node.jobs.supervisor import Supervisor
from node.registry.installed import SHIPPED_LOCATOR
from node.service.node import running_node
from node.storage.queues import jobs


def test_sigterm_lets_the_sender_and_the_study_in_hand_finish(tmp_path, images):
    port, pacs_port = peers.free_port(), peers.free_port()
    config = write_config(tmp_path, port, [("archive", pacs_port, True)])
    ready = f"http://127.0.0.1:{load_config(config).console.port}/readyz"
    with (
        peers.stand_in_pacs(pacs_port) as received,
        serving(config, start_new_session=True) as process,
    ):
        second = subprocess.run([HYOID, "serve", "--config", config], capture_output=True)
        assert (second.returncode, b"Another `hyoid serve`" in second.stderr) == (1, True)
        assert hyoid("health", "--config", config).exit_code == 0
        assert httpx.get(ready, trust_env=False).status_code == 200
        parts = sorted(psutil.Process(process.pid).children(), key=psutil.Process.create_time)
        first, last = tiny_scan(2)
        niceness = [{os.getpriority(os.PRIO_PROCESS, t.id) for t in p.threads()} for p in parts]
        assert niceness[-2:] == [{os.nice(0)}, {min(os.nice(0) + NICENESS, 19)}]
        sender = associate(None, port=port)
        assert sender.send_c_store(first).Status == 0
        peers.route(images, port, "HYOID")
        wait_for(lambda: "analysing" in {each["state"] for each in studies(config)})

        os.killpg(process.pid, signal.SIGTERM)
        wait_for(lambda: is_closed(port))
        assert httpx.get(ready, trust_env=False).status_code == 503
        assert sender.send_c_store(last).Status == 0
        sender.release()
        assert process.wait(120) == 0
    assert [parse(each).Modality for each in received] == ["SR", "OT"]
    assert {each["state"]: each["instances"] for each in studies(config)} == {
        "delivered": len(images),
        "receiving": 2,
    }
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in parts))
    assert subprocess.run([HYOID, "health", "--config", config]).returncode == 1


def test_a_study_goes_through_without_waiting_for_any_poll(tmp_path, images, locator, monkeypatch):
    monkeypatch.setattr(PollingThreads.add, "__defaults__", (3600,))
    port, pacs_port = peers.free_port(), peers.free_port()
    config = write_config(tmp_path, port, [("archive", pacs_port, True)])
    hyoid("init", tmp_path)
    with (
        peers.stand_in_pacs(pacs_port) as received,
        running_node(load_config(config), ModelSet.of([(SHIPPED_LOCATOR, locator)])),
    ):
        peers.route(images, port, "HYOID")
        wait_for(lambda: len(received) == 2)


def test_a_study_that_kills_or_hangs_the_worker_is_set_aside_while_others_go_on(
    lone_node, monkeypatch
):
    monkeypatch.setattr("node.jobs.supervisor._work", poison.work)
    monkeypatch.setattr(jobs, "RETRY_SECONDS", 0)
    node = lone_node("[limits]\nanalysis_seconds = 1")
    for uid in (poison.KILLS, poison.HANGS, "1.2.3"):
        node.send(tiny_scan(1, StudyInstanceUID=uid))
    supervisor = Supervisor(node.config, node.store, threading.Event())
    node.callback(supervisor.close)
    seen = []
    while supervisor.work_once():
        seen.append({each["state"] for each in studies(node.config_path)})
    assert {"skipped", "analysing"} in seen
    by_uid = {each["study_uid"]: each for each in studies(node.config_path)}
    assert [by_uid[uid]["state"] for uid in sorted(by_uid)] == ["failed", "failed", "skipped"]
    assert gives(by_uid[poison.KILLS], "worker_crashed", detail="SIGKILL")
    assert gives(by_uid[poison.HANGS], "analysis_timed_out", seconds="1")

    assert "Queued 2 studies" in node.run("retry").stdout
    node.go_on()
    assert {each["state"] for each in studies(node.config_path)} == {"skipped"}


def test_an_error_that_spoils_the_worker_fails_no_other_study(lone_node, monkeypatch):
    monkeypatch.setattr("node.jobs.supervisor._work", poison.work)
    node = lone_node()
    for uid in (poison.SPOILS, "1.2.5"):
        node.send(tiny_scan(1, StudyInstanceUID=uid))
    supervisor = Supervisor(node.config, node.store, threading.Event())
    node.callback(supervisor.close)
    for uid in (poison.SPOILS, "1.2.5"):
        supervisor.start_if_need_be()
        assert supervisor.work_once(uid)
    states = {each["study_uid"]: each["state"] for each in studies(node.config_path)}
    assert states == {poison.SPOILS: "analysing", "1.2.5": "skipped"}
