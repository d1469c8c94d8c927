"""A node's data folder, opened with its key."""

from dataclasses import dataclass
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
        ledger = Ledger(node.data_dir / LEDGER_FILE, sync_each_commit)
        with ledger.writing() as session:
            known = session.get(Setting, "key_id")
            if known is None:
                session.add(Setting(name="key_id", value=key.id.hex()))
            elif known.value != key.id.hex():
                raise HyoidError(
                    f"{node.keys_dir / KEY_FILE} is not the key of the data in {node.data_dir}. "
                    "Restore that data's own key."
                )
        return cls(node.data_dir, key, ledger, Spool(node.data_dir / SPOOL_FOLDER, key))


def create_key_if_new(node: NodeSection) -> bool:
    """Never over existing data: a lost key must be noticed, not replaced."""
    traces = (node.keys_dir / KEY_FILE, node.data_dir / LEDGER_FILE, node.data_dir / SPOOL_FOLDER)
    if any(path.exists() for path in traces):
        return False
    SiteKey.create(node.keys_dir)
    return True
