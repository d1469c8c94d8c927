"""Where FHIR resources come from: a server or a saved Bundle. Callers filter the results again."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol, Self

from models.errors import HyoidError

Json = dict[str, Any]


class UnavailableError(HyoidError):
    """The EHR did not give what was asked. Never quote a URL or reply: it may name the patient."""


class OutageError(UnavailableError):
    """The failure is probably temporary, so the request is worth trying again later."""


class NotAuthorisedError(UnavailableError):
    """The EHR refused the login, or refused this request."""


class NotOfferedError(UnavailableError):
    """The EHR does not support this kind of resource, or this search, for any patient."""

    def __init__(self, kind: str) -> None:
        super().__init__(f"the server does not offer {kind}")
        self.kind = kind


@contextmanager
def suppress_unless_outage() -> Iterator[None]:
    """Ignores a lasting failure, but lets an outage through so that the study is tried again."""
    try:
        yield
    except OutageError:
        raise
    except UnavailableError:
        pass


@dataclass(frozen=True)
class Found:
    """A resource as unvalidated JSON, with each reference by which others may point to it."""

    resource: Json
    references: frozenset[str]


@dataclass(frozen=True)
class Searchset:
    """A search's results. `is_suppressed` means that the EHR withheld results that matter."""

    found: list[Found]
    is_suppressed: bool = False
    withheld: tuple[str, ...] = ()
    """The EHR's names for what it withheld, where it gives them."""


class FhirSource(Protocol):
    """Searches and reads resources. Both methods raise UnavailableError on any failure."""

    def search(self, kind: str, parameters: dict[str, str]) -> Searchset: ...

    def read(self, kind: str, reference: str) -> Found: ...


class BundleFile:
    """A saved Bundle. A search returns all its resources of that kind, whatever the parameters."""

    def __init__(self, path: Path) -> None:
        try:
            bundle = json.loads(path.read_bytes())
            self._by_kind: dict[str, list[Found]] = {}
            for each in entries_of(bundle):
                self._by_kind.setdefault(str(each.resource.get("resourceType")), []).append(each)
        except OSError as error:
            raise HyoidError(f"{path}: {error.strerror}") from error
        except (ValueError, RecursionError, UnavailableError) as error:
            raise HyoidError(f"{path} is not a FHIR Bundle in JSON: {error}") from error

    def search(self, kind: str, parameters: dict[str, str]) -> Searchset:
        return Searchset(self._by_kind.get(kind, []))

    def read(self, kind: str, reference: str) -> Found:
        for each in self.search(kind, {}).found:
            if reference in each.references:
                return each
        raise UnavailableError(f"the Bundle lacks a {kind} that it points to")


class Remembering:
    """Caches another source's answers, so that several studies of a patient share one reading."""

    def __init__(self, source: FhirSource) -> None:
        self._search = cache(lambda kind, pairs: source.search(kind, dict(pairs)))
        self._read = cache(source.read)

    def search(self, kind: str, parameters: dict[str, str]) -> Searchset:
        return self._search(kind, tuple(parameters.items()))

    def read(self, kind: str, reference: str) -> Found:
        return self._read(kind, reference)


def entries_of(bundle: Any, base_url: str = "") -> Iterator[Found]:
    if not isinstance(bundle, dict) or bundle.get("resourceType") != "Bundle":
        raise UnavailableError("the content is not a Bundle")
    for entry in objects(bundle.get("entry")):
        if isinstance(resource := entry.get("resource"), dict):
            yield named(resource, base_url, entry.get("fullUrl"))


def named(resource: Json, base_url: str, full_url: Any = None) -> Found:
    """Pairs a resource with its full URL and its relative and absolute references."""
    names = [full_url]
    if resource.get("id"):
        relative = f"{resource.get('resourceType')}/{resource['id']}"
        names += [relative, base_url + relative]
    return Found(resource, frozenset(name for name in names if name and isinstance(name, str)))


def objects(value: Any) -> list[Json]:
    """The JSON objects in a list. Any other value gives none, so malformed JSON cannot crash."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def escaped(value: str) -> str:
    """Escapes the characters that would split one search value into several."""
    return value.translate({ord(character): f"\\{character}" for character in ",|$\\"})


@dataclass(frozen=True)
class Capabilities:
    """The search parameters of each kind of resource, from a server's CapabilityStatement."""

    parameters: dict[str, set[str]]

    @classmethod
    def of(cls, statement: Any) -> Self | None:
        """Returns None unless the statement lists at least one searchable resource."""
        rest = objects(statement.get("rest")) if isinstance(statement, dict) else []
        served = (each for each in rest if each.get("mode") != "client")
        listed = [resource for each in served for resource in objects(each.get("resource"))]
        parameters = {
            str(each.get("type")): {str(p.get("name")) for p in objects(each.get("searchParam"))}
            for each in listed
            if "search-type" in [i.get("code") for i in objects(each.get("interaction"))]
            or not each.get("interaction")
        }
        return cls(parameters) if parameters else None

    def offers(self, kind: str, parameter: str | None = None) -> bool:
        return kind in self.parameters and parameter in (None, *self.parameters[kind])
