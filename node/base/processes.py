"""Runs a part of the node in a child process, which ends when the node does."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from models.errors import HyoidError
from node.base.logs import configure_logging, without_message

log = logging.getLogger(__name__)

NICENESS = 10

Target = Callable[[Any, Connection], None]
"""Takes the node's `Config` and a pipe. It sends None once it is ready, or an error message."""


class ProcessDiedError(HyoidError):
    """The child process ended without answering. The message is its signal or exit status."""


class ManagedProcess:
    """A child process, with a pipe for messages in both directions."""

    def __init__(self, target: Target, config: Any, gives_way: bool = False) -> None:
        """With `gives_way` it runs at low priority, so that it does not slow the listener."""
        context = multiprocessing.get_context("spawn")
        self._pipe, child_end = context.Pipe()
        arguments = target, config, log.getEffectiveLevel(), gives_way, child_end
        self._process = context.Process(target=_run, args=arguments, daemon=True)
        self._process.start()
        child_end.close()
        self.last_answer: Any = None

    def tell(self, message: object) -> None:
        with suppress(OSError):  # `has_answered` reports a child that died
            self._pipe.send(message)

    def hand_over(self, content: bytes | bytearray) -> None:
        """Sends bytes for the child's `recv_bytes`, without the copy that pickling makes."""
        with suppress(OSError):
            self._pipe.send_bytes(content)

    def has_answered(self, seconds: float | None) -> bool:
        """Waits for a message and keeps it in `last_answer`. Raises the child's error."""
        if has_come := self._pipe.poll(seconds):
            self.last_answer = self._receive()
        return has_come

    def answer(self, deadline: float, stopping: threading.Event) -> Any:
        """The next message. Raises TimeoutError at the monotonic `deadline`, or on `stopping`."""
        while not self._pipe.poll(0.1):
            if stopping.is_set() or time.monotonic() >= deadline:
                raise TimeoutError
        return self._receive()

    def _receive(self) -> Any:
        try:
            message = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(5)
            code = self._process.exitcode or 0
            how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise ProcessDiedError(how) from None
        if isinstance(message, str):
            raise HyoidError(message)
        return message

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def end(self, patience_seconds: float = 0) -> None:
        """Waits this long for the child to exit, and then kills it."""
        self._process.join(patience_seconds)
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _run(target: Target, config: Any, log_level: int, gives_way: bool, pipe: Connection) -> None:
    if gives_way:
        _lower_priority()
    for each in (signal.SIGINT, signal.SIGTERM):  # the parent stops its parts in order
        signal.signal(each, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    configure_logging(log_level, config.node.log_format)
    try:
        target(config, pipe)
    except HyoidError as error:
        pipe.send(str(error))
    except Exception as error:  # noqa: BLE001 - the default report could quote a patient
        log.critical("%s", without_message(error))
        os._exit(1)
    os._exit(0)  # a library's thread must not keep it alive


def _lower_priority() -> None:
    """The child stays in the listener's session, as Linux compares niceness only within one."""
    niceness = os.nice(NICENESS)
    # On Linux, `nice` affects only this thread and later ones. NumPy has already started some.
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, int(thread.name), niceness)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
