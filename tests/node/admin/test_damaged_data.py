"""A damaged copy never passes for a backup, and what is sound in it can still be restored."""

import hashlib
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from disks import STUDIES, copy_of, opened, run, used_node
from driving import hyoid, studies
from samples import flip_a_byte

from models.errors import HyoidError
from node.admin.backup import sha256_of
from node.storage.spool_index import catch_up


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    return used_node(tmp_path_factory.mktemp("used"))


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def config(used, data, tmp_path):
    return copy_of(used, tmp_path / "node", data)


def cut_to(share):
    return lambda path: path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])


def executing(statement):
    def change(path):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(statement)

    return change


def overwriting(name):
    def change(path):
        with closing(sqlite3.connect(path)) as database:
            query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
            (page,) = database.execute(query, [name]).fetchone()
        with path.open("r+b") as file:
            file.seek((page - 1) * 4096)
            file.write(b"\xff" * 4096)

    return change


def replaced_by_a_new_database(path):
    path.unlink()
    executing("PRAGMA journal_mode = WAL")(path)


FILE_DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": cut_to(0),
    "truncated": cut_to(0.5),
    "one byte short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "flipped": flip_a_byte,
}
DATABASE_DAMAGE = {
    **{name: FILE_DAMAGE[name] for name in ("missing", "empty", "truncated")},
    "one byte": lambda path: path.write_bytes(b"S"),
    "no database": lambda path: path.write_bytes(b"damaged" * 1000),
    "no tables": replaced_by_a_new_database,
    "a table overwritten": overwriting("studies"),
    "a name garbled": lambda path: path.write_bytes(
        path.read_bytes().replace(b"CREATE TABLE studies", b"CREATE T\xc1BLE studies")
    ),
    "a table dropped": executing("DROP TABLE studies"),
}


def refused_backup(config, folder):
    with pytest.raises(HyoidError, match="The stored data are damaged, so"):
        hyoid("backup", folder, "--config", config)
    with pytest.raises(HyoidError, match=r"damaged|has been used"):
        hyoid("verify", "--config", config)
    kept = folder.with_name(f"{folder.name}.damaged")
    assert not folder.exists() and not (kept / "backup.json").exists()
    return kept


def rescued(config, data, kept):
    shutil.rmtree(data)
    with pytest.raises(HyoidError, match="--accept-damage"):
        hyoid("restore", kept, "--config", config)
    return hyoid("restore", kept, "--accept-damage", "--config", config).stdout


@pytest.mark.parametrize("how", DATABASE_DAMAGE)
def test_a_damaged_database_is_named_and_the_images_are_rescued(config, data, tmp_path, how):
    DATABASE_DAMAGE[how](data / "ledger.sqlite")
    for command in (["status"], ["retry"], ["forget", STUDIES[0]], ["status"]):
        with pytest.raises(HyoidError, match=r"The database.* is (damaged|empty|missing)"):
            hyoid(*command, "--config", config)
    kept = refused_backup(config, tmp_path / "backup")
    assert "the database was left out" in rescued(config, data, kept)
    assert [(e["state"], e["instances"]) for e in studies(config)] == [("held", 3)] * 3
    assert hyoid("verify", "--config", config).exit_code == 0


@pytest.mark.parametrize(
    "damage",
    [
        overwriting("ix_audit_study_uid"),
        executing("UPDATE studies SET sealed_results = 'text'"),
        executing("UPDATE studies SET sealed_results = zeroblob(99)"),
        executing("UPDATE studies SET last_arrival_at = 'text'"),
        executing("UPDATE studies SET reason = CAST(x'ff41' AS TEXT)"),
        executing("UPDATE instances SET start_byte = start_byte + 1"),
        executing("UPDATE settings SET value = 'z' WHERE name = 'key_id'"),
        executing("DELETE FROM segments"),
        executing("DELETE FROM audit WHERE number = 2"),
    ],
)
def test_damage_within_the_database_is_found(config, data, tmp_path, damage):
    damage(data / "ledger.sqlite")
    refused_backup(config, tmp_path / "backup")


@pytest.mark.parametrize("how", FILE_DAMAGE)
@pytest.mark.parametrize("pattern", ["spool/*", "models/*/survival.json"])
def test_a_damaged_file_costs_only_itself(config, data, tmp_path, pattern, how):
    before, damaged = studies(config), next(data.glob(pattern))
    FILE_DAMAGE[how](damaged)
    said = rescued(config, data, refused_backup(config, tmp_path / "backup"))
    assert studies(config) == before
    (fault,) = [line for line in said.splitlines() if line.startswith("  ")]
    assert damaged.name in fault


