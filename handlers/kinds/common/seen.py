"""Lists the patients that a model was trained on, so that no evaluation includes them."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from PIL import Image
from pydantic import BaseModel
from scipy import fft

from handlers.contract.identifiers import Key, pseudonym_of
from handlers.kinds.common.protocol import EvaluationRun
from models.bundle import Bundle
from models.classifier.patient import TrainingPatient
from models.classifier.records import RecordRow
from models.errors import HyoidError, listed
from models.grid import Array

SEEN, RECALIBRATED_ON = "seen.json", "recalibrated-on.json"
TRAINED_ON = "the model was trained on this patient"
BY_REAL_IDS = "the model knows its training patients by real IDs, which a built cohort lacks"


class Seen(BaseModel):
    """Hashes of their IDs, images and notes. It names nobody."""

    salt: str
    is_keyed: bool
    """With the node's key. Without a key, IDs go through scrypt, which slows guessing."""
    ids: list[str] = []
    pseudonyms: list[str] = []
    """The same patients as a built cohort names them."""
    images: list[str] = []
    records: list[str] = []
    """Only where there are no images to know a patient by."""

    @classmethod
    def of(cls, patients: Sequence[TrainingPatient], key: Key | None) -> Self:
        seen = cls.of_ids([each.id for each in patients], key)
        seen.images = sorted(mark.hex() for each in patients for mark in each.marks)
        records = telling_marks(each.record for each in patients if not each.scans)
        seen.records = sorted(seen._disguised(mark, key) for mark in records)
        return seen

    @classmethod
    def of_ids(cls, patient_ids: Sequence[str], key: Key | None) -> Self:
        seen = cls(salt=os.urandom(16).hex(), is_keyed=key is not None)
        seen.ids = sorted(seen._disguised(each, key) for each in patient_ids)
        if key:
            seen.pseudonyms = sorted(
                seen._disguised(pseudonym_of(e, key), key) for e in patient_ids
            )
        return seen

    @classmethod
    def read(cls, bundle: Bundle, key: Key | None, file: str = SEEN) -> Self:
        name = bundle.manifest.name
        if file not in bundle.contents:
            raise HyoidError(
                f"{name} is from Hyoid 0.1 and does not list its training patients, so a score "
                "could be too high. Train it again to evaluate it."
            )
        seen = cls.model_validate_json(bundle.contents[file])
        if seen.is_keyed and key is None:
            raise HyoidError(
                f"{name} lists its training patients under a node's key. Give --config, so "
                "that they can be left out of the score."
            )
        return seen

    def has_id(self, patient_ids: Sequence[str], key: Key | None) -> set[str]:
        known = {*self.ids, *self.pseudonyms}

        def is_known(patient_id: str) -> bool:
            names = [patient_id, *([pseudonym_of(patient_id, key)] if key else [])]
            return any(self._disguised(each, key) in known for each in names)

        return set(filter(is_known, set(patient_ids)))

    def has_content(self, patients: Sequence[TrainingPatient], key: Key | None) -> set[str]:
        """The IDs of those whose images or notes it was trained on, under any ID."""
        images, records = ImageMarks(map(bytes.fromhex, self.images)), set(self.records)

        def is_known(patient: TrainingPatient) -> bool:
            record = record_mark(patient.record) if records else None
            has_record = record is not None and self._disguised(record, key) in records
            return has_record or any(map(images.like, patient.marks))

        return {each.id for each in patients if is_known(each)}

    def _disguised(self, text: str, key: Key | None) -> str:
        if self.is_keyed and key:
            return key.digest(f"{self.salt}/{text}".encode(), "trained patient")[:32]
        salt = bytes.fromhex(self.salt)
        return hashlib.scrypt(text.encode(), salt=salt, n=2**12, r=8, p=1, dklen=16).hex()


def require_unseen(run: EvaluationRun, rows: Sequence[int], patients: int, sign: str) -> None:
    """`rows` are those of training patients, and `sign` says how they were recognised."""
    if rows and not run.unseen_only:
        raise HyoidError(
            f"{run.bundle.manifest.name} was trained on {patients} of these patients, going by "
            f"{sign}, so a score on them would be too high. Use another cohort, or leave "
            f"them out with --unseen-only.{listed([f'row {row}' for row in rows])}"
        )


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
