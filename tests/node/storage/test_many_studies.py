"""With many studies, what runs all the time reads no table from end to end."""

import json
from contextlib import contextmanager
from datetime import date, timedelta

import pytest
from samples import phantom
from sqlalchemy import event
from stepped_node import SteppedNode

from models.errors import HyoidError
from node.config.settings import RetentionSection
from node.console.listing import Listing, rows_of
from node.console.search import StudyIndex
from node.delivery.identity_recheck import Rechecker
from node.demo.scanner import scan
from node.jobs import retention
from node.monitoring import pathology
from node.registry.installed import open_bundle
from node.storage.queues import deliveries, jobs, waiting
from scripts.benchmarks.many_studies import add_copies, uid_of


@pytest.fixture(scope="module")
def busy(tmp_path_factory, staging_bundle):
    """151 studies, of which 15 are held."""
    with SteppedNode(tmp_path_factory.mktemp("busy"), names=["research"]) as node:
        node.registry.install(open_bundle(staging_bundle))
        node.start_archives()
        node.uid = node.process(scan(phantom().ct), "HYOID_OROPHARYNX")["study_uid"]
        add_copies(node.store, node.uid, 150)
        yield node


@contextmanager
def plans_of(store):
    engine, asked, steps = store.database.engine, [], []

    def note(_connection, _cursor, statement, parameters, *_):
        asked.append((statement, parameters))

    event.listen(engine, "before_cursor_execute", note)
    yield steps
    event.remove(engine, "before_cursor_execute", note)
    with engine.connect() as connection:
        for statement, parameters in (each for each in asked if each[0].startswith("SELECT")):
            plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters)
            steps += (row[3] for row in plan if " studies " in f"{row[3]} ")


def test_the_polls_and_the_list_use_their_own_indexes(busy):
    store = busy.store
    with plans_of(store) as steps:
        jobs.claim_settled_study(store, 0)
        jobs.claim_in_a_pause(store, 0, most_bytes=10)
        jobs.queue_postponed(store)
        waiting.next_due(store)
        deliveries.next_due(store, "research")
        pathology.pair_next(store, busy.config.models, None)
        Rechecker(busy.config, store).recheck_once()
    scanned = [each for each in steps if each.startswith("SCAN")]
    assert steps and all(each.endswith(("_queued", "_delayed")) for each in scanned)
    assert not [each for each in steps if "_kept" in each or "_list" in each]

    with plans_of(store) as steps:
        retention.expire_once(store, busy.config.retention)
    assert steps and all(each.startswith("SEARCH") and "_kept" in each for each in steps)

    with plans_of(store) as steps:
        (listing := Listing(store, None, "held")).counts()
        rows_of(store, listing.study_uids(0, 5))
    scanned = [each for each in steps if each.startswith("SCAN")]
    assert scanned and all("COVERING INDEX ix_studies_list" in each for each in scanned)


def test_status_lists_the_newest_and_takes_filters(busy):
    def listed(*options):
        told = json.loads(busy.run("status", "--json", *options).stdout)
        return [each["study_uid"] for each in told["studies"]]

    text = busy.run("status").stdout
    assert text.count(" 2.25.") == 100 and "newest 100 of 151: 136 delivered, 15 held" in text
    assert busy.run("status", "--all").stdout.count(" 2.25.") == len(listed()) == 151
    assert listed("--limit", 2) == [busy.uid, uid_of(149)]
    assert listed("--state", "HELD", "--state", "failed") == list(map(uid_of, range(140, -1, -10)))
    assert listed("a7", uid_of(3)) == [uid_of(7), uid_of(3)]
    assert len(listed("--from", "0001-1-1", "--to", "99991231")) == 151
    assert listed("--to", date.today() - timedelta(2)) == []
    assert "No study fits" in busy.run("status", "--from", date.today() + timedelta(1)).stdout
    with pytest.raises(HyoidError, match="--state lost is not one of receiving"):
        listed("--state", "lost")


def test_a_search_loses_a_name_when_it_is_forgotten_or_expires(busy):
    index = StudyIndex(busy.store)
    assert len(index.matching("given")) > 150 and uid_of(7) in index.matching("familyh")
    busy.run("forget", uid_of(7))
    assert uid_of(7) not in index.matching("familyh") | index.matching("A7")
    before = len(index.matching("given"))
    assert retention.expire_once(busy.store, RetentionSection(held_days=0))
    assert len(index.matching("given")) == before - 1
