"""The hospital's key: encryption, keyed hashes and rotation."""

import hashlib
import hmac
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
HEAD_BYTES = ID_BYTES + SALT_BYTES
OVERHEAD_BYTES = HEAD_BYTES + TAG_BYTES
"""The bytes that encryption adds."""
BLOCK_BYTES, FIRST_COUNTER = 16, 2
"""GCM encrypts in counter mode, and counts its blocks from this number (NIST SP 800-38D)."""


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
        head = self.id + os.urandom(SALT_BYTES)
        cipher = AESGCM(self._aes(head, context).key)
        return head + cipher.encrypt(bytes(12), plain, context.encode())

    def encrypted_pieces(
        self, parts: Sequence[bytes], context: str, room: memoryview
    ) -> Iterator[bytes | memoryview]:
        """Like `encrypt` on the joined parts. A piece may lie in `room`, until the next is made."""
        head = self.id + os.urandom(SALT_BYTES)
        encryptor = Cipher(self._aes(head, context), modes.GCM(bytes(12))).encryptor()
        encryptor.authenticate_additional_data(context.encode())
        yield head
        step = len(room) - BLOCK_BYTES  # the library asks for a spare block
        for part in (memoryview(each) for each in parts):
            for at in range(0, len(part), step):
                yield room[: encryptor.update_into(part[at : at + step], room)]
        yield encryptor.finalize() + encryptor.tag

    def decrypt(self, encrypted: bytes, context: str) -> bytes:
        cipher = AESGCM(self._aes(encrypted[:HEAD_BYTES], context).key)
        try:
            return cipher.decrypt(bytes(12), memoryview(encrypted)[HEAD_BYTES:], context.encode())
        except InvalidTag:
            raise DecryptionError(f"{context} is damaged") from None

    @contextmanager
    def authenticating(
        self, head: bytes, tag: bytes, context: str
    ) -> Iterator[Callable[[bytes], object]]:
        """Give its function all that lies between the head and the tag. It raises as it ends."""
        decryptor = Cipher(self._aes(head, context), modes.GCM(bytes(12))).decryptor()
        decryptor.authenticate_additional_data(context.encode())
        yield decryptor.update
        try:
            decryptor.finalize_with_tag(tag)
        except (InvalidTag, ValueError):
            raise DecryptionError(f"{context} is damaged") from None

    def decrypt_unchecked(self, head: bytes, offset: int, part: bytes) -> bytes:
        """For a part that has been authenticated, and that begins at a multiple of BLOCK_BYTES."""
        counter = (FIRST_COUNTER + offset // BLOCK_BYTES).to_bytes(BLOCK_BYTES)
        return Cipher(self._aes(head, "a part"), modes.CTR(counter)).decryptor().update(part)

    def reencrypted(self, encrypted: bytes, context: str) -> bytes:
        """Encrypts the data again with the newest secret. The length stays the same."""
        return self.encrypt(self.decrypt(encrypted, context), context)

    def digest(self, content: bytes, purpose: str) -> str:
        """A keyed hash, for comparing and signing. Without the key, no guess can be tested."""
        return hmac.new(_digest_key(self._first, purpose), content, hashlib.sha256).hexdigest()

    def _aes(self, head: bytes, context: str) -> algorithms.AES:
        key_id, salt = head[:ID_BYTES], head[ID_BYTES:]
        if not self.has(key_id):
            raise DecryptionError(f"{context} is damaged, or was encrypted with another site's key")
        return algorithms.AES(_derive(self._by_id[key_id], b"seal/" + salt))

    def _as_text(self) -> bytes:
        return "".join(f"{secret.hex()}\n" for secret in self._by_id.values()).encode()


@lru_cache(64)
def _digest_key(secret: bytes, purpose: str) -> bytes:
    return _derive(secret, b"digest/" + purpose.encode())


def _derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), KEY_BYTES, salt=None, info=purpose).derive(secret)
