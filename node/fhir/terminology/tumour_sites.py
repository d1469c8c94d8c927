"""Maps diagnoses and body sites to tumour sites."""

import re
from collections.abc import Collection
from datetime import date
from typing import Any

from handlers.clinical.sites import Site
from handlers.clinical.terms import pattern
from node.fhir.resources import SNOMED, codes, codings, snomed, wording
from node.fhir.terminology.vocabulary import Vocabulary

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
# SEER moved these codes for diagnoses from these years on. The outer lip now counts as skin.
MOVED = ((r"C00[0126]", 2018, None), (r"C101", 2026, Site.OROPHARYNX))
SNOMED_CANCERS = {
    **dict.fromkeys(("363429002", "405822008", "707357005"), Site.LARYNX),
    **dict.fromkeys(("363392002", "423464009"), Site.OROPHARYNX),
    "363399006": Site.HYPOPHARYNX,
    "187692001": Site.NASOPHARYNX,
    **dict.fromkeys(("363505006", "307502000"), Site.ORAL_CAVITY),
    "716659002": Site.OTHER,
}
SNOMED_PARTS = {
    **dict.fromkeys(("4596009", "1307006", "119255006"), Site.LARYNX),
    **dict.fromkeys(("81502006", "6217003"), Site.HYPOPHARYNX),
    **dict.fromkeys(("31389004", "75573002", "47975008"), Site.OROPHARYNX),
    **dict.fromkeys(("49460000", "26140008", "2048000"), Site.OROPHARYNX),
    **dict.fromkeys(("71836000", "360955006"), Site.NASOPHARYNX),
    **dict.fromkeys(("74262004", "123851003", "21974007", "36360002"), Site.ORAL_CAVITY),
    **dict.fromkeys(("16811007", "85816001", "48477009"), Site.ORAL_CAVITY),
}
SUBSITES = {
    **{"C320": "glottis", "C321": "supraglottis", "C322": "subglottis"},
    **{"C12": "piriform sinus", "C130": "postcricoid region", "C132": "posterior wall"},
    **{"C01": "base of tongue", "C051": "soft palate", "C09": "tonsil", "C100": "vallecula"},
    **dict.fromkeys(("C020", "C021", "C022", "C023"), "oral tongue"),
    **{"C03": "gum", "C04": "floor of mouth", "C050": "hard palate", "C060": "buccal mucosa"},
    **{"C062": "retromolar trigone", "C07": "parotid gland", "C080": "submandibular gland"},
    **{"C300": "nasal cavity", "C310": "maxillary sinus", "C311": "ethmoid sinus"},
}
SNOMED_SIDES = {"7771000": "left", "24028007": "right", "51440002": "bilateral"}

_ICD_10 = pattern(r"icd-?10|icd-o|2\.16\.840\.1\.113883\.6\.(3|90|43\.1)$")
_NODES = pattern(r"\bnod(e|al)|lymph|(?<!and )\bneck\b")
_CARCINOMA = pattern(r"cancer|carcinoma|malignant (tumou?r|neoplas)")
_CARCINOMA_CODE = re.compile(r"8[0-5]\d\d/3")
_SOMETHING_ELSE = pattern(
    r"history|suspect|risk|screen|fear|secondary|metasta|skin|basal cell|in situ|precancer"
    r"|lymphoma|sarcoma|melanoma|\bno\b"
)


def cancer_site(
    concept: Any, body_sites: list[Any], vocabulary: Vocabulary, year: int | None = None
) -> tuple[Site, str] | None:
    """The site of a head-and-neck cancer, and the code that shows it. Free text is never enough.

    `year` is the year of the diagnosis, and defaults to this year.
    """
    if (meaning := vocabulary.local_meaning(concept)) in tuple(Site):
        return Site(str(meaning)), "a local code"
    coded = _by_icd_10(concept, year) or _by_snomed(concept, SNOMED_CANCERS)
    if coded is None:
        names = "; ".join(c.display or "" for c in codings(concept) if c.system == SNOMED)
        morphologies = (code for system, code in codes(concept) if is_icd_10(system))
        is_carcinoma = _CARCINOMA.search(names) or any(map(_CARCINOMA_CODE.fullmatch, morphologies))
        if icd_10_codes(concept) or not is_carcinoma or _SOMETHING_ELSE.search(wording(concept)):
            return None
        if len(named := Site.named_in(names)) == 1:
            coded = named.pop(), f"SNOMED CT {snomed(concept)[0] if snomed(concept) else ''}"
        elif re.search(r" of (?!unknown)", names):  # of some other organ
            return None
    if coded and coded[0] != Site.OTHER:
        return coded
    return next(filter(None, (body_site(each, year) for each in body_sites)), coded)


