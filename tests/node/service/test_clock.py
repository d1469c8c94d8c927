"""The wall clock steps under a running node, and between two of its runs."""

import time
from contextlib import contextmanager
from datetime import date, timedelta

import pytest
from driving import associate, hyoid, serving, studies, wait_for, write_config
from pacs import Pacs
from samples import changed, phantom, tiny_scan
from sqlalchemy import select
from wall_clock import DAY, WallClock

from node.config.settings import load_config
from node.demo import peers
from node.demo.records import IDENTIFIER_SYSTEM, fhir_resources
from node.demo.scanner import scan
from node.imaging.parsing import parse
from node.jobs.timekeeping import keep_time
from node.storage import clock
from node.storage.database.schema import Boot, Setting, Study
from node.storage.queues import jobs
from node.storage.store import Store


class ClockedHospital:
    """A node with an approved model, whose EHR knows the patient and has no diagnosis yet."""

    def __init__(self, folder, fhir_url, pacs, bundle):
        fhir = f'[fhir]\nbase_url = "{fhir_url}"\nidentifier_system = "{IDENTIFIER_SYSTEM}"'
        self.folder, self.pacs, self.port = folder, pacs, pacs.node_port
        self.config = write_config(folder, self.port, [("pacs", pacs.port, False)], fhir, 1)
        hyoid("init", folder)
        hyoid("models", "install", bundle, "--config", self.config)
        approval = "--by", "the test", "--override", "a test", "--config", self.config
        hyoid("models", "approve", bundle.name, *approval)
        self.store = Store.open(load_config(self.config).node)

    def send(self, images, called="HYOID"):
        peers.route(images, self.port, called)
        return images[0].StudyInstanceUID

    def status(self, uid):
        return next(each for each in studies(self.config) if each["study_uid"] == uid)

    def reaches(self, uid, state):
        wait_for(lambda: self.status(uid)["state"] == state)

    def held(self, uid):
        locations = jobs.read_job(self.store, uid).locations
        return [parse(self.store.spool.read(each)) for each in locations]

    def step(self, wall, seconds):
        """Returns once the node has seen it."""
        wall.set(seconds)

        def lead():
            with self.store.database.reading() as session:
                return float(session.get(Setting, "clock_step").value.split()[0])

        wait_for(lambda: abs(lead() - seconds) < 3000)


@pytest.fixture
def hospital(tmp_path, staging_bundle):
    chart = [each for each in fhir_resources("T2", 0) if each["resourceType"] == "Patient"]
    with (
        peers.stand_in_fhir_server(chart) as url,
        Pacs(peers.free_port(), peers.free_port()) as pacs,
    ):
        yield ClockedHospital(tmp_path, url, pacs, staging_bundle)


def neck(days_old=0):
    return changed(scan(phantom().ct), StudyDate=f"{date.today() - timedelta(days_old):%Y%m%d}")


def reports(hospital, uid):
    return [e for e in hospital.pacs.results if e.StudyInstanceUID == uid and e.Modality == "SR"]


def test_a_running_node_loses_nothing_as_the_clock_steps_either_way(hospital):
    wall = WallClock(hospital.folder)
    with serving(hospital.config, env=wall.environment):
        delivered, waiting = hospital.send(neck(), "HYOID_OROPHARYNX"), hospital.send(neck())
        old = hospital.send(neck(days_old=400), "HYOID_OROPHARYNX")
        misfiled = hospital.send(images := tiny_scan(3, PatientID="WRONG"))
        settled = {delivered: "delivered", waiting: "waiting", old: "held", misfiled: "skipped"}
        for uid, state in settled.items():
            hospital.reaches(uid, state)

        (first, second), sender = tiny_scan(2), associate(None, port=hospital.port)
        assert sender.send_c_store(first).Status == 0
        hospital.step(wall, 60 * DAY)
        assert sender.send_c_store(second).Status == 0
        sender.release()
        misdated = hospital.send(neck(), "HYOID_OROPHARYNX")
        hospital.reaches(misdated, "held")
        time.sleep(11)  # retention and EHR polling each have a turn
        assert {uid: hospital.status(uid)["state"] for uid in settled} == settled
        assert [len(hospital.held(uid)) for uid in (delivered, misfiled)] == [78, 3]

        hospital.step(wall, 0)
        hospital.reaches(misdated, "delivered")

        hospital.step(wall, -400 * DAY)
        hospital.send(changed(images, PatientID="RIGHT"))
        assert {each.PatientID for each in hospital.held(misfiled)} == {"RIGHT"}
        hospital.reaches(misfiled, "skipped")
        assert hospital.status(waiting)["state"] == "waiting"
    assert [len(reports(hospital, uid)) for uid in (delivered, misdated, old)] == [1, 1, 0]


