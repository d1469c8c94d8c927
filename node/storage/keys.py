"""The site's key, and all that is done with it."""

import hashlib
import hmac
import os
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from models.errors import HyoidError
from node.storage.durable import sync_folder

KEY_FILE = "site.key"
KEY_BYTES = 32
ID_BYTES = 4
SALT_BYTES = 16


class SealError(HyoidError):
    pass


class SiteKey:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self.id = self._derive(b"id")[:ID_BYTES]

    @classmethod
    def create(cls, folder: Path) -> Self:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        secret = os.urandom(KEY_BYTES)
        descriptor = os.open(folder / KEY_FILE, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w") as file:
            print(secret.hex(), file=file, flush=True)
            os.fsync(descriptor)
        sync_folder(folder)
        return cls(secret)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / KEY_FILE
        try:
            secret = bytes.fromhex(path.read_text("ascii"))
        except OSError as error:
            raise HyoidError(
                f"The key {path} cannot be read: {error.strerror}. Restore it from your backup; "
                "for a new node, run `hyoid init`."
            ) from error
        except ValueError:
            secret = b""
        if len(secret) != KEY_BYTES:
            raise HyoidError(f"The key {path} is damaged. Restore it from your backup.")
        return cls(secret)

    def seal(self, plain: bytes, context: str) -> bytes:
        """AES-256-GCM under a key that is used once. It opens only in the same `context`."""
        salt = os.urandom(SALT_BYTES)
        return self.id + salt + self._cipher(salt).encrypt(bytes(12), plain, context.encode())

    def unseal(self, sealed: bytes, context: str) -> bytes:
        if sealed[:ID_BYTES] != self.id:
            raise SealError(f"{context} is damaged, or was encrypted with another site's key")
        salt, body = sealed[ID_BYTES : ID_BYTES + SALT_BYTES], sealed[ID_BYTES + SALT_BYTES :]
        try:
            return self._cipher(salt).decrypt(bytes(12), body, context.encode())
        except InvalidTag:
            raise SealError(f"{context} is damaged") from None

    def digest(self, content: bytes, purpose: str) -> str:
        """A keyed hash: it can be compared and it signs, but a guess cannot be tried against it."""
        return hmac.new(
            self._derive(b"digest/" + purpose.encode()), content, hashlib.sha256
        ).hexdigest()

    def _cipher(self, salt: bytes) -> AESGCM:
        return AESGCM(self._derive(b"seal/" + salt))

    def _derive(self, purpose: bytes) -> bytes:
        return HKDF(hashes.SHA256(), KEY_BYTES, salt=None, info=purpose).derive(self._secret)
