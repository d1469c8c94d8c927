"""Keeps a cohort's arrays out of memory while a model trains."""

import os
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from models.grid import Array

IN_MEMORY_BYTES = 2**26
"""A small cohort never touches the disk."""


class Scratch:
    """A nameless file, encrypted with a key that is never stored. It goes with its last array.

    With no folder, every array stays in memory.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._kept_bytes = folder, 0
        self._cipher = AESGCM(AESGCM.generate_key(256))
        self._file: IO[bytes] | None = None

    def another(self) -> "Scratch":
        """For arrays that are needed for a shorter time."""
        return Scratch(self._folder)

    def keep(self, array: Array) -> "Kept":
        self._kept_bytes += array.nbytes
        if self._folder is None or self._kept_bytes <= IN_MEMORY_BYTES:
            return array.copy()  # it may be a view, which would keep more alive
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        start = self._file.tell()
        size = self._file.write(self._cipher.encrypt(start.to_bytes(12), array.tobytes(), None))
        self._file.flush()
        return ScratchArray(self, start, size, array.shape, array.dtype)

    def read(self, start: int, size: int) -> bytes:
        assert self._file is not None
        encrypted = os.pread(self._file.fileno(), size, start)
        return self._cipher.decrypt(start.to_bytes(12), encrypted, None)


@dataclass(frozen=True)
class ScratchArray:
    """An array in a `Scratch`. `np.asarray` reads it, anew each time."""

    scratch: Scratch
    start: int
    size: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        stored = np.frombuffer(self.scratch.read(self.start, self.size), self.dtype)
        return np.array(stored.reshape(self.shape), dtype)


Kept = Array | ScratchArray
