"""Which of a patient's conditions are cancers, and which of those are of the head and neck."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from enum import Enum, auto
from typing import Any

from handlers.clinical import measures, terms
from handlers.clinical.chart import METASTASIS, Cancer, Fact, Measurement, Statement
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
from node.fhir.terminology.tumour_sites import cancer_site, icd_10_codes, is_buccal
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


class Reason(Enum):
    """What an entry says that it was for."""

    OURS = auto()
    ANOTHER_CANCER = auto()
    ANOTHER_ORGAN = auto()
    NOT_STATED = auto()


class Diagnoses:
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
        self.speak_of_the_neck = any(cancer for _, cancer in read)
        """Even if only to doubt or to refute a cancer there."""
        self._others = [
            entry
            for entry, cancer in read
            if not cancer
            and not has_code(entry.resource.verificationStatus, VOID)
            and _is_another_cancer(entry.resource.code, profiles(entry.resource))
        ]
        self.has_another_cancer = bool(self._others)
        days = (day for each in self.cancers for day in (each.happened_at, each.available_at))
        self.diagnosed_at = min(filter(None, days), default=None)

    def is_before(self, moment: datetime | None, margin: timedelta = LONG_BEFORE) -> bool:
        """Whether that is known to be more than `margin` before the diagnosis."""
        return bool(moment and self.diagnosed_at and moment < self.diagnosed_at - margin)

    def is_the_only_cancer_at(self, moment: datetime | None) -> bool:
        """Any other was over, and ours was known or being looked for."""
        are_over = all(_is_over(each.resource) for each in self._others)
        is_since = moment and self.diagnosed_at and not self.is_before(moment, BEFORE_DIAGNOSIS)
        return not self._others or bool(are_over and is_since)

    def is_of_the_tumour(self, links: set[str], moment: datetime | None) -> bool:
        """The record has room for one tumour's stage and pathology: with two, neither's is kept."""
        if links:
            return self._names_ours(links) and self.has_one_site
        is_ours = self.is_the_only_cancer_at(moment) and not self._may_be_of_the_skin(moment)
        return is_ours and self.has_one_site

    def _may_be_of_the_skin(self, moment: datetime | None) -> bool:
        """A basal cell carcinoma is seldom staged, so only a result dated near it may be its."""
        if not (moment and self.diagnosed_at):
            return False
        skin = (each for each in self.all if _BASAL_CELL.search(wording(each.resource.code)))
        days = (self.dates(each) for each in skin)
        found_at = filter(None, (each["happened_at"] or each["available_at"] for each in days))
        return any(abs(moment - day) < abs(moment - self.diagnosed_at) for day in found_at)

    def names_another_cancer(self, links: set[str]) -> bool:
        return any(links & entry.references for entry in self._others)

    def reason_for(self, resource: Any) -> Reason:
        """Of a procedure or a medication."""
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
            return Reason.OURS
        if self.names_another_cancer(links) or any(map(_is_another_cancer, concepts)):
            return Reason.ANOTHER_CANCER
        is_elsewhere = any(terms.ELSEWHERE.search(e) and not _SECONDARY.search(e) for e in names)
        return Reason.ANOTHER_ORGAN if is_elsewhere else Reason.NOT_STATED

    @property
    def has_one_site(self) -> bool:
        return len({cancer.site for cancer in self.cancers} - {Site.OTHER}) < 2

    def citing(self, references: frozenset[str]) -> set[str]:
        """The conditions that name this observation as the evidence for their stage."""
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
            names = (*spellings, *words(entry.resource.code))
            if value := next(
                filter(None, (measures.parse(Measure.HISTOLOGY, n) for n in names)), ""
            ):
                yield Measurement(measure=Measure.HISTOLOGY, value=value, **self.dates(entry))

    def dates(self, entry: FhirEntry) -> dict[str, Any]:
        """A condition may be entered years after its onset, or after it was first asserted."""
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
        return {"available_at": recorded, "happened_at": happened_at, "source": entry.name}

    def _names_ours(self, links: set[str]) -> bool:
        return any(links & entry.references for entry, _ in self._ours)

    def _cancer_in(self, entry: FhirEntry) -> Cancer | None:
        condition, parts, dates = entry.resource, entry.resource.bodySite or [], self.dates(entry)
        day = dates["happened_at"] or dates["available_at"]
        if not (found := cancer_site(condition.code, parts, self._vocabulary, day and day.year)):
            return None
        has_recurred = bool(re.search(r"recurren|relaps", wording(condition.code), re.IGNORECASE))
        is_recurrent = has_recurred or has_code(condition.clinicalStatus, RECURRENT)
        return Cancer(
            site=found[0],
            code=found[1],
            treated=is_recurrent or _has_ended(condition),
            recurrent=is_recurrent,
            is_buccal=is_buccal(condition.code, *parts),
            **dates,
        )


def names_a_cancer_of_the_neck(name: str) -> bool:
    is_ours = terms.CANCER.search(name) and terms.HEAD_AND_NECK.search(name)
    return bool(is_ours) and not (terms.OTHER_PRIMARY.search(name) or NOT_THE_PATIENTS.search(name))


def is_told_as_history(concept: Any) -> bool:
    is_coded = any(code.startswith("Z85") for code in icd_10_codes(concept))
    return is_coded or bool(_HISTORY.search(wording(concept)))


def _has_ended(condition: Any) -> bool:
    return has_code(condition.clinicalStatus, OVER) or bool(condition.abatementDateTime)


def _is_over(condition: Any) -> bool:
    return _has_ended(condition) or is_told_as_history(condition.code)


def _is_another_cancer(concept: Any, profile: str = "") -> bool:
    """It must name another organ or kind: a bare "carcinoma" is most likely the same one. Spread
    (C77 to C80) has no stage of its own, and nor, in practice, has a basal cell carcinoma."""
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


def statement_of(
    mention: Mention,
    told_by: str,
    diagnoses: Diagnoses,
    is_established: bool = True,
    *,
    source: str,
    available_at: datetime | None,
    happened_at: datetime | None = None,
) -> Statement | None:
    """None for one that is too old to be about this cancer, and may well be about another."""
    stated = latest_moment(mention.happened_by)
    if stated and (not available_at or stated < available_at):
        happened_at = stated
    is_certain = mention.is_certain and is_established
    if mention.fact == Fact.SPREAD:
        is_set_aside = not is_certain or mention.value != METASTASIS
    else:
        is_the_only_cancer = not (diagnoses.has_another_cancer or mention.follows_another_cancer)
        is_certain &= mention.names_the_site or is_the_only_cancer
        is_set_aside = not (is_certain or mention.names_the_site)
    if is_set_aside and diagnoses.is_before(happened_at or available_at):
        return None
    return Statement(
        fact=mention.fact,
        value=mention.value,
        told_by=told_by,
        is_certain=is_certain,
        is_neoadjuvant=mention.is_neoadjuvant,
        quotation=mention.quotation,
        source=source,
        available_at=available_at,
        happened_at=happened_at,
    )
