"""Reads a MONAI bundle's config, with its `@references` and `%macros`, and runs nothing in it."""

import configparser
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from models.errors import HyoidError, listed
from node.importing.monai_expressions import BundleExpression, NotUnderstood

MAX_CONFIG_BYTES = 2**20
MAX_VALUES = 200_000
"""After references and macros are followed, as a few of them can stand for billions."""
MAX_DEPTH = 60
METADATA = "_meta_"
PACKAGES = re.compile(r"monai\.(data|engines|handlers|inferers|networks|transforms)(\.[a-z_]+)*")
LOG_HANDLER = re.compile(
    r"(logging\.)?(StreamHandler|FileHandler|NullHandler|Formatter)"
    r"""|[({]\s*((sys\.std(out|err)|"[^"\\]*"|'[^'\\]*')\s*[,:]?\s*){0,8}[)}]"""
)

Key = tuple[str, ...]


@dataclass(frozen=True)
class BundleComponent:
    """A `_target_` with its arguments. It is only a description, and is never made."""

    name: str
    arguments: dict[str, Any]


def class_name(target: object) -> str:
    """Without MONAI's package, and with one spelling of the suffix of a dictionary transform."""
    package, _, name = str(target).rpartition(".")
    if package and not PACKAGES.fullmatch(package):
        return str(target)
    return "UNet" if name == "Unet" else re.sub(r"(?<=[a-z])(D|Dict)$", "d", name)


def inside(folder: Path, path: Path) -> Path:
    """A bundle may not make Hyoid read any file but its own."""
    try:
        real = path.resolve()
        if real.is_relative_to(folder.resolve()) and real.is_file():
            return path
    except (OSError, ValueError, RuntimeError):
        pass  # a name that no file can have
    raise HyoidError(
        f"The bundle needs {str(path)[:300]!r}, which is not a file inside {folder}. "
        "Copy the whole bundle into one folder, without links to other places."
    )


