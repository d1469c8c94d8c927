"""A copy of the data folder, taken while the node runs. It is as encrypted, and holds no key."""

import hashlib
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ValidationError
from sqlalchemy import delete, select

from models.bundle import require_free
from models.errors import HyoidError
from node.config import NodeSection
from node.storage import audit, jobs, pairing
from node.storage.durable import sync_folder
from node.storage.keys import KEY_FILE, SiteKey
from node.storage.ledger import FileLedger, Ledger
from node.storage.pairing import LEDGER_FILE
from node.storage.schema import Setting, Study
from node.storage.store import MODELS_FOLDER, SPOOL_FOLDER, Lock, Store, locked

if TYPE_CHECKING:
    from node.storage.postgresql import SharedLedger

MANIFEST = "backup.json"


class Manifest(BaseModel):
    format: Literal[1] = 1
    taken_at: datetime
    key_id: str
    files: dict[str, str]
    """The SHA-256 of each."""


def back_up(store: Store, folder: Path) -> Manifest:
    """Whole or not at all."""
    require_free(folder)
    if folder.resolve().is_relative_to(store.folder):
        raise HyoidError(f"{folder} is inside the data folder. Choose a place on another disk.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (staged := Path(scratch, "backup")).mkdir(mode=0o700)
        with store.alone(Lock.SPOOL):
            taken_at = datetime.now().astimezone()
            # The ledger first: the spool only grows, and a ledger catches up from it.
            _copy_ledger(store, staged / LEDGER_FILE)
            names = [f"{SPOOL_FOLDER}/{name}" for name in store.spool.segment_sizes()]
            bundles = (store.folder / MODELS_FOLDER).glob("*/*")
            names += [str(each.relative_to(store.folder)) for each in bundles if each.is_file()]
            for name in names:
                _copy(store.folder / name, staged / name)
        hashes = {name: _sha256(staged / name) for name in (*names, LEDGER_FILE)}
        manifest = Manifest(taken_at=taken_at, key_id=store.key.id.hex(), files=hashes)
        (staged / MANIFEST).write_text(manifest.model_dump_json(indent=1))
        os.sync()
        staged.replace(folder)
    sync_folder(folder.parent)
    audit.record_alone(store, "backed up", to=str(folder.resolve()), by=audit.account())
    return manifest


def restore(node: NodeSection, folder: Path) -> Manifest:
    """Never over data. Nothing is written until the backup is known to be whole."""
    manifest = _manifest_in(folder)
    if not SiteKey.read(node.keys_dir).has(bytes.fromhex(manifest.key_id)):
        raise HyoidError(
            f"{node.keys_dir / KEY_FILE} is not the key of this backup. Put the node's own there."
        )
    if _holds_data(node.data_dir):
        raise HyoidError(
            f"{node.data_dir} holds a node's data. Stop it, and move that folder away."
        )
    for name, expected in manifest.files.items():
        path = folder / name
        is_inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        if not (is_inside and path.is_file() and _sha256(path) == expected):
            raise HyoidError(f"{path} is missing or damaged. Restore from another backup.")
    shared = _empty_shared_ledger(node)
    node.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(node.data_dir, Lock.SERVE, shared):
        for unused in node.data_dir.glob(f"{LEDGER_FILE}*"):
            unused.unlink()
        for name in manifest.files:
            if not (shared and name == LEDGER_FILE):
                _copy(folder / name, node.data_dir / name)
        os.sync()
        if shared:
            _fill(shared, folder / LEDGER_FILE, node.data_dir)
    told = {"taken_at": manifest.taken_at.isoformat(), "by": audit.account()}
    jobs.release_all(store := Store.open(node))
    audit.record_alone(store, "restored", **told)
    return manifest


def _copy_ledger(store: Store, target: Path) -> None:
    """Always as SQLite, so that any backup can be restored to either."""
    if store.shared is None:
        with (
            closing(sqlite3.connect(store.folder / LEDGER_FILE)) as ledger,
            closing(sqlite3.connect(target)) as copy,
        ):
            ledger.backup(copy)
        return
    with closing(FileLedger(target)) as file:
        file.become_a_copy_of(store.ledger)
        with file.writing() as session:
            session.execute(delete(Setting).filter_by(name=pairing.MARK))


def _empty_shared_ledger(node: NodeSection) -> "SharedLedger | None":
    if shared := pairing.shared_ledger(node, may_begin=True):
        with shared.reading() as session:
            if session.scalar(select(Study.uid).limit(1)):
                raise HyoidError(f"{shared.name} holds a node's data. Restore to a new database.")
    return shared


def _fill(shared: Ledger, backed_up: Path, data_dir: Path) -> None:
    """From a copy, as opening a ledger migrates it. Until it is paired, nothing will use it."""
    with tempfile.TemporaryDirectory(dir=data_dir) as scratch:
        _copy(backed_up, copy := Path(scratch, LEDGER_FILE))
        with closing(FileLedger(copy)) as source:
            shared.become_a_copy_of(source)
    with shared.writing() as session:
        pairing.pair(session, data_dir)


def _holds_data(data_dir: Path) -> bool:
    """Most commands leave an empty ledger where there was none."""
    if any(any(data_dir.glob(f"{each}/*")) for each in (SPOOL_FOLDER, MODELS_FOLDER)):
        return True
    if not (data_dir / LEDGER_FILE).exists():
        return False
    with suppress(sqlite3.Error), closing(sqlite3.connect(data_dir / LEDGER_FILE)) as ledger:
        return ledger.execute("SELECT 1 FROM studies LIMIT 1").fetchone() is not None
    return True


def _manifest_in(folder: Path) -> Manifest:
    try:
        return Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except OSError as error:
        raise HyoidError(f"{folder} is not a folder that `hyoid backup` wrote.") from error
    except ValidationError as error:
        raise HyoidError(f"{folder / MANIFEST} is damaged, or from a newer Hyoid.") from error


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.copy2(source, target)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
