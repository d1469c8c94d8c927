"""Reads parts of an encrypted record that is too large to hold in memory."""

import os
import threading
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from node.storage.keys import HEAD_BYTES, TAG_BYTES, DecryptionError, SiteKey

CHUNK_BYTES = 2**18


class LargeRecord:
    """The record is authenticated from end to end before any of it is given out.

    That pass also notes a check value for each chunk, so a later read is authenticated too.
    """

    def __init__(self, path: Path, start: int, end: int, key: SiteKey, context: str) -> None:
        self._path, self._key, self._context = path, key, context
        self._start, self.size = start + HEAD_BYTES, end - start - HEAD_BYTES - TAG_BYTES
        self._head, self._checks = b"", list[bytes]()
        self._checker, self._lock = AESGCM(AESGCM.generate_key(128)), threading.Lock()

    def part(self, start: int, count: int) -> bytes:
        """Several threads may call it at once. It is shorter than `count` only at the end."""
        with self._path.open("rb", 0) as file:
            with self._lock:
                # Rotating the key rewrites the file.
                head = os.pread(file.fileno(), HEAD_BYTES, self._start - HEAD_BYTES)
                if not self._checks or head != self._head:
                    self._checks, self._head = self._authenticate(file.fileno(), head), head
                checks = self._checks
            first, stop = start // CHUNK_BYTES, -(-min(start + count, self.size) // CHUNK_BYTES)
            chunks = [self._chunk(file.fileno(), number) for number in range(first, stop)]
        if [self._check(*each) for each in enumerate(chunks, first)] != checks[first:stop]:
            raise DecryptionError(f"{self._context} is damaged")
        plain = self._key.decrypt_unchecked(head, first * CHUNK_BYTES, b"".join(chunks))
        return plain[start - first * CHUNK_BYTES :][:count]

    def _authenticate(self, descriptor: int, head: bytes) -> list[bytes]:
        checks, tag = [], os.pread(descriptor, TAG_BYTES, self._start + self.size)
        with self._key.authenticating(head, tag, self._context) as add:
            for number in range(-(-self.size // CHUNK_BYTES)):
                add(chunk := self._chunk(descriptor, number))
                checks.append(self._check(number, chunk))
        return checks

    def _chunk(self, descriptor: int, number: int) -> bytes:
        at = number * CHUNK_BYTES
        return os.pread(descriptor, min(CHUNK_BYTES, self.size - at), self._start + at)

    def _check(self, number: int, chunk: bytes) -> bytes:
        return self._checker.encrypt(number.to_bytes(12), b"", chunk)
