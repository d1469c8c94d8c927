"""Accepts connections in a way that lets no unknown peer keep senders waiting."""

import gc
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from socketserver import BaseServer
from typing import Any

from pynetdicom import AE, evt
from pynetdicom.events import EventHandlerType
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from models.errors import HyoidError
from node.config.dicom import TlsSection
from node.dicom import tls
from node.dicom.transport.entity import prepare_socket

GREETING_SECONDS = 10
COLLECT_SECONDS = 10
MAX_SILENT_CONNECTIONS = 256
A_ASSOCIATE_RQ, TLS_HANDSHAKE = b"\x01", b"\x16"


class WrongPortError(HyoidError):
    """A peer uses TLS at the plain port, or plain DICOM at the port for TLS."""


class AssociationServer(ThreadedAssociationServer):
    """Makes an association only for a peer that asks for one.

    pynetdicom would give each port probe two threads for half a minute, and would do every TLS
    handshake in the one thread that accepts connections.
    """

    daemon_threads = True
    request_queue_size = 1024

    def __init__(
        self,
        *arguments: Any,
        tls_settings: TlsSection | None,
        on_tls_fault: Callable[[str, Exception], None],
        **options: Any,
    ) -> None:
        self.tls_settings, self.on_tls_fault = tls_settings, on_tls_fault
        self._silent: dict[socket.socket, None] = {}
        self._lock = threading.Lock()
        self._collected_at = time.monotonic()
        options["request_handler"] = _Greeter
        super().__init__(*arguments, **options)

    def first_byte(self, connection: socket.socket) -> bytes:
        """Peeks at the first byte. It is empty if the peer disconnects or stays silent."""
        with self._lock:
            self._silent[connection] = None
            if len(self._silent) > MAX_SILENT_CONNECTIONS:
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
        """Frees the buffers of ended associations. pynetdicom would collect far more often."""
        if time.monotonic() - self._collected_at > COLLECT_SECONDS:
            gc.collect()
            self._collected_at = time.monotonic()

    def shutdown(self) -> None:
        """Closes the port, but lets open associations continue."""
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
        if self.server.tls_settings is None:
            if first == TLS_HANDSHAKE:
                raise WrongPortError("it speaks TLS to the plain DICOM port")
            return first == A_ASSOCIATE_RQ
        if first == A_ASSOCIATE_RQ:
            raise WrongPortError("it speaks plain DICOM to the TLS port")
        if first == TLS_HANDSHAKE:
            # Loaded for each connection, so that a renewed certificate needs no restart.
            context = tls.server_context(self.server.tls_settings)
            self.request = context.wrap_socket(self.request, server_side=True)
        return first == TLS_HANDSHAKE


def start_server(
    entity: AE,
    address: tuple[str, int],
    handlers: list[EventHandlerType],
    advice: str,
    **tls_options: Any,
) -> AssociationServer:
    """Serves in a new thread. `advice` ends the error message if the port cannot be opened."""
    entity.acse_timeout = GREETING_SECONDS
    handlers = [(evt.EVT_CONN_OPEN, prepare_socket), *handlers]
    try:
        server = entity.make_server(
            address, server_class=AssociationServer, evt_handlers=handlers, **tls_options
        )
    except OSError as error:
        host, port = address
        raise HyoidError(f"Cannot listen on {host}:{port}: {error.strerror}. {advice}") from error
    assert isinstance(server, AssociationServer)
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    return server
