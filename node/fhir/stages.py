"""The documented stage of the head-and-neck cancer, from mCODE observations."""

import re
from collections.abc import Iterator
from typing import Any

from handlers.contract import tnm
from handlers.contract.record import DocumentedStage, StagePart
from node.fhir.cancers import Diagnosis
from node.fhir.resources import LOINC, SNOMED, codes, has_code, latest_moment, target, words

FIELDS = {
    *("status", "code", "subject", "focus", "hasMember", "issued", "method"),
    *("valueCodeableConcept", "valueString"),
}

# Clinical and pathologic, in LOINC and then in SNOMED CT.
_CODES: dict[StagePart, tuple[str, str, str, str]] = {
    "stage": ("21908-9", "21902-2", "399537006", "399588009"),
    "t": ("21905-5", "21899-0", "399504009", "384625004"),
    "n": ("21906-3", "21900-6", "399534004", "371494008"),
    "m": ("21907-1", "21901-4", "399387003", "371497001"),
}
STAGE_CODES = {
    (LOINC if place < 2 else SNOMED, code): (part, place % 2 == 1)
    for part, four in _CODES.items()
    for place, code in enumerate(four)
}
EDITIONS = {"443830009": 7, "897275008": 8, "C146985": 8}
SNOMED_VALUES = {"1228938002": "cT3", "1229859000": "pT3"}
VOID = ("entered-in-error", "cancelled", "registered")

_SNOMED_WORDING = re.compile(r"^American Joint Committee on Cancer | \(qualifier value\)$")


def stages_in(
    observations: list[tuple[Any, frozenset[str]]], diagnoses: list[Diagnosis]
) -> Iterator[DocumentedStage]:
    only_one_cancer = not any(each.is_cancer and not each.head_and_neck for each in diagnoses)
    ours = {name for each in diagnoses if each.head_and_neck for name in each.references}
    for observation, references in observations:
        meanings = [STAGE_CODES[code] for code in codes(observation.code) if code in STAGE_CODES]
        if not meanings or observation.status in VOID:
            continue
        about = _conditions_of(observation, references, observations, diagnoses)
        if not (about & ours if about else only_one_cancer):
            continue
        part, pathologic = meanings[0]
        for spelling in _spellings(observation):
            if value := tnm.parse(part, spelling):
                yield DocumentedStage(
                    part=part,
                    value=value,
                    pathologic=pathologic,
                    ajcc_edition=_edition(observation.method),
                    after_treatment=spelling.startswith(("y", "r")),
                    available_at=latest_moment(observation.issued),
                )
                break


def _conditions_of(
    observation: Any,
    references: frozenset[str],
    observations: list[tuple[Any, frozenset[str]]],
    diagnoses: list[Diagnosis],
) -> set[str]:
    """By its own link or its group's, whichever way the link points."""
    family = [(observation, references)] + [
        (group, names)
        for group, names in observations
        if references & set(map(target, group.hasMember or []))
    ]
    about: set[str] = set()
    for member, names in family:
        about.update(map(target, member.focus or []))
        about.update(n for each in diagnoses if names & each.assessments for n in each.references)
    return about


def _spellings(observation: Any) -> list[str]:
    concept = observation.valueCodeableConcept
    return [
        *(SNOMED_VALUES.get(code, code) for _, code in sorted(codes(concept))),
        *(_SNOMED_WORDING.sub("", each) for each in words(concept)),
        observation.valueString or "",
    ]


def _edition(method: Any) -> int | None:
    return next((edition for code, edition in EDITIONS.items() if has_code(method, [code])), None)
