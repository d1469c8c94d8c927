"""The ledger in real PostgreSQL. `pytest --postgresql` runs most other tests on it too."""

import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import Context

import poison
import pytest
import servers
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from browser import served
from driving import associate, audit_log, gives, hyoid, studies, wait_for, write_config
from samples import tiny_scan
from sqlalchemy import func, select, update
from sqlalchemy.exc import OperationalError
from stepped_node import SteppedNode

from models.errors import HyoidError
from node.config.fhir import FhirSection
from node.config.settings import load_config
from node.demo.peers import free_port
from node.jobs.retention import expire_once
from node.jobs.supervisor import Supervisor
from node.storage import audit
from node.storage.database import postgresql
from node.storage.database.schema import Study
from node.storage.leader_election import LeaderElection, RunningProcess, how_many, present
from node.storage.queues import jobs
from node.storage.reasons import Code, Reason
from node.storage.spool_index import catch_up
from node.storage.store import Lock, Store


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def shared(tmp_path, url):
    with SteppedNode(tmp_path / "node", names=["research"], node=f'ledger_url = "{url}"') as node:
        yield node
        node.store.database.close()


def set_url(config, url):
    lines = [each for each in config.read_text().splitlines() if "ledger_url" not in each]
    added = f'[node]\nledger_url = "{url}"' if url else "[node]"
    config.write_text("\n".join(lines).replace("[node]", added))


def cut_off(postgres, url):
    """Ends every session of this database, as a restart does."""
    sessions = f"pg_stat_activity WHERE datname = '{url.rpartition('/')[2]}'"
    postgres.run(f"SELECT pg_terminate_backend(pid, 60000) FROM {sessions}")


def test_the_migrations_make_the_schema_that_the_code_uses(shared):
    with shared.store.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Study.metadata) == []


def test_a_site_moves_to_postgresql_carries_on_and_moves_back(tmp_path, url, images):
    with SteppedNode(tmp_path / "node", names=["research", "second"]) as node:
        node.config.destinations[1].research = True
        node.start_archives("research")
        uid = node.process(images, "HYOID_OROPHARYNX")["study_uid"]
        config, data, before = node.config_path, node.store.folder, studies(node.config_path)
        job = jobs.read_job(node.store, uid)
        node.run("backup", tmp_path / "sqlite")
        set_url(config, url)
        with pytest.raises(HyoidError, match="in SQLite"):
            node.run("status")
        shutil.rmtree(data)
        for command in ("status", "serve"):
            with pytest.raises(HyoidError, match="holds no Hyoid database"):
                node.run(command)
        node.run("restore", tmp_path / "sqlite")
        assert studies(config) == before and before[0]["state"] == "sending"

        node.config.node = load_config(config).node
        node.store = store = Store.open(node.config.node)
        node.start_archives("second")
        node.deliver()
        assert [len(node.reports(name)) for name in node.ports] == [1, 1]
        assert jobs.read_job(store, uid) == job
        with served(node.config, store) as console, closing(console.client()) as client:
            for path in ("/studies", "/studies?state=delivered", f"/studies/{uid}"):
                assert uid in client.get(path).text
            assert 'hyoid_studies{state="reported"} 1.0' in client.get("/metrics").text
            assert client.get("/studies/1%002").status_code == 404
            assert client.get("/readyz").status_code == 200
        node.run("withdraw", uid, "--reason", "a test")  # new rows, after the copied ones
        node.deliver()
        assert "KO" in [each.Modality for each in node.received("research")]
        node.config.retention.held_days = 0
        assert expire_once(store, node.config.retention) and not store.spool.segment_sizes()
        for command in (["rotate-key"], ["verify"], ["backup", tmp_path / "postgresql"]):
            assert node.run(*command).exit_code == 0
        before, events = studies(config), audit_log(config)

        shutil.move(data, tmp_path / "unmounted")
        for command in (["status"], ["restore", tmp_path / "postgresql"]):
            with pytest.raises(HyoidError, match="is not the data folder of the database"):
                node.run(*command)
        assert not data.exists()
        set_url(config, None)
        node.run("restore", tmp_path / "postgresql")
        assert studies(config) == before and audit_log(config)[:3] == events[:3]
        assert node.run("verify").exit_code == 0


def test_a_shared_folder_takes_no_other_ledger_unasked(shared, postgres):
    shared.send(tiny_scan(1))
    set_url(shared.config_path, None)
    with pytest.raises(HyoidError, match="is in PostgreSQL"):
        shared.run("status")
    set_url(shared.config_path, postgres.new_database())
    with pytest.raises(HyoidError, match="holds no Hyoid database"):
        shared.run("status")
    hyoid("init", shared.config_path.parent)
    catch_up(Store.open(load_config(shared.config_path).node))
    assert gives(shared.status(), "database_lost")


