"""Accepts connections, so that no stranger can keep senders waiting."""

import gc
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from socketserver import BaseServer
from typing import Any

from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from models.errors import HyoidError

GREETING_SECONDS = 10
COLLECT_SECONDS = 10
MOST_SILENT = 256
A_ASSOCIATE_RQ, TLS_HANDSHAKE = b"\x01", b"\x16"


class AssociationServer(ThreadedAssociationServer):
    """Makes an association only for a peer that asks for one.

    pynetdicom would give each health check two threads for half a minute, and would shake hands
    for TLS in the one thread that accepts everybody.
    """

    daemon_threads = True
    request_queue_size = 1024

    def __init__(
        self,
        *arguments: Any,
        tls: Callable[[], ssl.SSLContext] | None,
        on_tls_fault: Callable[[str, Exception], None],
        **options: Any,
    ) -> None:
        """`tls` is called for each connection, so a renewed certificate needs no restart."""
        self.tls, self.on_tls_fault = tls, on_tls_fault
        self._silent: dict[socket.socket, None] = {}
        self._lock = threading.Lock()
        self._collected_at = time.monotonic()
        options["request_handler"] = _Greeter
        super().__init__(*arguments, **options)

    def first_byte(self, connection: socket.socket) -> bytes:
        """Left unread. Empty for a peer that leaves, or says nothing."""
        with self._lock:
            self._silent[connection] = None
            if len(self._silent) > MOST_SILENT:
                del self._silent[oldest := next(iter(self._silent))]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
        try:
            connection.settimeout(GREETING_SECONDS)
            return connection.recv(1, socket.MSG_PEEK)
        except OSError:
            return b""
        finally:
            with self._lock:
                self._silent.pop(connection, None)

    def service_actions(self) -> None:
        """Ended associations hold their buffers in cycles. pynetdicom collects far more often."""
        if time.monotonic() - self._collected_at > COLLECT_SECONDS:
            gc.collect()
            self._collected_at = time.monotonic()

    def shutdown(self) -> None:
        """Associations that are open go on."""
        BaseServer.shutdown(self)
        self.server_close()


class _Greeter(RequestHandler):
    server: AssociationServer

    def handle(self) -> None:
        try:
            is_asking = self._greet(self.server.first_byte(self.request))
        except (OSError, HyoidError) as error:
            self.server.on_tls_fault(self.client_address[0], error)
            is_asking = False
        if is_asking:
            super().handle()
        else:
            self.request.close()

    def _greet(self, first: bytes) -> bool:
        if self.server.tls is None:
            if first == TLS_HANDSHAKE:
                raise HyoidError("it speaks TLS to the port that does not")
            return first == A_ASSOCIATE_RQ
        if first == A_ASSOCIATE_RQ:
            raise HyoidError("it speaks plain DICOM to the TLS port")
        if first == TLS_HANDSHAKE:
            self.request = self.server.tls().wrap_socket(self.request, server_side=True)
        return first == TLS_HANDSHAKE
