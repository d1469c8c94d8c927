"""Faults at random moments, while the PACS, the EHR and an HL7 interface come and go.

Every second fault is a SIGKILL. The others step the clock, make the PACS busy, slow or wrong about
a patient, or break a shadow model. HYOID_FAULTS sets how many, and HYOID_SEED which.
"""

import os
import queue
import random
import signal
import subprocess
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress

import ehr
import psutil
from driving import HYOID, associate, hyoid, studies, write_config
from hl7_peer import Hl7Receiver
from medplum_peer import FhirFront, everything, put
from pacs import Pacs
from samples import changed, flip_a_byte, phantom, renamed, report_text
from sqlalchemy import select
from wall_clock import DAY, WallClock

from models.bundle import WEIGHTS
from node.config.settings import load_config
from node.demo.peers import free_port, stand_in_fhir_server
from node.demo.records import IDENTIFIER_SYSTEM, fhir_resources
from node.demo.scanner import scan
from node.imaging.parsing import parse
from node.registry.installed import Registry, open_bundle
from node.storage.database.schema import Study
from node.storage.queues import deliveries, jobs
from node.storage.store import Store

FAULTS, SEED = int(os.environ.get("HYOID_FAULTS", 40)), int(os.environ.get("HYOID_SEED", 0))
VICTIMS = {
    "receiving": ["all", "main", "listener"],
    "analysing": ["all", "main", "worker"],
    "delivering": ["all", "main"],
}
DISTURBANCES = ("clock", "busy", "slow", "wrong", "shadow")
CLOCKS = (60 * DAY, -60 * DAY, 7200, -7200)
"""Each is set for a while, and then put right."""


class Scanner(threading.Thread):
    """Sends each instance until it is acknowledged, and never again: a loss would be for good."""

    def __init__(self, port):
        super().__init__(daemon=True)
        self.port, self.waiting, self.acknowledged = port, queue.Queue(), []

    def run(self):
        while images := self.waiting.get():
            while images:
                association = associate(None, port=self.port)
                association.dimse_timeout = 20
                with suppress(RuntimeError):
                    while images and association.send_c_store(images[0]).get("Status") == 0:
                        self.acknowledged.append(images.pop(0))
                association.release()
                time.sleep(0.1)


def come_and_go(make, rng, settled, ended):
    while not ended.is_set():
        with make():
            settled.wait(rng.uniform(1, 8))
            if settled.is_set():
                ended.wait()
        settled.wait(rng.uniform(0.2, 2))


