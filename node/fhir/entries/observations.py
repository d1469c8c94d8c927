"""The head-and-neck cancer's stage and pathology, and the patient's fitness and smoking."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from handlers.clinical import measures
from handlers.clinical.chart import (
    METASTASIS,
    RECURRENCE,
    ChartSection,
    Fact,
    Measurement,
    RecordedAnswer,
    Statement,
    Therapy,
)
from handlers.clinical.measures import NEGATIVE, OF_THE_PATIENT, POSITIVE, ChartField, Measure
from node.fhir.entries.cancers import Diagnoses
from node.fhir.entries.chart_resources import AN_ENTRY_OF, ChartResources
from node.fhir.entries.observation_search import observations_in
from node.fhir.entries.stages import Staging, edition_in, stages_in
from node.fhir.resources import NO_RESULT, FhirEntry, began, latest_moment, targets, wording
from node.fhir.terminology.vocabulary import (
    DESCRIPTOR,
    DISTANT_SPREAD,
    R_PREFIX,
    STAGE_QUESTIONS,
    Y_PREFIX,
    Vocabulary,
)

FIRMNESS = {"preliminary": -1, "amended": 1, "corrected": 1}
MILLIMETRES_IN = {"mm": 1, "cm": 10}

_OF_A_TUMOUR = re.compile(r"p16|status|tumou?r|tissue|in situ|\bISH\b|^HPV$", re.IGNORECASE)
_Y_OR_R = re.compile(r"[yr][cp]?|.*(multimodal|post-? ?(therap|treat)|recurren).*", re.IGNORECASE)
_Y_OR_R_URL = re.compile(r"(?<![A-Za-z])[yr][-_]?(pr[ae]+fix|symbol)|[YR](Prefix|Symbol)")
_NO_DESCRIPTOR = re.compile(r"none|0|m|.*multiple.*|not applicable|unknown", re.IGNORECASE)


@dataclass
class Observed:
    results: list[Measurement] = field(default_factory=list)
    answers: list[RecordedAnswer] = field(default_factory=list)


def observed_in(chart: ChartResources, staging: Staging, vocabulary: Vocabulary) -> Observed:
    """Stages, and what they tell of treatment and spread, are added to `staging`."""
    diagnoses, observed = staging.diagnoses, Observed()
    found = observations_in(chart, diagnoses, vocabulary)
    observations = [each for each in found if each.resource.status not in NO_RESULT]
    groups = [(each, targets(each.resource.hasMember)) for each in found if each.resource.hasMember]
    prefixed = [each for each in observations if _has_y_or_r(each.resource, vocabulary)]
    for entry in observations:
        observation = entry.resource
        family = [entry, *(group for group, members in groups if entry.references & members)]
        links = {link for member in family for link in _conditions_of(member, diagnoses)}
        dates: dict[str, Any] = {
            "available_at": latest_moment(observation.issued),
            "happened_at": began(observation, "effective"),
            "source": entry.name,
        }
        about: dict[str, Any] = dates | {"firmness": FIRMNESS.get(observation.status, 0)}
        is_ours = diagnoses.is_of_the_tumour(links, dates["happened_at"] or dates["available_at"])
        for part in (observation, *(observation.component or [])):
            meaning = vocabulary.question(part.code)
            if meaning in STAGE_QUESTIONS:
                is_prefixed = any(_are_related(each, family) for each in prefixed)
                _add_stage(staging, part, family, is_prefixed, links, vocabulary, about)
            elif meaning == DISTANT_SPREAD:
                _add_spread(staging, part, vocabulary, dates)
            elif meaning in (Y_PREFIX, R_PREFIX, DESCRIPTOR):
                if not diagnoses.names_another_cancer(links):
                    _add_prefix(staging, part, is_ours, vocabulary, dates)
            elif meaning in tuple(ChartField) and is_ours:
                written = tuple(_spellings(part, vocabulary))
                answer = ChartField(str(meaning))
                observed.answers.append(RecordedAnswer(answer=answer, spellings=written, **about))
            elif meaning == Measure.HPV and _may_be_screening(part, links, vocabulary):
                continue
            elif meaning in OF_THE_PATIENT or (meaning in tuple(Measure) and is_ours):
                observed.results += _result(Measure(str(meaning)), part, vocabulary, about)
            elif meaning is None and part is observation and _is_in_a_stage(family, vocabulary):
                _add_unknown_member(staging, entry, links, vocabulary, about)
    return observed


def _add_stage(
    staging: Staging,
    part: Any,
    family: list[FhirEntry],
    is_prefixed: bool,
    links: set[str],
    vocabulary: Vocabulary,
    about: dict[str, Any],
) -> None:
    observation, meaning = family[0].resource, str(vocabulary.question(part.code))
    name, pathologic = STAGE_QUESTIONS[meaning]
    if meaning.startswith("any"):  # it is of the kind of the group that it stands in
        kinds = (vocabulary.question(each.resource.code) or "" for each in family)
        pathologic = any(kind.startswith("pathologic") for kind in kinds)
    methods = (each.resource.method for each in family)
    edition = edition_in(*methods, part.valueCodeableConcept, part.code)
    read = stages_in(name, _spellings(part, vocabulary), pathologic, edition, is_prefixed, about)
    has_parts = part is observation and (observation.hasMember or observation.component)
    if not _has_a_value(part) and (has_parts or part.dataAbsentReason):
        read = []
    if not all(_is_y_or_r(each, vocabulary) for each in observation.modifierExtension or []):
        read = None
    staging.add(ChartSection.OBSERVATIONS, read, links, **about)
    if meaning.startswith("other") and not staging.diagnoses.names_another_cancer(links):
        fault = "has a stage that is neither clinical nor pathologic, as that of a recurrence is"
        when = about["happened_at"] or about["available_at"]
        staging.chart.doubt(ChartSection.OBSERVATIONS, about["source"], fault, Fact.TREATMENT, when)


def _add_unknown_member(
    staging: Staging,
    entry: FhirEntry,
    links: set[str],
    vocabulary: Vocabulary,
    about: dict[str, Any],
) -> None:
    """A stage group's member under a code that is not known: it may be a category by its value."""
    observation = entry.resource
    spellings = [each for each in _spellings(observation, vocabulary) if not each[:1].isdigit()]
    read = stages_in("t", spellings, False, None, False, about)
    if read or not wording(observation.code):
        staging.add(ChartSection.OBSERVATIONS, read, links, **about)