class BundleConfig:
    """The config at `path`, with the bundle's metadata under `_meta_` as MONAI has it."""

    def __init__(self, folder: Path, path: Path) -> None:
        self._folder, self.path, self._steps = folder, path, 0
        self._files: dict[Path, Any] = {}
        self._tree = self._expanded(self._read(path), (), path, 0)
        metadata = folder / "configs" / "metadata.json"
        self.metadata: dict[str, Any] = self._read(metadata) if metadata.exists() else {}
        self._tree[METADATA] = self.metadata
        self._tree["bundle_root"] = self._tree.get("bundle_root", ".")
        self._values: dict[Key, Any] = {("bundle_root",): "."}

    def require_harmless(self, is_known: Callable[[str], bool]) -> None:
        """Refuses every class and expression that is not known, wherever it stands."""
        faults = []
        for key, value in self._leaves(self._tree, ()):
            where = "::".join(key)[:100]
            if key[-1] == "_target_" and not is_known(class_name(value)):
                faults.append(f"the class {str(value)[:100]!r}, at {where!r}")
            elif key[-1] == "_mode_" and value != "default":
                faults.append(f"the mode {str(value)[:20]!r}, at {where!r}")
            elif _is_expression(value) and not self._is_harmless(value, key):
                faults.append(f"the expression {value[:120]!r}, at {where!r}")
        faults += self._logging_faults()
        if faults:
            raise HyoidError(
                f"{self.path} would run code that Hyoid does not know, and Hyoid never runs a "
                "model's code. If the network is a plain one, export it as ONNX and import that. "
                f"These are refused:{listed(faults)}"
            )

    def get(self, name: str) -> Any:
        """A top-level item, with what it refers to put in. None if there is no such item."""
        return self._value((name,), 0) if name in self._tree else None

    def components(self, name: str) -> list[BundleComponent]:
        """Every component of this class that is not disabled."""
        leaves = self._leaves(self._tree, ())
        keys = [key[:-1] for key, v in leaves if key[-1] == "_target_" and class_name(v) == name]
        return [found for key in keys if (found := self._value(key, 0))]

    def loaded_weights(self) -> list[tuple[Any, Any]]:
        """The path and any key of the weights that expressions load into the network."""
        return [
            each
            for key, value in self._leaves(self._tree, ())
            if _is_expression(value)
            for each in BundleExpression(value).loaded_weights(self._looking_up(key, 0))
        ]

    def _read(self, path: Path) -> dict[str, Any]:
        if path not in self._files:
            try:
                text = self._text(path)
                read = json.loads(text) if path.suffix.lower() == ".json" else yaml.safe_load(text)
            except (ValueError, yaml.YAMLError, RecursionError) as error:
                fault = " ".join(str(error).split())[:200]
                raise HyoidError(f"{path} is not plain JSON or YAML: {fault!r}.") from error
            if not isinstance(read, dict):
                raise HyoidError(f"{path} is not a MONAI config: it has no named items.")
            self._files[path] = read
        return dict(self._files[path])

    def _text(self, path: Path) -> str:
        try:
            with inside(self._folder, path).open("rb") as file:
                content = file.read(MAX_CONFIG_BYTES + 1)
        except OSError as error:
            raise HyoidError(f"{path} cannot be read: {error.strerror}.") from error
        if len(content) > MAX_CONFIG_BYTES:
            raise HyoidError(f"{path} is too large for a config: the limit is 1 MB.")
        return content.decode("utf-8-sig", errors="replace")

    def _count(self, depth: int, values: int = 1) -> None:
        self._steps += values
        if self._steps > MAX_VALUES or depth > MAX_DEPTH:
            raise HyoidError(
                f"{self.path} is too large once its references are followed, or they form a circle."
            )

    def _expanded(self, value: Any, key: Key, path: Path, depth: int) -> Any:
        """A macro is replaced by a copy of what it names, in this file or in another."""
        self._count(depth, 1 + len(value) // 10 if isinstance(value, str) else 1)
        if isinstance(value, dict):
            return {
                str(name): self._expanded(each, (*key, str(name)), path, depth + 1)
                for name, each in value.items()
            }
        if isinstance(value, list):
            return [self._expanded(v, (*key, str(n)), path, depth + 1) for n, v in enumerate(value)]
        if not isinstance(value, str) or not value.startswith("%"):
            return value
        name = value[1:]
        if other := re.fullmatch(r"(.*\.(?:json|ya?ml))(?:(?:::|#)(.*))?", name, re.IGNORECASE):
            beside = self.path.parent / other[1]
            path, name = beside if beside.is_file() else self._folder / other[1], other[2] or ""
        found = self._at(self._read(path), _absolute(name, key))
        return self._expanded(found, key, self.path, depth + 1)

    def _at(self, tree: Any, key: Key) -> Any:
        try:
            for part in key:
                tree = tree[int(part)] if isinstance(tree, list) else tree[part]
        except (LookupError, ValueError, TypeError) as error:
            raise HyoidError(
                f"{self.path} refers to {'::'.join(key)[:100]!r}, which it does not define."
            ) from error
        return tree

    def _leaves(self, value: Any, key: Key) -> Iterator[tuple[Key, Any]]:
        if len(key) > MAX_DEPTH:
            self._count(len(key))
        is_container = isinstance(value, dict | list)
        if not is_container or key[-1:] == ("_target_",):
            yield key, value
        if is_container:
            for name, each in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self._leaves(each, (*key, str(name)))

    def _is_harmless(self, text: str, key: Key) -> bool:
        def is_loader(reference: str) -> bool:
            item = self._at(self._tree, _absolute(reference, key))
            return isinstance(item, dict) and class_name(item.get("_target_")) == "CheckpointLoader"

        try:
            return BundleExpression(text).is_harmless(is_loader)
        except (SyntaxError, RecursionError):
            return False

    def _logging_faults(self) -> list[str]:
        """MONAI gives logging.conf to Python's `fileConfig`, which evaluates some of its values."""
        path = self._folder / "configs" / "logging.conf"
        if not path.exists():
            return []
        parser = configparser.ConfigParser(interpolation=None)
        try:
            parser.read_string(self._text(path))
        except configparser.Error:
            return [f"{path.name}, which cannot be read"]
        return [
            f"the expression {value[:120]!r}, in {path.name}"
            for section in parser.values()
            for name, value in section.items()
            if name in ("class", "args", "kwargs", "defaults")
            and value
            and not (len(value) < 200 and LOG_HANDLER.fullmatch(value) and "%(" not in value)
        ]

    def _looking_up(self, key: Key, depth: int) -> Callable[[str], Any]:
        return lambda reference: self._value(_absolute(reference, key), depth + 1)

    def _value(self, key: Key, depth: int) -> Any:
        if key not in self._values:
            self._count(depth)
            self._values[key] = self._resolved(key, depth)
        self._weigh(self._values[key], depth)
        return self._values[key]

    def _weigh(self, value: Any, depth: int) -> None:
        """Counts a shared value at each use, because its reader will meet it each time."""
        self._count(depth)
        value = value.arguments if isinstance(value, BundleComponent) else value
        if isinstance(value, dict | list):
            for each in value.values() if isinstance(value, dict) else value:
                self._weigh(each, depth + 1)

    def _resolved(self, key: Key, depth: int) -> Any:
        item = self._at(self._tree, key)
        if _is_expression(item):
            return BundleExpression(item).value(self._looking_up(key, depth))
        if isinstance(item, str) and item.startswith("@"):
            return self._looking_up(key, depth)(item[1:])
        if isinstance(item, list):
            return [self._value((*key, str(n)), depth + 1) for n in range(len(item))]
        if not isinstance(item, dict):
            return item
        values = {name: self._value((*key, name), depth + 1) for name in item if name[:1] != "_"}
        if "_target_" not in item:
            return values
        name = class_name(item["_target_"])
        disabled = self._value((*key, "_disabled_"), depth + 1) if "_disabled_" in item else False
        if isinstance(disabled, NotUnderstood) or "_args_" in item:
            values["_args_" if "_args_" in item else "_disabled_"] = disabled
        elif disabled.strip().lower() == "true" if isinstance(disabled, str) else disabled:
            return None
        return BundleComponent(name, values)


def _is_expression(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("$")


def _absolute(reference: str, at: Key) -> Key:
    """Each separator at the start of a reference goes up one level from where it stands."""
    parts = re.split(r"::|#", reference)
    up = next((n for n, part in enumerate(parts) if part), len(parts))
    return (*at[: len(at) - up], *parts[up:]) if 0 < up < len(parts) else tuple(filter(None, parts))
