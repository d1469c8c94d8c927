"""Nothing is deleted by the wall clock or by a file's time."""

import os
import time

import pytest
from disks import copy_of, opened, used_node

from node.config.settings import RetentionSection
from node.jobs.retention import expire_once, sweep
from node.storage import clock, study_commands
from node.storage.database.schema import Boot, Setting, Study

DAY = 86400


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    return used_node(tmp_path_factory.mktemp("used"))


@pytest.fixture
def store(used, tmp_path):
    with opened(copy_of(used, tmp_path / "node", tmp_path / "data")) as store:
        yield store


def step_the_wall_clock(monkeypatch, days):
    before = time.time
    monkeypatch.setattr(time, "time", lambda: before() + days * DAY)


def let_pass(store, days):
    with store.database.writing() as session:
        session.query(Boot).update({Boot.node_time: Boot.node_time + days * DAY})


@pytest.mark.parametrize("days", [400, -400])
def test_a_study_expires_by_elapsed_time(store, monkeypatch, days):
    step_the_wall_clock(monkeypatch, days)
    study_commands.forget(store, "1.2.1")
    with store.database.reading() as session:
        assert session.get(Study, "1.2.1").settled_at == pytest.approx(clock.now(session), abs=60)
    let_pass(store, 6.9)
    assert not expire_once(store, RetentionSection())
    let_pass(store, 0.2)
    assert sum(iter(lambda: expire_once(store, RetentionSection()), False)) == 3


def test_an_unknown_segment_is_kept_for_the_longest_period_from_when_it_is_first_seen(
    store, monkeypatch
):
    stray = store.folder / "spool" / store.spool.new_segment().name
    os.utime(stray, (0, 0))
    for days in (0, 29):
        let_pass(store, days)
        step_the_wall_clock(monkeypatch, 400)
        sweep(store, RetentionSection())
        assert stray.exists()
    let_pass(store, 1.1)
    sweep(store, RetentionSection())
    assert not stray.exists() and len(store.spool.segment_sizes()) == 3
    with store.database.reading() as session:
        assert not session.query(Setting).filter(Setting.name.contains(stray.name)).count()