def _add_spread(staging: Staging, part: Any, vocabulary: Vocabulary, dates: dict[str, Any]) -> None:
    """With no value, the observation's own name is the finding."""
    spellings = _spellings(part, vocabulary)
    categories = stages_in("m", spellings, False, None, False, dates)
    found = _positive_or_negative(spellings)
    is_m1 = any(each.value.startswith("M1") for each in categories or [])
    if is_m1 or (categories is None and found != NEGATIVE and not part.dataAbsentReason):
        is_certain = is_m1 or found == POSITIVE or not _has_a_value(part)
        told_by = AN_ENTRY_OF[ChartSection.OBSERVATIONS]
        staging.statements.append(
            Statement(
                fact=Fact.SPREAD, value=METASTASIS, told_by=told_by, is_certain=is_certain, **dates
            )
        )


def _add_prefix(
    staging: Staging, part: Any, is_ours: bool, vocabulary: Vocabulary, dates: dict[str, Any]
) -> None:
    if (is_set := _is_prefix_set(part, vocabulary)) is not False:
        staging.statements.append(
            Statement(
                fact=Fact.TREATMENT,
                value=RECURRENCE
                if vocabulary.question(part.code) == R_PREFIX
                else Therapy.UNSPECIFIED,
                told_by="a stage's prefix",
                is_certain=bool(is_set) and is_ours,
                is_neoadjuvant=True,
                **dates,
            )
        )


def _positive_or_negative(spellings: list[str]) -> str | float | None:
    """A yes or a no is spelt in the same ways as an HPV result."""
    return next(filter(None, (measures.parse(Measure.HPV, each) for each in spellings)), None)