@pytest.mark.parametrize("value", ["'text'", "1e300"])
def test_a_command_that_trips_over_a_damaged_value_names_the_damage(config, data, value):
    executing(f"UPDATE studies SET last_arrival_at = {value}")(data / "ledger.sqlite")
    with pytest.raises(HyoidError, match=r"is damaged \(studies.last_arrival_at holds"):
        hyoid("status", "--config", config)


def test_a_database_with_which_no_node_would_start_is_left_out(config, data, tmp_path):
    executing("UPDATE models SET state = 'approved'")(data / "ledger.sqlite")
    assert "was left out" in rescued(config, data, refused_backup(config, tmp_path / "backup"))
    assert len(studies(config)) == 3


def test_a_damaged_copy_replaces_no_earlier_one(config, data, tmp_path):
    hyoid("backup", good := tmp_path / "backups/monday", "--config", config)
    before = {each: each.read_bytes() for each in good.rglob("*") if each.is_file()}
    assert {str(each.relative_to(good)) for each in before} == {
        "backup.json",
        *json.loads((good / "backup.json").read_text())["files"],
    }
    flip_a_byte(next(data.glob("spool/*")))
    for name in ("monday", "tuesday", "tuesday"):
        with pytest.raises(HyoidError):
            hyoid("backup", good.with_name(name), "--config", config)
    assert all(each.read_bytes() == content for each, content in before.items())
    names = sorted(each.name for each in good.parent.iterdir())
    assert names == ["monday", "tuesday.damaged", "tuesday.damaged-2"]


def test_it_is_the_copy_that_is_verified(config, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "node.admin.backup.sha256_of", lambda path: flip_a_byte(path) or sha256_of(path)
    )
    with pytest.raises(HyoidError, match="does not read back as it was written"):
        hyoid("backup", tmp_path / "backups/one", "--config", config)
    assert not list((tmp_path / "backups").iterdir())


@pytest.mark.parametrize("pattern", ["spool/*", "ledger.sqlite"])
def test_damage_that_an_earlier_release_backed_up_is_not_restored_unasked(
    config, data, tmp_path, pattern
):
    hyoid("backup", backup := tmp_path / "backup", "--config", config)
    cut_to(0.5)(path := next(backup.glob(pattern)))
    manifest = json.loads((backup / "backup.json").read_text())
    manifest["files"][str(path.relative_to(backup))] = hashlib.sha256(path.read_bytes()).hexdigest()
    (backup / "backup.json").write_text(json.dumps(manifest))
    assert "The backup is damaged" in rescued(config, data, backup)


def test_a_backup_that_has_lost_a_file_gives_the_rest(config, data, tmp_path):
    hyoid("backup", backup := tmp_path / "backup", "--config", config)
    next(backup.glob("spool/*")).unlink()
    assert "is missing" in rescued(config, data, backup)
    assert len(list(data.glob("spool/*"))) == 2


def test_a_restore_that_is_killed_at_its_last_step_can_be_repeated(config, data, tmp_path):
    hyoid("backup", backup := tmp_path / "backup", "--config", config)
    shutil.rmtree(data)
    code = (
        "import os; from node.cli.main import run; from node.admin import restoring as r;"
        "put = r._put_in_place; r._put_in_place = lambda *a: (put(*a), os._exit(9)); run()"
    )
    command = [sys.executable, "-c", code, "restore", backup, "--config", config]
    assert subprocess.run(command).returncode == 9 and any(data.glob("spool/*"))
    with pytest.raises(HyoidError, match="has not finished"):
        hyoid("status", "--config", config)
    hyoid("restore", backup, "--config", config)
    assert len(studies(config)) == 3 and hyoid("verify", "--config", config).exit_code == 0


def test_a_new_database_is_not_taken_for_the_lost_one_until_the_spool_is_indexed(config, data):
    (data / "ledger.sqlite").unlink()
    with opened(config) as store:
        with pytest.raises(HyoidError, match="is new, though this node has been used"):
            studies(config)
        catch_up(store)
    assert len(studies(config)) == 3


@pytest.mark.parametrize("table", ["settings", "segments"])
def test_serve_names_a_damaged_database(config, data, table):
    overwriting(table)(data / "ledger.sqlite")
    assert "is damaged" in run(config, "serve", fails=True)
