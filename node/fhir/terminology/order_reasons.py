"""Puts an order's coded reason in Hyoid's own words. The EHR's words may name someone."""

import re
from collections.abc import Iterator
from typing import Any

from node.fhir.resources import snomed
from node.fhir.terminology.tumour_sites import cancer_site, icd_10_codes
from node.fhir.terminology.vocabulary import Vocabulary

ICD_10_REASONS = {
    "Z08": "follow-up after cancer treatment",
    "Z8521": "past cancer of the larynx",
    "Z8581": "past cancer of the mouth or pharynx",
    "Z923": "past radiotherapy",
    "Z510": "radiotherapy",
    "C770": "cancer in lymph nodes of the head or neck",
    "C80": "cancer with no stated primary site",
    "R221": "lump in the neck",
    "R59": "enlarged lymph nodes",
    "R490": "hoarseness",
    "R13": "difficulty in swallowing",
    "R070": "pain in the throat",
    "R061": "stridor",
    "R042": "haemoptysis",
    "R634": "weight loss",
    "H920": "ear pain",
    "J380": "vocal cord paralysis",
    "M542": "neck pain",
}


def reason_in_words(concept: Any, vocabulary: Vocabulary, year: int | None) -> Iterator[str]:
    """A code that Hyoid has no words for is given alone. A reason with no code gives nothing."""
    coded = [f"ICD-10 {code}" for code in icd_10_codes(concept)]
    coded = coded or [f"SNOMED CT {c}" for c in snomed(concept) if re.fullmatch(r"\d{6,18}", c)]
    cancer = cancer_site(concept, [], vocabulary, year)
    if cancer:
        yield f"cancer of {cancer[0].in_a_sentence} ({cancer[1]})"
    for name in coded:
        if not (cancer and cancer[1] == name):
            yield _with_words(name)


def _with_words(name: str) -> str:
    plain = name.replace(".", "")
    known = (w for start, w in ICD_10_REASONS.items() if plain.startswith(f"ICD-10 {start}"))
    words = next(known, None)
    return f"{words} ({name})" if words else name