def _is_prefix_set(part: Any, vocabulary: Vocabulary) -> bool | None:
    """None where its value is not understood."""
    spellings = _spellings(part, vocabulary)
    found = _positive_or_negative(spellings)
    is_descriptor = vocabulary.question(part.code) == DESCRIPTOR
    if any(map(_Y_OR_R.fullmatch, spellings)) or (found == POSITIVE and not is_descriptor):
        return True
    is_unset = found == NEGATIVE or any(map(_NO_DESCRIPTOR.fullmatch, spellings))
    return False if is_unset or part.dataAbsentReason else None


def _has_y_or_r(observation: Any, vocabulary: Vocabulary) -> bool:
    """As its own value, as a component, or in an extension."""
    value = observation.valueCodeableConcept
    extended = (observation, observation.code, *([value] if value else []))
    extensions = [e for each in extended for e in each.extension or []]
    return any(
        vocabulary.question(part.code) in (Y_PREFIX, R_PREFIX, DESCRIPTOR)
        and _is_prefix_set(part, vocabulary)
        for part in (observation, *(observation.component or []))
    ) or any(
        _is_y_or_r(each, vocabulary) and each.valueBoolean is not False
        for each in (*extensions, *(observation.modifierExtension or []))
    )


def _is_y_or_r(extension: Any, vocabulary: Vocabulary) -> bool:
    plain = (extension.valueCode, extension.valueString, getattr(extension.valueCoding, "code", ""))
    values = [*vocabulary.spellings(extension.valueCodeableConcept), *filter(None, plain)]
    is_named = _Y_OR_R_URL.search(str(extension.url))
    return bool(is_named) or any(each in ("y", "r", "yc", "yp", "rc", "rp") for each in values)


def _are_related(other: FhirEntry, family: list[FhirEntry]) -> bool:
    """It is one of them, or a member of one."""
    return any(
        other is each or other.references & targets(each.resource.hasMember) for each in family
    )


def _is_in_a_stage(family: list[FhirEntry], vocabulary: Vocabulary) -> bool:
    return any(vocabulary.question(group.resource.code) in STAGE_QUESTIONS for group in family[1:])


def _conditions_of(entry: FhirEntry, diagnoses: Diagnoses) -> set[str]:
    """Whichever way the link points."""
    extensions = entry.resource.extension or []
    related = [e.valueReference for e in extensions if "related-condition" in str(e.url)]
    return targets([*(entry.resource.focus or []), *related]) | diagnoses.citing(entry.references)


def _may_be_screening(part: Any, links: set[str], vocabulary: Vocabulary) -> bool:
    """Most HPV tests are of the cervix."""
    is_mapped = vocabulary.local_meaning(part.code)
    return not (links or is_mapped or _OF_A_TUMOUR.search(wording(part.code)))


def _result(
    measure: Measure, part: Any, vocabulary: Vocabulary, about: dict[str, Any]
) -> Iterator[Measurement]:
    spellings, quantity = _spellings(part, vocabulary), part.valueQuantity
    if quantity and quantity.value is not None and not quantity.comparator:
        scale = (
            MILLIMETRES_IN.get(quantity.code or quantity.unit) if measure == Measure.DEPTH_MM else 1
        )
        spellings += [f"{quantity.value * scale:f}"] if scale else []
    for spelling in spellings:
        if (value := measures.parse(measure, spelling)) is not None:
            is_p16 = "p16" in wording(part.code).lower()
            yield Measurement(measure=measure, value=value, is_p16=is_p16, **about)
            return


def _has_a_value(part: Any) -> bool:
    plain = (part.valueString, part.valueInteger, part.valueBoolean)
    return any(each is not None for each in (part.valueCodeableConcept, part.valueQuantity, *plain))


def _spellings(part: Any, vocabulary: Vocabulary) -> list[str]:
    plain = (part.valueString, part.valueInteger, part.valueBoolean)
    coded = vocabulary.spellings(part.valueCodeableConcept)
    return [*coded, *(str(each) for each in plain if each is not None)]
