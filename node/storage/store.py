"""A node's data folder, opened with its key."""

import fcntl
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Self

from models.errors import HyoidError
from node.config import NodeSection
from node.storage.keys import KEY_FILE, SiteKey
from node.storage.ledger import Ledger
from node.storage.schema import Setting
from node.storage.spool import Spool

LEDGER_FILE = "ledger.sqlite"
SPOOL_FOLDER = "spool"
MODELS_FOLDER = "models"
LEDGER_LOST = "ledger_lost"
"""The setting that stands from when that is noticed until the spool is indexed again."""


class BusyError(HyoidError):
    pass


class Lock(Enum):
    SERVE = "Another `hyoid serve`, or a key rotation, is using {}. Stop it first."
    SPOOL = "A backup, a check or a deletion is under way in {}. Try again when it is done."
    """Held by whatever deletes segments, and whatever needs them all to stay."""


@dataclass(frozen=True)
class Store:
    folder: Path
    key: SiteKey
    ledger: Ledger
    spool: Spool

    @classmethod
    def open(cls, node: NodeSection, sync_each_commit: bool = True) -> Self:
        key = SiteKey.read(node.keys_dir)
        node.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        spool = Spool(node.data_dir / SPOOL_FOLDER, key)
        ledger = Ledger(node.data_dir / LEDGER_FILE, sync_each_commit)
        with ledger.writing() as session:
            known = session.get(Setting, "key_id")
            # A ledger that was lost is built again from the spool, so the spool knows the key.
            used = {bytes.fromhex(known.value)} if known else spool.key_ids()
            if used and not any(map(key.has, used)):
                raise HyoidError(
                    f"{node.keys_dir / KEY_FILE} is not the key of the data in {node.data_dir}, "
                    "or is from before a rotation. Restore that data's own, latest key."
                )
            if used and not known:
                session.add(Setting(name=LEDGER_LOST, value=str(time.time())))
            session.merge(Setting(name="key_id", value=key.id.hex()))
        return cls(node.data_dir, key, ledger, spool)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def patient_digest(self, patient_id: str) -> str:
        return self.key.digest(patient_id.encode(), "patient")

    def alone(self, lock: Lock) -> AbstractContextManager[None]:
        return locked(self.folder, lock)


@contextmanager
def locked(folder: Path, lock: Lock) -> Iterator[None]:
    """The system lets go of it when a process dies."""
    with (folder / f"{lock.name.lower()}.lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BusyError(lock.value.format(folder)) from None
        yield


def require_ledger(node: NodeSection) -> None:
    """For a command that would take a new, empty one for all that there is."""
    if not (node.data_dir / LEDGER_FILE).exists():
        raise HyoidError(
            f"{node.data_dir} holds no ledger. Check node.data_dir, or run `hyoid restore`."
        )


def create_key_if_new(node: NodeSection) -> bool:
    """Never over existing data: a lost key must be noticed, not replaced."""
    traces = (node.keys_dir / KEY_FILE, node.data_dir / LEDGER_FILE, node.data_dir / SPOOL_FOLDER)
    if any(path.exists() for path in traces):
        return False
    SiteKey.create(node.keys_dir)
    return True
