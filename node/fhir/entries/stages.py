"""Coded stages: those of observations, and those on a condition itself."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from handlers.clinical import tnm
from handlers.clinical.chart import (
    METASTASIS,
    ChartSection,
    DocumentedStage,
    Fact,
    StagePart,
    Statement,
)
from handlers.clinical.text.tnm import categories_in
from node.config.fhir import STAGE_MEANINGS
from node.fhir.entries.cancers import Diagnoses, names_a_cancer_of_the_neck
from node.fhir.entries.chart_resources import AN_ENTRY_OF, ChartResources
from node.fhir.resources import codes, has_code, wording
from node.fhir.terminology.tumour_sites import icd_10_codes
from node.fhir.terminology.vocabulary import Vocabulary

EDITIONS = {
    **{"444256004": 6, "443830009": 7, "897275008": 8, "C146985": 8},
    **{"1269566009": 9, "C186613": 9},
}

_EDITION = re.compile(
    r"(?:AJCC|UICC|TNM|\bversion|\bedition|\bed\b|\bv)[\W_]*(?:v(?:ersion)?[\W_]*)?([5-9])(?![\d])"
    r"|\b([5-9])(?:th\b|e\b|\.? ?(?:ed|Auflage))|\b(six|seven|eigh|nin)th\b",
    re.IGNORECASE,
)
_ORDINALS = {"six": 6, "seven": 7, "eigh": 8, "nin": 9}
_NO_ANSWER = re.compile(
    r"(stage )?(unknown|unk|n/?a|pending|unstaged|[cp]?X|88|99|cannot be \w+"
    r"|not (yet )?(applicable|assessed|assigned|available|known|recorded|staged|stated|done))"
    r"( ?\(.*\))?",
    re.IGNORECASE,
)
_GROUP = re.compile(
    r"\b(?:stage|group):? ?[yr]?[cp]?((?:IV|I{1,3}|[0-4]) ?[ABC]?)\b", re.IGNORECASE
)
_AFTER_TREATMENT = re.compile(
    r"(?-i:\(?\b[yr]\)? ?[yr]?[cp]?) ?(?:stage|[TNM] ?[0-4Xi]|I|[0-4])"
    r"|post-?(?:therap|treat|neoadj)|after (?:therap|treat|neoadj)|recurren|retreat",
    re.IGNORECASE,
)


@dataclass
class Staging:
    """Collects the stages of the head-and-neck cancer, and what the others still tell."""

    chart: ChartResources
    diagnoses: Diagnoses
    stages: list[DocumentedStage] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    has_set_aside: bool = False

    def add(
        self,
        section: ChartSection,
        read: list[DocumentedStage] | None,
        links: set[str],
        **about: Any,
    ) -> None:
        """`read` is None for a stage that was not understood."""
        source, when = about["source"], about["happened_at"] or about["available_at"]
        if self.diagnoses.is_of_the_tumour(links, when):
            if read is None:
                self.chart.note_damage(section, source, "has a stage that was not understood")
            self.stages += read or []
            return
        self.has_set_aside |= bool(read)
        is_anothers = self.diagnoses.names_another_cancer(links) or self.diagnoses.is_before(when)
        if read is None and not is_anothers:
            self.chart.doubt(section, source, "has a stage that was not understood")
        for stage in read or []:
            if stage.value.startswith(("M1", "IV")):
                is_certain = stage.value.startswith(("M1", "IVC"))
                self.statements.append(
                    Statement(
                        fact=Fact.SPREAD,
                        value=METASTASIS,
                        told_by=AN_ENTRY_OF[section],
                        is_certain=is_certain,
                        **about,
                    )
                )
            if not is_anothers and (stage.after_treatment or stage.pathologic):
                fault = "has a stage from after treatment, which may be another cancer's"
                self.chart.doubt(section, source, fault, Fact.TREATMENT, when)

    def add_those_on_conditions(self, vocabulary: Vocabulary) -> None:
        """`Condition.stage` has no date, and may have been added long after the condition."""
        for entry in self.diagnoses.all:
            condition, links = entry.resource, set(entry.references)
            is_cancer = self.diagnoses.names_another_cancer(links)
            is_cancer |= self.diagnoses.is_of_the_tumour(links, None)
            is_cancer |= names_a_cancer_of_the_neck(wording(condition.code))
            is_cancer |= any(code.startswith("C") for code in icd_10_codes(condition.code))
            for stage in (each for each in condition.stage or [] if each.summary and is_cancer):
                part, pathologic = STAGE_MEANINGS.get(
                    vocabulary.question(stage.type) or "", ("stage", False)
                )
                about = {"source": entry.name, "available_at": None, "happened_at": None}
                read = stages_in(
                    part,
                    vocabulary.spellings(stage.summary),
                    pathologic or "patholog" in wording(stage.type, stage.summary).lower(),
                    edition_in(stage.type, stage.summary),
                    bool(_AFTER_TREATMENT.search(wording(stage.type))),
                    about,
                )
                self.add(ChartSection.CONDITIONS, read, links, **about)


def stages_in(
    part: str,
    spellings: Sequence[str],
    pathologic: bool,
    edition: int | None,
    after_treatment: bool,
    about: dict[str, Any],
) -> list[DocumentedStage] | None:
    """Empty for an answer such as "not applicable", and None for one that is not understood."""
    readings = [list(_values(cast(StagePart, part), each)) for each in spellings]
    first = next(filter(None, readings), None)
    if first is None:
        return [] if any(_NO_ANSWER.fullmatch(each.strip()) for each in spellings) else None
    # Where a code and its words disagree, an M1 in either one stands.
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
            **about,
        )
        for name, value, prefix in dict.fromkeys((*first, *spread))
    ]


def edition_in(*concepts: Any) -> int | None:
    for concept in concepts:
        if coded := next((n for code, n in EDITIONS.items() if has_code(concept, [code])), None):
            return coded
        named = " ".join([wording(concept), *(c for _, c in codes(concept) if not c.isdigit())])
        if written := _EDITION.search(named):
            return _ORDINALS[written[3].lower()] if written[3] else int(written[1] or written[2])
        is_uicc = (
            each for each in (concept and concept.coding) or [] if "uicc" in str(each.system)
        )
        if number := next((c.code for c in is_uicc if c.code in ("6", "7", "8", "9")), None):
            return int(number)
    return None


def _values(part: StagePart, spelling: str) -> Iterator[tuple[StagePart, str, str]]:
    """Each part, value and prefix. Beside a value with a gloss, "M1 (lung)", only an M1 counts."""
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
