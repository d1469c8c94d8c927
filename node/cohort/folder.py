"""A built cohort on disk. It holds no real ID, and all but its format number is encrypted."""

import fcntl
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from pydantic import BaseModel

from handlers.contract.task import Task
from models.errors import HyoidError
from models.segmenter.settings import SEGMENTATION
from node.base.private_files import make_folder
from node.cohort.followed import FollowedMember
from node.cohort.outcomes import CohortMember, ContouredMember, EnrolmentOutcome, Terms
from node.imaging.reading import DicomFile
from node.registry.model_info import SURVIVAL
from node.storage.durable import written_whole
from node.storage.keys import ID_BYTES, DecryptionError, SiteKey

FORMAT, LATER_FORMATS = 1, {SEGMENTATION: 2, SURVIVAL: 3}
"""Only these tasks' cohorts have a later format, so earlier releases still read the others."""
MARKER, STATE, PATIENTS, SCANS = "cohort.json", "state.sealed", "patients", "scans"
LENGTH_BYTES = 8
COPY_AGAIN = "Copy the cohort again, or rebuild it."

Member = TypeVar("Member", CohortMember, ContouredMember, FollowedMember)


def is_built_cohort(path: Path) -> bool:
    return (path / MARKER).is_file()


class _State(BaseModel):
    terms: Terms
    size: int | None = None
    """The number of patients considered. None until the build has finished."""


@dataclass(frozen=True)
class EncryptedScan:
    """One member's CT: its DICOM files, each after its length, in one encrypted file."""

    path: Path
    key: SiteKey

    def files(self) -> list[DicomFile]:
        stream, files = io.BytesIO(_decrypted(self.path, self.key)), []
        while length := stream.read(LENGTH_BYTES):
            files.append(DicomFile(partial(bytes, stream.read(int.from_bytes(length)))))
        return files


