"""Finds the few observations that matter among a chart's thousands."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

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
CODES_PER_SEARCH = 36
"""More would make a query longer than the 2,048 characters that some web servers accept."""


def observations_in(resources: ChartResources, diagnoses: Diagnoses) -> list[FhirEntry]:
    """Searches by code and by name, because some servers refuse to list all observations. Then
    fetches those that a stage lists as its members, or that a condition cites as evidence."""
    vocabulary = resources.vocabulary
    found = [*_by_code(resources), *(_by_name(resources) if diagnoses.cancers else ())]
    wanted = distinct(each for each in found if _may_matter(each, vocabulary))
    entries = resources.valid(ChartSection.OBSERVATIONS, wanted, FIELDS)
    stages = (e for e in entries if vocabulary.question(e.resource.code) in STAGE_QUESTIONS)
    named = {each.name: targets(each.resource.hasMember) for each in stages}
    for condition in diagnoses.all:
        cited = (targets(stage.assessment) for stage in condition.resource.stage or [])
        named[condition.name] = {r for each in cited for r in each if "Observation/" in r}
    known = {reference for each in wanted for reference in each.references}
    for source, references in named.items():
        for reference in sorted(references - known):
            known.add(reference)
            entries += _linked(resources, source, reference)
    return entries


def doubt_contained_stages(resources: ChartResources) -> None:
    """A stage in a contained resource is not read, so it leaves a doubt. Call this last."""
    for section, entry in resources.containers:
        inside = (each for each in entry.contained if each.get("resourceType") == "Observation")
        concepts = (concept for each in inside for concept in _concepts(each) if concept)
        if set(map(resources.vocabulary.question, concepts)) & {*STAGE_QUESTIONS, DISTANT_SPREAD}:
            resources.doubt(section, entry.name, "has an embedded stage, which Hyoid does not read")


def _by_code(resources: ChartResources) -> Iterator[Found]:
    tokens = ["|".join(map(escaped, code)) for code in resources.vocabulary.questions]
    with resources.tolerating(ChartSection.OBSERVATIONS):
        for start in range(0, len(tokens), CODES_PER_SEARCH):
            sought = ",".join(tokens[start : start + CODES_PER_SEARCH])
            yield from resources.search(ChartSection.OBSERVATIONS, "Observation", {"code": sought})


def _by_name(resources: ChartResources) -> Iterator[Found]:
    """Some servers cannot search by name and silently find nothing, so lab results are read too."""
    with suppress(UnavailableError):
        yield from resources.theirs("Observation", {"code:text": NAMES_SOUGHT})
    with resources.tolerating(section := ChartSection.LABORATORY):
        yield from resources.search(section, "Observation", {"category": "laboratory"})


def _concepts(observation: dict[str, Any]) -> list[Any]:
    parts = (observation, *objects(observation.get("component")))
    return [plain_concept(part.get("code")) for part in parts]


def _may_matter(found: Found, vocabulary: Vocabulary) -> bool:
    """Decided from the JSON, because validating thousands of blood results would take seconds."""
    concepts = _concepts(found.resource)
    return concepts[0] is None or any(vocabulary.question(each) for each in concepts if each)


def _linked(resources: ChartResources, source: str, reference: str) -> list[FhirEntry]:
    section, found = ChartSection.OBSERVATIONS, None
    with suppress_unless_outage():
        found = resources.source.read("Observation", reference)
    if found is None or not resources.is_theirs(found):
        resources.doubt(section, source, "that a stage links to could not be read")
        return []
    return resources.valid(section, [found], FIELDS)
