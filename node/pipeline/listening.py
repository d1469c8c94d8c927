"""The listener's process. It stays small and quick: it never imports torch."""

import multiprocessing
import signal
from contextlib import suppress
from multiprocessing.connection import Connection

from models.errors import HyoidError
from node.config import Config
from node.dicom.listener import Listener
from node.logs import configure_logging
from node.storage.inbox import catch_up
from node.storage.store import Store


class ListenerProcess:
    def __init__(self, config: Config, log_level: int) -> None:
        """Returns once the port is open."""
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_listen, args=(config, log_level, theirs), daemon=True
        )
        self._process.start()
        theirs.close()
        try:
            fault = self._pipe.recv()
        except EOFError:
            fault = "The listener stopped as it started; see the log."
        if fault:
            self.stop()
            raise HyoidError(fault)

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def stop(self) -> None:
        self._pipe.close()
        self._process.join(10)
        self._process.kill()


def _listen(config: Config, log_level: int, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    configure_logging(log_level)
    try:
        store = Store.open(config.node, sync_each_commit=False)
        catch_up(store)
        listener = Listener(config, store)
        listener.start()
    except HyoidError as error:
        pipe.send(str(error))
        return
    pipe.send(None)
    with suppress(EOFError):
        pipe.recv()  # ends when the parent closes the pipe, or dies
    listener.stop()
