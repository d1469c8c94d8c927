"""Sorts a patient's conditions into head-and-neck cancers ("ours"), other cancers and the rest."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from enum import Enum, auto
from typing import Any

from handlers.clinical import measures, terms
from handlers.clinical.chart import METASTASIS, Cancer, ChartEntry, Fact, Measurement, Statement
from handlers.clinical.measures import Measure
from handlers.clinical.sites import Site
from handlers.clinical.text.sentences import Mention
from node.fhir.resources import (
    FhirEntry,
    began,
    earliest_moment,
    has_code,
    latest_moment,
    profiles,
    roughly_by,
    targets,
    wording,
    words,
)
from node.fhir.terminology.tumour_sites import cancer_site, icd_10_codes, is_buccal, side, subsite
from node.fhir.terminology.vocabulary import Vocabulary

FIELDS = {
    *("meta", "extension", "subject", "code", "bodySite", "stage", "note"),
    *("clinicalStatus", "verificationStatus", "recordedDate", "abatementDateTime"),
    *("onsetDateTime", "onsetPeriod", "onsetString", "onsetAge"),
}
VOID = ("refuted", "entered-in-error")
NOT_ESTABLISHED = (*VOID, "unconfirmed", "provisional", "differential")
RECURRENT = ("recurrence", "relapse")
OVER = ("inactive", "remission", "resolved")
BEFORE_DIAGNOSIS = timedelta(90)
"""The work-up of a cancer may start this long before its diagnosis is recorded."""
LONG_BEFORE = timedelta(365)
"""An entry this much older than the diagnosis is not about this cancer."""

NOT_THE_PATIENTS = terms.pattern(r"family|screen|\bfear|\brisk\b|suscepti|predispos|carrier")
_SECONDARY = terms.pattern(r"secondary|metasta\w+ .*\b(?:to|in)\b|metastas[ie]s")
_BASAL_CELL = terms.pattern(r"basal cell")
_HISTORY = terms.pattern(r"history of|\bh/o\b|survivor")


class Purpose(Enum):
    """What a procedure or a medication was for, according to its own entry."""

    OURS = auto()
    ANOTHER_CANCER = auto()
    ANOTHER_ORGAN = auto()
    NOT_STATED = auto()


class Diagnoses:
    """A patient's conditions. Tells whether a stage, result or treatment belongs to our cancer."""

    def __init__(
        self, conditions: Sequence[FhirEntry], vocabulary: Vocabulary, born: date | None = None
    ) -> None:
        self._vocabulary, self._born = vocabulary, born
        self.all = [e for e in conditions if not has_code(e.resource.verificationStatus, VOID)]
        read = [(entry, self._cancer_in(entry)) for entry in conditions]
        self._ours = [
            (entry, cancer)
            for entry, cancer in read
            if cancer and not has_code(entry.resource.verificationStatus, NOT_ESTABLISHED)
        ]
        self.cancers = tuple(cancer for _, cancer in self._ours)
        self.mention_the_neck = any(cancer for _, cancer in read)
        """A condition names a head-and-neck cancer, even an unconfirmed or refuted one."""
        self._others = [
            entry
            for entry, cancer in read
            if not cancer
            and not has_code(entry.resource.verificationStatus, VOID)
            and _is_another_cancer(entry.resource.code, profiles(entry.resource))
        ]
        self.has_another_cancer = bool(self._others)
        self.has_one_site = len({cancer.site for cancer in self.cancers} - {Site.OTHER}) < 2
        self.diagnosed_at: datetime | None = None
        """`read_chart` sets this, because the diagnosis may come from the order instead."""

    def is_before(self, moment: datetime | None, margin: timedelta = LONG_BEFORE) -> bool:
        """Whether the moment is known to be more than `margin` before the diagnosis."""
        return bool(moment and self.diagnosed_at and moment < self.diagnosed_at - margin)

    def is_the_only_cancer_at(self, moment: datetime | None) -> bool:
        """True with no other cancer, or if the others had ended and our work-up had begun."""
        others = (each.resource for each in self._others)
        are_over = all(_has_ended(each) or is_told_as_history(each.code) for each in others)
        is_since = moment and self.diagnosed_at and not self.is_before(moment, BEFORE_DIAGNOSIS)
        return not self._others or bool(are_over and is_since)

    def is_of_the_tumour(self, links: set[str], moment: datetime | None) -> bool:
        """Whether a stage or result is ours. With two tumour sites, none can be attributed."""
        if links:
            return self._names_ours(links) and self.has_one_site
        is_ours = self.is_the_only_cancer_at(moment) and not self._may_be_of_the_skin(moment)
        return is_ours and self.has_one_site

    def _may_be_of_the_skin(self, moment: datetime | None) -> bool:
        """A basal cell carcinoma is seldom staged, so it claims only results dated nearer to it."""
        if not (moment and self.diagnosed_at):
            return False
        skin = (each for each in self.all if _BASAL_CELL.search(wording(each.resource.code)))
        found_at = filter(None, (self.origin(each).dated for each in skin))
        return any(abs(moment - day) < abs(moment - self.diagnosed_at) for day in found_at)

    def names_another_cancer(self, links: set[str]) -> bool:
        return any(links & entry.references for entry in self._others)

    def purpose_of(self, resource: Any) -> Purpose:
        references = resource.reasonReference or []
        links = targets(references)
        linked = [each.resource.code for each in self.all if links & each.references]
        concepts = [*(resource.reasonCode or []), *linked]
        names = [*map(wording, concepts), *(each.display or "" for each in references)]
        if (
            self._names_ours(links)
            or any(cancer_site(each, [], self._vocabulary) for each in concepts)
            or any(map(names_a_cancer_of_the_neck, names))
        ):
            return Purpose.OURS
        if self.names_another_cancer(links) or any(map(_is_another_cancer, concepts)):
            return Purpose.ANOTHER_CANCER
        is_elsewhere = any(terms.ELSEWHERE.search(e) and not _SECONDARY.search(e) for e in names)
        return Purpose.ANOTHER_ORGAN if is_elsewhere else Purpose.NOT_STATED

    def citing(self, references: frozenset[str]) -> set[str]:
        """The conditions that cite this observation as the evidence for their stage."""
        return {
            name
            for entry in self.all
            for stage in entry.resource.stage or []
            if references & targets(stage.assessment)
            for name in entry.references
        }

    def histologies(self) -> Iterator[Measurement]:
        for entry, _ in self._ours:
            extensions = entry.resource.extension or []
            coded = (e.valueCodeableConcept for e in extensions if "histology" in str(e.url))
            spellings = [each for concept in coded for each in self._vocabulary.spellings(concept)]
            for name in (*spellings, *words(entry.resource.code)):
                if value := measures.parse(Measure.HISTOLOGY, name):
                    origin = vars(self.origin(entry))
                    yield Measurement(measure=Measure.HISTOLOGY, value=value, **origin)
                    break

    def origin(self, entry: FhirEntry) -> ChartEntry:
        """A condition's source and dates. It may have been entered years after its onset."""
        condition = entry.resource
        recorded = latest_moment(condition.recordedDate)
        asserted = (e.valueDateTime for e in condition.extension or [] if "assertedDate" in e.url)
        rough = roughly_by(condition, "onset", self._born, recorded)
        starts = (
            began(condition, "onset"),
            *map(earliest_moment, asserted),
            rough if rough and (not recorded or rough < recorded) else None,
        )
        happened_at = min(filter(None, starts), default=None)
        return ChartEntry(available_at=recorded, happened_at=happened_at, source=entry.name)

    def statement_of(self, mention: Mention, told_by: str, origin: ChartEntry) -> Statement | None:
        """Attributes a mention to our cancer. None if it is long before, and may be another's."""
        stated = latest_moment(mention.happened_by)
        if stated and (not origin.available_at or stated < origin.available_at):
            origin = replace(origin, happened_at=stated)
        is_certain = mention.is_certain
        if mention.fact == Fact.SPREAD:
            may_be_anothers = not is_certain or mention.value != METASTASIS
        else:
            is_the_only_cancer = not (self.has_another_cancer or mention.follows_another_cancer)
            is_certain &= mention.names_the_site or is_the_only_cancer
            may_be_anothers = not (is_certain or mention.names_the_site)
        if may_be_anothers and self.is_before(origin.dated):
            return None
        return Statement(
            fact=mention.fact,
            value=mention.value,
            told_by=told_by,
            is_certain=is_certain,
            is_neoadjuvant=mention.is_neoadjuvant,
            quotation=mention.quotation,
            **vars(origin),
        )

    def _names_ours(self, links: set[str]) -> bool:
        return any(links & entry.references for entry, _ in self._ours)

    def _cancer_in(self, entry: FhirEntry) -> Cancer | None:
        condition, parts, origin = entry.resource, entry.resource.bodySite or [], self.origin(entry)
        year = origin.dated.year if origin.dated else None
        if not (found := cancer_site(condition.code, parts, self._vocabulary, year)):
            return None
        has_recurred = bool(re.search(r"(?i)recurren|relaps", wording(condition.code)))
        is_recurrent = has_recurred or has_code(condition.clinicalStatus, RECURRENT)
        return Cancer(
            site=found[0],
            code=found[1],
            treated=is_recurrent or _has_ended(condition),
            recurrent=is_recurrent,
            is_buccal=is_buccal(condition.code, *parts),
            subsite=subsite(condition.code, *parts),
            side=side(parts),
            **vars(origin),
        )