class Served:
    def __init__(self, config, store):
        self._config, self._store, self._retried_at = config, store, time.monotonic()
        self.process, self.clock, self.clock_is_wrong_until = None, WallClock(config.parent), 0

    def keep_running(self):
        """As systemd would."""
        if self.process is None or self.process.poll() is not None:
            with self._config.with_name("serve.log").open("a") as log:
                command = [HYOID, "serve", "--config", self._config]
                self.process = subprocess.Popen(
                    command, stderr=log, start_new_session=True, env=self.clock.environment
                )

    def until(self, condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not condition():
            self.keep_running()
            if time.monotonic() > self._retried_at + 3:  # or a delivery could pause for minutes
                deliveries.retry_now(self._store)
                self._retried_at = time.monotonic()
                if self._retried_at > self.clock_is_wrong_until:  # nothing is sent meanwhile
                    self.clock.set(0)
            assert time.monotonic() < deadline, studies(self._config)
            time.sleep(0.01)

    def kill(self, victim):
        """False if it was not there to be killed."""
        with suppress(ProcessLookupError, psutil.Error, IndexError):
            if victim == "all":
                os.killpg(self.process.pid, signal.SIGKILL)
            else:
                main = psutil.Process(self.process.pid)
                parts = [each for each in main.children() if "spawn_main" in str(each.cmdline())]
                listener, *workers = sorted(parts, key=psutil.Process.create_time)
                (
                    main if victim == "main" else listener if victim == "listener" else workers[-1]
                ).kill()
            if victim != "worker":
                self.process.wait(180)
            return True
        return False


def test_nothing_acknowledged_is_lost_doubled_or_misfiled(tmp_path, staging_bundle, medplum):
    rng, (port, pacs_port, fhir_port) = random.Random(SEED), (free_port() for _ in range(3))
    fhir = f"""
[fhir]
base_url = "http://127.0.0.1:{fhir_port}/fhir"
identifier_system = "{IDENTIFIER_SYSTEM}"
retry_seconds = 3600
"""
    interface, written = Hl7Receiver(), FhirFront(medplum)
    interface.delay = written.delay = 0.1
    put(medplum, ehr.patient())
    fhir += interface.section() + written.section()
    config = write_config(tmp_path, port, [("archive", pacs_port, False)], fhir, quiet_seconds=1)
    hyoid("init", tmp_path)
    hyoid("models", "install", staging_bundle, "--config", config)
    approval = "--by", "the test", "--override", "a test", "--config", config
    hyoid("models", "approve", staging_bundle.name, *approval)
    store = Store.open(load_config(config).node)
    node, scanner = Served(config, store), Scanner(port)
    pacs, made = Pacs(pacs_port, port, images=[]), []
    # Slow to answer, so that some kills fall between its storing a result and saying so.
    arrived, misfiled, moved = [], [], set()
    settled, ended, faults = threading.Event(), threading.Event(), Counter()

    def store_slowly(result):
        arrived.append(result)
        if result.StudyInstanceUID in pacs.patient_ids:
            misfiled.append(result.SOPInstanceUID)
        time.sleep(0.1)
        return 0

    pacs.status_for = store_slowly

    def in_analysis():
        with store.database.reading() as session:
            return session.scalar(select(Study).where(Study.job_lease_until > 0))

    def new_study(listed_under=None):
        made.append(images := changed(scan(phantom().ct), AccessionNumber=f"A{len(made)}"))
        if listed_under:
            moved.add(uid := images[0].StudyInstanceUID)
            pacs.patient_ids[uid] = listed_under
        pacs.images = [*pacs.images, *images]
        scanner.waiting.put(list(images))

    def disturb(kind):
        """Each lasts until the next."""
        calm()
        if kind == "clock":
            node.clock.set(rng.choice(CLOCKS))
            node.clock_is_wrong_until = time.monotonic() + 25
        elif kind == "slow":
            pacs.slow_finds, pacs.slow_stores = rng.uniform(1, 5), rng.uniform(0, 1)
        elif kind == "shadow":
            break_a_shadow()
        else:  # a busy PACS once switched the recheck off, so one that is wrong is busy too
            pacs.busy = rng.randint(2, 4)
            if kind == "wrong":
                new_study(listed_under="SOMEBODY-ELSE")

    def calm():
        node.clock.set(0)
        pacs.busy = pacs.slow_finds = pacs.slow_stores = 0

    def break_a_shadow():
        """It replaces the last. Either its weights are damaged, or it loads and cannot run."""
        bundle = open_bundle(staging_bundle)
        settings = bundle.manifest.settings
        settings = settings | {"plan": settings["plan"] | {"count": 0}}
        shadow = Registry(store).install(renamed(bundle, "shadow", settings=settings))
        if rng.random() < 0.5:
            flip_a_byte(store.folder / "models" / shadow.sha256 / WEIGHTS)

    def has_reached(phase):
        """Each moment is waited for afresh, with a study on its way so that it will come."""
        acknowledged, stored = len(scanner.acknowledged) + rng.randint(1, 70), len(arrived)
        if phase == "receiving":
            new_study()
            return lambda: len(scanner.acknowledged) >= acknowledged
        is_sent = len(scanner.acknowledged) == len(pacs.images)
        states = {each["state"] for each in studies(config)}
        if (is_sent and "receiving" not in states) or made[-1][0].StudyInstanceUID in moved:
            new_study()
        if phase == "delivering":
            return lambda: len(arrived) > stored
        stale = (held := in_analysis()) and held.job_lease_until
        return lambda: (now := in_analysis()) and now.job_lease_until != stale

    def stand_as(exceptions):
        time.sleep(0.5)
        return all(
            e["state"] == exceptions.get(e["study_uid"], "delivered") for e in studies(config)
        )

    with ExitStack() as stack:
        for make in (
            lambda: pacs,
            lambda: interface,
            lambda: written,
            lambda: stand_in_fhir_server(fhir_resources("T2", 0), fhir_port),
        ):
            arguments = make, random.Random(rng.random()), settled, ended
            (peer := threading.Thread(target=come_and_go, args=arguments)).start()
            stack.callback(peer.join)
        stack.callback(ended.set)
        stack.callback(settled.set)
        stack.callback(node.kill, "all")
        scanner.start()
        for turn in range(FAULTS // 2):
            if turn % len(DISTURBANCES) == 0:
                kinds = rng.sample(DISTURBANCES, len(DISTURBANCES))
            disturb(kind := kinds.pop())
            faults[kind] += 1
            phase = list(VICTIMS)[turn % 3]
            victim, delay = rng.choice(VICTIMS[phase]), rng.random()
            node.until(has_reached(phase))
            time.sleep(delay * {"receiving": 0.02, "analysing": 2.5, "delivering": 0.25}[phase])
            # A third death of the worker sets a study aside, as it should.
            if victim == "worker" and (held := in_analysis()) and held.attempts > 1:
                victim = "all"
            if not node.kill(victim):
                victim = "all"
                node.kill(victim)
            faults[phase, victim] += 1

        calm()
        settled.set()
        node.until(lambda: len(scanner.acknowledged) == len(pacs.images))
        scanner.waiting.put(None)
        node.until(lambda: stand_as(dict.fromkeys(moved, "held")), 240 + 20 * len(made))
        assert not misfiled and not moved & {e.value("STUDY_UID") for e in interface.messages}
        pacs.patient_ids.clear()  # the PACS was mistaken, and is put right
        for uid in moved:
            hyoid("retry", uid, "--config", config)
        node.until(lambda: stand_as({}))

    copies = defaultdict(set)
    for content, result in zip(pacs.files, pacs.results, strict=True):
        copies[result.SOPInstanceUID].add(content)
    assert {len(each) for each in copies.values()} == {1}
    results = [parse(content, stop_before_pixels=True) for (content,) in copies.values()]
    sets = set()
    for images in made:
        uid = images[0].StudyInstanceUID
        held = [parse(store.spool.read(at)) for at in jobs.read_job(store, uid).locations]
        assert {e.SOPInstanceUID: e.PixelData for e in held} == {
            e.SOPInstanceUID: e.PixelData for e in images
        }
        theirs = [each for each in results if each.StudyInstanceUID == uid]
        (report,) = (each for each in theirs if each.Modality == "SR")
        assert "78 slices" in report_text(report) and "patient matched" in report_text(report)
        assert "not assessed" not in report_text(report)
        assert {each.PatientID for each in theirs} == {images[0].PatientID}
        sets.add(tuple(sorted((each.SeriesNumber, each.InstanceNumber) for each in theirs)))
        told = [e for e in interface.messages if e.accession == images[0].AccessionNumber]
        assert len({each.raw for each in told}) == 1 and told[0].status == "P"
    reports = everything(medplum, "DiagnosticReport")
    accessions = [each["basedOn"][0]["identifier"]["value"] for each in reports]
    assert sorted(accessions) == sorted(images[0].AccessionNumber for images in made)
    assert len(everything(medplum, "Observation")) == sum(len(e["result"]) for e in reports)
    (alike,) = sets
    assert len(set(alike)) == len(alike) >= 3
    assert "model shadow" in config.with_name("serve.log").read_text()
    Registry(store).retire("shadow")
    assert hyoid("verify", "--config", config).exit_code == 0
    resent = len(pacs.files) - len(copies)
    print(f"{dict(faults)}; {len(made)} studies; {len(copies)} results, {resent} sent again")