def test_writers_take_turns_and_a_reader_keeps_its_snapshot(shared):
    stores = [Store.open(shared.config.node) for _ in range(4)]
    number = select(func.count()).select_from(audit.AuditEntry)
    with shared.store.database.reading() as session, ThreadPoolExecutor(4) as pool:
        before = session.scalar(number)
        list(pool.map(lambda store: audit.record_alone(store, "tried"), stores * 10))
        assert session.scalar(number) == before
    assert len(list(audit.entries(shared.store))) == before + 40


def test_a_frozen_writer_loses_its_turn(shared, monkeypatch):
    other = Store.open(shared.config.node)
    impatient = postgresql.TO_WRITE.replace(f"{postgresql.SILENT_WRITER_SECONDS}s", "100ms")
    with pytest.raises(OperationalError), shared.store.database.writing() as frozen:
        with monkeypatch.context() as patch:
            patch.setattr(postgresql, "TO_WRITE", impatient)
            frozen.connection()
        audit.record_alone(other, "tried")
        audit.record(frozen, other.key, "too late")
    assert [each["event"] for each in audit.entries(other)][-1] == "tried"


def test_a_worker_that_lost_its_lease_writes_nothing_over_its_successor(shared):
    store, (stale, fresh) = shared.store, (jobs.Lease(0), jobs.Lease(600))
    shared.send(tiny_scan(1))
    assert jobs.claim_settled_study(store, 0, stale, only="1.2.3") is None
    uid = jobs.claim_settled_study(store, 0, stale)
    assert jobs.claim_settled_study(store, 0, fresh, only=uid) == uid
    jobs.renew(store, uid, stale)
    shared.worker.attempt(uid, stale.token)
    for _ in range(jobs.MAX_ATTEMPTS):
        jobs.record_failure(
            store, uid, Reason(Code.ANALYSIS_TIMED_OUT, seconds=1), token=stale.token
        )
    assert (shared.status()["state"], shared.status()["reason"]) == ("analysing", "")
    assert jobs.claim_settled_study(store, 0, jobs.Lease(600), only=uid) is None
    shared.worker.attempt(uid, fresh.token)
    assert shared.status()["state"] == "skipped"


def test_a_lease_is_renewed_until_the_study_is_taken_to_hang(shared, monkeypatch):
    monkeypatch.setattr("node.jobs.supervisor._work", poison.work)
    monkeypatch.setattr(jobs, "MAX_ATTEMPTS", 1)
    shared.config.node.lease_seconds, shared.config.limits.analysis_seconds = 0.5, 2
    shared.send(tiny_scan(1, StudyInstanceUID=poison.HANGS))
    supervisor, ends = Supervisor(shared.config, shared.store, threading.Event()), set()
    shared.callback(supervisor.close)
    supervisor.start_if_need_be()

    def has_been_renewed():
        with shared.store.database.reading() as session:
            ends.add(session.scalar(select(Study.job_lease_until)))
        return len(ends - {0}) > 1

    with ThreadPoolExecutor(1) as pool:
        pool.submit(supervisor.work_once, poison.HANGS)
        wait_for(has_been_renewed, 30)
    assert shared.status()["state"] == "failed"
    assert gives(shared.status(), "analysis_timed_out", seconds="2")


def test_a_worker_that_fails_study_after_study_leaves_them_to_others(shared, monkeypatch):
    monkeypatch.setattr("node.jobs.supervisor._work", poison.work)
    uids = [f"{poison.SPOILS}.1", "1.2.3", *(f"{poison.SPOILS}.{k}" for k in (2, 3, 4))]
    supervisor = Supervisor(shared.config, shared.store, stopping := threading.Event())
    shared.callback(supervisor.close)
    monkeypatch.setattr(stopping, "wait", (rests := []).append)
    for uid in uids:
        shared.send(tiny_scan(1, StudyInstanceUID=uid))
        supervisor.start_if_need_be()
        assert supervisor.work_once(uid)
    assert rests == [30, 120]


def test_after_an_outage_a_sender_has_a_whole_quiet_period_to_come_back(shared, postgres, url):
    def claim():
        return jobs.claim_settled_study(shared.store, 600, jobs.Lease(0))

    shared.send(tiny_scan(1))
    with present(shared.store, RunningProcess.SERVE, 600) as serve:
        serve.beat()
        with shared.store.database.writing() as session:
            session.execute(update(Study).values(quiet_since=time.time() - 3600))
        assert serve.while_present(claim)()
        with ExitStack() as stack:
            postgres.stop()
            stack.callback(postgres.start)
            serve.beat()
        assert not serve.while_present(claim)()
        wait_for(lambda: serve.beat() or serve.while_leading(lambda: True)())
        assert serve.while_present(claim)() is None


def test_a_resend_is_unchanged_to_a_worker_whose_files_are_elsewhere(shared):
    def analyse(images, ca_file):
        settings = {"base_url": "https://127.0.0.1:1", "identifier_system": "urn:x"}
        shared.config.fhir = FhirSection(**settings, ca_file=ca_file)
        shared.process(images)
        with shared.store.database.reading() as session:
            return session.scalar(select(Study.analysed_input))

    images = tiny_scan(1)
    here, there, without = (analyse(images, e) for e in ("/here/ca.pem", "/there/ca.pem", None))
    assert here == there != without


