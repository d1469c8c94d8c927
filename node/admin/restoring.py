"""Restores a backup. If it is interrupted at any point, it can be run again."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError
from sqlalchemy import select

from models.errors import HyoidError
from node.admin.backup import (
    DAMAGED_MANIFEST,
    MANIFEST,
    BackupManifest,
    copy_file,
    explaining_full_disk,
    sha256_of,
)
from node.admin.verifying import faults_in_copy
from node.config.settings import NodeSection
from node.registry.installed import Registry
from node.storage import audit
from node.storage.database import pairing, read_only, reserve
from node.storage.database.failures import (
    DamagedDatabaseError,
    NoDatabaseError,
    explaining,
)
from node.storage.database.pairing import DATABASE_FILE
from node.storage.database.schema import Setting, Study
from node.storage.durable import sync_folder
from node.storage.keys import KEY_FILE, SiteKey
from node.storage.queues import jobs
from node.storage.spool_index import catch_up
from node.storage.store import (
    MODELS_FOLDER,
    RESTORING_FOLDER,
    SPOOL_FOLDER,
    Lock,
    Store,
    Use,
    locked,
)

if TYPE_CHECKING:
    from node.storage.database.postgresql import PostgresDatabase

FOLDERS = (SPOOL_FOLDER, MODELS_FOLDER)
IF_DAMAGED = (
    "Restore another backup. If you have none, --accept-damage restores the undamaged part."
)


def restore(node: NodeSection, folder: Path, accepts_damage: bool = False) -> BackupManifest:
    """Never overwrites data. The manifest that it returns lists the faults that were accepted."""
    manifest, data = _manifest_in(folder), node.data_dir
    if not SiteKey.read(node.keys_dir).has(bytes.fromhex(manifest.key_id)):
        raise HyoidError(
            f"{node.keys_dir / KEY_FILE} is not the key of this backup. Put the node's key there."
        )
    if manifest.faults and not accepts_damage:
        raise HyoidError(f"{folder} is a copy of damaged data. {IF_DAMAGED}")
    staged = data / RESTORING_FOLDER
    _require_no_data(data)
    manifest.faults = []
    for name, expected in manifest.files.items():
        if sha256_of(folder / name) != expected:
            if not accepts_damage:
                raise HyoidError(f"{folder / name} is missing or damaged. {IF_DAMAGED}")
            manifest.faults.append(f"{folder / name} is missing, or has changed")
    shared = _empty_shared_database(node)
    where = f"{data} or of {shared.name}" if shared else data
    consequence = "nothing was restored. Make room there, and run this command again"
    with explaining_full_disk(where, consequence):
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(data, Lock.SERVE, shared), explaining():
            _require_no_data(data)  # another restore may have ended meanwhile
            staged.mkdir(mode=0o700, exist_ok=True)
            sync_folder(data)
            _clear(data)
            try:
                with _staged(node, folder, manifest, accepts_damage) as store:
                    _put_in_place(store, data, shared)
            except BaseException:
                with suppress(OSError):  # frees the space; the next attempt also does this
                    _clear(data)
                raise
            shutil.rmtree(staged)
            sync_folder(data)
    if not shared:
        reserve.Reserve(data).refill()
    return manifest


@contextmanager
def _staged(
    node: NodeSection, folder: Path, manifest: BackupManifest, accepts_damage: bool
) -> Iterator[Store]:
    """Builds a data folder inside the real one and verifies it, as old backups can be damaged."""
    staged = NodeSection(data_dir=node.data_dir / RESTORING_FOLDER, keys_dir=node.keys_dir)
    for name in manifest.files:
        if (folder / name).is_file():
            copy_file(folder / name, staged.data_dir / name)
    manifest.faults += faults_in_copy(staged.data_dir, node.keys_dir, shown_as=folder)
    if manifest.faults and not accepts_damage:
        raise HyoidError(f"{folder} holds damaged data: {manifest.faults[0]}. {IF_DAMAGED}")
    if is_lost := bool(manifest.faults) and not _has_a_usable_database(staged):
        _remove_database(staged.data_dir)
        manifest.faults.append(
            "the database was left out, with the audit log, approvals and logins: every study "
            "is held, and models must be installed again"
        )
    with closing((store := Store.open(staged)).database):
        if is_lost:
            catch_up(store)
        jobs.release_all(store)
        details = {"taken_at": manifest.taken_at.isoformat(), "faults": len(manifest.faults)}
        audit.record_alone(store, "restored", **details, by=audit.account())
        yield store


def _has_a_usable_database(node: NodeSection) -> bool:
    try:
        store = Store.open(node, use=Use.READING)
        with closing(store.database), store.database.explaining():
            if store.database.damage():
                return False
            Registry(store).models()  # no node starts if the entry of a model is damaged
    except HyoidError as error:
        if isinstance(error, NoDatabaseError) and not isinstance(error, DamagedDatabaseError):
            raise  # the fault is in this disk, not in the backup
        return False
    return True


def _put_in_place(staged: Store, data: Path, shared: "PostgresDatabase | None") -> None:
    if shared:
        with staged.database.writing() as session:
            pairing.pair(session, data)  # so that PostgreSQL gets the data and the pairing at once
        shared.become_a_copy_of(staged.database)
    else:
        staged.database.drop_what_was_overwritten()
        staged.database.close()
        (staged.folder / DATABASE_FILE).replace(data / DATABASE_FILE)
    for name in FOLDERS:
        (data / name).mkdir(mode=0o700, exist_ok=True)
        for each in list((staged.folder / name).glob("*")):
            shutil.move(each, data / name)
        sync_folder(data / name)
    sync_folder(data)


def _clear(data: Path) -> None:
    """Deletes what an unfinished restore wrote, but keeps the folder that marks it unfinished."""
    for place in (data / RESTORING_FOLDER, data):
        _remove_database(place)
        for name in (*FOLDERS, reserve.FOLDER):
            shutil.rmtree(place / name, ignore_errors=True)  # a mount point itself stays


def _remove_database(folder: Path) -> None:
    for file in folder.glob(f"{DATABASE_FILE}*"):
        file.unlink()


def _empty_shared_database(node: NodeSection) -> "PostgresDatabase | None":
    """A database that is paired with an unfinished restore counts as empty."""
    shared = pairing.shared_database(node, may_begin=True)
    if shared:
        with shared.reading() as session:
            is_paired = session.get(Setting, pairing.MARK) is not None
            is_unfinished = is_paired and (node.data_dir / RESTORING_FOLDER).exists()
            if session.scalar(select(Study.uid).limit(1)) and not is_unfinished:
                raise HyoidError(f"{shared.name} holds a node's data. Restore to a new database.")
    return shared


def _require_no_data(data: Path) -> None:
    if not (data / RESTORING_FOLDER).exists() and _holds_data(data):
        raise HyoidError(f"{data} holds a node's data. Stop the node, and move that folder away.")


def _holds_data(data: Path) -> bool:
    """An empty database does not count, since most commands make one if there is none."""
    if any(any(data.glob(f"{each}/*")) for each in FOLDERS):
        return True
    if not any(each.stat().st_size for each in data.glob(f"{DATABASE_FILE}*")):
        return False
    with (
        suppress(NoDatabaseError),
        explaining(data / DATABASE_FILE),
        closing(read_only.connect(data / DATABASE_FILE)) as database,
    ):
        return database.execute("SELECT 1 FROM studies LIMIT 1").fetchone() is not None
    return True


def _manifest_in(folder: Path) -> BackupManifest:
    path = folder / (DAMAGED_MANIFEST if (folder / DAMAGED_MANIFEST).exists() else MANIFEST)
    try:
        return BackupManifest.model_validate_json(path.read_bytes())
    except OSError as error:
        raise HyoidError(f"{folder} is not a folder that `hyoid backup` wrote.") from error
    except ValidationError as error:
        raise HyoidError(f"{path} is damaged, or from a newer Hyoid.") from error
