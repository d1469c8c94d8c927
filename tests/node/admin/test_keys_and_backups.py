import shutil

import pytest
from driving import audit_log, hyoid, studies
from samples import flip_a_byte, tiny_scan
from sqlalchemy import LargeBinary

from models.errors import HyoidError
from node.admin.key_rotation import ENCRYPTED_COLUMNS
from node.admin.verifying import faults_in
from node.config.settings import load_config
from node.delivery.worker import DeliveryWorker
from node.jobs.retention import expire_once
from node.registry.installed import Registry, open_bundle
from node.storage.database.schema import Base
from node.storage.keys import SiteKey
from node.storage.queues import deliveries
from node.storage.store import Lock, Store


@pytest.fixture
def used(lone_node, images, staging_bundle):
    """With an approved model, and results that wait for their PACS."""
    node = lone_node()
    node.registry.install(open_bundle(staging_bundle))
    node.approve("throat")
    node.process(images, "HYOID_OROPHARYNX")
    return node


def delivered_from(store, node):
    pacs = node.start_pacs()
    deliveries.retry_now(store)
    DeliveryWorker(node.config, store, node.config.destinations[0]).deliver_once()
    return pacs.modalities[:2]


def test_after_a_rotation_nothing_stored_is_under_the_old_key(used, tmp_path):
    key_file, old = used.config.node.keys_dir / "site.key", used.store.key
    old_file = key_file.read_bytes()
    used.run("backup", tmp_path / "before")
    with used.store.alone(Lock.SERVE), pytest.raises(HyoidError, match="Stop it first"):
        used.run("rotate-key")
    assert key_file.read_bytes() == old_file

    def under_the_old_key():
        files = (each for each in used.store.folder.rglob("*") if each.is_file())
        return sum(each.read_bytes().count(old.id) for each in files)

    assert under_the_old_key() > 78
    used.run("rotate-key")
    assert (under_the_old_key(), key_file.stat().st_mode & 0o077) == (0, 0)
    store = Store.open(used.config.node)
    assert list(faults_in(store)) == []
    assert Registry(store).models()[1].state == "approved"
    assert delivered_from(store, used) == ["SR", "OT"]

    both = key_file.read_bytes()
    key_file.write_bytes(old_file)
    with pytest.raises(HyoidError, match="from before a key rotation"):
        used.run("status")
    key_file.write_bytes(both)
    shutil.rmtree(used.store.folder)
    used.run("restore", tmp_path / "before")
    assert used.run("verify").exit_code == 0


def test_a_rotation_that_is_cut_short_loses_nothing(node, monkeypatch):
    node.send([*tiny_scan(2), *tiny_scan(2)])
    node.go_on()
    reencrypted, calls = SiteKey.reencrypted, iter(range(5))

    def until_the_power_fails(*arguments):
        if next(calls, None) is None:
            raise OSError(5, "Input/output error")
        return reencrypted(*arguments)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(SiteKey, "reencrypted", until_the_power_fails)
        node.run("rotate-key")
    for command in ("verify", "rotate-key", "verify"):
        assert node.run(command).exit_code == 0


def test_rotation_knows_every_encrypted_column():
    columns = (column for table in Base.metadata.tables.values() for column in table.columns)
    encrypted = {column.name for column in columns if isinstance(column.type, LargeBinary)}
    assert encrypted == {each.encrypted.key for each in ENCRYPTED_COLUMNS}


def test_a_spool_without_its_database_takes_no_other_key(node, tmp_path):
    node.send(tiny_scan(1))
    hyoid("init", tmp_path / "new")
    shutil.rmtree(tmp_path / "new/data")
    shutil.copytree(node.store.folder / "spool", tmp_path / "new/data/spool")
    with pytest.raises(HyoidError, match="is not the key of the data"):
        hyoid("status", "--config", tmp_path / "new/hyoid.toml")


def test_a_backup_restores_on_another_machine_and_carries_on(used, tmp_path):
    used.run("backup", tmp_path / "backup")
    assert not list((tmp_path / "backup").rglob("*.key"))
    before, elsewhere = studies(used.config_path), tmp_path / "elsewhere"
    with pytest.raises(HyoidError, match="move that folder away"):
        used.run("restore", tmp_path / "backup")

    SiteKey.create(elsewhere / "keys")
    config = shutil.copy(used.config_path, elsewhere)
    with pytest.raises(HyoidError, match="not the key of this backup"):
        hyoid("restore", tmp_path / "backup", "--config", config)
    shutil.copy(used.config.node.keys_dir / "site.key", elsewhere / "keys")
    flip_a_byte(segment := next((tmp_path / "backup/spool").iterdir()))
    with pytest.raises(HyoidError, match="is missing or damaged"):
        hyoid("restore", tmp_path / "backup", "--config", config)
    assert not (elsewhere / "data").exists()

    with pytest.raises(HyoidError, match="holds no database"):
        hyoid("backup", tmp_path / "nothing", "--config", config)
    assert studies(config) == []  # which leaves an empty one
    flip_a_byte(segment)
    hyoid("restore", tmp_path / "backup", "--config", config)
    assert (studies(config), audit_log(config)[-2]["event"]) == (before, "restored")
    store = Store.open(load_config(elsewhere / "hyoid.toml").node)
    assert list(faults_in(store)) == []
    assert delivered_from(store, used) == ["SR", "OT"]


def test_nothing_expires_during_a_backup(lone_node):
    node = lone_node("[retention]\nskipped_days = 0")
    node.process(tiny_scan(1))
    with node.store.alone(Lock.SPOOL):
        assert not expire_once(node.store, node.config.retention)
    assert expire_once(node.store, node.config.retention)


def test_a_flipped_byte_is_found_anywhere_in_the_spool_or_a_bundle(node, staging_bundle):
    node.registry.install(open_bundle(staging_bundle))
    node.send(tiny_scan(2))
    (segment,) = (node.store.folder / "spool").iterdir()
    bundle = sorted((node.store.folder / "models").glob("*/*"))
    places = [(segment, at) for at in (0, 14, 17, 18, 25, 60, segment.stat().st_size // 2 + 9, -1)]
    assert len(bundle) >= 4 and list(faults_in(node.store)) == []
    for path, at in (*places, *((each, each.stat().st_size // 2) for each in bundle)):
        flip_a_byte(path, at)
        assert len(list(faults_in(node.store))) == 1, (path, at)
        flip_a_byte(path, at)

    flip_a_byte(segment)
    with pytest.raises(HyoidError, match="Left under the old key"):
        node.run("rotate-key")
    flip_a_byte(segment)
    assert node.run("verify").exit_code == 0
