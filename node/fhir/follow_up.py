"""Finds when a patient died, or was last seen alive."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any

from handlers.clinical.terms import pattern
from node.fhir.entries.chart_resources import ChartResources
from node.fhir.resources import earliest_moment, latest_moment, plain_concept, wording
from node.fhir.source import Json, NotAuthorisedError, NotOfferedError, escaped, objects
from node.fhir.written_dates import parsed

ENCOUNTER = "Encounter"
TOOK_PLACE = ("arrived", "triaged", "in-progress", "onleave", "finished")
STAYS = ("IMP", "ACUTE", "NONAC", "EMER", "OBSENC", "SS")
"""Only a stay ends on a day when the patient was there. A clinic's series is closed much later."""

# EHRs file paperwork as encounters, and go on doing so after a death.
_WITHOUT_THE_PATIENT = pattern(
    r"no.?show|not attend|\bDNA\b|cancel|erroneous|phone|letter|message|e-?mail|refill|orders? only"
    r"|abstract|documentation|\bchart|\bscanned|billing|registry|pre-?(reg|admi)|outreach"
    r"|history(?! and| &)"
    r"|tumou?r board|conference|\bMDT\b|bereave|autops|post.?mortem|release of info|between visit"
)


@dataclass(frozen=True)
class FollowUp:
    """The last day on which the patient is known to have lived."""

    until: date
    died: bool
    is_exact: bool = True
    """False for a death whose day the chart does not give."""


def follow_up_of(resources: ChartResources, diagnosed_on: date, today: date) -> FollowUp:
    """A death with no date counts at the last contact: leaving it out would flatter survival."""
    contacts = [diagnosed_on, *(day for day in _contacts(resources) if day <= today)]
    charts = [each.resource for each in reversed(resources.patient.entries)]
    spans = (_span(each.get("deceasedDateTime")) for each in charts)
    if dated := [span for span in spans if span and span[0] <= today]:
        # Of linked charts, the most exact counts, and then the one in use.
        first, last = min(dated, key=lambda span: span[1] - span[0])
        is_exact, last = first == last, min(last, today)
        first = max([first, *(day for day in contacts if day <= last)])
        return FollowUp(first + (last - first) / 2, True, is_exact)
    died = any(map(_says_dead, charts))
    return FollowUp(max(contacts), died, is_exact=not died)


def _says_dead(patient: Json) -> bool:
    """A date that is masked, or that makes no sense, still says so."""
    is_flagged = patient.get("deceasedBoolean") in (True, "true")
    return is_flagged or bool(patient.get("deceasedDateTime") or patient.get("_deceasedDateTime"))


def _contacts(resources: ChartResources) -> Iterator[date]:
    """Raises UnavailableError without the encounters: the living would seem to be lost early."""
    encounters, own = resources.theirs(ENCOUNTER, {}), escaped(resources.patient.ids[-1])
    if not encounters and resources.source.search(ENCOUNTER, {"patient": own}).is_suppressed:
        raise NotAuthorisedError("the server withholds the encounters")
    written = [day for each in encounters for day in _attended(each.resource)]
    for kind, field in (("Procedure", "performed"), ("MedicationAdministration", "effective")):
        with suppress(NotOfferedError):
            given = (each.resource for each in resources.theirs(kind, {}))
            written += (_start(each, field) for each in given if _was_given(each))
    yield from (span[0] for span in map(_span, written) if span)


def _attended(encounter: Json) -> Iterator[Any]:
    kinds = [*objects(encounter.get("type")), {"coding": [encounter.get("class")]}]
    is_paperwork = _WITHOUT_THE_PATIENT.search(wording(*map(plain_concept, kinds)))
    if encounter.get("status") not in TOOK_PLACE or is_paperwork:
        return
    is_a_stay = any(each.get("code") in STAYS for each in objects([encounter.get("class")]))
    for period in objects([encounter.get("period")]):
        yield period.get("start")
        if is_a_stay and encounter["status"] == "finished":
            yield period.get("end")


def _was_given(resource: Json) -> bool:
    is_paperwork = _WITHOUT_THE_PATIENT.search(wording(plain_concept(resource.get("code"))))
    return resource.get("status") in ("in-progress", "completed") and not is_paperwork


def _start(resource: Json, field: str) -> Any:
    starts = (each.get("start") for each in objects([resource.get(f"{field}Period")]))
    return resource.get(f"{field}DateTime") or next(starts, None)


def _span(written: Any) -> tuple[date, date] | None:
    """The first and last day that a date, a month or a year can mean."""
    first, last = earliest_moment(parsed(written)), latest_moment(parsed(written))
    return (first.date(), last.date()) if first and last else None
