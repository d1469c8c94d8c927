"""The listener's process. It stays small and quick: it never imports torch."""

from multiprocessing.connection import Connection

from node.config import Config
from node.dicom.listener import Listener
from node.storage.recovery import catch_up
from node.storage.store import Store


def listen(config: Config, pipe: Connection) -> None:
    """Until it is told how many seconds senders have in which to finish."""
    store = Store.open(config.node, sync_each_commit=False)
    catch_up(store)
    listener = Listener(config, store)
    listener.start()
    pipe.send(None)
    listener.stop(pipe.recv())
