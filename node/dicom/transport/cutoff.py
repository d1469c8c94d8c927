"""A total deadline for a request. pynetdicom's timers restart with every byte or message."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pynetdicom.events import Event


class Cutoff:
    """Shuts an association's connection down when time is up, which ends every wait on it."""

    def __init__(self) -> None:
        self.has_expired = False
        self._connection: socket.socket | None = None
        self._lock = threading.Lock()

    def watch(self, event: Event) -> None:
        """Handles EVT_CONN_OPEN. It copies the socket, as pynetdicom closes its own at any time."""
        assert event.assoc.dul.socket and event.assoc.dul.socket.socket
        with self._lock:
            self._connection = socket.socket(fileno=os.dup(event.assoc.dul.socket.socket.fileno()))
        if self.has_expired:
            self._expire()

    @contextmanager
    def after(self, seconds: float) -> Iterator[None]:
        """Cuts the connection if this block takes longer than `seconds`."""
        timer = threading.Timer(seconds, self._expire)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()

    def _expire(self) -> None:
        with self._lock, suppress(OSError):
            self.has_expired = True
            if self._connection:
                self._connection.shutdown(socket.SHUT_RDWR)
