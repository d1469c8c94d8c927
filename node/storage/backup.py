"""A copy of the data folder, taken while the node runs. It is as encrypted, and holds no key."""

import hashlib
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from models.bundle import require_free
from models.errors import HyoidError
from node.config import NodeSection
from node.storage import audit
from node.storage.durable import sync_folder
from node.storage.keys import KEY_FILE, SiteKey
from node.storage.store import LEDGER_FILE, MODELS_FOLDER, SPOOL_FOLDER, Lock, Store, locked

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
    with store.alone(Lock.SPOOL), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (staged := Path(scratch, "backup")).mkdir(mode=0o700)
        taken_at = datetime.now().astimezone()
        # The ledger first: the spool only grows, and a ledger catches up from it.
        with (
            closing(sqlite3.connect(store.folder / LEDGER_FILE)) as ledger,
            closing(sqlite3.connect(staged / LEDGER_FILE)) as copy,
        ):
            ledger.backup(copy)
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
    node.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(node.data_dir, Lock.SERVE):
        for unused in node.data_dir.glob(f"{LEDGER_FILE}*"):
            unused.unlink()
        for name in manifest.files:
            _copy(folder / name, node.data_dir / name)
        os.sync()
    told = {"taken_at": manifest.taken_at.isoformat(), "by": audit.account()}
    audit.record_alone(Store.open(node), "restored", **told)
    return manifest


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
