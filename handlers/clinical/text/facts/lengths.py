"""Reads the primary tumour's greatest dimension and its depth of invasion, in millimetres."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.measures import LARGEST, Measure
from handlers.clinical.sites import Site
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.anatomy import places_in
from handlers.clinical.text.facts.checklist import Item
from handlers.clinical.text.facts.claims import Claim, Weight, settle
from handlers.clinical.text.facts.location import TUMOUR_WORD, is_elsewhere, places_of_the_cancer
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.facts.results import is_a_result
from handlers.clinical.text.facts.sections import Section
from handlers.clinical.text.sentences import Span

LARGEST_MM = LARGEST[Measure.DEPTH_MM]

_NUMBER = r"(?:\d{1,3}(?:[.,]\d{1,2})?|\.\d{1,2})"
_UNIT = r"(?:[cm]m\b|(?:centi|milli)met(?:er|re)s?)"
_LENGTH = pattern(
    rf"(?<![\w.,/])(?:{_NUMBER} ?(?:{_UNIT} ?)?(?:x|by) ?){{0,2}}{_NUMBER}[ -]?{_UNIT}"
)
_INEXACT_BEFORE = pattern(
    r"(?:[<>\u2265]=?|at least|(?:more|less|greater|larger|smaller) than(?: or equal to)?|over"
    r"|under"
    r"|exceed\w+|minimum(?: of)?|\d ?(?:[cm]m ?)?(?:-|to|and|or)|\d ?[.,]|\b[\dlI]\.?) ?$"
)
_INEXACT_AFTER = pattern(r" ?(?:or (?:more|less|greater)|at least|\(at least|\+|(?:-|to) ?\d)")
_DEPTH_BEFORE = pattern(
    r"(?:\bdoi\b|depth(?: of (?:tumou?r )?(?:invasion|infiltration))?"
    r"|invasi\w+ depth)(?: ?\(\w+\))?"
    r"(?:[ :=~,<>-]|\b(?:is|was|of|measur\w+|approx\w*\.?|about|up to|maximum|at least|estimated|at"
    r"|(?:more|less|greater) than|\d+(?: to)?)\b)*$"
)
_DEPTH_AFTER = pattern(
    r" \(?(?:in depth|deep\b(?! (?:marg|to|resec))"
    r"|depth(?! of ext| of invasion:? ?(?:is |of |was )?\d)"
    r"|doi\b(?!:? ?\d)|of invasion(?! (?:into|of|beyond)))"
)
_ANOTHER_DEPTH = pattern(
    r"(?:margins?|clearance|closest|close)\W{1,3}(?:\w+ )?$",
    r"\b(?:probing|pockets?|wound|defect|cavity is|palpa\w+|clinical(?:ly)?|estimated)\b[^,;]*$",
)
_NOT_THE_TUMOURS = pattern(
    r"\bnod(?:e|es|al)\b|\bLNs?\b|metasta|deposit|margin(?! carc)|thick|depth|\bneck\b|\blevel\b"
    r"|adenopath",
    r"specimen|\bfrom\b|within|clear|extra-?(?:nodal|caps)|\bENE\b|nerve|in.situ|fragment|piece"
    r"|portion",
    r"defect|flap|nodule|lung|liver|thyroid (?:lobe|gland)|\bexten(?:d|sion)|below|above|beyond"
    r"|\bfoc(?:us|i)\b|invades?\b|\bbed\b|\bscar|benign",
    r"distance|tumou?r board|traumatic",
)
_LEAD_START = pattern(r";|\b(?:and(?! measur)|with(?! a))\b")
_REST_END = pattern(r"[,;)]|\b(?:and|with|invad\w+|involv\w+|exten\w+|that|which|arising)\b")
_HARMLESS = pattern(
    r"specimen (?:show|reveal|contain)",
    r"\b(?:CT|MRI?)(?: of the| soft tissue)? neck|neck (?:CT|MRI?)",
    r"neck dissection,? (?:which )?(?:show|reveal)|\bfrom \d+/\d+\S*",
)
_ANOTHER_NOUN = pattern(
    r"\b(?:biopsy|punch|cuff|rim|incision|needle|tube|around|beyond|(?<!ly )(?<!well )to\b"
    r"|of (?:the|his|her)"
    r" (?!tongue|mouth)|for|under|behind|by)"
)
_LEADS_TO_A_SIZE = pattern(
    r"(?:[,(:]|measur\w+|is|was|of|(?:up|grown|increased) to|approx\w*|about|least|size"
    r"|diameter|dimension) ?$|^ $"
)
_FOLLOWS_A_SIZE = pattern(
    r" ?(?:$|[^\w ]|(?:in|on|at|by|per|before|across|overall|wide|long|ap|transverse|craniocaudal"
    r"|maxim\w+|greatest|diameter|\w+ly|is|was|replaces|located|centered|centred|of the (?:left"
    r"|right))\b)"
)
_OF_ANOTHER_TIME = pattern(
    r"\b(?:before|previously|initially|originally|formerly|prior to)\b",
    r"\bat (?:diagnosis|presentation)",
)
_FILLER = pattern(
    r"(?:[ :=~,(-]|\b(?:is|was|of|which|that|measur\w+|approx\w*\.?|about|up to|size[ds]?|maxim\w+"
    r"|greatest"
    r"|largest|dimension|diameter|in|overall|the|at least|spanning|now|invasive|with a)\b)+"
)
_SIZE_ALONE = pattern(
    r"\W*(?:the )?(?:tumou?r )?(?:it measure[sd]|size|(?:maximum"
    r"|greatest) (?:tumou?r )?(?:dimension|diameter))",
    r"\W*(?:it is )?\d[\d. x]*[cm]m in (?:diameter|(?:maxim\w+|greatest) (?:dimension|diameter"
    r"|extent))",
)


def read(passages: Sequence[Passage]) -> Iterator[TextFact | None]:
    sizes: list[Claim] = []
    depths: list[Claim] = []
    is_of_the_tumour = False
    for passage in passages:
        if passage.label == Item.DEPTH:
            depths += _answer(passage)
        elif passage.label == Item.SIZE or (passage.label == Item.BARE_SIZE and is_of_the_tumour):
            sizes += _answer(passage)
        elif passage.label in (None, Item.HISTOLOGY, Item.EXTENT, Item.STAGE):
            for name, claim in _in_prose(replace(passage, label=None), is_of_the_tumour):
                (depths if name == FactName.DEPTH_MM else sizes).append(claim)
        if passage.text and passage.label != Item.BARE_SIZE:
            is_of_the_tumour = _describes_the_tumour(passage)
    yield settle(FactName.SIZE_MM, _without_other_lesions(sizes, passages), _one_length)
    yield settle(FactName.DEPTH_MM, depths, _one_length)


def _describes_the_tumour(passage: Passage) -> bool:
    """A bare "Size" on the next line is then the tumour's."""
    names_it = passage.label in (Item.SITE, Item.SIDE, Item.HISTOLOGY, Item.GRADE)
    is_other = re.search(
        r"(?i)node|metasta|specimen|margin|level", passage.whole + passage.specimen
    )
    return bool(names_it or TUMOUR_WORD.search(passage.whole)) and not is_other


