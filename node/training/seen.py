"""Whom a model learnt from, in a form that names nobody."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import Self

from pydantic import BaseModel

from models.bundle import Bundle
from models.classifier.patient import Patient
from models.errors import HyoidError
from node.storage.keys import SiteKey
from node.training.patients import contents_of

SEEN = "seen.json"
TELLING_NOTE_LENGTH = 200
"""A shorter note could be anybody's."""


class Seen(BaseModel):
    salt: str
    is_keyed: bool
    """With the site's key. Without one, IDs go through scrypt, which makes guessing them slow."""
    ids: list[str] = []
    contents: list[str] = []

    @classmethod
    def of(cls, patients: Sequence[Patient], key: SiteKey | None) -> Self:
        seen = cls(salt=os.urandom(16).hex(), is_keyed=key is not None)
        seen.ids = sorted(seen._disguised(each.id, key) for each in patients)
        seen.contents = sorted({mark for each in patients for mark in seen._marks(each)})
        return seen

    @classmethod
    def read(cls, bundle: Bundle, key: SiteKey | None) -> Self:
        name = bundle.manifest.name
        if SEEN not in bundle.contents:
            raise HyoidError(
                f"{name} is from Hyoid 0.1, and does not record whom it was trained on, so a score "
                "could flatter it. Train it again to evaluate it."
            )
        seen = cls.model_validate_json(bundle.contents[SEEN])
        if seen.is_keyed and key is None:
            raise HyoidError(
                f"{name} knows its training patients by a node's key. Give --config, so that they "
                "can be kept out of the score."
            )
        return seen

    def has_id(self, patient_ids: Sequence[str], key: SiteKey | None) -> set[str]:
        known = set(self.ids)
        return {each for each in set(patient_ids) if self._disguised(each, key) in known}

    def has_content(self, patients: Sequence[Patient]) -> set[str]:
        """The IDs of those whose images or notes it saw, under whatever ID."""
        known = set(self.contents)
        return {each.id for each in patients if not known.isdisjoint(self._marks(each))}

    def _disguised(self, patient_id: str, key: SiteKey | None) -> str:
        if self.is_keyed and key:
            return key.digest(f"{self.salt}/{patient_id}".encode(), "trained patient")[:32]
        salt = bytes.fromhex(self.salt)
        return hashlib.scrypt(patient_id.encode(), salt=salt, n=2**12, r=8, p=1, dklen=16).hex()

    def _marks(self, patient: Patient) -> Iterator[str]:
        contents = [content for scan in patient.scans for content in contents_of(scan)]
        if patient.record and len(patient.record.notes) >= TELLING_NOTE_LENGTH and not contents:
            contents.append(patient.record.notes.encode())
        return (hashlib.sha256(self.salt.encode() + each).hexdigest()[:32] for each in contents)
