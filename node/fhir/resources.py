"""Small readings that all kinds of resource share."""

import calendar
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any

from fhir.resources.R4B import get_fhir_model_class

from node.fhir.source import Found, Json, objects

SNOMED = "http://snomed.info/sct"
LOINC = "http://loinc.org"
NO_RESULT = ("entered-in-error", "cancelled", "registered")
"""Statuses of an observation, a report or a document."""
DATES = ("date", "issued", "recordedDate", "authoredOn", "effective", "onset", "performed")
"""How the fields that hold a date begin."""

Moment = datetime | date | str | None


@dataclass(frozen=True)
class Entry:
    resource: Any
    references: frozenset[str]
    name: str
    contained: list[Json]


def validated(found: Found, fields: set[str]) -> Entry | None:
    """Only the fields that are read: a fault elsewhere loses nothing, a bad date only itself."""
    kind = found.resource["resourceType"]
    wanted = {name: value for name, value in found.resource.items() if name in fields}
    model, name = get_fhir_model_class(kind), f"{kind}/{found.resource.get('id', '')}"
    undated = {name: value for name, value in wanted.items() if not name.startswith(DATES)}
    if kind == "MedicationAdministration":  # which may not be without one
        undated["effectivePeriod"] = {}
    contained = objects(found.resource.get("contained"))
    for attempt in (wanted, undated):
        with suppress(ValueError, TypeError, AttributeError):
            return Entry(model.model_validate(attempt), found.references, name, contained)
    return None


def codes(concept: Any) -> set[tuple[str, str]]:
    """(system, code) of each coding."""
    return {(c.system or "", c.code or "") for c in (concept and concept.coding) or []}


def snomed(concept: Any) -> list[str]:
    return sorted(code for system, code in codes(concept) if system == SNOMED)


def has_code(concept: Any, wanted: Iterable[str]) -> bool:
    return not {code for _, code in codes(concept)}.isdisjoint(wanted)


def words(concept: Any) -> list[str]:
    if concept is None:
        return []
    return list(filter(None, [*(c.display for c in concept.coding or []), concept.text]))


def wording(*concepts: Any) -> str:
    return "; ".join(each for concept in concepts for each in words(concept))


def profiles(resource: Any) -> str:
    return " ".join(map(str, (resource.meta and resource.meta.profile) or []))


def target(reference: Any) -> str:
    return str(reference or "").split("/_history/")[0]


def targets(references: Any) -> set[str]:
    return {target(each.reference) for each in references or [] if each and each.reference}


def began(resource: Any, field: str) -> datetime | None:
    """Of `effective`, `onset` or `performed`, as a moment or a period."""
    period = getattr(resource, f"{field}Period", None)
    moment = getattr(resource, f"{field}DateTime", None)
    return earliest_moment(moment or (period and (period.start or period.end)))


def earliest_moment(value: Moment) -> datetime | None:
    return _moment(value, is_latest=False)


def latest_moment(value: Moment) -> datetime | None:
    """A date with no time, or a month or a year, counts from its very end."""
    return _moment(value, is_latest=True)


def _moment(value: Moment, is_latest: bool) -> datetime | None:
    if not value or not 1900 < int(str(value)[:4]) < 3000:
        return None
    if isinstance(value, datetime):
        return value if value.tzinfo else value.astimezone()
    year, *rest = map(int, str(value).split("-"))
    month = rest[0] if rest else 12 if is_latest else 1
    day = rest[1] if rest[1:] else calendar.monthrange(year, month)[1] if is_latest else 1
    return datetime.combine(
        date(year, month, day), time.max if is_latest else time.min
    ).astimezone()
