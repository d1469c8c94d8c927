"""Stores received instances, encrypted, in append-only files called segments.

A segment is MAGIC followed by records. A record is its length (4 bytes, big-endian) and an
encrypted block, which holds one line of JSON and then the DICOM file. So the database's index of
the spool can be rebuilt from the segments alone.

Records are encrypted into a reused buffer. Without it, receiving a CT takes about 20 % more CPU.
"""

import os
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from pydantic import BaseModel

from models.errors import HyoidError
from node.base import limits
from node.storage.durable import sync_folder, written_whole
from node.storage.keys import ID_BYTES, OVERHEAD_BYTES, DecryptionError, SiteKey
from node.storage.large_records import LargeRecord

MAGIC = b"HYOID SPOOL 1\n"
LENGTH_BYTES = 4
ROOM_BYTES = 2**20
LONGEST_ENTRY_BYTES = 2**12

_THIS_THREAD = threading.local()


class SpoolEntry(BaseModel):
    """The line of JSON that describes an instance in its record."""

    study_uid: str
    sop_instance_uid: str
    called_ae_title: str
    calling_ae_title: str
    received_at: float
    digest: str
    patient_digest: str
    """A keyed hash of the patient's ID."""


@dataclass(frozen=True)
class Location:
    """Where a record is: its segment, and its first and end bytes."""

    segment: str
    start: int
    end: int


class SegmentWriter:
    """Makes a new segment and appends records to it."""

    def __init__(self, folder: Path, key: SiteKey) -> None:
        self.name = uuid.uuid4().hex
        self._path = folder / self.name
        self._key = key
        self._end = len(MAGIC)
        self._is_torn = False
        self._path.touch(mode=0o600, exist_ok=False)
        self._path.write_bytes(MAGIC)
        sync_folder(folder)

    def append(self, entry: SpoolEntry, dicom_file: bytes) -> Location:
        """Returns when the record is on disk. A record that failed is overwritten by the next."""
        start = self._end
        described = entry.model_dump_json().encode() + b"\n"
        length = OVERHEAD_BYTES + len(described) + len(dicom_file)
        context = _context(self.name, start)
        pieces = self._key.encrypted_pieces((described, dicom_file), context, _room())
        # Opened each time, so that a write to a deleted segment fails and is not acknowledged.
        with self._path.open("r+b") as file:
            if self._is_torn:
                file.truncate(start)
            self._is_torn = True
            file.seek(start)
            file.write(length.to_bytes(LENGTH_BYTES))
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        self._is_torn, self._end = False, start + LENGTH_BYTES + length
        return Location(self.name, start, self._end)


class Spool:
    """The folder of segments."""

    def __init__(self, folder: Path, key: SiteKey) -> None:
        self._folder = folder
        self._key = key

    def new_segment(self) -> SegmentWriter:
        return SegmentWriter(self._folder, self._key)

    def segment_sizes(self) -> dict[str, int]:
        sizes = {}
        for path in self._folder.iterdir() if self._folder.exists() else ():
            with suppress(FileNotFoundError):  # retention may delete it meanwhile
                if path.is_file() and not path.suffix:
                    sizes[path.name] = path.stat().st_size
        return sizes

    def key_ids(self) -> set[bytes]:
        """The IDs of the keys that encrypted each segment's first record."""
        found = set()
        for name in self.segment_sizes():
            with (self._folder / name).open("rb") as file:
                file.seek(len(MAGIC) + LENGTH_BYTES)
                found.add(file.read(ID_BYTES))
        return {each for each in found if len(each) == ID_BYTES}

    def reencrypt(self, segment: str, end: int) -> None:
        """Rewrites a segment with the newest key, up to `end`. Each record keeps its position."""
        path = self._folder / segment
        with path.open("rb") as old, written_whole(path) as new:
            new.write(old.read(len(MAGIC)))
            while (start := old.tell()) < end:
                length = old.read(LENGTH_BYTES)
                encrypted = old.read(min(int.from_bytes(length), end - start))
                new.write(length + self._key.reencrypted(encrypted, _context(segment, start)))

    def remove(self, segment: str) -> None:
        (self._folder / segment).unlink(missing_ok=True)

    def read(self, location: Location) -> bytes:
        return self._open(location)[1]

    def part_reader(self, location: Location) -> Callable[[int, int], bytes] | None:
        """For a large DICOM file, a function that gives so many bytes from a position."""
        if not (record := self._if_large(location)):
            return None
        entry_line = cache(partial(_entry_line, record))

        def read_part(start: int, count: int) -> bytes:
            with _explained(location):
                return record.part(len(entry_line()) + start, count)

        return read_part

    def entry(self, location: Location) -> SpoolEntry:
        """Raises a HyoidError unless the whole record is sound."""
        if not (record := self._if_large(location)):
            return self._open(location)[0]
        with _explained(location):
            return SpoolEntry.model_validate_json(_entry_line(record))

    def records(self, segment: str, start: int = 0) -> Iterator[tuple[SpoolEntry | None, Location]]:
        """Yields each entry, or None if it is damaged. An incomplete last record is skipped."""
        path = self._folder / segment
        size = path.stat().st_size
        with path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                return
            start = max(start, len(MAGIC))
            while start + LENGTH_BYTES <= size:
                file.seek(start)
                length = int.from_bytes(file.read(LENGTH_BYTES))
                location = Location(segment, start, start + LENGTH_BYTES + length)
                if not length or location.end > size:
                    return
                try:
                    entry = self.entry(location)
                except DecryptionError:
                    entry = None
                yield entry, location
                start = location.end

    def _open(self, location: Location) -> tuple[SpoolEntry, bytes]:
        with _explained(location), (self._folder / location.segment).open("rb") as file:
            file.seek(location.start + LENGTH_BYTES)
            plain = self._key.decrypt(
                file.read(location.end - location.start - LENGTH_BYTES),
                _context(location.segment, location.start),
            )
        entry, _, dicom_file = plain.partition(b"\n")
        return SpoolEntry.model_validate_json(entry), dicom_file

    def _if_large(self, location: Location) -> LargeRecord | None:
        if location.end - location.start <= limits.WHOLE_FILE_BYTES:
            return None
        path, context = self._folder / location.segment, _context(location.segment, location.start)
        return LargeRecord(path, location.start + LENGTH_BYTES, location.end, self._key, context)


def _entry_line(record: LargeRecord) -> bytes:
    return b"".join(record.part(0, LONGEST_ENTRY_BYTES).partition(b"\n")[:2])


@contextmanager
def _explained(location: Location) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise HyoidError(f"spool segment {location.segment} is gone") from None


def _room() -> memoryview:
    """This thread's buffer."""
    if not hasattr(_THIS_THREAD, "room"):
        _THIS_THREAD.room = memoryview(bytearray(ROOM_BYTES))
    return _THIS_THREAD.room


def _context(segment: str, start: int) -> str:
    return f"spool segment {segment} at byte {start}"
