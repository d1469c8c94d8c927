"""Reads the cancer's stage and pathology, and the patient's fitness and smoking."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from handlers.clinical import measures
from handlers.clinical.chart import (
    RECURRENCE,
    ChartEntry,
    ChartSection,
    Fact,
    Measurement,
    RecordedAnswer,
    Statement,
    Therapy,
)
from handlers.clinical.measures import NEGATIVE, OF_THE_PATIENT, POSITIVE, ChartField, Measure
from handlers.clinical.terms import pattern
from node.fhir.entries.cancers import Diagnoses
from node.fhir.entries.chart_resources import ChartResources, distinct
from node.fhir.entries.stages import Staging, edition_in, stages_in
from node.fhir.resources import (
    NO_RESULT,
    FhirEntry,
    began,
    latest_moment,
    plain_concept,
    targets,
    wording,
)
from node.fhir.source import Found, UnavailableError, escaped, objects, suppress_unless_outage
from node.fhir.terminology.vocabulary import (
    DESCRIPTOR,
    DISTANT_SPREAD,
    NAMES_SOUGHT,
    PREFIXES,
    R_PREFIX,
    STAGE_QUESTIONS,
    StageKind,
    Vocabulary,
)

FIRMNESS = {"preliminary": -1, "amended": 1, "corrected": 1}
MILLIMETRES_IN = {"mm": 1, "cm": 10}

_OF_A_TUMOUR = pattern(r"p16|status|tumou?r|tissue|in situ|\bISH\b|^HPV$")
_Y_OR_R = pattern(r"[yr][cp]?|.*(multimodal|post-? ?(therap|treat)|recurren).*")
_Y_OR_R_URL = re.compile(r"(?<![A-Za-z])[yr][-_]?(pr[ae]+fix|symbol)|[YR](Prefix|Symbol)")
_NO_DESCRIPTOR = pattern(r"none|0|m|.*multiple.*|not applicable|unknown")


class _Part:
    """One question and its answer: an observation, or one of its components."""

    def __init__(self, element: Any, vocabulary: Vocabulary) -> None:
        self.element, self.meaning = element, vocabulary.question(element.code)
        plain = (element.valueString, element.valueInteger, element.valueBoolean)
        values = (element.valueCodeableConcept, element.valueQuantity, *plain)
        self.has_value = any(each is not None for each in values)
        self.spellings = vocabulary.spellings(element.valueCodeableConcept)
        self.spellings += [str(each) for each in plain if each is not None]

    @property
    def yes_or_no(self) -> str | float | None:
        """POSITIVE, NEGATIVE or None. These answers are spelt in the same ways as an HPV result."""
        return next(filter(None, (measures.parse(Measure.HPV, e) for e in self.spellings)), None)

    @property
    def is_prefix_set(self) -> bool | None:
        """Whether it gives a stage the prefix y or r. None if its value is not understood."""
        is_confirmed = self.yes_or_no == POSITIVE and self.meaning != DESCRIPTOR
        if is_confirmed or any(map(_Y_OR_R.fullmatch, self.spellings)):
            return True
        is_unset = self.yes_or_no == NEGATIVE or any(map(_NO_DESCRIPTOR.fullmatch, self.spellings))
        return False if is_unset or self.element.dataAbsentReason else None


def read_observations(staging: Staging) -> tuple[list[Measurement], list[RecordedAnswer]]:
    """Returns results and answers. Stages, and signs of treatment or spread, go to `staging`."""
    diagnoses, vocabulary = staging.diagnoses, staging.resources.vocabulary
    results: list[Measurement] = []
    answers: list[RecordedAnswer] = []
    found = observations_in(staging.resources, diagnoses)
    observations = [each for each in found if each.resource.status not in NO_RESULT]
    groups = [(each, targets(each.resource.hasMember)) for each in found if each.resource.hasMember]
    prefixed = [each for each in observations if _has_y_or_r(each.resource, vocabulary)]
    for entry in observations:
        observation = entry.resource
        # An observation's family is itself, followed by the groups that list it as a member.
        family = [entry, *(group for group, members in groups if entry.references & members)]
        links = {link for member in family for link in _conditions_of(member, diagnoses)}
        origin = ChartEntry(
            available_at=latest_moment(observation.issued),
            happened_at=began(observation, "effective"),
            source=entry.name,
            firmness=FIRMNESS.get(observation.status, 0),
        )
        is_ours = diagnoses.is_of_the_tumour(links, origin.dated)
        for part in _parts(observation, vocabulary):
            meaning = part.meaning
            if meaning in STAGE_QUESTIONS:
                is_prefixed = any(_is_in_family(each, family) for each in prefixed)
                _add_stage(staging, part, family, is_prefixed, links, origin)
            elif meaning == DISTANT_SPREAD:
                _add_spread(staging, part, origin)
            elif meaning in PREFIXES:
                if part.is_prefix_set is not False and not diagnoses.names_another_cancer(links):
                    staging.statements.append(_prefix_statement(part, is_ours, origin))
            elif meaning in tuple(ChartField) and is_ours:
                field, written = ChartField(str(meaning)), tuple(part.spellings)
                answers.append(RecordedAnswer(answer=field, spellings=written, **vars(origin)))
            elif meaning == Measure.HPV and _may_be_screening(part.element.code, links, vocabulary):
                continue
            elif meaning in OF_THE_PATIENT or (meaning in tuple(Measure) and is_ours):
                results += _result(part, origin)
            elif meaning is None and part.element is observation and _kinds(family, vocabulary):
                # A stage group's member has an unknown code, but its value may be a category.
                read = stages_in("t", [e for e in part.spellings if not e[:1].isdigit()], origin)
                if read or not wording(observation.code):
                    staging.add(ChartSection.OBSERVATIONS, read, links, origin)
    return results, answers


def _parts(observation: Any, vocabulary: Vocabulary) -> list[_Part]:
    return [_Part(each, vocabulary) for each in (observation, *(observation.component or []))]


def _kinds(family: list[FhirEntry], vocabulary: Vocabulary) -> set[StageKind]:
    """The classification of each stage in a family."""
    meanings = (vocabulary.question(each.resource.code) for each in family)
    return {STAGE_QUESTIONS[each][1] for each in meanings if each in STAGE_QUESTIONS}


def _add_stage(
    staging: Staging,
    part: _Part,
    family: list[FhirEntry],
    is_prefixed: bool,
    links: set[str],
    origin: ChartEntry,
) -> None:
    observation, element = family[0].resource, part.element
    section, vocabulary = ChartSection.OBSERVATIONS, staging.resources.vocabulary
    name, kind = STAGE_QUESTIONS[part.meaning]
    kinds = _kinds(family, vocabulary) if kind == StageKind.UNSTATED else {kind}
    is_pathologic = StageKind.PATHOLOGIC in kinds  # if unstated, it is of its group's kind
    methods = (each.resource.method for each in family)
    edition = edition_in(*methods, element.valueCodeableConcept, element.code)
    read = stages_in(name, part.spellings, origin, is_pathologic, edition, is_prefixed)
    has_parts = element is observation and (observation.hasMember or observation.component)
    if not part.has_value and (has_parts or element.dataAbsentReason):
        read = []
    if not all(_is_y_or_r(each, vocabulary) for each in observation.modifierExtension or []):
        read = None
    staging.add(section, read, links, origin)
    if kind == StageKind.OTHER and not staging.diagnoses.names_another_cancer(links):
        fault = "has a stage that is neither clinical nor pathologic, and may be of a recurrence"
        staging.resources.doubt(section, origin.source, fault, Fact.TREATMENT, origin.dated)


def _add_spread(staging: Staging, part: _Part, origin: ChartEntry) -> None:
    """If the observation has no value, its own name is the finding."""
    categories = stages_in("m", part.spellings, origin)
    is_m1 = any(each.is_m1 for each in categories or [])
    is_denied = part.yes_or_no == NEGATIVE or part.element.dataAbsentReason
    if is_m1 or (categories is None and not is_denied):
        is_certain = is_m1 or part.yes_or_no == POSITIVE or not part.has_value
        staging.add_spread(ChartSection.OBSERVATIONS, is_certain, origin)


def _prefix_statement(part: _Part, is_ours: bool, origin: ChartEntry) -> Statement:
    return Statement(
        fact=Fact.TREATMENT,
        value=RECURRENCE if part.meaning == R_PREFIX else Therapy.UNSPECIFIED,
        told_by="a stage's prefix",
        is_certain=bool(part.is_prefix_set) and is_ours,
        is_neoadjuvant=True,
        **vars(origin),
    )


def _has_y_or_r(observation: Any, vocabulary: Vocabulary) -> bool:
    """The prefix may be the observation's value, a component or an extension."""
    if any(e.meaning in PREFIXES and e.is_prefix_set for e in _parts(observation, vocabulary)):
        return True
    extended = filter(None, (observation, observation.code, observation.valueCodeableConcept))
    extensions = [e for each in extended for e in each.extension or []]
    extensions += observation.modifierExtension or []
    return any(_is_y_or_r(e, vocabulary) and e.valueBoolean is not False for e in extensions)


