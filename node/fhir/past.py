"""Shows a patient's resources as they were at a past moment, so that nothing later is read."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from node.fhir.resources import earliest_moment, latest_moment, target
from node.fhir.source import FhirSource, Found, Json, Searchset, objects, suppress_unless_outage
from node.fhir.written_dates import parsed

ENTERED_WITHIN = timedelta(183)
"""Results and stages are typed in after their event. One that came later has hindsight."""
TREATMENTS = ("Procedure", "MedicationAdministration", "MedicationRequest", "MedicationStatement")
OF_TODAY = ("clinicalStatus", "abatementDateTime")


class PastSource:
    """A `FhirSource` without the entries from after `moment`. Entries with no date stay."""

    def __init__(self, source: FhirSource, moment: datetime, diagnosed_at: datetime) -> None:
        self._source, self._moment, self._diagnosed_at = source, moment, diagnosed_at

    def search(self, kind: str, parameters: dict[str, str]) -> Searchset:
        searchset = self._source.search(kind, parameters)
        found = [each for each in searchset.found if self._was_there(each.resource)]
        if kind == "Condition":
            found = [replace(each, resource=self._as_it_was(each.resource)) for each in found]
        return replace(searchset, found=found)

    def read(self, kind: str, reference: str) -> Found:
        """A later observation that something cites has no result yet. It is not missing."""
        found = self._source.read(kind, reference)
        if kind == "Observation" and not self._was_there(found.resource):
            return replace(found, resource=found.resource | {"status": "registered"})
        return found

    def _was_there(self, resource: Json) -> bool:
        happened, entered = _happened(resource), _entered(resource)
        if resource["resourceType"] in TREATMENTS:  # whenever it was entered, it was given
            return (happened or entered or self._moment) <= self._moment
        if entered and entered <= self._moment:
            return True
        if happened is None:
            return entered is None
        return happened <= self._moment and (entered or happened) - happened <= ENTERED_WITHIN

    def _as_it_was(self, condition: Json) -> Json:
        """A condition is edited in place: its status and comments may tell of a later relapse."""
        changed = _latest(_field(condition, "meta", "lastUpdated"))
        if changed and changed <= self._moment:
            return condition
        began = _happened(condition) or _entered(condition)
        is_older = began is not None and began < self._diagnosed_at
        kept = {name: each for name, each in condition.items() if is_older or name not in OF_TODAY}
        written = ((each, _latest(each.get("time"))) for each in objects(kept.pop("note", None)))
        notes = [each for each, day in written if day and day <= self._moment]
        stages = [each for each in objects(kept.pop("stage", None)) if not self._is_later(each)]
        return kept | {name: each for name, each in (("note", notes), ("stage", stages)) if each}

    def _is_later(self, stage: Json) -> bool:
        """A condition's stage has no date, but the observations that it cites have."""
        cited = (target(each.get("reference")) for each in objects(stage.get("assessment")))
        with suppress_unless_outage():
            read = [self._source.read("Observation", e) for e in cited if "Observation/" in e]
            return bool(read) and not any(self._was_there(each.resource) for each in read)
        return False


def _happened(resource: Json) -> datetime | None:
    """A month or a year counts from its start for a treatment, and from its end for the rest."""
    read = earliest_moment if resource["resourceType"] in TREATMENTS else latest_moment
    return min(filter(None, (read(parsed(e)) for e in _event_dates(resource))), default=None)


def _event_dates(resource: Json) -> Iterator[Any]:
    for name in ("effective", "onset", "performed"):
        yield resource.get(f"{name}DateTime")
        yield from (_field(resource, f"{name}Period", end) for end in ("start", "end"))
    yield resource.get("effectiveInstant")
    for each in objects(resource.get("extension")):
        if "assertedDate" in str(each.get("url")):
            yield each.get("valueDateTime")


def _entered(resource: Json) -> datetime | None:
    named = (resource.get(name) for name in ("recordedDate", "issued", "authoredOn", "date"))
    made = (_field(each, "attachment", "creation") for each in objects(resource.get("content")))
    read = earliest_moment if resource["resourceType"] in TREATMENTS else latest_moment
    return next(filter(None, (read(parsed(each)) for each in (*named, *made))), None)


def _field(resource: Json, outer: str, inner: str) -> Any:
    return next((each.get(inner) for each in objects([resource.get(outer)])), None)


def _latest(written: Any) -> datetime | None:
    return latest_moment(parsed(written))
