"""Reads the primary tumour's greatest dimension and its depth of invasion, in millimetres."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.measures import LARGEST, Measure
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.anatomy import places_in
from handlers.clinical.text.facts.checklist import Label
from handlers.clinical.text.facts.claims import Claim, Weight, settle
from handlers.clinical.text.facts.location import TUMOUR_WORD
from handlers.clinical.text.facts.passages import Passage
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
    r" \(?(?:in depth|deep\b(?! (?:marg|to|resec))|depth(?! of invasion:? ?(?:is |of |was )?\d)"
    r"|doi\b(?!:? ?\d))"
)
_NOT_THE_TUMOURS = pattern(
    r"\bnod(?:e|es|al)\b|\bLNs?\b|metasta|deposit|margin(?! carc)|thick|depth|\bneck\b|\blevel\b"
    r"|adenopath",
    r"specimen|\bfrom\b|within|clear|extra-?(?:nodal|caps)|\bENE\b|nerve|in.situ|fragment|piece"
    r"|portion",
    r"defect|flap|nodule|lung|liver|thyroid (?:lobe|gland)|\bexten(?:d|sion)|below|above|beyond"
    r"|\bfoc(?:us|i)\b|invades?\b",
)
_FILLER = (
    r"(?:[ :=~,(-]|\b(?:is|was|of|which|that|measur\w+|approx\w*\.?|about|up to|size[ds]?|maxim\w+"
    r"|greatest"
    r"|largest|dimension|diameter|in|overall|the|at least|spanning|now|invasive|with a)\b)+"
)
_SIZE_ALONE = pattern(
    r"\W*(?:the )?(?:tumou?r )?(?:it measure[sd]|size|(?:maximum"
    r"|greatest) (?:tumou?r )?(?:dimension|diameter))"
)


def read(passages: Sequence[Passage]) -> Iterator[TextFact | None]:
    sizes: list[Claim] = []
    depths: list[Claim] = []
    is_of_the_tumour = False
    for passage in passages:
        if passage.label == Label.DEPTH:
            depths += _answer(passage)
        elif passage.label == Label.SIZE or (passage.label == Label.BARE_SIZE and is_of_the_tumour):
            sizes += _answer(passage)
        elif passage.label in (None, Label.HISTOLOGY, Label.EXTENT, Label.STAGE):
            prose = replace(passage, label=None)
            for found in _LENGTH.finditer(passage.text):
                span = passage.span(found)
                if _DEPTH_BEFORE.search(span.before[-70:]) or _DEPTH_AFTER.match(span.after):
                    is_tissue = not passage.is_imaging and not assertion.is_unreal(span)
                    depths += [Claim(_millimetres(span), prose)] if is_tissue else []
                elif weight := _weight_as_a_size(span, passage, is_of_the_tumour):
                    sizes.append(Claim(_millimetres(span), prose, weight))
                elif passage.is_added and not re.search(r"(?i)node|margin", passage.text):
                    # It may be a new measurement of either.
                    (depths if re.search(r"(?i)depth|\bdoi\b", passage.text) else sizes).append(
                        Claim(None, prose)
                    )
        if passage.text and passage.label != Label.BARE_SIZE:
            names_it = passage.label in (Label.SITE, Label.SIDE, Label.HISTOLOGY, Label.GRADE)
            is_other = re.search(
                r"(?i)node|metasta|specimen|margin", passage.whole + passage.specimen
            )
            is_of_the_tumour = bool(names_it or TUMOUR_WORD.search(passage.whole)) and not is_other
    yield settle(FactName.SIZE_MM, sizes, _one_length)
    yield settle(FactName.DEPTH_MM, depths, _one_length)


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
    if (
        re.search(r"(?i)node|margin|\blevel|\bneck\b", passage.specimen)
        and "ectomy" not in passage.specimen.lower()
    ):
        return None
    lead = re.split(r"(?i);|\b(?:and|with(?! a))\b", span.before)[-1]
    rest = re.split(
        r"(?i)[,;)]|\b(?:and|with|invad\w+|involv\w+|exten\w+|that|which|arising)\b", span.after
    )[0]
    named = TUMOUR_WORD.search(" ".join(rest.split()[:9]))
    near = re.sub(r"(?i)specimen (?:show|reveal|contain)", "", lead) + rest
    if _NOT_THE_TUMOURS.search(near) or assertion.is_unreal(span):
        return None
    if not named and (earlier := list(TUMOUR_WORD.finditer(lead))):
        gap = lead[earlier[-1].end() :]
        is_linked = len(re.sub(_FILLER, " ", gap, flags=re.IGNORECASE).split()) <= 6
        named = (
            earlier[-1]
            if is_linked
            and re.search(
                r"(?i)(?:[,(:]|measur\w+|is|was|of|to|approx\w*|about|least|size) ?$|^ $", gap
            )
            else None
        )
    if not named:
        return Weight.STATED if is_of_the_tumour and _SIZE_ALONE.match(passage.text) else None
    if named["cancer"] or (named[0].lower().startswith("tumo") and passage.is_in_a_report):
        return Weight.STATED
    is_ours = (
        passage.is_in_a_report or places_in(passage.text) or named[0].lower().startswith("tumo")
    )
    return Weight.INDIRECT if is_ours else None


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
