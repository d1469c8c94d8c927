"""Two listeners and two workers as their own processes, with real PostgreSQL and RabbitMQ."""

import json
import os
import signal
import subprocess
import threading
from collections import defaultdict
from contextlib import ExitStack, suppress
from datetime import datetime

import ehr
import httpx
import pytest
import servers
from certificates import Authority
from driving import HYOID, associate, audit_log, hyoid, studies, wait_for, write_config
from hospital import neck_ct

from models.errors import HyoidError
from node.admin.checks import run_check
from node.admin.cluster_checks import cluster_checks
from node.config.settings import load_config
from node.demo import peers
from node.imaging.parsing import parse
from node.jobs import broker
from node.storage.leader_election import RunningProcess, present
from node.storage.overview import study_statuses
from node.storage.store import Store

STATED = "HYOID_OROPHARYNX"


class Process:
    def __init__(self, command, config, name):
        self._log = config.with_name(f"{name}.log")
        with self._log.open("w") as log:
            arguments = [HYOID, command, "--config", config]
            self._process = subprocess.Popen(arguments, stderr=log, start_new_session=True)

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, words):
        wait_for(lambda: words in self.log or self._process.poll() is not None)
        assert words in self.log

    def stop(self):
        self._process.terminate()
        return self.end()

    def end(self):
        return self._process.wait(120)

    def kill(self):
        """With its children, as when its machine dies."""
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


class Site(ExitStack):
    """Machines `a` and `b` have settings of their own, and share the data folder and the key."""

    def __init__(self, folder, postgres):
        super().__init__()
        self.folder, self.postgres, self.processes = folder, postgres, []
        self.is_asking, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()

    def open(self):
        folder, archive_port = self.folder, peers.free_port()
        self.authority = Authority(folder / "certificates")
        files = self.authority.issue("broker", "localhost")
        self.broker = self.enter_context(servers.rabbitmq(folder / "rabbitmq", files))
        self.archive = self.enter_context(peers.stand_in_pacs(archive_port))
        url, _ = self.enter_context(ehr.scripted({}, otherwise=self._answer))
        self.callback(self.may_answer.set)
        (folder / "password").write_text(f"{servers.PASSWORD}\n")
        shared = f"""
            data_dir = "../data"
            keys_dir = "../keys"
            lease_seconds = 5
            ledger_url = "{self.postgres.new_database()}"
            broker_url = "amqps://hyoid@localhost:{self.broker.tls_port}/"
            broker_password_file = "../password"
            broker_ca_file = "../certificates/ca.pem"
        """
        fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "urn:test"\n'
        fhir += "timeout_seconds = 600\nwait_days = 0"
        archives = [("archive", archive_port, True)]
        self.a, self.b = (
            write_config(folder / name, peers.free_port(), archives, fhir, node=shared)
            for name in "ab"
        )
        hyoid("init", folder / "a")
        self.store = Store.open(load_config(self.a).node)

    def start(self, command, config):
        self.processes.append(process := Process(command, config, len(self.processes)))
        self.callback(process.kill)
        return process

    def state_of(self, images):
        uid = images[0].StudyInstanceUID
        return next((each.state for each in study_statuses(self.store, [uid])), None)

    def wait_until_delivered(self, images):
        wait_for(lambda: self.state_of(images) == "delivered", 90)

    def checks(self, **changes):
        node = load_config(self.a).node
        found = map(run_check, cluster_checks(node.model_copy(update=changes), self.store))
        return {each.subject: (each.passed, each.detail) for each in found}

    def _answer(self, _):
        self.is_asking.set()
        self.may_answer.wait()
        return ehr.searchset()


@pytest.fixture
def site(tmp_path, postgres):
    with Site(tmp_path, postgres) as site:
        site.open()
        yield site


def port_of(config):
    return load_config(config).node.port


