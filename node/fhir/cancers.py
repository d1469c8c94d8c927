"""Which of a patient's conditions are cancers, and which of those are of the head and neck."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from handlers.contract import measures
from handlers.contract.measures import Measure
from handlers.contract.record import Cancer, RecordItem, Result, Therapy, Treatment
from handlers.contract.sites import Site
from node.fhir.resources import (
    Entry,
    began,
    has_code,
    latest_moment,
    profiles,
    snomed,
    targets,
    wording,
    words,
)
from node.fhir.tumour_sites import cancer_site, icd_10_codes, is_buccal
from node.fhir.vocabulary import Vocabulary

FIELDS = {
    *("meta", "extension", "subject", "code", "bodySite", "stage"),
    *("clinicalStatus", "verificationStatus", "recordedDate", "onsetDateTime", "onsetPeriod"),
}
VOID = ("refuted", "entered-in-error")
NOT_ESTABLISHED = (*VOID, "unconfirmed", "provisional", "differential")
RECURRENT = ("recurrence", "relapse")
TREATED = (*RECURRENT, "inactive", "remission", "resolved")
# Metastasis; and to the lung, bone, liver and brain.
METASTASES = {"128462008", "94391008", "94222008", "94381002", "94225005"}

_CANCER_WORDS = re.compile(r"cancer|carcinoma|malignan|sarcoma|lymphoma|melanoma|leuk", re.I)
_SPREAD_WORDS = re.compile(r"secondary[- ](malig|cancer|neopl)|metasta", re.IGNORECASE)
_IN_THE_NECK = re.compile(r"neck|cervical|regional", re.IGNORECASE)
# A history of cancer of the larynx, or of the lip, mouth or pharynx; a larynx that was removed.
_TREATED_BEFORE = re.compile(r"Z85\.?(21|81)|Z90\.?02")
_TREATED_FOR_ANY = re.compile(r"Z92\.?(3|21)")  # past radiotherapy or chemotherapy


class Diagnoses:
    def __init__(self, conditions: Sequence[Entry], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._all = [e for e in conditions if not has_code(e.resource.verificationStatus, VOID)]
        read = [(entry, self._cancer_in(entry)) for entry in conditions]
        self._ours = [
            (entry, cancer)
            for entry, cancer in read
            if cancer and not has_code(entry.resource.verificationStatus, NOT_ESTABLISHED)
        ]
        self.cancers = tuple(cancer for _, cancer in self._ours)
        self.speak_of_the_neck = any(cancer for _, cancer in read)
        """Even if only to doubt or to refute a cancer there."""
        self.has_another_cancer = any(
            _is_primary(entry.resource)
            for entry, cancer in read
            if not cancer and not has_code(entry.resource.verificationStatus, VOID)
        )

    def is_ours(self, links: set[str]) -> bool:
        """Whether an entry with these links to conditions is about the head-and-neck cancer."""
        if links:
            return any(links & entry.references for entry, _ in self._ours)
        return not self.has_another_cancer

    def is_of_the_tumour(self, links: set[str]) -> bool:
        """The record has room for one tumour's stage and pathology: with two, neither's is kept."""
        return self.is_ours(links) and self.has_one_site

    @property
    def has_one_site(self) -> bool:
        return len({cancer.site for cancer in self.cancers} - {Site.OTHER}) < 2

    def citing(self, references: frozenset[str]) -> set[str]:
        """The conditions that name this observation as the evidence for their stage."""
        return {
            name
            for entry in self._all
            for stage in entry.resource.stage or []
            if references & targets(stage.assessment)
            for name in entry.references
        }

    def distant_spread(self) -> Iterator[RecordItem]:
        for entry in self._all:
            condition = entry.resource
            if _is_distant(condition) and not has_code(
                condition.verificationStatus, NOT_ESTABLISHED
            ):
                yield RecordItem(**_dates(entry))

    def histologies(self) -> Iterator[Result]:
        for entry, _ in self._ours:
            extensions = entry.resource.extension or []
            coded = (e.valueCodeableConcept for e in extensions if "histology" in str(e.url))
            spellings = [each for concept in coded for each in self._vocabulary.spellings(concept)]
            names = (*spellings, *words(entry.resource.code))
            if value := next(
                filter(None, (measures.parse(Measure.HISTOLOGY, n) for n in names)), ""
            ):
                yield Result(measure=Measure.HISTOLOGY, value=value, **_dates(entry))

    def past_treatments(self) -> Iterator[Treatment]:
        for entry in self._all:
            coded = icd_10_codes(entry.resource.code)
            is_ours = not self.has_another_cancer and any(map(_TREATED_FOR_ANY.match, coded))
            if is_ours or any(map(_TREATED_BEFORE.match, coded)):
                dates = _dates(entry)
                dates["happened_at"] = dates["happened_at"] or dates["available_at"]
                yield Treatment(therapy=Therapy.UNSPECIFIED, **dates)

    def _cancer_in(self, entry: Entry) -> Cancer | None:
        condition, parts = entry.resource, entry.resource.bodySite or []
        if not (found := cancer_site(condition.code, parts, self._vocabulary)):
            return None
        has_recurred = bool(re.search(r"recurren|relaps", wording(condition.code), re.IGNORECASE))
        return Cancer(
            site=found[0],
            code=found[1],
            treated=has_recurred or has_code(condition.clinicalStatus, TREATED),
            recurrent=has_recurred or has_code(condition.clinicalStatus, RECURRENT),
            is_buccal=is_buccal(condition.code, *parts),
            **_dates(entry),
        )


def _dates(entry: Entry) -> dict[str, Any]:
    return {
        "available_at": latest_moment(entry.resource.recordedDate),
        "happened_at": began(entry.resource, "onset"),
        "source": entry.name,
    }


def _is_primary(condition: Any) -> bool:
    """Spread to nodes or organs (C77 to C79) has no stage of its own, and nor, in practice, has a
    basal cell carcinoma."""
    if re.search(r"basal cell", wording(condition.code), re.IGNORECASE):
        return False
    if icd_10 := icd_10_codes(condition.code):
        return any(re.match(r"C(?!7[789]|44\.?\d1)", code) for code in icd_10)
    described = f"{wording(condition.code)} {profiles(condition)}"
    is_secondary = re.search(r"secondary|metasta\w+ .*\bto\b|family history", described, re.I)
    return bool(_CANCER_WORDS.search(described)) and not is_secondary


def _is_distant(condition: Any) -> bool:
    if icd_10 := icd_10_codes(condition.code):
        return any(re.match(r"C7[89]|C77\.?[1-5]|C80\.?0", code) for code in icd_10)
    described = f"{wording(condition.code, *condition.bodySite or [])} {profiles(condition)}"
    has_spread = METASTASES & set(snomed(condition.code)) or _SPREAD_WORDS.search(described)
    return bool(has_spread) and not (_IN_THE_NECK.search(described) and "node" in described.lower())
