"""Reads the tumour's histologic type and grade."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from handlers.clinical import measures
from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.measures import Measure
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.checklist import Item
from handlers.clinical.text.facts.claims import Claim, Weight, settle
from handlers.clinical.text.facts.location import qualifies_something_else
from handlers.clinical.text.facts.passages import Passage

_OTHER_TYPES = (
    *("adenoid cystic carcinoma", "mucoepidermoid carcinoma", "acinic cell carcinoma"),
    *("salivary duct carcinoma", "adenosquamous carcinoma", "neuroendocrine carcinoma"),
    *("small cell carcinoma", "secretory carcinoma", "myoepithelial carcinoma", "adenocarcinoma"),
    *("carcinoma ex pleomorphic adenoma", "sinonasal undifferentiated carcinoma"),
    *("lymphoma", "melanoma", "chondrosarcoma", "sarcoma"),
)
_TYPE = pattern(
    r"\b(?:(?P<squamous>(?<!non-)squamous(?:[ -]cell)? (?:carcinoma|cancer|ca)|(?:hn|op|oc?)?scca?"
    r"|verrucous carcinoma|epidermoid carcinoma|carcinoma, squamous(?: cell)?)"
    rf"|{'|'.join(_OTHER_TYPES)})\b"
)
_IN_SITU = pattern(r"[ ,(-]{1,2}in[ -]?situ(?! (?:and|with) (?:\w+ )?invasi| hybrid)")
_DEGREE = r"(?:moderately well|well|mod(?:erate(?:ly)?|\.)?|poor(?:ly)?)"
_GRADE = pattern(
    rf"\b(?P<words>{_DEGREE}(?:(?:-? to |[ -]?[/-] ?|-to-| and ){_DEGREE})?)[ -]{{1,2}}diff"
    r"(?:erentiated|\.|\b)",
    r"\b(?:(?-i:G)|grade:? )(?P<number>[1-4]|I{1,3})\b(?P<range> ?(?:-|to|/(?= ?G)) ?G?(?:[2-4]"
    r"|II))?",
)
_GRADED_OTHERWISE = pattern(
    r"mucositis|dermatitis|dysphagia|xerostomia|toxicit|dysplasia|neuropath|view|cormack|tonsils",
    r"cassette|block|nausea|fatigue|pain|o?edema|penia|trismus|fibrosis|neuroendocrine|CTCAE",
)
_OF_A_TUMOUR = pattern(r"carcinoma|scc|cancer|tumou?r|histolog|patholog|biops|T[1-4]")


def read(passages: Sequence[Passage]) -> Iterator[TextFact | None]:
    yield settle(FactName.HISTOLOGY, (claim for each in passages for claim in _types(each)))
    yield settle(FactName.GRADE, (claim for each in passages for claim in _grades(each)))


def _types(passage: Passage) -> Iterator[Claim]:
    is_answer = passage.label == Item.HISTOLOGY
    for found in _TYPE.finditer(passage.text):
        span = passage.span(found)
        if _IN_SITU.match(span.after) or re.search(r"(?i)(?<!and )in[ -]situ $", span.before):
            continue
        name = "squamous cell carcinoma" if found["squamous"] else found[0].lower()
        if assertion.is_affirmed(span):
            source = passage if is_answer else replace(passage, label=None)
            detail = "" if found["squamous"] else name
            yield Claim(measures.parse(Measure.HISTOLOGY, name), source, detail=detail)
        elif assertion.is_hedged(span):
            yield Claim(None, passage, Weight.STATED if is_answer else Weight.PENDING)


def _grades(passage: Passage) -> Iterator[Claim]:
    text, is_answer = passage.text, passage.label == Item.GRADE
    if is_answer and (
        bare := re.match(
            r"(?i)(?:[1-4]|I{1,3}|well|moderate|poor)(?:ly)?(?=\.?$| \(| of|/[34])", text
        )
    ):
        yield Claim(_grade(bare[0]), passage)
        return
    source = (
        passage if passage.label in (Item.GRADE, Item.HISTOLOGY) else replace(passage, label=None)
    )
    for found in _GRADE.finditer(text):
        span = passage.span(found)
        if found["number"] and not is_answer:
            is_other = bool(_GRADED_OTHERWISE.search(span.before[-25:] + span.after[:30]))
            is_other = is_other or qualifies_something_else(span)
            if is_other or not _OF_A_TUMOUR.search(passage.whole):
                continue
        if assertion.is_unreal(span):
            continue
        degrees = re.findall(r"(?i)moderately well|well|mod|poor", found["words"] or "")
        is_second = re.search(rf"(?i){_DEGREE}(?: differentiated)? (?:to|and|or) $", span.before)
        if len(degrees) > 1 or found["range"] or is_second:
            yield Claim(None, replace(passage, label=passage.label or Item.GRADE))
        elif assertion.is_affirmed(span):
            yield Claim(_grade(found["words"] or found["number"]), source)


def _grade(written: str) -> str | float | None:
    by_words = {"wel": "G1", "mod": "G2", "poo": "G3"}.get(written[:3].lower())
    return by_words or measures.parse(Measure.GRADE, written)
