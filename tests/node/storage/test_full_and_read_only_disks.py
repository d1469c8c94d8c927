"""On real file systems, with each command in a process of its own."""

import json
import shutil
import subprocess

import pytest
from disks import STUDIES, copy_of, crash_after_adding, opened, run, small_disk, used_node
from driving import HYOID, audit_log, hyoid, serving, studies, wait_for, write_config
from paths import STORED
from samples import tiny_scan

from models.errors import HyoidError
from node.admin.verifying import faults_in
from node.config.settings import RetentionSection, load_config
from node.demo import peers
from node.jobs.retention import expire_once
from node.storage import audit
from node.storage.database.schema import Study
from node.storage.overview import results_context, stored_results

ALL_DUE = "[retention]\nskipped_days = 0\n[limits]\nfree_megabytes = 1"


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    return used_node(tmp_path_factory.mktemp("used"))


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk") as mounted:
        yield mounted


@pytest.fixture
def config(used, disk, tmp_path):
    return copy_of(used, tmp_path / "node", disk.path / "data", ALL_DUE)


def as_an_earlier_release_left_it(disk):
    shutil.rmtree(disk.path / "data/reserve")


def listed(config):
    return {each["study_uid"] for each in json.loads(run(config, "status", "--json"))["studies"]}


def restored_elsewhere(config, backup):
    other = write_config(backup.with_name("elsewhere"), 11112)
    shutil.copytree(config.with_name("keys"), other.with_name("keys"))
    hyoid("restore", backup, "--config", other)
    return {each["study_uid"] for each in studies(other)}


@pytest.mark.parametrize("left", ["no log", "a log", "a log with no index"])
@pytest.mark.parametrize("fault", ["read-only", "full"])
def test_status_verify_and_backup_work_and_miss_nothing(config, disk, tmp_path, fault, left):
    expected = set(STUDIES)
    if left != "no log":
        crash_after_adding(config, "1.2.4")
        expected.add("1.2.4")
    if left == "a log with no index":
        (disk.path / "data/ledger.sqlite-shm").unlink()
    as_an_earlier_release_left_it(disk)
    disk.make_read_only() if fault == "read-only" else disk.fill()
    assert "are intact" in run(config, "verify")
    assert "and verified" in run(config, "backup", tmp_path / "backup")
    assert listed(config) == expected == restored_elsewhere(config, tmp_path / "backup")


def test_they_work_on_a_disk_with_no_inode_left(config, disk, tmp_path):
    disk.use_every_inode()
    assert "are intact" in run(config, "verify")
    assert "and verified" in run(config, "backup", tmp_path / "backup")
    disk.use_every_inode()
    assert "Forgotten" in run(config, "forget", STUDIES[0])


def test_a_database_of_an_earlier_release_is_read_where_it_cannot_be_migrated(disk, tmp_path):
    config = write_config(tmp_path / "node", 11112, node=f'data_dir = "{disk.path}/data"')
    shutil.copytree(STORED / "0.4.0/keys", config.with_name("keys"))
    shutil.copytree(STORED / "0.4.0/backup", disk.path / "data")
    shutil.copy(STORED / "0.6.0/ledger.sqlite", disk.path / "data")
    disk.make_read_only()
    run(config, "backup", tmp_path / "backup")
    assert set(STUDIES) < listed(config) == restored_elsewhere(config, tmp_path / "backup")


def test_on_a_read_only_disk_what_must_write_says_so(config, disk):
    disk.make_read_only()
    for command in (
        ["forget", STUDIES[0]],
        ["retry"],
        ["serve"],
        ["users", "add", "new", "--generate"],
    ):
        assert "is read-only" in run(config, *command, fails=True)
    assert "Read-only file system" in run(config, "backup", disk.path / "backup", fails=True)
    exported = run(config, "audit", "export")
    assert '"received"' in exported and "this export is not logged" in exported


@pytest.mark.parametrize("has_reserve", [True, False])
def test_forget_works_on_a_disk_that_keeps_being_filled(config, disk, has_reserve):
    if not has_reserve:
        as_an_earlier_release_left_it(disk)
    for uid in STUDIES[:2]:
        disk.fill()
        assert "Forgotten" in run(config, "forget", uid)
    disk.make_room()
    assert sorted(each["instances"] for each in studies(config)) == [0, 0, 3]
    assert [each["event"] for each in audit_log(config)].count("forgotten") == 2
    assert hyoid("verify", "--config", config).exit_code == 0


def test_small_changes_go_on_for_long_on_a_full_disk_and_the_reserve_comes_back(config, disk):
    disk.fill()
    with opened(config) as store:
        for _ in range(400):  # together they write several times the reserve to the log
            audit.record_alone(store, "tried")
    assert len(list((disk.path / "data/reserve").iterdir())) < 8
    disk.make_room()
    with opened(config):
        assert len(list((disk.path / "data/reserve").iterdir())) == 8


