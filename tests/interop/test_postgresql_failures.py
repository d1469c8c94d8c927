"""Backups, restores and errors where the database is in PostgreSQL."""

import shutil

import pytest
from disks import STUDIES, run, small_disk, used_node
from driving import hyoid, studies, write_config
from samples import flip_a_byte

from models.errors import HyoidError
from node.admin import restoring


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def config(tmp_path, url):
    return used_node(tmp_path / "node", f'ledger_url = "{url}"') / "hyoid.toml"


def name_in(url):
    return url.rpartition("/")[2]


def test_a_read_only_database_is_read_and_backed_up(config, postgres, url, tmp_path):
    postgres.run(f"ALTER DATABASE {name_in(url)} SET default_transaction_read_only = on")
    assert len(studies(config)) == 3 and "are intact" in run(config, "verify")
    assert "not in the audit log" in run(config, "backup", tmp_path / "backup")
    assert "is read-only" in run(config, "forget", STUDIES[0], fails=True)
    assert len(list(config.parent.glob("data/spool/*"))) == 3


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("DROP TABLE studies CASCADE", "is damaged"),
        ("ALTER TABLE studies OWNER TO admin", "permission denied for table studies"),
    ],
)
def test_an_error_of_the_server_is_explained(config, postgres, url, tmp_path, statement, cause):
    postgres.run(statement, name_in(url))
    for command in (["status"], ["retry"], ["backup", tmp_path / "backup"], ["serve"]):
        assert cause in run(config, *command, fails=True)
    assert not (tmp_path / "backup").exists()


def test_a_damaged_segment_fails_the_backup(config, tmp_path):
    flip_a_byte(next(config.parent.glob("data/spool/*")))
    assert "is damaged" in run(config, "backup", tmp_path / "backup", fails=True)


def test_a_restore_that_fails_before_or_after_the_database_is_filled_can_be_repeated(
    config, postgres, tmp_path, monkeypatch
):
    hyoid("backup", backup := tmp_path / "backup", "--config", config)
    with small_disk(tmp_path / "disk") as disk:
        node = f'ledger_url = "{postgres.new_database()}"\ndata_dir = "{disk.path}/data"'
        other = write_config(tmp_path / "other", 11112, node=node)
        shutil.copytree(config.with_name("keys"), other.with_name("keys"))
        disk.fill(leaving=500_000)
        assert "is full" in run(other, "restore", backup, fails=True)
        disk.make_room()
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(restoring.shutil, "move", lambda *_: 1 / 0)
            hyoid("restore", backup, "--config", other)
        run(other, "restore", backup)
        assert studies(other) == studies(config) and "are intact" in run(other, "verify")
        with pytest.raises(HyoidError, match="holds a node's data"):
            hyoid("restore", backup, "--config", other)