def test_a_node_that_falls_silent_loses_the_lead_and_can_write_no_more(shared):
    store, done = shared.store, []
    with (
        present(store, RunningProcess.SERVE, 1) as first,
        present(store, RunningProcess.SERVE, 600) as second,
    ):

        def freezes_and_wakes():
            assert not second.while_leading(lambda: True)()
            elsewhere = Context()  # not bound by the first's term
            wait_for(lambda: elsewhere.run(second.beat) or second.while_leading(lambda: True)())
            done.append("woke")
            audit.record_alone(store, "too late")
            done.append("wrote")

        wait_for(lambda: first.beat() or first.while_leading(freezes_and_wakes)() or done)
        first.beat()
        assert (done, how_many(store, RunningProcess.SERVE)) == (["woke"], 2)
        assert not first.while_leading(lambda: True)()


def test_a_process_that_was_cut_off_during_a_rotation_does_not_go_on(shared, postgres, url):
    with present(shared.store, RunningProcess.WORKER, 600) as worker:
        with pytest.raises(HyoidError, match="Stop it first"):
            shared.run("rotate-key")
        cut_off(postgres, url)
        shared.run("rotate-key")
        with pytest.raises(HyoidError, match="The key was rotated"):
            worker.beat()
    with shared.store.alone(Lock.SERVE), pytest.raises(HyoidError, match="is under way"):
        LeaderElection(shared.store, RunningProcess.SERVE, 600).join()


def test_a_lock_that_was_lost_meanwhile_is_an_error(shared, postgres, url, tmp_path):
    with pytest.raises(HyoidError, match="was lost"), shared.store.alone(Lock.SPOOL):
        with pytest.raises(HyoidError, match="is under way"):
            shared.run("backup", tmp_path / "backup")
        cut_off(postgres, url)


def test_a_sender_is_refused_while_the_ledger_is_down_and_then_goes_on(shared, postgres):
    first, second = tiny_scan(2)
    sender = associate(shared)
    assert sender.send_c_store(first).Status == 0
    catch_up(shared.store)  # another listener starts
    assert jobs.claim_settled_study(shared.store, 0) is None
    with ExitStack() as stack:
        postgres.stop()
        stack.callback(postgres.start)
        assert sender.send_c_store(second).Status == 0xA700
    assert sender.send_c_store(second).Status == 0
    sender.release()
    assert shared.status()["instances"] == 2


def test_a_machine_whose_clock_is_wrong_does_not_join(shared, monkeypatch):
    now = time.time
    monkeypatch.setattr("time.time", lambda: now() + 60)
    with pytest.raises(HyoidError, match=r"clock is \d+ s from PostgreSQL's"):
        shared.enter_context(present(shared.store, RunningProcess.WORKER, 600))


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ('ledger_url = "{url}x"', "does not exist"),
        ('ledger_url = "{wrong}"', "password authentication failed"),
        ('ledger_url = "{url}?sslmood=require"', "invalid connection option"),
        ('ledger_url = "{bare}"\nledger_password_file = "none"', "password_file cannot be read"),
        ('ledger_url = "{bare}"\nledger_password_file = "sesame"', "password_file cannot be read"),
        ('ledger_url = "{url}"\nledger_password_file = "none"', "holds a password"),
        ('ledger_url = "postgresql://me:12/sesame@127.0.0.1:{port}/x"', "written as %XX"),
        ('ledger_url = "mysql://me:sesame@127.0.0.1:{port}/x"', "must be like postgresql://"),
        ('ledger_url = ["{url}"]', "should be a valid string"),
        ('broker_url = "amqp://me:sesame@127.0.0.1:{port}"', "workers cannot share SQLite"),
    ],
)
def test_a_fault_in_the_settings_is_named_without_the_password(
    tmp_path, postgres, url, settings, fault
):
    login = url.split(":")[2].partition("@")[0]
    forms = {"wrong": url.replace(login, "sesame"), "bare": url.replace(f":{login}", "")}
    node = settings.format(url=url, port=postgres.port, **forms)
    write_config(tmp_path, free_port(), node=node)
    with pytest.raises(HyoidError, match=fault) as raised:
        hyoid("init", tmp_path)
    assert "sesame" in servers.PASSWORD and "sesame" not in str(raised.value)


def test_a_worker_says_what_it_lacks(shared, monkeypatch):
    with pytest.raises(HyoidError, match=r"needs node.ledger_url and node.broker_url"):
        shared.run("worker")
    supervisor = Supervisor(shared.config, shared.store, threading.Event(), gpu=999)
    shared.callback(supervisor.close)
    with pytest.raises(HyoidError, match="CUDA finds no GPU 999"):
        supervisor.work_once()
    monkeypatch.delitem(sys.modules, "node.storage.database.postgresql")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(HyoidError, match=r"needs psycopg, .* `pip install '.\[cluster\]'`"):
        shared.run("status")
