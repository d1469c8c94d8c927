"""Where FHIR resources come from. No source is trusted to have filtered them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from models.errors import HyoidError

Json = dict[str, Any]


class UnavailableError(HyoidError):
    pass


@dataclass(frozen=True)
class Found:
    resource: Json
    references: frozenset[str]
    """Every way in which another resource may point to this one."""


class Source(Protocol):
    def search(self, kind: str, parameters: dict[str, str]) -> list[Found]: ...

    def binary(self, url: str) -> Json | None:
        """None for one that is not there, or is on another server."""
        ...


class BundleFile:
    """A saved Bundle, which answers every search with all that it has of that kind."""

    def __init__(self, path: Path) -> None:
        try:
            bundle = json.loads(path.read_bytes())
            self._found = list(entries_of(bundle))
        except OSError as error:
            raise HyoidError(f"{path}: {error.strerror}") from error
        except (ValueError, UnavailableError) as error:
            raise HyoidError(f"{path} is not a FHIR Bundle in JSON: {error}") from error

    def search(self, kind: str, parameters: dict[str, str]) -> list[Found]:
        return [each for each in self._found if each.resource.get("resourceType") == kind]

    def binary(self, url: str) -> Json | None:
        return next((b.resource for b in self.search("Binary", {}) if url in b.references), None)


def entries_of(bundle: Any, base_url: str = "") -> Iterator[Found]:
    if not isinstance(bundle, dict) or bundle.get("resourceType") != "Bundle":
        raise UnavailableError("what came is not a Bundle")
    for entry in objects(bundle.get("entry")):
        if isinstance(resource := entry.get("resource"), dict):
            names = [entry.get("fullUrl")]
            if resource.get("id"):
                relative = f"{resource.get('resourceType')}/{resource['id']}"
                names += [relative, base_url + relative]
            yield Found(
                resource, frozenset(name for name in names if name and isinstance(name, str))
            )


def objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