def names_a_cancer_of_the_neck(name: str) -> bool:
    is_ours = terms.CANCER.search(name) and terms.HEAD_AND_NECK.search(name)
    return bool(is_ours) and not (terms.OTHER_PRIMARY.search(name) or NOT_THE_PATIENTS.search(name))


def is_told_as_history(concept: Any) -> bool:
    is_coded = any(code.startswith("Z85") for code in icd_10_codes(concept))
    return is_coded or bool(_HISTORY.search(wording(concept)))


def _has_ended(condition: Any) -> bool:
    return has_code(condition.clinicalStatus, OVER) or bool(condition.abatementDateTime)


def _is_another_cancer(concept: Any, profile: str = "") -> bool:
    """It must name another organ or type, since a bare "carcinoma" is most likely ours. Secondary
    tumours (C77 to C80) and basal cell carcinomas do not count, because they are not staged."""
    name = wording(concept)
    if _BASAL_CELL.search(name):
        return False
    if icd_10 := icd_10_codes(concept):
        primary = r"C(?!7[6789B]|80|44\.?\d1)|Z85(?!\.?(21|81|828))"
        return any(re.match(primary, code) for code in icd_10)
    if NOT_THE_PATIENTS.search(name) or _SECONDARY.search(name):
        return False
    if not name:
        return bool(re.search(r"primary-?cancer", profile, re.IGNORECASE))
    is_elsewhere = terms.CANCER.search(name) and terms.ELSEWHERE.search(name)
    return bool(terms.OTHER_PRIMARY.search(name) or is_elsewhere)
