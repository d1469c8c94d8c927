"""The head-and-neck cancer's stage and pathology, and the patient's fitness and smoking."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

from handlers.contract import measures, tnm
from handlers.contract.measures import OF_THE_PATIENT, Answer, Measure
from handlers.contract.record import (
    DocumentedStage,
    Reading,
    RecordedAnswer,
    Result,
    Section,
    StagePart,
)
from node.fhir.cancers import Diagnoses
from node.fhir.chart import Chart
from node.fhir.resources import (
    NO_RESULT,
    Entry,
    began,
    has_code,
    latest_moment,
    targets,
    validated,
    wording,
)
from node.fhir.settings import STAGE_MEANINGS
from node.fhir.source import OutageError, UnavailableError, escaped
from node.fhir.vocabulary import NAMED, NAMES_SOUGHT, Vocabulary

FIELDS = {
    *("status", "code", "subject", "focus", "extension", "hasMember", "method", "component"),
    *("issued", "effectiveDateTime", "effectivePeriod", "bodySite"),
    *("valueCodeableConcept", "valueString", "valueInteger", "valueBoolean", "valueQuantity"),
}
EDITIONS = {"444256004": 6, "443830009": 7, "897275008": 8, "C146985": 8}
FIRMNESS = {"preliminary": -1, "amended": 1, "corrected": 1}
MILLIMETRES_IN = {"mm": 1, "cm": 10}

_EDITION = re.compile(r"\b([5-9])th\b|(?:AJCC|version|edition)\W*([5-9])\b", re.IGNORECASE)
_NO_ANSWER = re.compile(r"\b(not|unknown|unk|n/?a|pending|cannot)\b|^[cp]?X$", re.IGNORECASE)
_OF_A_TUMOUR = re.compile(r"p16|status|tumou?r|tissue|in situ|\bISH\b|^HPV$", re.IGNORECASE)


def _fetch(chart: Chart, diagnoses: Diagnoses, vocabulary: Vocabulary) -> list[Entry]:
    """By code, since some servers refuse a search for all of them; then those known by name."""
    sought = ",".join("|".join(map(escaped, code)) for code in vocabulary.questions)
    found = chart.available(Section.OBSERVATIONS, "Observation", FIELDS, {"code": sought})
    named = _known_by_name(chart, vocabulary) if diagnoses.cancers else []
    return found + [each for each in named if each not in found]


def _known_by_name(chart: Chart, vocabulary: Vocabulary) -> list[Entry]:
    """Not every server searches by name, and some find nothing rather than say so."""
    for filters in ({"code:text": NAMES_SOUGHT}, {"category": "laboratory"}):
        try:
            found, _ = chart.theirs("Observation", filters)
        except UnavailableError as error:
            chart.is_in_outage |= isinstance(error, OutageError) and "category" in filters
            continue
        entries = filter(None, (validated(each, FIELDS) for each in found))
        if named := [each for each in entries if _has_a_named_part(each.resource, vocabulary)]:
            chart.note(Section.OBSERVATIONS, Reading.READ)
            return named
    return []


def _has_a_named_part(observation: Any, vocabulary: Vocabulary) -> bool:
    parts = (observation, *(observation.component or []))
    return any(vocabulary.question(part.code) in NAMED for part in parts)


@dataclass
class Observed:
    stages: list[DocumentedStage] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    answers: list[RecordedAnswer] = field(default_factory=list)
    other_stages: list[DocumentedStage] = field(default_factory=list)
    """Those that are, or may be, another cancer's."""


