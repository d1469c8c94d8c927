"""The listener's process. It stays small and quick: it never imports torch."""

import gc
from contextlib import suppress
from multiprocessing.connection import Connection

from pynetdicom.association import Association

from node.config import Config
from node.dicom.listener import Listener
from node.storage.recovery import catch_up
from node.storage.store import Store


class _RingingListener(Listener):
    """Rings as each association ends, when its studies may have become complete."""

    def __init__(self, config: Config, store: Store, bell: Connection) -> None:
        super().__init__(config, store)
        self._bell = bell

    def _forget(self, association: Association) -> None:
        super()._forget(association)
        with suppress(OSError):
            self._bell.send_bytes(b"")


def listen(config: Config, pipe: Connection, bell: Connection | None = None) -> None:
    """Until it is told how many seconds senders have in which to finish."""
    store = Store.open(config.node, sync_each_commit=False)
    catch_up(store)
    if config.node.quiet_seconds:
        bell = None  # no study is ready as its sender leaves
    listener = _RingingListener(config, store, bell) if bell else Listener(config, store)
    gc.freeze()  # or Python walks through all that was imported, while senders wait
    listener.start()
    pipe.send(None)
    listener.stop(pipe.recv())
