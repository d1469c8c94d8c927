"""Reads the site and the side of the primary tumour."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from handlers.clinical import terms
from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.sites import Site
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.anatomy import SIDE_WORD, Place, parts_in, places_in, side_in
from handlers.clinical.text.facts.checklist import Item
from handlers.clinical.text.facts.claims import Claim, Weight, settle, unanimous
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.sentences import Span

_CANCER = (
    r"\w*carcinoma|cancer|malignancy|lymphoma|melanoma|\w*sarcoma|(?:hn|op|oc?)?scca?|ca|npc"
    r"|primary"
    r"|(?-i:[yr]?[cp]?T[1-4][ab]?(?= ?,? ?[cp]?N[0-3X]))\w*"
)
TUMOUR_WORD = pattern(rf"\b(?:(?P<cancer>{_CANCER})|tumou?r|mass|lesion|ulcer|neoplasm|growth)\b")
CANCER_WORD = pattern(rf"(?:{terms.CANCER.pattern})\w*")
# What follows one of these is where the tumour has gone, or what was done about it.
_BEYOND = pattern(
    r"\b(?:exten(?:d\w*|sion)|inva(?:d\w+|sion)|infiltrat(?:es|ion|ing(?! \w+ cell| squam))"
    r"|cross\w+|abut\w*"
    r"|spread\w*|reach\w+|approach\w+|encroach\w+|spar\w+|efface\w*|metasta\w+|with|without|s/p"
    r"|status post"
    r"|underwent|treated|who|but|no|not|near|adjacent|close to|towards?|free|normal"
    r"|benign"
    r"|(?<!tongue )margins?"
    r"|nodes?|neck|level|referred|presents?|and (?:an?|the|has|had|is|was)|causing|after|for"
    r"|to)\b|;"
)
_GUESSED = pattern(r"\b(?:likely|probabl\w+|possibl\w+|presum\w+|suspect\w+|favou?r\w*|unknown)\b")
_SPARED = pattern(r" (?:(?:is|was) )?(?:clear|free|spared|normal|uninvolved|not involved)\b")
_REACHED = pattern(
    r"\b(?:(?:exten|spread)\w* (?:\w+ly )?(?:in|on)?to|invad\w+(?: into)?)"
    r" (?:the )?(?:left |right )?$"
)
_INVOLVING = pattern(r"\binvolv\w+")
_BIOPSY_SHOWS = pattern(
    r"(?:biops|bx|ectomy|excision|resection).*\b(?:show\w*|reveal\w*|confirm\w*|positive for|with"
    r"|demonstrat\w+|consistent with|c/w|returned|came back)\b|(?:biops\w+|bx)[^:]*:"
)
_NOT_THE_PRIMARY = pattern(r"margin|\bnodes?\b|\blevels?\b|\bneck\b|nerve")
_ALSO_REMOVED = pattern(r"\b(?:and|with) (?:left|right|bilateral)\b[^,]*")
_NOUN_END = pattern(
    r"[^\w -]| - |\b(?:on|of|in|at|by|per|for|from|after|following|during|due|with|and|was|is)\b"
)
_AN_ILLNESS = pattern(r"(?:itis|(?<!gn)osis|edema|pathy)\W{1,3}$")
_OF_THE_CANCER = pattern(r"^ disease|squam|differentiat|hpv|p16|ajcc|uicc|overall|T[0-4]")
_PROSE = (None, Item.STAGE, Item.HISTOLOGY)
_LONGEST_LINK = 60
"""How many characters may lie between a tumour and its place."""


def primaries_in(passage: Passage) -> list[Place]:
    """The places where a passage says that the tumour is."""
    if passage.label == Item.SITE:
        return places_in(_BEYOND.split(passage.text)[0])
    return _stated(passage)[0] if passage.label in _PROSE else []


def qualifies_something_else(span: Span) -> bool:
    """Whether a stage or a grade is another illness's, as in "grade 3 colitis"."""
    if _AN_ILLNESS.search(span.before[-20:]):
        return True
    noun = _NOUN_END.split(span.after)[0]
    is_the_cancer = TUMOUR_WORD.search(noun) or _OF_THE_CANCER.search(noun) or places_in(noun)
    return bool(re.search(r"[A-Za-z]{3}", noun)) and not is_the_cancer


