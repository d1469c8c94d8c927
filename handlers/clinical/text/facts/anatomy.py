"""Finds the subsites that a phrase names, and the side that it gives them."""

import re
from dataclasses import dataclass

from handlers.clinical.sites import Site
from handlers.clinical.terms import at_word_starts, pattern

# Longer names come first, so that "base of tongue" is taken before "tongue".
_SUBSITES: tuple[tuple[Site, str, str], ...] = (
    (Site.HYPOPHARYNX, "piriform sinus", r"p[yi]riform(?: sinus| fossa)?"),
    (Site.HYPOPHARYNX, "postcricoid", r"post-?cricoid"),
    (Site.HYPOPHARYNX, "", r"hypo-?pharyn(?:x|geal)"),
    (Site.NASOPHARYNX, "", r"naso-?pharyn(?:x|geal)|(?-i:NPC)|fossa of rosenm\w+"),
    (
        Site.OROPHARYNX,
        "base of tongue",
        r"base[ -]of[ -](?:the )?(?:left |right )?tongue|(?-i:BOT|BoT)"
        r"|tongue(?:(?:,| -|:)(?= (?!base (?:is|was|not|un|free|clear|spared|normal)))|,"
        r" (?:left|right),)? (?:left |right )?base|tongue(?= \((?:left |right )?base)"
        r"|lingual tonsil|posterior (?:one.)?(?:third|1/3) (?:of )?(?:the )?tongue"
        r"|tongue(?= \w+,? \(?base)",
    ),
    (Site.OROPHARYNX, "tonsil", r"(?:palatine )?tonsil(?:l?ar|s)?(?: fossa| pillar)?"),
    (Site.OROPHARYNX, "soft palate", r"soft palate|palate(?=,? \(?soft\b)|uvular?"),
    (Site.OROPHARYNX, "vallecula", r"vallecular?"),
    (Site.OROPHARYNX, "", r"oro-?pharyn(?:x|geal)|(?-i:OPSCC|OPC)|glosso-?tonsill?ar"),
    (Site.LARYNX, "transglottic", r"transglottic"),
    (
        Site.LARYNX,
        "supraglottis",
        r"supra-?glotti[sc]|epiglotti[sc]|ary-?epiglottic(?: fold)?|(?-i:AE fold|FVC)"
        r"|false (?:vocal )?(?:cord|fold)s?",
    ),
    (Site.LARYNX, "subglottis", r"sub-?glotti[sc]"),
    (
        Site.LARYNX,
        "glottis",
        r"glotti[sc]|(?:true )?vocal (?:cord|fold)s?|true cords?|(?-i:T?V[CF]s?)",
    ),
    (Site.LARYNX, "", r"laryn(?:x|geal)"),
    (
        Site.ORAL_CAVITY,
        "floor of mouth",
        r"floor[ -]of[ -](?:the )?mouth|mouth floor|(?-i:FOM|FoM)",
    ),
    (Site.ORAL_CAVITY, "oral tongue", r"(?:oral |mobile )?tongue"),
    (Site.ORAL_CAVITY, "buccal mucosa", r"buccal(?: mucosa)?"),
    (Site.ORAL_CAVITY, "retromolar trigone", r"retromolar(?: trigone)?|(?-i:RMT)"),
    (Site.ORAL_CAVITY, "gum", r"gingival?|gums?|alveol(?:us|ar (?:ridge|process|mucosa))"),
    (Site.ORAL_CAVITY, "hard palate", r"hard palate|palate(?=,? \(?hard\b)"),
    (Site.ORAL_CAVITY, "lip", r"lip(?! and oral)"),
    (Site.ORAL_CAVITY, "", r"oral cavity|oral(?= (?:cancer|squamous|scc))|(?-i:OC?SCC)"),
    (Site.OTHER, "parotid gland", r"parotid(?: gland)?"),
    (Site.OTHER, "submandibular gland", r"submandibular (?:salivary )?gland"),
    (Site.OTHER, "nasal cavity", r"nasal (?:cavity|septum)"),
    (Site.OTHER, "paranasal sinus", r"(?:maxillary|ethmoid|sphenoid|paranasal) sinus|sinonasal"),
)
_OPERATIONS = {
    "laryngectomy": Site.LARYNX,
    "cordectomy": Site.LARYNX,
    "glossectomy": None,
    "tonsillectomy": Site.OROPHARYNX,
    "pharyngectomy": None,
    "mandib": None,
    "maxill": None,
    "parotidectomy": Site.OTHER,
}
_SUBSITE = at_word_starts(*(rf"(?P<s{n}>{words})\b" for n, (_, _, words) in enumerate(_SUBSITES)))
_PART = pattern(rf"\b(?:hemi-?)?(?:{'|'.join(_OPERATIONS)})\w*|\bcords?\b|\b(?:laryngo)?pharyn\w+")
_SIDE = r"(?:left|right|bilateral|both|midline|(?-i:[LR]t?\b\.?|\([LR]\)))"
_MODIFIER = (
    r"(?:sided?|of|the|his|her|your|true"
    r"|anterior|posterior|(?:antero|postero|ventro)?-?lateral|ventral|dorsal"
    r"|upper|lower|border|edge|margin|aspect|surface|mid|middle|third|mandibular|maxillary|partial"
    r"|radical|superficial|total|hemi|wall|half|inferior|superior|medial|segmental|marginal|lat)"
)
_SIDE_BEFORE = pattern(
    rf"(?<![\w/])({_SIDE}(?: (?:and|or|to) {_SIDE})?)(?:[ -]{_MODIFIER}){{0,5}} $"
)
_SIDE_AFTER = pattern(
    r"(?: (?:carcinoma|cancer|scc|ca|tumou?r|mass|lesion|area|region|margin|border))*"
    rf"(?:(?:, ?| ?\(| - | )(?:{_MODIFIER},? ){{0,2}}({_SIDE})(?: side| lateral| anterior"
    r"| posterior)?"
    r"(?= ?(?:[,.;:)(]|$))| (?:on|of) the (left|right)\b(?! (?:side of the )?(?:neck|cervical"
    r"|level)))"
)
SIDE_WORD = pattern(rf"(?<![\w/]){_SIDE}(?![\w/])")


