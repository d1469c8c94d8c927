"""Reads a usual C-STORE request for `shortcut`, and writes the same answer as pynetdicom."""

import re
import struct
from dataclasses import dataclass
from typing import Self

from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, PYNETDICOM_IMPLEMENTATION_VERSION

LONGEST_BYTES = 512
"""The longest request that is read here. No answer is longer."""

_ELEMENT = struct.Struct("<LL")
"""An element of a command: its tag (group 0 and its number), and the length of its value."""
GROUP_LENGTH, SOP_CLASS, COMMAND, MESSAGE, IN_ANSWER_TO = 0x0000, 0x0002, 0x0100, 0x0110, 0x0120
PRIORITY, DATA_SET, STATUS, SOP_INSTANCE = 0x0700, 0x0800, 0x0900, 0x1000
MOVED_FOR, MOVE_MESSAGE = 0x1030, 0x1031
STORE_RESPONSE, NO_DATA_SET = b"\x01\x80", b"\x01\x01"

_USUAL = {
    element: re.compile(form, re.DOTALL)
    for element, form in {
        GROUP_LENGTH: rb"....",
        SOP_CLASS: rb"[0-9.]{1,64}\0?",
        COMMAND: rb"\x01\x00",
        MESSAGE: rb"..",
        PRIORITY: rb"[\x00-\x02]\x00",
        DATA_SET: rb"(?!\x01\x01)..",
        SOP_INSTANCE: rb"[0-9.]{1,64}\0?",
        MOVED_FOR: rb"[\w .-]{0,16}",
        MOVE_MESSAGE: rb"(..)?",
    }.items()
}


@dataclass(frozen=True)
class StoreRequest:
    """The fields of a C-STORE request that its answer and its file need."""

    sop_class: bytes
    sop_instance: bytes
    message_id: bytes

    @classmethod
    def read(cls, command: bytes) -> Self | None:
        """None for any other command, and for a request with anything unusual in it."""
        values, end = {}, 0
        while end + _ELEMENT.size <= len(command) <= LONGEST_BYTES:
            tag, length = _ELEMENT.unpack_from(command, end)
            start, end = end + _ELEMENT.size, end + _ELEMENT.size + length
            if tag & 0xFFFF or (element := tag >> 16) in values:
                return None
            values[element] = command[start:end]
        found = {MOVED_FOR: b"", MOVE_MESSAGE: b"", **values}
        if end != len(command) or found.keys() != _USUAL.keys():
            return None
        if not all(_USUAL[element].fullmatch(value) for element, value in found.items()):
            return None
        return cls(
            found[SOP_CLASS].rstrip(b"\0"), found[SOP_INSTANCE].rstrip(b"\0"), found[MESSAGE]
        )

    def answer(self, status: int) -> bytes:
        """Encodes the C-STORE response."""
        values = {
            SOP_CLASS: _even(self.sop_class),
            COMMAND: STORE_RESPONSE,
            IN_ANSWER_TO: self.message_id,
            DATA_SET: NO_DATA_SET,
            STATUS: status.to_bytes(2, "little"),
            SOP_INSTANCE: _even(self.sop_instance),
        }
        body = b"".join(_in_a_command(*each) for each in values.items())
        return _in_a_command(GROUP_LENGTH, len(body).to_bytes(4, "little")) + body

    def file_start(self, transfer_syntax: str) -> bytes:
        """The preamble and file meta information. They count in the instance's digest."""
        meta = b"\x02\x00\x01\x00OB\x00\x00\x02\x00\x00\x00\x00\x01"
        meta += _in_meta(0x02, b"UI", _even(self.sop_class))
        meta += _in_meta(0x03, b"UI", _even(self.sop_instance))
        meta += _in_meta(0x10, b"UI", _even(transfer_syntax.encode()))
        meta += _in_meta(0x12, b"UI", _even(PYNETDICOM_IMPLEMENTATION_UID.encode()))
        meta += _in_meta(0x13, b"SH", _even(PYNETDICOM_IMPLEMENTATION_VERSION.encode(), b" "))
        return bytes(128) + b"DICM" + _in_meta(0, b"UL", len(meta).to_bytes(4, "little")) + meta


def _even(value: bytes, padding: bytes = b"\0") -> bytes:
    return value + padding * (len(value) % 2)


def _in_a_command(element: int, value: bytes) -> bytes:
    return _ELEMENT.pack(element << 16, len(value)) + value


def _in_meta(element: int, kind: bytes, value: bytes) -> bytes:
    return struct.pack("<HH2sH", 2, element, kind, len(value)) + value
