"""Fingerprints of images and notes, which show the same patient under another ID."""

import hashlib
from collections import Counter
from collections.abc import Iterable

import numpy as np
from PIL import Image
from scipy import fft

from models.classifier.records import RecordRow
from models.grid import Array

FREQUENCIES = 16
MOST_BITS_APART = 20
"""Of 256. A JPEG that is saved again moves by a few, and real photographs are about 100 apart."""
FEWEST_WORDS = 5
MOST_SHARERS = 3
"""Notes that more patients share are a template, and identify nobody."""


def scan_mark(pixels: Array) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).digest()


def record_mark(record: RecordRow | None) -> str | None:
    """None for a note so short that it could be anybody's."""
    words = record.notes.casefold().split() if record else []
    if record is None or len(words) < FEWEST_WORDS:
        return None
    return f"{record.age} {record.sex} {' '.join(words)}"


def telling_marks(records: Iterable[RecordRow | None]) -> set[str]:
    """The fingerprints of those notes that could identify a patient."""
    counts = Counter(filter(None, map(record_mark, records)))
    return {mark for mark, count in counts.items() if count <= MOST_SHARERS}


def photo_mark(rgb: Array) -> bytes:
    """A perceptual hash of the frame's middle, which survives compression and resizing."""
    grey = Image.fromarray(rgb).convert("F")
    middle = grey.width / 4, grey.height / 4, grey.width * 3 / 4, grey.height * 3 / 4
    small = np.asarray(grey.resize((64, 64), Image.Resampling.BILINEAR, middle))
    coarse = fft.dctn(small)[:FREQUENCIES, :FREQUENCIES]
    return np.packbits(coarse > np.median(coarse)).tobytes()


class ImageMarks:
    """A searchable set of fingerprints, of scans and photographs alike. Each has 256 bits."""

    def __init__(self, marks: Iterable[bytes] = ()) -> None:
        self._packed = bytearray(b"".join(marks))

    def add(self, mark: bytes) -> None:
        self._packed += mark

    def like(self, mark: bytes) -> list[int]:
        """The indices of the fingerprints that are of the same image."""
        wanted = np.frombuffer(mark, np.uint64)
        known = np.frombuffer(self._packed, np.uint64).reshape(-1, len(wanted))
        return np.flatnonzero(np.bitwise_count(known ^ wanted).sum(1) <= MOST_BITS_APART).tolist()