def names_two_cancers(passages: Sequence[Passage]) -> bool:
    """One cancer that spans two sites is not two."""
    told = (tumour for each in passages if each.label in _PROSE for tumour in _tumours(each))
    named = [{each.site for each in places} for places, weight in told if weight == Weight.STATED]
    return len({sites.pop() for sites in named if len(sites) == 1}) > 1


def _stated(passage: Passage) -> tuple[list[Place], Weight]:
    """The places of the first tumour in a passage, and of any cancer at another site."""
    tumours = _tumours(passage)
    places, weight = next(tumours, ([], Weight.INDIRECT))
    sites = {each.site for each in places}
    others = [each for more, w in tumours if w == Weight.STATED for each in more]
    return places + [each for each in others if each.site not in sites], weight


def _tumours(passage: Passage) -> Iterator[tuple[list[Place], Weight]]:
    words = list(TUMOUR_WORD.finditer(passage.text))
    places = places_in(passage.text) if words else []
    for word in sorted(words, key=lambda each: not each["cancer"])[:4] if places else ():
        span = passage.span(word)
        is_secondary = re.search(r"(?i)metasta\w+(?: [\w-]+){0,4} $|unknown $", span.before)
        is_a_block = not word["cancer"] and re.search(r"(?i)submitted|cassette", passage.text)
        if not (is_secondary or is_a_block) and assertion.is_affirmed(span):
            own, weight = _places_of(word, places, passage)
            if found := [each for each in own if word["cancer"] or each.site != Site.OTHER]:
                yield _with_a_side(found, passage.text, word), weight


def _places_of(
    word: re.Match[str], places: list[Place], passage: Passage
) -> tuple[list[Place], Weight]:
    """The places that belong to one word for a tumour."""
    text, start, end = passage.text, word.start(), word.end()
    places = [each for each in places if not _SPARED.match(text, each.end)]
    before = [e for e in places if e.start <= start and _is_linked(text[e.end : start])]
    before = [e for e in before if not _REACHED.search(text[max(0, e.start - 50) : e.start])]
    after = [e for e in places if e.start > start and _is_linked(text[end : e.start])]
    if own := before + [e for e in after if not _INVOLVING.search(text, end, e.start)]:
        return own, Weight.STATED if word["cancer"] else Weight.INDIRECT
    if not word["cancer"]:
        # In a report, "tumour involves" tells how far it has grown.
        return [] if passage.is_in_a_report else after, Weight.INDIRECT
    clause = max(text.rfind(each, 0, start) for each in (", and ", " but ", ";"))
    is_biopsied = _BIOPSY_SHOWS.search(passage.span(word).before)
    return after or [e for e in places if is_biopsied and clause < e.end <= start], Weight.INDIRECT


def _is_linked(gap: str) -> bool:
    words = re.sub(r"\([^()]*\)|(?i:moderately to poorly|well to moderately)", "", gap)
    return len(words) <= _LONGEST_LINK and not (_BEYOND.search(words) or _GUESSED.search(words))


def _with_a_side(places: list[Place], text: str, word: re.Match[str]) -> list[Place]:
    """For "left-sided SCC of the tonsil" and "left T2 glottic carcinoma"."""
    if any(each.side for each in places):
        return places
    start = min(word.start(), places[0].start)
    lead = re.search(
        r"(?i)\b(left|right)(?:[ -]sided)? (?:(?:[cp]?T\d\w*|[cp]?[NM]\d\w*|p16\S*|hpv\S*|invasive"
        r"|squamous|cell) )*$",
        text[max(0, start - 60) : start],
    )
    trail = re.match(r"(?i),? \(?(?:on the )?(left|right)(?: side)?(?:[.,)]|$)", text[word.end() :])
    found = lead or trail
    return [replace(each, side=found[1].lower()) for each in places] if found else places


