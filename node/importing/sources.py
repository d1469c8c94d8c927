"""Recognises what was given to import, and records which files it was."""

import hashlib
import itertools
import zipfile
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path

from models.bundle import MANIFEST
from models.errors import HyoidError
from node.importing.nnunet import is_nnunet

ACCEPTED = "Hyoid imports an nnU-Net v2 results folder, a MONAI bundle's folder or an ONNX file."
EXPORT = "Ask its makers to export it as ONNX."
ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".xz", ".bz2", ".7z")
CHECKPOINTS = (".pth", ".pt", ".ckpt", ".safetensors", ".bin")
OTHER_FORMATS = {
    ".h5": "a Keras model",
    ".keras": "a Keras model",
    ".pb": "a TensorFlow model",
    ".tflite": "a TensorFlow Lite model",
    ".engine": "a TensorRT engine",
    ".plan": "a TensorRT engine",
    ".pkl": "a Python pickle, which can run code",
}
MODEL_FILES = (
    *("plans.json", "dataset.json", "metadata.json", "inference.*"),
    *("*.pth", "*.pt", "*.onnx", "*.safetensors"),
)
DEEPEST, MOST_ENTRIES = 3, 20_000


class Framework(StrEnum):
    """What made a model. Each value is the heading of that framework's table in a manifest."""

    NNUNET = "nnunet"
    MONAI = "monai"
    ONNX = "onnx"


def framework_of(source: Path) -> Framework:
    """Refuses anything else by name, with the next step."""
    if not source.exists():
        raise HyoidError(f"{source} does not exist. {ACCEPTED}")
    if framework := _recognised(source):
        return framework
    raise HyoidError(f"{source} {_about_folder(source) if source.is_dir() else _about(source)}")


def hashes_of(source: Path) -> dict[str, str]:
    """The SHA-256 of each file of weights or settings, by its path within the source."""
    if source.is_file():
        return {source.name: _sha256(source)}
    files = (e for e in _entries(source) if e.is_file() and any(map(e.match, MODEL_FILES)))
    return {each.relative_to(source).as_posix(): _sha256(each) for each in sorted(files)}


def _recognised(source: Path) -> Framework | None:
    if source.is_file():
        return Framework.ONNX if source.suffix.lower() == ".onnx" else None
    if is_nnunet(source):
        return Framework.NNUNET

    from node.importing.monai_bundle import is_monai_bundle  # slow to load

    return Framework.MONAI if is_monai_bundle(source) else None


def _about(file: Path) -> str:
    suffix = file.suffix.lower()
    if suffix in ARCHIVES:
        return "is an archive. Unpack it, and give the model's folder."
    if folder := next(filter(_recognised, file.resolve().parents[:2]), None):
        return f"is only one file of a model. Give its folder, {folder}."
    if suffix == ".ts" or _is_torchscript(file):
        return f"is a TorchScript program, and Hyoid never runs a model's code. {EXPORT}"
    if suffix == ".model" or file.name.endswith(".model.pkl"):
        return _FIRST_NNUNET
    if suffix in CHECKPOINTS:
        return (
            "is a checkpoint alone, which does not say what the network is or how a CT is "
            f"prepared. Give the whole nnU-Net results folder or MONAI bundle, if it has one. "
            f"Otherwise: {EXPORT}"
        )
    if suffix in OTHER_FORMATS:
        return f"is {OTHER_FORMATS[suffix]}. {ACCEPTED} {EXPORT}"
    return f"is not a model that Hyoid knows. {ACCEPTED}"


def _about_folder(folder: Path) -> str:
    if (folder / MANIFEST).is_file():
        return "is already a Hyoid bundle. Add it to a node with `hyoid models install`."
    if _recognised(parent := folder.resolve().parent):
        return f"is only a part of a model. Give the folder above it, {parent}."
    entries = list(_entries(folder))
    if any(each.name == "plans.pkl" for each in entries):
        return _FIRST_NNUNET
    if inside := next(filter(_recognised, entries), None):
        return f"is not a model itself, but holds one. Give that instead, such as {inside}."
    if any(each.name == "saved_model.pb" for each in entries):
        return f"is a TensorFlow model. {ACCEPTED} {EXPORT}"
    return (
        f"is not a model that Hyoid knows. {ACCEPTED} An nnU-Net folder has plans.json, "
        "dataset.json and a folder for each fold. A MONAI bundle has configs and models."
    )


_FIRST_NNUNET = (
    "is from nnU-Net v1, whose plans are a Python pickle, which can run code. Hyoid imports only "
    "nnU-Net v2. Train it again with v2, or ask its makers to export it as ONNX."
)


def _is_torchscript(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return any(name.endswith("/constants.pkl") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def _entries(folder: Path) -> Iterator[Path]:
    """The nearest first. It stops early, as the folder may be a whole disk by mistake."""
    levels = (folder.glob("/".join("*" * depth)) for depth in range(1, DEEPEST + 1))
    return itertools.islice(itertools.chain.from_iterable(levels), MOST_ENTRIES)


def _sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
