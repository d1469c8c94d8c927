"""Finds the few observations that matter among a chart's thousands."""

from collections.abc import Iterator
from contextlib import suppress

from handlers.clinical.chart import ChartSection
from node.fhir.entries.cancers import Diagnoses
from node.fhir.entries.chart_resources import ChartResources, distinct
from node.fhir.resources import FhirEntry, plain_concept, targets
from node.fhir.source import Found, UnavailableError, escaped, objects, suppress_unless_outage
from node.fhir.terminology.vocabulary import (
    DISTANT_SPREAD,
    NAMES_SOUGHT,
    STAGE_QUESTIONS,
    Vocabulary,
)

FIELDS = {
    *("status", "code", "subject", "focus", "extension", "hasMember", "method", "component"),
    *("issued", "effectiveDateTime", "effectivePeriod", "bodySite", "modifierExtension"),
    *("valueCodeableConcept", "valueString", "valueInteger", "valueBoolean", "valueQuantity"),
    "dataAbsentReason",
}
CODES_A_SEARCH = 36
"""More would make a query longer than the 2,048 characters that some web servers take."""


def observations_in(
    chart: ChartResources, diagnoses: Diagnoses, vocabulary: Vocabulary
) -> list[FhirEntry]:
    """By code, since some servers refuse a search for all of them; then by name; then those that
    a stage names as its members, or a condition as its evidence."""
    found = [*_by_code(chart, vocabulary), *(_by_name(chart) if diagnoses.cancers else ())]
    wanted = distinct(each for each in found if _may_matter(each, vocabulary))
    entries = chart.valid(ChartSection.OBSERVATIONS, wanted, FIELDS)
    stages = (e for e in entries if vocabulary.question(e.resource.code) in STAGE_QUESTIONS)
    named = {each.name: targets(each.resource.hasMember) for each in stages}
    for condition in diagnoses.all:
        cited = (targets(stage.assessment) for stage in condition.resource.stage or [])
        named[condition.name] = {r for each in cited for r in each if "Observation/" in r}
    known = {reference for each in wanted for reference in each.references}
    for source, references in named.items():
        for reference in sorted(references - known):
            known.add(reference)
            entries += _linked(chart, source, reference)
    return entries


def doubt_what_is_contained(chart: ChartResources, vocabulary: Vocabulary) -> None:
    """Call it last. A report may carry its stage inside itself, where it is not read."""
    for section, entry in chart.containers:
        inside = (each for each in entry.contained if each.get("resourceType") == "Observation")
        parts = (part for each in inside for part in (each, *objects(each.get("component"))))
        concepts = filter(None, (plain_concept(part.get("code")) for part in parts))
        if any(
            vocabulary.question(each) in (*STAGE_QUESTIONS, DISTANT_SPREAD) for each in concepts
        ):
            chart.doubt(section, entry.name, "has a stage inside it, where it is not read")


def _by_code(chart: ChartResources, vocabulary: Vocabulary) -> Iterator[Found]:
    tokens = ["|".join(map(escaped, code)) for code in vocabulary.questions]
    with chart.tolerating(ChartSection.OBSERVATIONS):
        for start in range(0, len(tokens), CODES_A_SEARCH):
            sought = ",".join(tokens[start : start + CODES_A_SEARCH])
            yield from chart.search(ChartSection.OBSERVATIONS, "Observation", {"code": sought})


def _by_name(chart: ChartResources) -> Iterator[Found]:
    """Not every server searches by name, and some find nothing rather than say so."""
    with suppress(UnavailableError):
        yield from chart.theirs("Observation", {"code:text": NAMES_SOUGHT})
    with chart.tolerating(ChartSection.LABORATORY):
        yield from chart.search(ChartSection.LABORATORY, "Observation", {"category": "laboratory"})


def _may_matter(found: Found, vocabulary: Vocabulary) -> bool:
    """Told from the JSON, as validating thousands of blood results would take seconds."""
    parts = (found.resource, *objects(found.resource.get("component")))
    concepts = [plain_concept(part.get("code")) for part in parts]
    return concepts[0] is None or any(vocabulary.question(each) for each in concepts if each)


def _linked(chart: ChartResources, source: str, reference: str) -> list[FhirEntry]:
    found = None
    with suppress_unless_outage():
        found = chart.source.read("Observation", reference)
    if found is None or not chart.is_theirs(found):
        chart.doubt(ChartSection.OBSERVATIONS, source, "that a stage links to could not be read")
        return []
    return chart.valid(ChartSection.OBSERVATIONS, [found], FIELDS)