def _in_prose(passage: Passage, is_of_the_tumour: bool) -> Iterator[tuple[FactName, Claim]]:
    text = passage.text
    for found in _LENGTH.finditer(text):
        span = passage.span(found)
        if _DEPTH_BEFORE.search(span.before[-70:]) or _DEPTH_AFTER.match(span.after):
            is_another = _ANOTHER_DEPTH.search(span.before) or assertion.is_unreal(span)
            if is_a_result(passage) and not (passage.is_imaging or is_another):
                yield FactName.DEPTH_MM, Claim(_millimetres(span), passage)
        elif weight := _weight_as_a_size(span, passage, is_of_the_tumour):
            is_old = _OF_ANOTHER_TIME.search(span.before[-40:] + span.after[:20])
            yield FactName.SIZE_MM, Claim(None if is_old else _millimetres(span), passage, weight)
        elif passage.is_added and not re.search(r"(?i)node|margin", text):
            # It may be a new measurement of either.
            is_a_depth = re.search(r"(?i)depth|\bdoi\b", text)
            yield FactName.DEPTH_MM if is_a_depth else FactName.SIZE_MM, Claim(None, passage)
        elif _may_be_the_final_size(span, passage):
            yield FactName.SIZE_MM, Claim(None, passage, Weight.INDIRECT)


def _may_be_the_final_size(span: Span, passage: Passage) -> bool:
    """The size by the naked eye is not used if the microscope's may have been missed."""
    is_final = passage.is_in_a_report and passage.section != Section.GROSS
    is_measured = re.search(r"(?i)measur|size|diameter|dimension|across", span.sentence)
    return bool(
        is_final and is_measured and not _NOT_THE_TUMOURS.search(passage.specimen + span.sentence)
    )


