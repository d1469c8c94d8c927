"""Prepared images on disk, which only someone who holds the source images can read."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load, save

from models.errors import HyoidError
from models.grid import Array
from node.cohort.folder import EncryptedScan
from node.storage.keys import DecryptionError, SiteKey

CONTEXT = "prepared images"


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hyoid", "prepared")


def require_writable(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise HyoidError(
            f"Prepared images cannot be kept in {folder}: {error.strerror}. Give --cache a folder."
        ) from error


class CacheEntry:
    """One file in the cache. Its key and name come from its sources, so it is never stale."""

    def __init__(self, folder: Path, key: SiteKey) -> None:
        self._key, self.name = key, key.digest(b"", "name")
        self._path = folder / self.name

    @classmethod
    def of(cls, folder: Path, sources: Iterable[Path | EncryptedScan], method: str) -> Self:
        secret = hashlib.sha256(f"{version('hyoid')}/{method}".encode())
        for source in sources:
            if isinstance(source, EncryptedScan):  # whoever has its file may not have its key
                secret.update(source.key.digest(b"", CONTEXT).encode())
                source = source.path
            files = sorted(source.rglob("*")) if source.is_dir() else [source]
            for path in filter(Path.is_file, files):
                with path.open("rb") as file:
                    secret.update(hashlib.file_digest(file, "sha256").digest())
        return cls(folder, SiteKey(secret.digest()))

    def beside(self, part: str) -> Self:
        """Another entry of the same sources, for a small part that is read on its own."""
        secret = hashlib.sha256(self._key.digest(part.encode(), "part").encode())
        return type(self)(self._path.parent, SiteKey(secret.digest()))

    def exists(self) -> bool:
        return self._path.exists()

    def read(self) -> dict[str, Array] | None:
        with suppress(FileNotFoundError, DecryptionError):
            return load(self._key.decrypt(self._path.read_bytes(), CONTEXT))
        return None

    def write(self, arrays: Mapping[str, Array]) -> None:
        plain = save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
        partial = self._path.with_suffix(f".{os.getpid()}")
        try:
            partial.write_bytes(self._key.encrypt(plain, CONTEXT))
            partial.replace(self._path)
        finally:
            partial.unlink(missing_ok=True)