def read(passages: Sequence[Passage]) -> Iterator[TextFact | None]:
    sites: list[Claim] = []
    sides: list[Claim] = []
    told: list[tuple[Passage, list[Place], Weight]] = []
    is_among_nodes = False
    for passage, previous in zip(passages, [None, *passages], strict=False):
        if passage.label in (Item.SITE, Item.HISTOLOGY):
            is_among_nodes = is_among_nodes and passage.question.lower() == "site"
        elif passage.label in (Item.NODE_STATUS, Item.POSITIVE_NODES, Item.EXAMINED_NODES):
            is_among_nodes = True
        is_of_nodes = is_among_nodes or _is_not_the_primary(passage.specimen)
        is_ours = not is_of_nodes or passage.question.lower().startswith(("tumo", "primary"))
        if passage.label == Item.SIDE:
            sides += _side_answer(passage, Weight.STATED) if is_ours else []
        elif passage.label == Item.SPECIMEN_SIDE:
            sides += [e for e in _side_answer(passage, Weight.INDIRECT) if e.value != "bilateral"]
        elif passage.label == Item.SITE or _is_a_further_site(passage, previous):
            words = _BEYOND.split(passage.text)[0] if is_ours else ""
            sites += _site_claims(places := places_in(words), passage, Weight.STATED)
            if (side := side_in(words)) and (places or parts_in(passage.text)):
                sides.append(Claim(side, passage))
        elif passage.label in _PROSE and not (is_of_nodes and passage.specimen):
            told.append((replace(passage, label=None), *_stated(passage)))
    stated = [place for _, places, weight in told if weight == Weight.STATED for place in places]
    for passage, places, weight in told:
        if weight == Weight.STATED or not is_elsewhere(places, stated):
            sites += _site_claims(places, passage, weight)
            sides += _side_claims(places, passage, weight)
    for heading, places in _specimens_with_cancer(passages):
        sites += _site_claims(_where_it_arose(places, heading.specimen), heading, Weight.INDIRECT)
        sides += _side_claims(places, heading, Weight.INDIRECT)
    spoken = {each.passage.text for each in sides}
    sides += [Claim(None, e) for e in passages if _may_change_the_side(e) and e.text not in spoken]
    yield settle(FactName.SITE, sites, _one_site)
    yield settle(FactName.SIDE, sides, _one_side)


def places_of_the_cancer(passages: Sequence[Passage]) -> list[Place]:
    """Without the places where there is only said to be a mass or a lesion."""
    told = (_stated(each) for each in passages if each.label in _PROSE)
    return [place for places, weight in told if weight == Weight.STATED for place in places]


def is_elsewhere(lesion: Sequence[Place], cancer: Sequence[Place]) -> bool:
    """A lesion in another subsite than the cancer's may be a second one."""
    subsites = {(each.site, each.subsite) for each in cancer}
    return bool(subsites) and not any(
        each.site == site and (each.subsite == subsite or not (each.subsite and subsite))
        for each in lesion
        for site, subsite in subsites
    )


def _may_change_the_side(passage: Passage) -> bool:
    is_of_a_side = re.search(r"(?i)\bsi[dt]e\b|laterality|label+ed", passage.text)
    is_prose = passage.is_added and not (passage.label or passage.specimen)
    return bool(is_prose and is_of_a_side and SIDE_WORD.search(passage.text))


