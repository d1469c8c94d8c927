"""Reads coded stages, from observations and from `Condition.stage`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from handlers.clinical import tnm
from handlers.clinical.chart import (
    METASTASIS,
    ChartEntry,
    ChartSection,
    DocumentedStage,
    Fact,
    StagePart,
    Statement,
)
from handlers.clinical.terms import pattern
from handlers.clinical.text.tnm import categories_in
from node.config.fhir import STAGE_MEANINGS
from node.fhir.entries.cancers import Diagnoses, names_a_cancer_of_the_neck
from node.fhir.entries.chart_resources import AN_ENTRY_OF, ChartResources
from node.fhir.resources import codes, codings, has_code, wording
from node.fhir.terminology.tumour_sites import icd_10_codes

EDITIONS = {
    **{"444256004": 6, "443830009": 7, "897275008": 8, "C146985": 8},
    **{"1269566009": 9, "C186613": 9},
}

_EDITION = pattern(
    r"(?:AJCC|UICC|TNM|\bversion|\bedition|\bed\b|\bv)[\W_]*(?:v(?:ersion)?[\W_]*)?([5-9])(?![\d])"
    r"|\b([5-9])(?:th\b|e\b|\.? ?(?:ed|Auflage))|\b(six|seven|eigh|nin)th\b"
)
_ORDINALS = {"six": 6, "seven": 7, "eigh": 8, "nin": 9}
_NO_ANSWER = pattern(
    r"(stage )?(unknown|unk|n/?a|pending|unstaged|[cp]?X|88|99|cannot be \w+"
    r"|not (yet )?(applicable|assessed|assigned|available|known|recorded|staged|stated|done))"
    r"( ?\(.*\))?"
)
_GROUP = pattern(r"\b(?:stage|group):? ?[yr]?[cp]?((?:IV|I{1,3}|[0-4]) ?[ABC]?)\b")
_AFTER_TREATMENT = pattern(
    r"(?-i:\(?\b[yr]\)? ?[yr]?[cp]?) ?(?:stage|[TNM] ?[0-4Xi]|I|[0-4])"
    r"|post-?(?:therap|treat|neoadj)|after (?:therap|treat|neoadj)|recurren|retreat"
)


@dataclass
class Staging:
    """Collects our cancer's stages, and the signs of treatment or spread in any cancer's stages."""

    resources: ChartResources
    diagnoses: Diagnoses
    stages: list[DocumentedStage] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    has_set_aside: bool = False

    def add(
        self,
        section: ChartSection,
        read: list[DocumentedStage] | None,
        links: set[str],
        origin: ChartEntry,
    ) -> None:
        """`read` is None if the stage was not understood. `links` are the conditions it names."""
        source, when = origin.source, origin.dated
        if self.diagnoses.is_of_the_tumour(links, when):
            if read is None:
                self.resources.note_damage(section, source, "has a stage that was not understood")
            self.stages += read or []
            return
        self.has_set_aside |= bool(read)
        is_anothers = self.diagnoses.names_another_cancer(links) or self.diagnoses.is_before(when)
        if read is None and not is_anothers:
            self.resources.doubt(section, source, "has a stage that was not understood")
        for stage in read or []:
            if stage.value.startswith(("M1", "IV")):
                self.add_spread(section, stage.value.startswith(("M1", "IVC")), origin)
            if not is_anothers and (stage.after_treatment or stage.pathologic):
                fault = "has a stage from after treatment, which may be another cancer's"
                self.resources.doubt(section, source, fault, Fact.TREATMENT, when)

    def add_spread(self, section: ChartSection, is_certain: bool, origin: ChartEntry) -> None:
        told_by = AN_ENTRY_OF[section]
        spread = Statement(fact=Fact.SPREAD, value=METASTASIS, told_by=told_by, **vars(origin))
        self.statements.append(replace(spread, is_certain=is_certain))

    def add_stages_on_conditions(self) -> None:
        """`Condition.stage` has no date, and may have been added long after the condition."""
        vocabulary = self.resources.vocabulary
        for entry in self.diagnoses.all:
            condition, links = entry.resource, set(entry.references)
            is_cancer = self.diagnoses.names_another_cancer(links)
            is_cancer |= self.diagnoses.is_of_the_tumour(links, None)
            is_cancer |= names_a_cancer_of_the_neck(wording(condition.code))
            is_cancer |= any(code.startswith("C") for code in icd_10_codes(condition.code))
            origin = ChartEntry(source=entry.name, available_at=None)
            for stage in (each for each in condition.stage or [] if each.summary and is_cancer):
                meaning = vocabulary.question(stage.type) or ""
                part, pathologic = STAGE_MEANINGS.get(meaning, ("stage", False))
                read = stages_in(
                    cast(StagePart, part),
                    vocabulary.spellings(stage.summary),
                    origin,
                    pathologic or "patholog" in wording(stage.type, stage.summary).lower(),
                    edition_in(stage.type, stage.summary),
                    bool(_AFTER_TREATMENT.search(wording(stage.type))),
                )
                self.add(ChartSection.CONDITIONS, read, links, origin)


def stages_in(
    part: StagePart,
    spellings: Sequence[str],
    origin: ChartEntry,
    pathologic: bool = False,
    edition: int | None = None,
    after_treatment: bool = False,
) -> list[DocumentedStage] | None:
    """Empty for an answer such as "not applicable", and None for one that is not understood."""
    readings = [list(_values(part, each)) for each in spellings]
    first = next(filter(None, readings), None)
    if first is None:
        return [] if any(_NO_ANSWER.fullmatch(each.strip()) for each in spellings) else None
    # Where a code and its words disagree, an M1 in either of them counts.
    spread = (found for each in readings for found in each if found[1].startswith("M1"))
    after_treatment |= any(map(_AFTER_TREATMENT.search, spellings))
    is_pathologic = pathologic or any("p" in prefix for name, _, prefix in first if name != "m")
    return [
        DocumentedStage(
            part=name,
            value=value,
            pathologic=is_pathologic or (name == "m" and "p" in prefix and value.startswith("M1")),
            ajcc_edition=edition,
            after_treatment=after_treatment,
            **vars(origin),
        )
        for name, value, prefix in dict.fromkeys((*first, *spread))
    ]


def edition_in(*concepts: Any) -> int | None:
    """The AJCC or UICC edition that the first of these concepts names, by code or in words."""
    for concept in concepts:
        if coded := next((n for code, n in EDITIONS.items() if has_code(concept, [code])), None):
            return coded
        named = " ".join([wording(concept), *(c for _, c in codes(concept) if not c.isdigit())])
        if written := _EDITION.search(named):
            return _ORDINALS[written[3].lower()] if written[3] else int(written[1] or written[2])
        for coding in codings(concept):
            if "uicc" in str(coding.system) and coding.code in ("6", "7", "8", "9"):
                return int(coding.code)
    return None


def _values(part: StagePart, spelling: str) -> Iterator[tuple[StagePart, str, str]]:
    """Each (part, value, prefix) in a spelling. From a comment after a value, only M1 is taken."""
    bare = re.split(r"(?<=\w) ?\(|[:,]| - ", spelling)[0]
    categories = categories_in(spelling)
    if value := tnm.parse(part, bare) or tnm.parse(part, part + bare):
        prefix = re.match(r"(?i:stage )?([yr]*[cp]?)", bare.strip())
        yield part, value, prefix[1] if prefix else ""
        yield from (each for each in categories if each[1].startswith("M1") and each[1] != value)
        return
    yield from categories
    if group := _GROUP.search(spelling):
        yield "stage", str(tnm.parse("stage", group[1])), ""