class Folder:
    """Reads and writes a built cohort."""

    def __init__(self, path: Path, key: SiteKey, state: _State) -> None:
        self.path, self._key, self._state = path, key, state
        self.terms = state.terms

    @classmethod
    def open(cls, path: Path, key: SiteKey | None) -> Self:
        try:
            found = json.loads((path / MARKER).read_bytes())["format"]
        except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
            raise HyoidError(f"{path} is not a folder that `hyoid cohort build` made.") from None
        if found not in (FORMAT, *LATER_FORMATS.values()):
            raise HyoidError(f"{path} was built by a later Hyoid: upgrade to read it.")
        if key is None:
            raise HyoidError(f"{path} is encrypted. Give --config, for the node that built it.")
        if (path / STATE).is_file() and not key.has((path / STATE).read_bytes()[:ID_BYTES]):
            raise HyoidError(
                f"{path} is encrypted with another key. Give --config for the node that built it."
            )
        return cls(path, key, _State.model_validate_json(_decrypted(path / STATE, key)))

    @classmethod
    def resumed(cls, path: Path, key: SiteKey, terms: Terms) -> Self | None:
        """Opens a build that was begun with the same terms. Returns None if none was begun."""
        if not is_built_cohort(path):
            begun = {STATE, f"{STATE}.new", f"{MARKER}.new"}
            if path.is_file() or {each.name for each in path.glob("*")} - begun:
                raise HyoidError(f"{path} is in use, and is not a cohort. Give --out a new folder.")
            return None
        folder = cls.open(path, key)
        if unlike := terms.options_unlike(folder.terms):
            raise HyoidError(
                f"{path} was begun with another {' and '.join(unlike)}. Repeat the command as it "
                "was, or give --out a new folder."
            )
        return folder

    @classmethod
    def create(cls, path: Path, key: SiteKey, terms: Terms) -> Self:
        make_folder(path, {STATE})
        folder = cls(path, key, _State(terms=terms))
        folder._write(path / STATE, folder._state.model_dump_json().encode())
        with written_whole(path / MARKER) as file:
            number = LATER_FORMATS.get(terms.task, FORMAT)
            file.write(json.dumps({"format": number}).encode() + b"\n")
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        with (self.path / MARKER).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise HyoidError(f"Another build is writing to {self.path}.") from None
            yield

    @property
    def is_finished(self) -> bool:
        return self._state.size is not None

    def outcomes(self) -> dict[str, EnrolmentOutcome]:
        found = {
            path.stem: EnrolmentOutcome.model_validate_json(_decrypted(path, self._key))
            for path in sorted((self.path / PATIENTS).glob("*.sealed"))
        }
        if self.is_finished and len(found) != self._state.size:
            raise HyoidError(f"{self.path} is incomplete. {COPY_AGAIN}")
        return found

    def add(
        self, name: str, outcome: EnrolmentOutcome, images: Sequence[bytes], masks: bytes = b""
    ) -> None:
        """Writes the scan first, because a patient counts as done once the outcome is saved."""
        if isinstance(outcome.member, CohortMember | ContouredMember):
            packed = (part for e in images for part in (len(e).to_bytes(LENGTH_BYTES), e))
            self._write(self._scan_path(outcome.member), b"".join(packed))
        if isinstance(outcome.member, ContouredMember):
            self._write(self._masks_path(outcome.member), masks)
        self._write(self.path / PATIENTS / f"{name}.sealed", outcome.model_dump_json().encode())

    def finish(self) -> None:
        self._state.size = len(self.outcomes())
        self._write(self.path / STATE, self._state.model_dump_json().encode())

    def members_for(
        self, task: Task, target: str | None, classes: Sequence[str]
    ) -> list[CohortMember]:
        """The members, if they suit the task, the target and a trained model's `classes`."""
        path, terms = self.path, self.terms
        members = self._members(task.name, CohortMember)
        if target and target.strip().casefold() != terms.target.casefold():
            raise HyoidError(f"{path} is labelled by {terms.target}, and not by {target}.")
        if classes and (others := sorted({each.label for each in members} - set(classes))):
            raise HyoidError(
                f"{path} has patients with {', '.join(others)}, and the model knows only "
                f"{', '.join(classes)}. Build it again with --classes '{','.join(classes)}'."
            )
        return members

    def contoured_members(self) -> list[ContouredMember]:
        return self._members(SEGMENTATION, ContouredMember)

    def followed_members(self) -> list[FollowedMember]:
        return self._members(SURVIVAL, FollowedMember)

    def _members(self, task: str, kind: type[Member]) -> list[Member]:
        if not self.is_finished:
            raise HyoidError(f"{self.path} is not finished. Repeat its `hyoid cohort build`.")
        if self.terms.task != task:
            raise HyoidError(f"{self.path} was built for {self.terms.task}, and not for {task}.")
        members = [e.member for e in self.outcomes().values() if isinstance(e.member, kind)]
        if not members:
            raise HyoidError(f"{self.path} has no patients. `hyoid cohort show` says why.")
        return members

    def masks_of(self, member: ContouredMember) -> bytes:
        return _decrypted(self._masks_path(member), self._key)

    def _masks_path(self, member: ContouredMember) -> Path:
        return self.path / SCANS / f"{member.pseudonym}.masks.sealed"

    def scan_of(self, member: CohortMember | ContouredMember) -> EncryptedScan:
        if not (path := self._scan_path(member)).is_file():
            raise HyoidError(f"{path} is missing. {COPY_AGAIN}")
        return EncryptedScan(path, self._key)

    def _scan_path(self, member: CohortMember | ContouredMember) -> Path:
        return self.path / SCANS / f"{member.pseudonym}.sealed"

    def _write(self, path: Path, plain: bytes) -> None:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with written_whole(path) as file:
            file.write(self._key.encrypt(plain, _context(path)))


def _decrypted(path: Path, key: SiteKey) -> bytes:
    try:
        return key.decrypt(path.read_bytes(), _context(path))
    except (FileNotFoundError, DecryptionError):
        raise HyoidError(f"{path} is damaged or missing. {COPY_AGAIN}") from None


def _context(path: Path) -> str:
    """The encryption context has the file's name, so patients' files cannot be swapped."""
    return f"cohort {path.name}"
