"""An association's socket. It limits what a peer can send, and holds the buffer of `shortcut`."""

import socket
import ssl
import struct

LONGEST_PDU_BYTES = 2**24
"""Larger than the agreed size, because some senders ignore that."""
READ_BYTES = 2**20

A_ASSOCIATE_RQ, P_DATA_TF = 1, 4
PDU_HEADER = struct.Struct(">BxL")
"""The type, and the length of what follows."""
VALUE_HEADER = struct.Struct(">LB")
"""The length of what follows it, and the presentation context."""


class Wire:
    """A socket with a read buffer, a timeout and a limit on the length of a PDU."""

    def __init__(self, connection: socket.socket, timeout: float | None) -> None:
        # Nagle's algorithm would hold back the end of every message.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # pynetdicom's own timer does not end a peer that stalls in mid-PDU.
        connection.settimeout(timeout)
        self._connection = connection
        self.unread = bytearray()

    def has_buffered_bytes(self) -> bool:
        """Whether there are unread bytes that polling the socket would not show."""
        connection = self._connection
        return bool(self.unread or (isinstance(connection, ssl.SSLSocket) and connection.pending()))

    def fill(self, count: int) -> bool:
        """Reads until `unread` holds `count` bytes. False if the peer disconnects first."""
        while len(self.unread) < count:
            if not (more := self._connection.recv(READ_BYTES)):
                return False
            self.unread += more
            # A peer with Nagle's algorithm sends no more until these bytes are acknowledged.
            if hasattr(socket, "TCP_QUICKACK"):
                self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return True

    def take(self, nr_bytes: int) -> bytearray:
        """Replaces pynetdicom's `recv`."""
        if nr_bytes > LONGEST_PDU_BYTES:
            raise OSError("the PDU is too long")
        self.fill(nr_bytes)
        taken = self.unread[:nr_bytes]
        del self.unread[:nr_bytes]
        return taken


def data_pdu(context_id: int, value: bytes) -> bytes:
    header = PDU_HEADER.pack(P_DATA_TF, VALUE_HEADER.size + len(value))
    return header + VALUE_HEADER.pack(1 + len(value), context_id) + value