def test_retention_frees_a_disk_too_full_to_record_a_deletion_and_keeps_what_is_not_due(
    config, disk
):
    with opened(config) as store:
        with store.database.writing() as session:
            # Deleting this overwrites it, through the log, and one study's images are smaller.
            padded = stored_results(store, STUDIES[0]).ljust(400_000)
            results = store.key.encrypt(padded, results_context(STUDIES[0]))
            session.get(Study, STUDIES[0]).sealed_results = results
            session.get(Study, STUDIES[2]).outcome = "failed"
        store.database.drop_what_was_overwritten()
        as_an_earlier_release_left_it(disk)
        disk.fill()
        while expire_once(store, RetentionSection(skipped_days=0)):
            pass
        assert list(faults_in(store)) == [] and len(store.spool.segment_sizes()) == 1
    assert {e["study_uid"]: e["instances"] for e in studies(config) if e["instances"]} == {
        STUDIES[2]: 3
    }


@pytest.mark.parametrize("has_reserve", [True, False])
def test_serve_starts_on_a_full_disk_and_frees_it(config, disk, has_reserve):
    if not has_reserve:
        as_an_earlier_release_left_it(disk)
    disk.fill()
    with serving(config) as process:
        wait_for(lambda: not any((disk.path / "data/spool").iterdir()), 30)
        disk.make_room()
        peers.route(tiny_scan(1), load_config(config).node.port, "HYOID")
    assert process.returncode == 0 and 'File "' not in config.with_name("serve.log").read_text()
    assert [each["event"] for each in audit_log(config)].count("expired") >= 3


def test_serve_waits_for_room_when_nothing_may_be_deleted(used, disk, tmp_path):
    config, log = copy_of(used, tmp_path / "node", disk.path / "data"), tmp_path / "log"
    as_an_earlier_release_left_it(disk)
    disk.fill()
    with log.open("w") as output:
        process = subprocess.Popen([HYOID, "serve", "--config", config], stderr=output)
    try:
        wait_for(lambda: "as soon as there is room" in log.read_text(), 60)
        disk.make_room()
        wait_for(lambda: "the console is at" in log.read_text(), 60)
    finally:
        process.terminate()
    assert process.wait(120) == 0
    assert [each["instances"] for each in studies(config)] == [3, 3, 3]


def test_a_backup_whose_disk_fills_leaves_nothing(used, disk, tmp_path):
    config = copy_of(used, tmp_path / "node", tmp_path / "data")
    for room in (800_000, 40_000, 0):  # in the spool, in the database, and at once
        disk.fill(leaving=room)
        with pytest.raises(HyoidError, match=r"The disk of .*backup is full, so no backup"):
            hyoid("backup", disk.path / "backup", "--config", config)
        assert all(each.name.startswith("filler") for each in disk.path.iterdir())
    assert "backed up" not in [each["event"] for each in audit_log(config)]


def test_a_restore_that_ran_out_of_room_can_be_repeated(config, disk, tmp_path):
    run(config, "backup", backup := tmp_path / "backup")
    size = sum(each.stat().st_size for each in backup.rglob("*"))
    shutil.rmtree(disk.path / "data")
    for room in (size + 30_000, size // 2, 0):  # at its last write, in the middle, and at once
        disk.fill(leaving=room)
        with pytest.raises(HyoidError, match="is full, so nothing was restored"):
            hyoid("restore", backup, "--config", config)
        for command in ("status", "serve"):
            with pytest.raises(HyoidError, match="has not finished"):
                hyoid(command, "--config", config)
    disk.make_room()
    run(config, "restore", backup)
    assert listed(config) == set(STUDIES) and "are intact" in run(config, "verify")


def test_init_on_a_full_disk_can_be_repeated(disk):
    for room in (0, 8192, 16384, 60_000, 150_000):  # it fails at one file after another
        disk.fill(leaving=room)
        with pytest.raises((HyoidError, OSError), match=r"is full|No space left"):
            hyoid("init", disk.path / f"node-{room}")
        disk.make_room()
        assert "password" in hyoid("init", disk.path / f"node-{room}").stdout
        config = disk.path / f"node-{room}/hyoid.toml"
        assert load_config(config).sources and hyoid("verify", "--config", config).exit_code == 0


def test_output_to_a_full_disk_is_an_error(used, disk, tmp_path):
    config = copy_of(used, tmp_path / "node", tmp_path / "data")
    disk.fill()
    with (disk.path / "export").open("w") as file:
        said = run(config, "audit", "export", stdout=file, fails=True)
    assert said.splitlines() == [
        "hyoid: No space left on device. Make room on that disk, and run this command again."
    ]
