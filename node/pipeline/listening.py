"""The listener's process. It stays small and quick: it never imports torch."""

import gc
from contextlib import suppress
from multiprocessing.connection import Connection

from node.config import Config
from node.dicom.listener import Listener
from node.storage.recovery import catch_up
from node.storage.store import Store


def listen(config: Config, pipe: Connection, bell: Connection | None = None) -> None:
    """Until it is told how many seconds senders have in which to finish."""
    store = Store.open(config.node, sync_each_commit=False)
    catch_up(store)

    def ring() -> None:
        if bell and not config.node.quiet_seconds:  # or no study is ready as its sender leaves
            with suppress(OSError):
                bell.send_bytes(b"")

    listener = Listener(config, store, ring)
    gc.freeze()  # or Python walks through all that was imported, while senders wait
    listener.start()
    pipe.send(None)
    listener.stop(pipe.recv())