def _without_other_lesions(sizes: list[Claim], passages: Sequence[Passage]) -> list[Claim]:
    if not sizes or any(each.weight == Weight.STATED for each in sizes):
        return sizes
    cancer = places_of_the_cancer(passages)
    lesions = [(each, places_in(each.passage.text)) for each in sizes]
    return [each for each, places in lesions if not (places and is_elsewhere(places, cancer))]


def _answer(passage: Passage) -> list[Claim]:
    """The unit may be in the label, as in "Greatest dimension (centimeters): 2.5"."""
    text = (
        re.sub(r"(?i)(\d) (?:centi|milli)met\w+ (?=\()", r"\1 ", passage.text)
        .replace("(cm)", "cm")
        .replace("(mm)", "mm")
    )
    if not _LENGTH.search(text) and (unit := re.search(rf"(?i)\b{_UNIT}", passage.whole)):
        text = re.sub(r"(?<=\d)\.?$", f" {unit[0]}", text)
    if not (found := _LENGTH.search(text)):
        return [Claim(None, passage, Weight.PENDING)] if assertion.DOUBT.search(text) else []
    span = replace(passage, text=text).span(found)
    is_another = re.search(r"(?i)thick|additional", span.before)
    is_one_of_two = re.match(r"(?i)(?: \([^()]*\))?(?:,| and|;) ?\d", span.after)
    is_sure = not (is_another or is_one_of_two or assertion.DOUBT.search(span.before))
    return [Claim(_millimetres(span) if is_sure else None, passage)]


def _weight_as_a_size(span: Span, passage: Passage, is_of_the_tumour: bool) -> Weight | None:
    """None if the length is not the primary tumour's size."""
    specimen = passage.specimen.lower()
    if re.search(r"node|margin|\blevel|\bneck\b", specimen) and "ectomy" not in specimen:
        return None
    lead = _HARMLESS.sub("", _LEAD_START.split(span.before)[-1])
    rest = _REST_END.split(span.after)[0]
    if _NOT_THE_TUMOURS.search(lead + rest) or assertion.is_unreal(span):
        return None
    if not (named := _measured_tumour(lead, rest)):
        return Weight.STATED if is_of_the_tumour and _SIZE_ALONE.match(passage.text) else None
    is_a_tumour = named[0].lower().startswith("tumo")
    if named["cancer"] or (is_a_tumour and passage.is_in_a_report):
        return Weight.STATED
    sites = {each.site for each in places_in(lead + span.text + span.after)} - {Site.OTHER}
    is_ours = is_a_tumour or passage.is_in_a_report or sites
    return Weight.INDIRECT if is_ours else None


def _measured_tumour(lead: str, rest: str) -> re.Match[str] | None:
    """The word for the tumour in "a 2 cm ulcerated tumour", or in "the tumour measures 2 cm"."""
    if named := TUMOUR_WORD.search(" ".join(rest.split()[:9])):
        return None if _ANOTHER_NOUN.search(named.string, 0, named.start()) else named
    if not (earlier := list(TUMOUR_WORD.finditer(lead))):
        return None
    gap = lead[earlier[-1].end() :]
    is_near = len(_FILLER.sub(" ", gap).split()) <= 6
    is_a_size = _LEADS_TO_A_SIZE.search(gap) and _FOLLOWS_A_SIZE.match(rest)
    return earlier[-1] if is_near and is_a_size else None


def _millimetres(span: Span) -> float | None:
    """The greatest of the dimensions. None for a range, or for "at least"."""
    if _INEXACT_BEFORE.search(span.before[-30:]) or _INEXACT_AFTER.match(span.after):
        return None
    lengths, scale = [], 1
    for number, unit in reversed(re.findall(rf"(?i)({_NUMBER})[ -]?({_UNIT})?", span.text)):
        scale = (10 if unit[0].lower() == "c" else 1) if unit else scale
        # A scan loses decimal points: "08 cm" was "0.8 cm".
        lengths.append(
            LARGEST_MM + 1 if re.match(r"0\d", number) else float(number.replace(",", ".")) * scale
        )
    return round(max(lengths), 2) if 0 < max(lengths) <= LARGEST_MM else None


def _one_length(claims: Sequence[Claim]) -> Claim | None:
    return claims[0] if len({each.value for each in claims}) == 1 else None