def test_nor_when_it_starts_on_another_day_with_the_count_of_seconds_moved_too(hospital):
    wall = WallClock(hospital.folder)
    with serving(hospital.config):
        kept, waiting = (
            hospital.send(images := tiny_scan(3, PatientID="WRONG")),
            hospital.send(neck()),
        )
        hospital.reaches(waiting, "waiting")
    wall.set(60 * DAY)
    with hospital.store.database.writing() as session:  # as after a virtual machine was paused
        session.query(Boot).update({Boot.elapsed: Boot.elapsed - 60 * DAY})
    with serving(hospital.config, env=wall.environment):
        hospital.send(tiny_scan(1, StudyInstanceUID="1.2.3"))
        hospital.reaches("1.2.3", "skipped")
        assert len(hospital.held(kept)) == 3 and hospital.status(waiting)["state"] == "waiting"
        hospital.send(changed(images, PatientID="ALSO-WRONG"))
    with serving(hospital.config):
        hospital.send(changed(images, PatientID="RIGHT"))
        hospital.reaches(kept, "skipped")
    assert {each.PatientID for each in hospital.held(kept)} == {"RIGHT"}


def test_the_later_copy_wins_after_the_database_is_lost_under_an_earlier_clock(lone_node):
    node = lone_node()
    with node.store.database.writing() as session:  # the first copy is stamped a year from now
        session.query(Boot).update({Boot.node_time: Boot.node_time + 365 * DAY})
    node.send(images := tiny_scan(2, PatientID="WRONG"))
    with node.store.database.writing() as session:
        session.query(Boot).delete()
        clock.beat(session)
    node.send(changed(images, PatientID="RIGHT"))
    job = jobs.read_job(node.store, images[0].StudyInstanceUID)
    assert {parse(node.store.spool.read(each)).PatientID for each in job.locations} == {"RIGHT"}
    assert job.patient_digest == node.store.patient_digest("RIGHT")


def test_only_a_step_toward_the_usual_time_queues_studies_that_have_images(lone_node, monkeypatch):
    node, real = lone_node(), time.time

    def queued_by(days_ahead):
        monkeypatch.setattr("time.time", lambda: real() + days_ahead * DAY)
        keep_time(node.store)
        queued = [each.study_uid for each in jobs.ready(node.store, 0, 9)]
        node.go_on()
        return queued

    assert queued_by(0) == queued_by(2) == []
    for uid in ("1.2.1", "1.2.2"):
        node.send(tiny_scan(1, StudyInstanceUID=uid))
    node.go_on()
    node.run("forget", "1.2.2")
    assert [queued_by(days) for days in (-30, 0, 20, 0)] == [[], ["1.2.1"], [], ["1.2.1"]]


@contextmanager
def another_boot(monkeypatch, name, elapsed):
    with monkeypatch.context() as patch:
        patch.setattr(clock, "_boot_id", lambda: name)
        patch.setattr(clock, "_elapsed", lambda: elapsed)
        yield


@pytest.mark.parametrize("days_off", [-60, 60])
def test_a_new_boot_goes_on_from_the_last_beat(lone_node, monkeypatch, days_off):
    database, wall = lone_node().store.database, time.time() + days_off * DAY
    with database.writing() as session:
        last = session.scalar(select(Boot.node_time))
        monkeypatch.setattr("time.time", lambda: wall)
        with another_boot(monkeypatch, "second", 30):
            assert clock.now(session) == last
            clock.beat(session)
            assert 0 <= clock.now(session) - last <= clock.BEAT_SECONDS
            began = clock.now(session)
        with another_boot(monkeypatch, "second", 130):
            assert clock.now(session) == pytest.approx(began + 100, abs=0.01)
            clock.beat(session)
        clock.beat(session)  # the first machine, which was behind
        assert clock.now(session) >= began + 100


def test_a_lease_outlasts_a_step_of_the_wall_clock(lone_node, monkeypatch):
    node = lone_node()
    node.send(tiny_scan(1))
    assert jobs.claim_settled_study(node.store, 0, jobs.Lease(60))
    later = time.time() + 60 * DAY
    monkeypatch.setattr("time.time", lambda: later)
    assert jobs.claim_settled_study(node.store, 0, jobs.Lease(60)) is None
    with node.store.database.writing() as session:
        session.query(Study).update({Study.job_lease_until: Study.job_lease_until - 60})
    assert jobs.claim_settled_study(node.store, 0, jobs.Lease(60))
