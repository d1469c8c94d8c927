"""Checks, without parsing, that a slice is filed like the slice before it.

It interprets only the instance's UID, and gives up at anything unusual. Any file that it passes,
`parse` also reads within its limits. Without it, receiving a CT takes about 40 % more CPU.
"""

import re
import struct
from dataclasses import dataclass

from pydicom.datadict import DicomDictionary
from pydicom.tag import Tag
from pydicom.uid import (
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    JPEG2000TransferSyntaxes,
    JPEGLSTransferSyntaxes,
    JPEGTransferSyntaxes,
    RLELossless,
)
from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

from node.base.limits import MAX_SEQUENCE_DEPTH, MAX_SEQUENCE_ITEMS
from node.imaging.parsing import item_tags_in

FILING = (
    *("TransferSyntaxUID", "SpecificCharacterSet", "Modality", "Manufacturer"),
    *("PatientID", "StudyInstanceUID", "SeriesInstanceUID"),
)
LONGEST_HEADER, LONGEST_FILE = 2**16, 8 * MAX_SEQUENCE_ITEMS
LONGEST_IMPLICIT_VALUE = 2**14
"""pydicom may mistake a greater length for the letters of an explicit VR."""

_SYNTAX, _CHARACTER_SET, *_REST = (int(Tag(keyword)) for keyword in FILING)
_INSTANCE, _PIXELS = 0x00080018, 0x7FE00010
_KEPT = {_SYNTAX, _CHARACTER_SET, _INSTANCE, *_REST}
_ITEM, _ITEM_END, _SEQUENCE_END, _UNDEFINED = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD, 0xFFFFFFFF
_SHORT = {vr.encode() for vr in EXPLICIT_VR_LENGTH_16}
_LONG = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
_EXPLICIT_SYNTAXES = {
    *(ExplicitVRLittleEndian, RLELossless),
    *(*JPEGTransferSyntaxes, *JPEGLSTransferSyntaxes, *JPEG2000TransferSyntaxes),
}
_EXPLICIT = struct.Struct("<HH2sH").unpack_from
_IMPLICIT = struct.Struct("<HHL").unpack_from
_LENGTH = struct.Struct("<L").unpack_from
_UID = re.compile(rb"([0-9]+(?:\.[0-9]+)*)\0?")

Kept = dict[int, tuple[bytes, bytes]]
"""The encoded VR and value of each attribute in FILING, by tag."""


@dataclass(frozen=True, repr=False)
class Skimmed:
    """A slice's UID, and the raw attributes that decide where it is filed."""

    sop_instance_uid: str
    filing: Kept


class _UnusualError(Exception):
    pass


def skim(content: bytes) -> Skimmed | None:
    """Walks through the header without parsing it. None if the file must be parsed."""
    if content[128:132] != b"DICM" or len(content) > LONGEST_FILE:
        return None
    header, kept = content[:LONGEST_HEADER], Kept()
    try:
        start = _past_elements(header, 132, True, kept, range(0x00020000, 0x00030000))
        syntax = kept[_SYNTAX][1].rstrip(b"\0").decode("latin-1")
        is_explicit = syntax in _EXPLICIT_SYNTAXES
        if not is_explicit and syntax != ImplicitVRLittleEndian:
            return None
        end = _past_elements(header, start, is_explicit, kept, range(0x00080000, _PIXELS))
        kind, instance = kept.pop(_INSTANCE)
    except (_UnusualError, struct.error, KeyError, RecursionError):
        return None
    uid = _UID.fullmatch(instance) if kind in (b"UI", b"") and len(instance) <= 64 else None
    has_pixels = header.startswith(b"\xe0\x7f\x10\x00", end) and end + 12 <= len(header)
    if uid and has_pixels and item_tags_in(header[:end]) <= MAX_SEQUENCE_DEPTH:
        return Skimmed(uid[1].decode(), kept)
    return None


def _past_elements(
    header: bytes, at: int, is_explicit: bool, kept: Kept | None, tags: range, end: int = -1
) -> int:
    """Skips to `end`, or to the first tag beyond `tags`. `kept` is None within an item."""
    least, beyond, kind = tags.start, tags.stop, b""
    while at != end:
        if is_explicit:
            group, element, kind, length = _EXPLICIT(header, at)
        else:
            group, element, length = _IMPLICIT(header, at)
        if (tag := group << 16 | element) >= beyond:
            break
        at += 8
        if kind in _LONG:
            (length,), at = _LENGTH(header, at), at + 4
        elif is_explicit and kind not in _SHORT:
            raise _UnusualError
        if tag < least or (tag == _CHARACTER_SET and kept is None):
            raise _UnusualError
        least = tag + 1
        if length == _UNDEFINED:
            implied = DicomDictionary.get(tag, "-")[0] == "SQ" or group % 2
            if tag in _KEPT or not (kind == b"SQ" if is_explicit else implied):
                raise _UnusualError
            at = _past_items(header, at, is_explicit)
            continue
        if not is_explicit and length > LONGEST_IMPLICIT_VALUE:
            raise _UnusualError
        if tag in _KEPT and kept is not None:
            kept[tag] = kind, header[at : at + length]
        at += length
    return at


def _past_items(header: bytes, at: int, is_explicit: bool) -> int:
    while (found := _marker(header, at)) != (_SEQUENCE_END, 0):
        (tag, length), at = found, at + 8
        if tag != _ITEM:
            raise _UnusualError
        end = -1 if length == _UNDEFINED else at + length
        at = _past_elements(header, at, is_explicit, None, range(0x00080000, _ITEM), end)
        if length == _UNDEFINED and _marker(header, at) == (_ITEM_END, 0):
            at += 8
        elif at != end:
            raise _UnusualError
    return at + 8


def _marker(header: bytes, at: int) -> tuple[int, int]:
    group, element, length = _IMPLICIT(header, at)
    return group << 16 | element, length
