"""All that Hyoid changes in how pynetdicom uses a socket, so that no peer can exhaust the node."""

import gc
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from socketserver import BaseServer
from typing import Any

from pydicom.uid import UID
from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from models.errors import HyoidError

IMPLEMENTATION_UID = UID("2.25.159278300338173255158098175027026234599")
PDU_BYTES = 2**20
LONGEST_PDU_BYTES = 16 * PDU_BYTES
"""Some senders overlook the size that was agreed."""
IN_FLIGHT_BYTES = 2**31
"""Of all the instances that are on their way in at one time."""
GREETING_SECONDS = 10
COLLECT_SECONDS = 10
MOST_SILENT = 256
A_ASSOCIATE_RQ, TLS_HANDSHAKE = b"\x01", b"\x16"


def new_entity(ae_title: str) -> AE:
    entity = AE(ae_title)
    entity.implementation_class_uid = IMPLEMENTATION_UID
    entity.implementation_version_name = f"HYOID_{version('hyoid')}"[:16]
    entity.maximum_pdu_size = PDU_BYTES
    return entity


def prepare_socket(event: Event) -> None:
    """For EVT_CONN_OPEN."""
    link = event.assoc.dul.socket
    if link is None or (connection := link.socket) is None:
        return
    # Nagle's algorithm would hold back the end of every message.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # pynetdicom's own timer does not end a peer that stalls in mid-PDU.
    connection.settimeout(event.assoc.network_timeout)

    def receive(nr_bytes: int) -> bytearray:
        if nr_bytes > LONGEST_PDU_BYTES:
            raise OSError("the PDU is too long")
        received = bytearray()
        while len(received) < nr_bytes and (more := connection.recv(nr_bytes - len(received))):
            received += more
        return received

    link.recv = receive  # type: ignore[method-assign]


def shorten_uid(event: Event) -> None:
    """For EVT_DIMSE_RECV. pynetdicom would end the association; the instance alone should fail."""
    command = event.message.command_set
    if len(uid := str(command.get("AffectedSOPInstanceUID", ""))) > 64:
        command.AffectedSOPInstanceUID = uid[:64]


class Allowance:
    """Throws away, as it arrives, an instance that there is no memory for."""

    def __init__(self, instance_bytes: int) -> None:
        self._instance_bytes = instance_bytes
        self._arrived: dict[Association, int] = {}
        self._dropped: set[Association] = set()
        self._lock = threading.Lock()

    def watch(self, event: Event) -> None:
        """For EVT_PDU_RECV."""
        association, message = event.assoc, event.assoc.dimse.message
        if message is None or (data := message.data_set) is None:
            return
        with self._lock:
            self._arrived[association] = size = data.tell() + message.encoded_command_set.tell()
            if size > self._instance_bytes or sum(self._arrived.values()) > IN_FLIGHT_BYTES:
                self._dropped.add(association)
            if association in self._dropped:
                data.seek(0)
                data.truncate()
                self._arrived[association] = 0

    def was_dropped(self, association: Association) -> bool:
        return association in self._dropped

    def release(self, association: Association) -> None:
        with self._lock:
            self._arrived.pop(association, None)
            self._dropped.discard(association)


class Server(ThreadedAssociationServer):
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
    server: Server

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