def _where_it_arose(places: Sequence[Place], specimen: str) -> Sequence[Place]:
    """If the larynx was removed with the pharynx or tongue, the tumour may be from either."""
    if re.search(r"(?i)laryn", specimen) and re.search(r"(?i)pharyn|gloss|mandib|maxill", specimen):
        return []
    organs = [each for each in places if "ectomy" not in specimen[each.start : each.end].lower()]
    return organs if any(each.site for each in organs) else places


def _is_a_further_site(passage: Passage, previous: Passage | None) -> bool:
    """A checklist has a line for each site that was ticked."""
    is_next = previous is not None and previous.label == Item.SITE and passage.label is None
    is_short = len(passage.text.split()) <= 6 and not TUMOUR_WORD.search(passage.text)
    return is_next and is_short and passage.is_in_a_report


def _is_not_the_primary(specimen: str) -> bool:
    is_resection = re.search(r"(?i)(?<!lymphaden)ectomy|composite", specimen)
    return bool(_NOT_THE_PRIMARY.search(specimen)) and not is_resection


def _specimens_with_cancer(passages: Sequence[Passage]) -> Iterator[tuple[Passage, list[Place]]]:
    seen = set()
    for passage in passages:
        if not passage.specimen or passage.part in seen or _is_not_the_primary(passage.specimen):
            continue
        cancer = CANCER_WORD.search(passage.text)
        is_primary = cancer and "metasta" not in passage.text[: cancer.start()].lower()
        if cancer and is_primary and assertion.is_affirmed(passage.span(cancer)):
            seen.add(passage.part)
            name = _ALSO_REMOVED.sub("", passage.specimen)
            heading = replace(passage, label=None, question=passage.specimen, specimen=name)
            yield heading, [*places_in(name), *parts_in(name)]


def _side_answer(passage: Passage, weight: Weight) -> list[Claim]:
    words = re.split(r"(?i)[(;]|\b(?:with|cross|exten)", passage.text)[0]
    if not SIDE_WORD.match(words.lstrip("- ")):
        return []
    is_open = assertion.DOUBT.search(words) or "/" in words
    return [Claim(None if is_open else side_in(words), passage, weight)]


def _site_claims(places: Sequence[Place], passage: Passage, weight: Weight) -> list[Claim]:
    if not (sites := {each.site for each in places if each.site}):
        return []
    subsites = {each.subsite for each in places} - {""}
    # "Tongue, base of tongue" names one place, and "oral tongue and tongue base" two.
    is_one_place = re.search(r"(?i)tongue\W+base", passage.whole) and not re.search(
        r"(?i)(?:oral|mobile|lateral) tongue|tongue and", passage.whole
    )
    if subsites == {"base of tongue", "oral tongue"} and is_one_place:
        sites, subsites = {Site.OROPHARYNX}, {"base of tongue"}
    if len(sites) > 1:
        return [Claim(None, passage, weight)]
    return [Claim(sites.pop(), passage, weight, subsites.pop() if len(subsites) == 1 else "")]


def _side_claims(places: Sequence[Place], passage: Passage, weight: Weight) -> list[Claim]:
    sides = {each.side for each in places} - {None}
    if sides == {"bilateral"} and weight == Weight.INDIRECT:
        return []  # a tumour of one side may involve both
    return [Claim(sides.pop() if len(sides) == 1 else None, passage, weight)] if sides else []


def _one_site(claims: Sequence[Claim]) -> Claim | None:
    chosen = unanimous(claims)
    details = {each.detail for each in claims} - {""}
    if chosen and len(details) > 1 and not chosen.passage.label:
        return replace(chosen, detail="")
    return chosen


def _one_side(claims: Sequence[Claim]) -> Claim | None:
    """A checklist's "bilateral" or "midline" is not contradicted by prose that names one side."""
    first = claims[0]
    if first.passage.label == Item.SIDE and first.value in ("bilateral", "midline"):
        return unanimous([each for each in claims if each.passage.label == Item.SIDE])
    return unanimous(claims) if all(each.value for each in claims) else None
