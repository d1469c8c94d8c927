"""A model on disk: a folder of safetensors and JSON, named by a hash that covers all of it."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

from pydantic import BaseModel, StringConstraints, ValidationError

from models.errors import HyoidError

MANIFEST = "bundle.json"
WEIGHTS = "weights.safetensors"
CARD = "model-card.md"
IMPORTED_FORMAT: Final = 4
UNET_FORMAT: Final = 5
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,39}$"

PlainName = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]


class Manifest(BaseModel):
    """The contents of bundle.json."""

    format: Literal[1, 2, 3, 4, 5] = 1
    """Of its settings and files. Only a recalibrated survival model has the third, and only an
    imported model the fourth. Whatever holds layers of Hyoid's own U-Net has the fifth, except
    for the first locators.
    """
    name: PlainName
    task: str
    trained_on: date | None
    """None for an imported model, whose files do not say."""
    demo: bool = False
    settings: dict[str, Any]
    evaluation: dict[str, Any]
    files: dict[PlainName, str] = {}
    """The SHA-256 of every other file."""


@dataclass(frozen=True)
class Bundle:
    """Held in memory, so that the bytes that were checked are the bytes that are used."""

    manifest: Manifest
    contents: Mapping[str, bytes]

    @property
    def sha256(self) -> str:
        return _sha256(self.contents[MANIFEST])

    @classmethod
    def assemble(cls, manifest: Manifest, files: Mapping[str, bytes]) -> Self:
        hashes = {name: _sha256(content) for name, content in files.items()}
        manifest = manifest.model_copy(update={"files": hashes})
        return cls(
            manifest, {**files, MANIFEST: f"{manifest.model_dump_json(indent=1)}\n".encode()}
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            contents = {MANIFEST: (folder / MANIFEST).read_bytes()}
            manifest = Manifest.model_validate_json(contents[MANIFEST])
            contents |= {name: (folder / name).read_bytes() for name in manifest.files}
        except OSError as error:
            raise HyoidError(
                f"{folder} is not a whole model bundle: {error.filename}: {error.strerror}. "
                "Give the folder that `hyoid train` or `hyoid models import` wrote."
            ) from error
        except ValidationError as error:
            fault = error.errors()[0]
            raise HyoidError(
                f"{folder / MANIFEST} is damaged or from a newer Hyoid: "
                f"{'.'.join(map(str, fault['loc']))} {fault['msg']}"
            ) from error
        for name, expected in manifest.files.items():
            if _sha256(contents[name]) != expected:
                raise HyoidError(f"{folder / name} does not match its hash: copy the bundle again.")
        return cls(manifest, contents)

    def write(self, folder: Path) -> None:
        """All or nothing, and never over anything that is already there."""
        require_free(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staged = Path(scratch, "bundle")
            staged.mkdir()
            for name, content in self.contents.items():
                (staged / name).write_bytes(content)
            if folder.exists():
                folder.rmdir()
            shutil.move(staged, folder)


def read_file(folder: Path, name: str, sha256: str) -> bytes:
    """One file of a bundle, for when its weights are not needed."""
    try:
        content = (folder / name).read_bytes()
    except OSError as error:
        raise HyoidError(f"{error.filename}: {error.strerror}. Install the model again.") from error
    if _sha256(content) != sha256:
        raise HyoidError(f"{folder / name} does not match its hash: install the model again.")
    return content


def require_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HyoidError(f"{folder} already exists. Choose another place, or move it away.")


def name_from(folder: Path) -> str:
    plain = re.sub(r"[^A-Za-z0-9._-]+", "-", folder.resolve().name).strip("._-")
    return plain[:40] or "model"


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
