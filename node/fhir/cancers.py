"""Which of a patient's conditions are cancers, and which of those are of the head and neck."""

import re
from dataclasses import dataclass
from typing import Any

from handlers.contract.record import Cancer
from handlers.contract.sites import Site
from node.fhir.resources import SNOMED, codes, has_code, latest_moment, target, words

FIELDS = {
    "meta",
    "subject",
    "code",
    "clinicalStatus",
    "verificationStatus",
    "recordedDate",
    "stage",
}

# Longest prefix first. The base of the tongue, soft palate, uvula and lingual tonsil are
# oropharynx, and the front of the epiglottis is larynx, wherever ICD-10 files them.
ICD_10_SITES = (
    (r"C101|C32", Site.LARYNX),
    (r"C01|C024|C05[12]|C09|C10", Site.OROPHARYNX),
    (r"C11", Site.NASOPHARYNX),
    (r"C1[23]", Site.HYPOPHARYNX),
    (r"C0[02-6]", Site.ORAL_CAVITY),
    (r"C0[78]|C14|C300|C31|C760", Site.OTHER),
)
SNOMED_SITES = {
    "363429002": Site.LARYNX,
    "405822008": Site.LARYNX,
    "363392002": Site.OROPHARYNX,
    "423464009": Site.OROPHARYNX,
    "363399006": Site.HYPOPHARYNX,
    "187692001": Site.NASOPHARYNX,
    "363505006": Site.ORAL_CAVITY,
}
NOT_ESTABLISHED = ("refuted", "entered-in-error", "unconfirmed", "provisional", "differential")
TREATED = ("recurrence", "relapse", "inactive", "remission", "resolved")

_ICD_10 = re.compile(r"icd-?10|icd-o-3|2\.16\.840\.1\.113883\.6\.(3|90)$", re.IGNORECASE)
_CANCER_WORDS = re.compile(r"cancer|carcinoma|malignan|sarcoma|lymphoma|melanoma|leuk", re.I)


@dataclass(frozen=True)
class Diagnosis:
    """A condition that a stage could belong to."""

    references: frozenset[str]
    assessments: frozenset[str]
    head_and_neck: Cancer | None
    is_cancer: bool


def diagnosis_in(condition: Any, references: frozenset[str]) -> Diagnosis:
    cancer = None
    site_and_code = _site_of(condition.code)
    if site_and_code and not has_code(condition.verificationStatus, NOT_ESTABLISHED):
        cancer = Cancer(
            site=site_and_code[0],
            code=site_and_code[1],
            treated=has_code(condition.clinicalStatus, TREATED),
            is_buccal=_is_buccal(condition.code),
            available_at=latest_moment(condition.recordedDate),
        )
    assessments = [each for stage in condition.stage or [] for each in stage.assessment or []]
    return Diagnosis(references, frozenset(map(target, assessments)), cancer, _is_cancer(condition))


def _site_of(concept: Any) -> tuple[Site, str] | None:
    for code in _icd_10_codes(concept):
        for pattern, site in ICD_10_SITES:
            if re.match(pattern, code.replace(".", "")):
                return site, f"ICD-10 {code}"
    for system, code in sorted(codes(concept)):
        if system == SNOMED and code in SNOMED_SITES:
            return SNOMED_SITES[code], f"SNOMED CT {code}"
    return None


def _is_buccal(concept: Any) -> bool | None:
    """The cheek's mucosa, with its sulci and the retromolar area, against the rest of the mouth."""
    for code in _icd_10_codes(concept):
        if re.match(r"C06\.?[012]", code):
            return True
        if re.match(r"C0[02-5]", code):
            return False
    return None


def _is_cancer(condition: Any) -> bool:
    """A primary cancer: spread to nodes or organs (C77 to C79) has no stage of its own."""
    if has_code(condition.verificationStatus, ("refuted", "entered-in-error")):
        return False
    if icd_10 := _icd_10_codes(condition.code):
        return any(re.match(r"C(?!7[789])", code) for code in icd_10)
    profiles = (condition.meta and condition.meta.profile) or []
    return any(map(_CANCER_WORDS.search, [*words(condition.code), *map(str, profiles)]))


def _icd_10_codes(concept: Any) -> list[str]:
    found = (code.upper() for system, code in codes(concept) if _ICD_10.search(system))
    return sorted(code for code in found if re.fullmatch(r"[A-Z]\d\w\.?\w{0,4}", code))
