"""Helpers that read the elements common to all resources: codes, references and dates."""

import calendar
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from types import SimpleNamespace
from typing import Any

from fhir.resources.R4B import get_fhir_model_class

from handlers.clinical.text.tense import happened_by
from node.fhir.source import Found, Json, objects

SNOMED = "http://snomed.info/sct"
LOINC = "http://loinc.org"
NO_RESULT = ("entered-in-error", "cancelled", "registered")
"""The statuses of an observation, report or document that has no usable result."""
DATES = ("date", "issued", "recordedDate", "authoredOn", "effective", "onset", "performed")
"""The prefixes of the fields that hold a date."""

Moment = datetime | date | str | None


@dataclass(frozen=True)
class FhirEntry:
    """A validated resource. `name` is its relative reference, such as "Condition/7"."""

    resource: Any
    references: frozenset[str]
    name: str
    contained: list[Json]


def validated(found: Found, fields: set[str]) -> FhirEntry | None:
    """Validates only `fields`, so faults elsewhere do no harm. A bad date loses only the dates."""
    kind = found.resource["resourceType"]
    wanted = {name: value for name, value in found.resource.items() if name in fields}
    model, name = get_fhir_model_class(kind), name_of(found)
    undated = {name: value for name, value in wanted.items() if not name.startswith(DATES)}
    if kind == "MedicationAdministration":  # FHIR requires a date here
        undated["effectivePeriod"] = {}
    contained = objects(found.resource.get("contained"))
    # The validator would take a number for seconds since 1970.
    has_numeric_date = any(_is_numeric(wanted[name]) for name in wanted.keys() - undated.keys())
    for attempt in (undated,) if has_numeric_date else (wanted, undated):
        with suppress(ValueError, TypeError, AttributeError):
            return FhirEntry(model.model_validate(attempt), found.references, name, contained)
    return None


def _is_numeric(moment: Any) -> bool:
    ends = [moment.get("start"), moment.get("end")] if isinstance(moment, dict) else [moment]
    return any(isinstance(each, int | float) for each in ends)


def name_of(found: Found) -> str:
    return f"{found.resource['resourceType']}/{found.resource.get('id', '')}"


def plain_concept(concept: Any) -> Any:
    """Wraps a CodeableConcept's JSON, unvalidated, for the functions below. None if empty."""
    if not isinstance(concept, dict):
        return None
    coding = [
        SimpleNamespace(**{key: str(each.get(key) or "") for key in ("system", "code", "display")})
        for each in objects(concept.get("coding"))
    ]
    text = str(concept.get("text") or "")
    is_empty = not text and not any(each.code or each.display for each in coding)
    return None if is_empty else SimpleNamespace(coding=coding, text=text)


def codings(concept: Any) -> list[Any]:
    return (concept and concept.coding) or []


def codes(concept: Any) -> set[tuple[str, str]]:
    """The (system, code) of each coding."""
    return {(each.system or "", each.code or "") for each in codings(concept)}


def snomed(concept: Any) -> list[str]:
    return sorted(code for system, code in codes(concept) if system == SNOMED)


def has_code(concept: Any, wanted: Iterable[str]) -> bool:
    return not {code for _, code in codes(concept)}.isdisjoint(wanted)


def words(concept: Any) -> list[str]:
    """The display of each coding, and then the concept's text."""
    return list(filter(None, [*(c.display for c in codings(concept)), concept and concept.text]))


def wording(*concepts: Any) -> str:
    """The words of all these concepts, as one text."""
    return "; ".join(each for concept in concepts for each in words(concept))


def profiles(resource: Any) -> str:
    """The URLs of the profiles that a resource claims, as one text."""
    return " ".join(map(str, (resource.meta and resource.meta.profile) or []))


def target(reference: Any) -> str:
    """A reference without its version."""
    return str(reference or "").split("/_history/")[0]


def targets(references: Any) -> set[str]:
    return {target(each.reference) for each in references or [] if each and each.reference}


def began(resource: Any, field: str) -> datetime | None:
    """The earliest moment of `field`, which is `effective`, `onset` or `performed`."""
    period = getattr(resource, f"{field}Period", None)
    moment = getattr(resource, f"{field}DateTime", None)
    return earliest_moment(moment or (period and (period.start or period.end)))


def ended(resource: Any, field: str) -> datetime | None:
    """The latest moment of `field`. A period with no end gives its start."""
    period = getattr(resource, f"{field}Period", None)
    moment = getattr(resource, f"{field}DateTime", None)
    return latest_moment(moment or (period and (period.end or period.start)))


def roughly_by(
    resource: Any, field: str, born: date | None, written: datetime | None
) -> datetime | None:
    """The latest moment of an `onset` or `performed` that is given as an age, or in words."""
    age, text = getattr(resource, f"{field}Age", None), getattr(resource, f"{field}String", None)
    if age and born and age.value and 0 < age.value < 125 and age.code in (None, "a"):
        return latest_moment(born + timedelta(365.25 * (int(age.value) + 1)))
    return latest_moment(happened_by(text or "", (written or datetime.now()).date()))


def earliest_moment(value: Moment) -> datetime | None:
    return _moment(value, is_latest=False)


def latest_moment(value: Moment) -> datetime | None:
    """The last moment of a day, month or year. A value with a time is returned as it is."""
    return _moment(value, is_latest=True)


def _moment(value: Moment, is_latest: bool) -> datetime | None:
    if not value or not 1900 < int(str(value)[:4]) < 3000:
        return None
    if isinstance(value, datetime):
        return value if value.tzinfo else value.astimezone()
    year, *rest = map(int, str(value).split("-"))
    month = rest[0] if rest else (12 if is_latest else 1)
    default_day = calendar.monthrange(year, month)[1] if is_latest else 1
    day = date(year, month, rest[1] if len(rest) > 1 else default_day)
    return datetime.combine(day, time.max if is_latest else time.min).astimezone()
