"""The database and the spool, under associations that come at once or fail."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import pytest
from driving import wait_for
from sqlalchemy import delete, select
from sqlalchemy.exc import OperationalError

from node.config.settings import LimitsSection, NodeSection
from node.dicom.admission import Caller
from node.ingest.group_commit import GroupCommit
from node.ingest.intake import Intake
from node.storage.counters import Counted, count
from node.storage.database.schema import AssociationLease, Counter, Instance, Study
from node.storage.holdings import location_of
from node.storage.store import Store, create_key_if_new


@pytest.fixture
def store(tmp_path):
    node = NodeSection(data_dir=tmp_path / "data", keys_dir=tmp_path / "keys")
    create_key_if_new(node)
    return Store.open(node, sync_each_commit=False)


def new_intake(store):
    """As if in a listener of its own."""
    caller = Caller("PACS", "127.0.0.1", "HYOID", False)
    return Intake(store, GroupCommit(store.database), LimitsSection(), caller)


def rows(store, what):
    with store.database.reading() as session:
        return session.scalars(select(what)).all()


def test_the_same_instances_from_several_listeners_at_once_are_held_once(store):
    def send(intake):
        for number in range(10):
            intake.add("1", f"1.{number}", "patient", f"1.{number}".encode())
        intake.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, [new_intake(store) for _ in range(4)]))
    held = {each.sop_instance_uid: location_of(each) for each in rows(store, Instance)}
    assert len(held) == 10
    assert all(store.spool.read(location) == uid.encode() for uid, location in held.items())
    assert rows(store, Study.arrivals) == rows(store, Counter.value) == [40]
    assert not rows(store, AssociationLease)


def test_a_lease_that_another_process_took_away_is_taken_again(store, monkeypatch):
    monkeypatch.setattr("node.ingest.intake.RENEW_SECONDS", 0)  # only an old one is taken away
    intake = new_intake(store)
    for study in "12":
        intake.add(study, "1.1", "patient", b"first")
    with store.database.writing() as session:
        session.execute(delete(AssociationLease).filter_by(study_uid="1"))
    intake.add("2", "1.2", "patient", b"second")
    intake.add("1", "1.2", "patient", b"second")
    assert sorted(rows(store, AssociationLease.study_uid)) == ["1", "2"]


def test_nothing_is_left_of_a_long_record_that_failed(store):
    intake = new_intake(store)
    intake.add("1", "1.1", "patient", b"first")
    with mock.patch("os.fsync", side_effect=OSError), pytest.raises(OSError):
        intake.add("1", "1.2", "patient", bytes(3 * 2**20))
    intake.add("1", "1.3", "patient", b"third")
    assert [*store.spool.segment_sizes().values()] == [max(rows(store, Instance.end_byte))]


def test_a_fault_of_the_database_is_the_error_that_refuses_an_instance(store):
    intake = new_intake(store)
    with store.database.engine.begin() as connection:
        connection.exec_driver_sql("DROP TABLE counters")
    with pytest.raises(OperationalError):
        intake.add("1", "1.1", "patient", b"first")
    assert not rows(store, Instance)


@pytest.mark.parametrize("has_a_fault", [False, True])
def test_changes_that_wait_together_are_made_once_each_and_fail_alone(store, has_a_fault):
    commits, sessions = GroupCommit(store.database), []

    def change(label, session):
        sessions.append(session)
        count(session, Counted.ANALYSES, label)
        if label == "b" and has_a_fault:
            raise KeyError

    with ThreadPoolExecutor(3) as pool, commits._turn:
        made = [pool.submit(commits.make, partial(change, label)) for label in "abc"]
        wait_for(lambda: len(commits._waiting) == 3)
    assert [each.exception() is not None for each in made] == [False, has_a_fault, False]
    counted = {each.label: each.value for each in rows(store, Counter)}
    assert counted == dict.fromkeys("ac" if has_a_fault else "abc", 1)
    assert has_a_fault or len(set(sessions)) == 1