def codes_of(sites: Collection[Site]) -> list[str]:
    """The standard codes for cancers of these sites. ICD-10 is given with and without its dot."""
    endings = ("", *(f"{dot}{digit}" for dot in (".", "") for digit in range(10)))
    icd_10 = (f"C{number:02}{ending}" for number in range(77) for ending in endings)
    years = (1900, date.today().year)
    listed = [code for code in icd_10 if any(_site_of_icd_10(code, y) in sites for y in years)]
    return listed + [code for code, site in SNOMED_CANCERS.items() if site in sites]


def _site_of_icd_10(code: str, year: int) -> Site | None:
    plain = code.replace(".", "")
    for prefix, since, site in MOVED:
        if year >= since and re.match(prefix, plain):
            return site
    return next((site for prefix, site in ICD_10_SITES if re.match(prefix, plain)), None)


def body_site(concept: Any, year: int | None = None) -> tuple[Site, str] | None:
    """The site that a bodySite concept names, and the code that shows it."""
    coded = _by_icd_10(concept, year) or _by_snomed(concept, SNOMED_PARTS)
    if coded or icd_10_codes(concept):
        return coded
    named = Site.named_in(wording(concept))
    is_plain = len(named) == 1 and not _SOMETHING_ELSE.search(wording(concept))
    return (named.pop(), "its body site") if is_plain else None


def is_buccal(*concepts: Any) -> bool | None:
    """True for the buccal mucosa, sulci and retromolar area. False for the rest of the mouth."""
    for concept in concepts:
        for code in icd_10_codes(concept):
            if re.match(r"C06\.?[012]|C0[02-5]", code):
                return code.startswith("C06")
        name = wording(concept).lower()
        if part := re.search(r"(buccal|retromolar)|tongue|floor of|\blip\b", name):
            return bool(part[1])
    return None


def subsite(*concepts: Any) -> str:
    """The one subsite that these concepts' ICD-10 codes name, if there is one."""
    coded = [code.replace(".", "") for each in concepts for code in icd_10_codes(each)]
    named = {name for start, name in SUBSITES.items() for code in coded if code.startswith(start)}
    return named.pop() if len(named) == 1 else ""


def side(body_sites: list[Any]) -> str:
    """The one side that a condition's body sites name, by code, by qualifier or in words."""
    of_the_primary = [each for each in body_sites if not _NODES.search(wording(each))]
    qualifiers = (e.valueCodeableConcept for each in of_the_primary for e in each.extension or [])
    concepts = [*of_the_primary, *qualifiers]
    named = {SNOMED_SIDES[c] for each in concepts for c in snomed(each) if c in SNOMED_SIDES}
    named |= set(re.findall(r"\b(?:left|right|bilateral|midline)\b", wording(*concepts).lower()))
    return named.pop() if len(named) == 1 else ""


def is_icd_10(system: str) -> bool:
    """ICD-O counts too, because it has the same codes for sites."""
    return bool(_ICD_10.search(system))


def icd_10_codes(concept: Any) -> list[str]:
    found = (code.upper() for system, code in codes(concept) if is_icd_10(system))
    return sorted(code for code in found if re.fullmatch(r"[A-Z]\d\w\.?\w{0,4}", code))


def _by_icd_10(concept: Any, year: int | None) -> tuple[Site, str] | None:
    """Among several codes, an exact site is preferred to a vague one."""
    year, coded = year or date.today().year, icd_10_codes(concept)
    found = [(site, f"ICD-10 {code}") for code in coded if (site := _site_of_icd_10(code, year))]
    return min(found, key=lambda each: each[0] == Site.OTHER, default=None)


def _by_snomed(concept: Any, sites: dict[str, Site]) -> tuple[Site, str] | None:
    return next(((sites[c], f"SNOMED CT {c}") for c in snomed(concept) if c in sites), None)