def test_every_study_gets_one_set_of_results_whatever_fails(site):
    sent = [neck_ct(n, "T1", f"MRN-{n}", datetime.now(), slices=True) for n in range(4)]
    split, interrupted, unannounced, last = sent
    uids = [images[0].StudyInstanceUID for images in sent]
    leader = site.start("serve", site.a)
    leader.wait_for("this process leads")
    other = site.start("serve", site.b)
    leader.wait_for("ready:")

    # One study through both listeners. The second starts while the first is receiving.
    half = len(split) // 2
    sender = associate(None, called=STATED, port=port_of(site.a))
    assert {sender.send_c_store(image).Status for image in split[: half - 1]} == {0}
    other.wait_for("ready:")
    peers.route(split[half:], port_of(site.b), STATED)
    assert sender.send_c_store(split[half - 1]).Status == 0
    sender.release()

    # Its message holds its id alone. Taking that from the queue loses it.
    with broker.connected(load_config(site.a).node) as (_, connection):
        (queue := broker.QUEUE(connection.default_channel)).declare()
        message = wait_for(lambda: queue.get(no_ack=True))
    assert (message.content_type, json.loads(message.body)[:2]) == (
        "application/json",
        [[uids[0]], {}],
    )
    assert not any(json.loads(message.body)[2].values())
    assert "MRN" not in repr((message.headers, message.properties))
    passed = {subject: each[0] for subject, each in site.checks().items()}
    assert passed == {"ledger": True, "broker": True, "workers": False}
    assert "certificate verify failed" in site.checks(broker_ca_file=None)["broker"][1]
    assert "ACCESS_REFUSED" in site.checks(broker_password_file=None)["broker"][1]
    assert "No worker is running" in hyoid("status", "--config", site.b).stdout

    # A worker that runs is of no use unless it listens. One that is refused says so, and ends.
    with present(site.store, RunningProcess.WORKER, 60):
        assert "none listens for jobs" in site.checks()["workers"][1]
        wait_for(lambda: "no worker takes them" in hyoid("status", "--config", site.b).stdout)
    mistaken = site.a.with_name("mistaken.toml")
    mistaken.write_text(site.a.read_text().replace("../password", "../keys/site.key"))
    refused = site.start("worker", mistaken)

    workers = [site.start("worker", config) for config in (site.a, site.b)]
    for worker in workers:
        worker.wait_for("ready:")
    refused.wait_for("broker_password_file")
    assert (refused.end(), refused.log.count("ACCESS_REFUSED")) == (1, 1)
    assert site.checks()["workers"] == (True, "2 running, 2 listening for jobs")
    site.wait_until_delivered(split)
    metrics = f"http://127.0.0.1:{load_config(site.b).console.port}/metrics"
    assert "hyoid_workers 2.0" in httpx.get(metrics, trust_env=False).text

    # A worker dies while its analysis waits for the record, and so is in mid-study.
    site.is_asking.clear()
    site.may_answer.clear()
    peers.route(interrupted, port_of(site.b), STATED)
    wait_for(site.is_asking.is_set)
    begun = f"{uids[1]} is being analysed"
    (victim,) = wait_for(lambda: [each for each in workers if begun in each.log])
    (survivor,) = set(workers) - {victim}
    assert site.state_of(interrupted) == "analysing"
    victim.kill()
    site.may_answer.set()
    site.wait_until_delivered(interrupted)
    assert f"{uids[1]} took" not in victim.log and begun in survivor.log

    # A study comes while the broker is down.
    site.broker.stop()
    peers.route(unannounced, port_of(site.a), STATED)
    leader.wait_for("studies wait, as the broker")
    assert (site.checks()["broker"][0], site.state_of(unannounced)) == (False, "receiving")
    site.broker.start()
    site.wait_until_delivered(unannounced)
    assert "the broker answers again" in survivor.log

    # The node that delivers dies, and PostgreSQL is restarted.
    assert "results sent" not in other.log
    leader.kill()
    other.wait_for("this process leads")
    site.postgres.stop()
    other.wait_for("lost its connection to the database")
    site.postgres.start()
    survivor.wait_for("the database answers again")
    peers.route(last, port_of(site.b), STATED)
    site.wait_until_delivered(last)

    assert hyoid("health", "--config", site.b).exit_code == 0
    assert other.stop() == 0
    with pytest.raises(HyoidError, match="not running"):
        hyoid("health", "--config", site.b)
    with pytest.raises(HyoidError, match="Stop it first"):
        hyoid("rotate-key", "--config", site.a)
    assert survivor.stop() == 0

    stored = defaultdict(list)
    for result in map(parse, site.archive):
        stored[result.StudyInstanceUID].append(result.Modality)
    assert stored == {uid: ["SR", "OT"] for uid in uids}
    assert {each["study_uid"]: each["instances"] for each in studies(site.a)} == {
        uid: len(images) for uid, images in zip(uids, sent, strict=True)
    }
    assert [each["study"] for each in audit_log(site.a) if each["event"] == "analysed"] == uids
    assert hyoid("verify", "--config", site.a).exit_code == 0
    logs = "".join(each.log for each in site.processes)
    assert not any(each in logs for each in ("sesame", "MRN"))