def observed_in(chart: Chart, diagnoses: Diagnoses, vocabulary: Vocabulary) -> Observed:
    observations, observed = _fetch(chart, diagnoses, vocabulary), Observed()
    groups = [each for each in observations if each.resource.hasMember]
    for entry in observations:
        observation = entry.resource
        if observation.status in NO_RESULT:
            continue
        family = [entry, *(g for g in groups if entry.references & targets(g.resource.hasMember))]
        links = {link for member in family for link in _conditions_of(member, diagnoses)}
        is_ours = diagnoses.is_of_the_tumour(links)
        about: dict[str, Any] = {
            "available_at": latest_moment(observation.issued),
            "happened_at": began(observation, "effective"),
            "source": entry.name,
            "firmness": FIRMNESS.get(observation.status, 0),
        }
        for part in (observation, *(observation.component or [])):
            meaning = vocabulary.question(part.code)
            if meaning in STAGE_MEANINGS:
                edition = next(
                    filter(None, (_edition(each.resource.method) for each in family)), None
                )
                stages = observed.stages if is_ours else observed.other_stages
                spellings = _spellings(part, vocabulary)
                stages += (read := list(_stage(meaning, spellings, edition, about)))
                if (
                    is_ours
                    and spellings
                    and not read
                    and not any(map(_NO_ANSWER.search, spellings))
                ):
                    chart.note_damage(Section.OBSERVATIONS)
            elif meaning in tuple(Answer) and is_ours:
                written = tuple(_spellings(part, vocabulary))
                answer = Answer(str(meaning))
                observed.answers.append(RecordedAnswer(answer=answer, spellings=written, **about))
            elif meaning == Measure.HPV and _may_be_screening(part, links, vocabulary):
                continue
            elif meaning in OF_THE_PATIENT or (meaning in tuple(Measure) and is_ours):
                observed.results += _result(Measure(str(meaning)), part, vocabulary, about)
    return observed


def _conditions_of(entry: Entry, diagnoses: Diagnoses) -> set[str]:
    """Whichever way the link points."""
    extensions = entry.resource.extension or []
    related = [e.valueReference for e in extensions if "related-condition" in str(e.url)]
    return targets([*(entry.resource.focus or []), *related]) | diagnoses.citing(entry.references)


def _may_be_screening(part: Any, links: set[str], vocabulary: Vocabulary) -> bool:
    """Most HPV tests are of the cervix."""
    is_mapped = vocabulary.local_meaning(part.code)
    return not (links or is_mapped or _OF_A_TUMOUR.search(wording(part.code)))


def _stage(
    meaning: str, spellings: list[str], edition: int | None, about: dict[str, Any]
) -> Iterator[DocumentedStage]:
    name, pathologic = STAGE_MEANINGS[meaning]
    part = cast(StagePart, name)
    bare = [re.split(r" ?\(|[:,]| - ", each)[0] for each in spellings]  # as in "M1 (lung)"
    readings = (tnm.parse(part, prefix + each) for prefix in ("", part) for each in bare)
    if value := next(filter(None, readings), None):
        yield DocumentedStage(
            part=part,
            value=value,
            pathologic=pathologic,
            ajcc_edition=edition,
            after_treatment=any(re.match(r"[yr][cp]?[TNM]", each) for each in spellings),
            **about,
        )


def _result(
    measure: Measure, part: Any, vocabulary: Vocabulary, about: dict[str, Any]
) -> Iterator[Result]:
    spellings, quantity = _spellings(part, vocabulary), part.valueQuantity
    if quantity and quantity.value is not None and not quantity.comparator:
        scale = (
            MILLIMETRES_IN.get(quantity.code or quantity.unit) if measure == Measure.DEPTH_MM else 1
        )
        spellings += [f"{quantity.value * scale:f}"] if scale else []
    for spelling in spellings:
        if (value := measures.parse(measure, spelling)) is not None:
            is_p16 = "p16" in wording(part.code).lower()
            yield Result(measure=measure, value=value, is_p16=is_p16, **about)
            return


def _spellings(part: Any, vocabulary: Vocabulary) -> list[str]:
    plain = (part.valueString, part.valueInteger, part.valueBoolean)
    coded = vocabulary.spellings(part.valueCodeableConcept)
    return [*coded, *(str(each) for each in plain if each is not None)]


def _edition(method: Any) -> int | None:
    coded = (edition for code, edition in EDITIONS.items() if has_code(method, [code]))
    written = _EDITION.search(wording(method))
    return next(coded, int(written[1] or written[2]) if written else None)
