"""An association's socket: read in large pieces, with no delay of TCP's own."""

import socket
import ssl
import struct

LONGEST_PDU_BYTES = 2**24
"""Some senders overlook the size that was agreed."""
READ_BYTES = 2**20

A_ASSOCIATE_RQ, P_DATA_TF = 1, 4
PDU_HEADER = struct.Struct(">BxL")
"""The type, and the length of what follows."""
VALUE_HEADER = struct.Struct(">LB")
"""The length of what follows it, and the presentation context."""


class Wire:
    def __init__(self, connection: socket.socket, timeout: float | None) -> None:
        # Nagle's algorithm would hold back the end of every message.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # pynetdicom's own timer does not end a peer that stalls in mid-PDU.
        connection.settimeout(timeout)
        self._connection = connection
        self.unread = bytearray()

    def has_bytes_in_hand(self) -> bool:
        """Which the system no longer knows of."""
        connection = self._connection
        return bool(self.unread or (isinstance(connection, ssl.SSLSocket) and connection.pending()))

    def fill(self, count: int) -> bool:
        """Until `unread` has so many. False where the peer leaves first."""
        while len(self.unread) < count:
            if not (more := self._connection.recv(READ_BYTES)):
                return False
            self.unread += more
            # A peer with Nagle's algorithm sends no more until it hears that this has come.
            if hasattr(socket, "TCP_QUICKACK"):
                self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return True

    def take(self, nr_bytes: int) -> bytearray:
        if nr_bytes > LONGEST_PDU_BYTES:
            raise OSError("the PDU is too long")
        self.fill(nr_bytes)
        taken = self.unread[:nr_bytes]
        del self.unread[:nr_bytes]
        return taken


def data_pdu(context_id: int, value: bytes) -> bytes:
    header = PDU_HEADER.pack(P_DATA_TF, VALUE_HEADER.size + len(value))
    return header + VALUE_HEADER.pack(1 + len(value), context_id) + value
