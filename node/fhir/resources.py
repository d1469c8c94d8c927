"""Small readings that all kinds of resource share."""

import calendar
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time
from typing import Any

from fhir.resources.R4B import get_fhir_model_class

from node.fhir.source import Found

SNOMED = "http://snomed.info/sct"
LOINC = "http://loinc.org"


def validated(found: Iterable[Found], fields: set[str]) -> Iterator[tuple[Any, frozenset[str]]]:
    """Entry by entry, and only the fields that are read: a fault elsewhere loses nothing."""
    for each in found:
        model = get_fhir_model_class(each.resource["resourceType"])
        try:
            wanted = {name: value for name, value in each.resource.items() if name in fields}
            yield model.model_validate(wanted), each.references
        except ValueError:
            continue


def codes(concept: Any) -> set[tuple[str, str]]:
    """(system, code) of each coding."""
    return {(c.system or "", c.code or "") for c in (concept and concept.coding) or []}


def has_code(concept: Any, wanted: Iterable[str]) -> bool:
    return not {code for _, code in codes(concept)}.isdisjoint(wanted)


def words(concept: Any) -> list[str]:
    if concept is None:
        return []
    return list(filter(None, [*(c.display for c in concept.coding or []), concept.text]))


def target(reference: Any) -> str:
    return ((reference and reference.reference) or "").split("/_history/")[0]


def latest_moment(value: datetime | date | str | None) -> datetime | None:
    """A date with no time, or a month or a year, counts from its very end."""
    if value is None or isinstance(value, datetime):
        return value
    year, month, day = [*map(int, str(value).split("-")), None, None][:3]
    if year is None or not 1900 < year < 3000:
        return None
    month = month or 12
    last_day = date(year, month, day or calendar.monthrange(year, month)[1])
    return datetime.combine(last_day, time.max).astimezone()