@dataclass(frozen=True)
class Place:
    """A named part of the head and neck. The site is None for a part that spans several."""

    site: Site | None
    subsite: str
    side: str | None
    start: int
    end: int


def places_in(text: str) -> list[Place]:
    places = []
    for found in _SUBSITE.finditer(text):
        site: Site | None
        site, subsite, _ = _SUBSITES[int(str(found.lastgroup)[1:])]
        if subsite == "oral tongue" and _is_at_the_back(found, text):
            site, subsite = None, ""
        is_a_nerve = re.match(r"(?i) (?:nerve|artery|surface)", text[found.end() : found.end() + 8])
        if not is_a_nerve and found.start() == found.start(str(found.lastgroup)):
            places.append(Place(site, subsite, _side_of(found, text), *found.span()))
    return places


def _is_at_the_back(tongue: re.Match[str], text: str) -> bool:
    """The "posterior tongue" may be the oral tongue or its base."""
    before = text[max(0, tongue.start() - 25) : tongue.start()]
    is_bare = tongue[0].lower() == "tongue"
    return is_bare and bool(re.search(r"(?i)\b(?:posterior|(?:back|root) of(?: the)?) $", before))


def parts_in(text: str) -> list[Place]:
    """The operations and jaws in a specimen's name. They give a side more often than a site."""
    return [
        Place(
            next((site for name, site in _OPERATIONS.items() if name in found[0].lower()), None),
            "",
            _side_of(found, text),
            *found.span(),
        )
        for found in _PART.finditer(text)
    ]


def side_in(words: str) -> str | None:
    """The one side that some words name. "Left and right" is bilateral."""
    letters = {each[0].lower().lstrip("(")[0] for each in SIDE_WORD.finditer(words)}
    if letters == {"l", "r"} and re.search(r"(?i)\band\b|,", words):
        return "bilateral"
    names = {"l": "left", "r": "right", "b": "bilateral", "m": "midline"}
    return names[letters.pop()] if len(letters) == 1 else None


def _side_of(found: re.Match[str], text: str) -> str | None:
    if before := _SIDE_BEFORE.search(text[max(0, found.start() - 70) : found.start()]):
        return side_in(before[1])
    after = _SIDE_AFTER.match(text[found.end() : found.end() + 70])
    return side_in(after[0] if after else found[0])
