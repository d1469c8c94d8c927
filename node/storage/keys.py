"""The hospital's key: encryption, keyed hashes and rotation."""

import hashlib
import hmac
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from models.errors import HyoidError
from node.storage.durable import written_whole

KEY_FILE = "site.key"
KEY_BYTES = 32
ID_BYTES = 4
SALT_BYTES = 16
TAG_BYTES = 16
OVERHEAD_BYTES = ID_BYTES + SALT_BYTES + TAG_BYTES
"""The bytes that encryption adds."""


class DecryptionError(HyoidError):
    """The data are damaged, or were encrypted with another key or in another context."""


class SiteKey:
    """A node's secrets, oldest first. The newest encrypts, and the oldest makes keyed hashes.

    A hash cannot be made again once its content is deleted, so hashes always use the same secret.
    """

    def __init__(self, *secrets: bytes) -> None:
        self._first = secrets[0]
        self._by_id = {_derive(secret, b"id")[:ID_BYTES]: secret for secret in secrets}
        *_, self.id = self._by_id

    @classmethod
    def create(cls, folder: Path) -> Self:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        key = cls(os.urandom(KEY_BYTES))
        with written_whole(folder / KEY_FILE, replace=False) as file:
            file.write(key._as_text())
        return key

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / KEY_FILE
        try:
            secrets = [bytes.fromhex(line) for line in path.read_text("ascii").split()]
        except OSError as error:
            raise HyoidError(
                f"The key {path} cannot be read: {error.strerror}. Restore it from your backup, or "
                "copy it from the node's other machines; for a new node, run `hyoid init`."
            ) from error
        except ValueError:
            secrets = []
        if set(map(len, secrets)) != {KEY_BYTES}:
            raise HyoidError(f"The key {path} is damaged. Restore it from your backup.")
        return cls(*secrets)

    def rotated(self, folder: Path) -> Self:
        """Adds a secret to the file. The earlier ones stay, for backups and trained models."""
        key = type(self)(*self._by_id.values(), os.urandom(KEY_BYTES))
        with written_whole(folder / KEY_FILE) as file:
            file.write(key._as_text())
        return key

    def has(self, key_id: bytes) -> bool:
        return key_id in self._by_id

    def encrypt(self, plain: bytes, context: str) -> bytes:
        """AES-256-GCM with a one-time key. Decryption needs the same `context`."""
        salt = os.urandom(SALT_BYTES)
        cipher = self._cipher(self.id, salt)
        return self.id + salt + cipher.encrypt(bytes(12), plain, context.encode())

    def encrypt_into(self, encrypted: memoryview, parts: Sequence[bytes], context: str) -> None:
        """Like `encrypt` on the joined parts, but into a buffer of exactly the right size."""
        salt, at = os.urandom(SALT_BYTES), ID_BYTES + SALT_BYTES
        encrypted[:at] = self.id + salt
        key = algorithms.AES(self._encryption_key(self.id, salt))
        encryptor = Cipher(key, modes.GCM(bytes(12))).encryptor()
        encryptor.authenticate_additional_data(context.encode())
        for part in parts:
            at += encryptor.update_into(part, encrypted[at:])
        encryptor.finalize()
        encrypted[at:] = encryptor.tag

    def decrypt(self, encrypted: bytes, context: str) -> bytes:
        key_id, salt = encrypted[:ID_BYTES], encrypted[ID_BYTES : ID_BYTES + SALT_BYTES]
        if not self.has(key_id):
            raise DecryptionError(f"{context} is damaged, or was encrypted with another site's key")
        body = memoryview(encrypted)[ID_BYTES + SALT_BYTES :]
        try:
            return self._cipher(key_id, salt).decrypt(bytes(12), body, context.encode())
        except InvalidTag:
            raise DecryptionError(f"{context} is damaged") from None

    def reencrypted(self, encrypted: bytes, context: str) -> bytes:
        """Encrypts the data again with the newest secret. The length stays the same."""
        return self.encrypt(self.decrypt(encrypted, context), context)

    def digest(self, content: bytes, purpose: str) -> str:
        """A keyed hash, for comparing and signing. Without the key, no guess can be tested."""
        return hmac.new(_digest_key(self._first, purpose), content, hashlib.sha256).hexdigest()

    def _cipher(self, key_id: bytes, salt: bytes) -> AESGCM:
        return AESGCM(self._encryption_key(key_id, salt))

    def _encryption_key(self, key_id: bytes, salt: bytes) -> bytes:
        return _derive(self._by_id[key_id], b"seal/" + salt)

    def _as_text(self) -> bytes:
        return "".join(f"{secret.hex()}\n" for secret in self._by_id.values()).encode()


@lru_cache(64)
def _digest_key(secret: bytes, purpose: str) -> bytes:
    return _derive(secret, b"digest/" + purpose.encode())


def _derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), KEY_BYTES, salt=None, info=purpose).derive(secret)
