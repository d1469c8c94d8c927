"""Finds where a file's frames lie, so that a large Enhanced CT is never in memory as a whole."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

from pydicom import Dataset

PIXEL_DATA, ITEM, END_OF_ITEMS = b"\xe0\x7f\x10\x00", b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"

ReadPart = Callable[[int, int], bytes]
"""Takes the first byte's position and a number of bytes."""


@dataclass(frozen=True)
class StoredFrames:
    """Each frame's bytes as they are stored, read when they are asked for."""

    read_part: ReadPart
    spans: list[tuple[int, int]]

    def __getitem__(self, index: int) -> bytes:
        return self.read_part(*self.spans[index])


def stored_frames(read_part: ReadPart, header: Dataset, at: int) -> StoredFrames | None:
    """`at` is where the header ends. None for any unusual layout, which pydicom must judge."""
    count, is_implicit = int(header.get("NumberOfFrames", 1)), header.original_encoding[0]
    opening = read_part(at, size := 8 if is_implicit else 12)
    if len(opening) < size or not opening.startswith(PIXEL_DATA):  # also if it is big endian
        return None
    if header.file_meta.TransferSyntaxUID.is_encapsulated:
        spans = _items(read_part, at + size, count + 1)[1:]  # the first is the offset table
    else:
        each = header.Rows * header.Columns * header.SamplesPerPixel * header.BitsAllocated // 8
        is_exact = int.from_bytes(opening[-4:], "little") == count * each
        spans = [(at + size + k * each, each) for k in range(count)] if is_exact else []
    is_whole = len(spans) == count > 0 and read_part(sum(spans[-1]) - 1, 1)
    return StoredFrames(read_part, spans) if is_whole else None


def _items(read_part: ReadPart, at: int, count: int) -> list[tuple[int, int]]:
    """Empty unless there are exactly `count`."""
    spans = []
    for _ in range(count):
        tag, length = struct.unpack("<4sI", read_part(at, 8))
        if tag != ITEM:
            return []
        spans.append((at + 8, length))
        at += 8 + length
    return spans if read_part(at, 4) == END_OF_ITEMS else []