def _is_y_or_r(extension: Any, vocabulary: Vocabulary) -> bool:
    plain = (extension.valueCode, extension.valueString, getattr(extension.valueCoding, "code", ""))
    values = [*vocabulary.spellings(extension.valueCodeableConcept), *filter(None, plain)]
    is_named = _Y_OR_R_URL.search(str(extension.url))
    return bool(is_named) or any(each in ("y", "r", "yc", "yp", "rc", "rp") for each in values)


def _is_in_family(other: FhirEntry, family: list[FhirEntry]) -> bool:
    """Whether it is one of the family, or is a member of one of the family's groups."""
    return any(other is e or other.references & targets(e.resource.hasMember) for e in family)


def _conditions_of(entry: FhirEntry, diagnoses: Diagnoses) -> set[str]:
    """The conditions that an observation points to, and those that point to it."""
    extensions = entry.resource.extension or []
    related = [e.valueReference for e in extensions if "related-condition" in str(e.url)]
    return targets([*(entry.resource.focus or []), *related]) | diagnoses.citing(entry.references)


def _may_be_screening(code: Any, links: set[str], vocabulary: Vocabulary) -> bool:
    """Most HPV tests are cervical screening, and say nothing about this tumour."""
    return not (links or vocabulary.local_meaning(code) or _OF_A_TUMOUR.search(wording(code)))


def _result(part: _Part, origin: ChartEntry) -> Iterator[Measurement]:
    measure, spellings = Measure(str(part.meaning)), list(part.spellings)
    quantity = part.element.valueQuantity
    if quantity and quantity.value is not None and not quantity.comparator:
        unit = quantity.code or quantity.unit
        if scale := MILLIMETRES_IN.get(unit) if measure == Measure.DEPTH_MM else 1:
            spellings.append(f"{quantity.value * scale:f}")
    for spelling in spellings:
        if (value := measures.parse(measure, spelling)) is not None:
            is_p16 = "p16" in wording(part.element.code).lower()
            yield Measurement(measure=measure, value=value, is_p16=is_p16, **vars(origin))
            return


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
