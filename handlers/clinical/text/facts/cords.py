"""Reads the mobility of the vocal cords."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.anatomy import side_in
from handlers.clinical.text.facts.claims import Claim, settle
from handlers.clinical.text.facts.passages import Passage

NORMAL, IMPAIRED, FIXED = "normal", "impaired", "fixed"

_CORD = pattern(
    r"(?<!spinal )(?<!false )\bcords?\b|vocal folds?|hemi-?larynx|(?-i:\bV[CF]s?\b)",
    r"\btv[cf]s?\b",
)
_OF_THE_LARYNX = pattern(
    r"vocal|laryn|glott|pharyn|p[yi]riform|scop|\bt?v[cf]s?\b|cords|(?:left|right|[LR]|true) cord",
    r"cord (?:mobility|movement|fixation)",
)
_MOTION = r"(?:mobility|movements?|motion|a[bd]duction)"
_BETWEEN = (
    r"(?: (?:left|right|[LR]|true|vocal|cords?|folds?|T?V[CF]s?|bilateral|of|the|both|is|was|are"
    r"|remains|appears|\w+ly)\b|:| -)*"
)
_LESS = r"(?:impaired|reduced|decreased|limited|restricted|diminished|sluggish|poor)"
_WHOLE = r"(?:normal|full|intact|preserved|good|symmetric(?:al)?|unimpaired)"
_STATE = pattern(
    rf"\b(?:(?P<{FIXED}>fixed|fixation|immobil(?:e|ity)|(?:not|non)[ -]?(?:mobile|moving)"
    r"|does not move"
    rf"|(?:no|absent){_BETWEEN} {_MOTION}(?! (?:impair|abnorm|restr|defic)))"
    rf"|(?P<{IMPAIRED}>{_LESS}{_BETWEEN} {_MOTION}|{_MOTION}{_BETWEEN} (?:{_LESS}|impairment)"
    r"|hypomobil\w+"
    r"|sluggish|pare(?:sis|tic)|(?:poorly|less|partially|minimally|barely) mobile|moves? (?:poorly"
    r"|sluggishly))"
    rf"|(?P<{NORMAL}>{_WHOLE}{_BETWEEN} {_MOTION}|{_MOTION}{_BETWEEN} {_WHOLE}|mobile(?! tongue)"
    r"|(?:mov(?:es?|ing)|a[bd]ducts?) (?:normally|well|freely|symmetrically|fully|equally)"
    r"|(?<=cords )move(?=\.))"
    r"|(?P<unclear>paraly[sz]\w+|palsy))\b"
)
_OF_SOMETHING_ELSE = pattern(
    r"\bnodes?\b|\bneck\b|tongue|formalin|adenopath|\blevel\b|shoulder|palate|tooth"
)
_ATTACHED = pattern(
    r"\| (?:to|onto|with|using|by (?:a|sut)|hardware)\b|(?:vertebral|spinal|screw) \||sutur"
)
_NEARLY = pattern(r"\b(?:near(?:ly)?|almost|virtually|partial(?:ly)?|relative(?:ly)?|somewhat) $")
_NOT_AS_IT_IS_NOW = pattern(
    r"general ana?esth|under ana?esth|\bn?either\b|and/or|thyroplasty|mediali[sz]",
    r"\b(?:pre-?|before )treatment|\bat (?:diagnosis|presentation)|regained",
)
_LESS_SO = pattern(
    r"\b(?:less|slower|weak\w*|lag\w*|asymmetr\w+)\b", rf"(?<!no )(?<!not )\b{_LESS}\b"
)
_PHRASE_END = pattern(
    r"[,;]|\b(?:but|while|whereas|with(?! (?:\w+ )?(?:mobil|move|motion|fix))|and(?! (?:left"
    r"|right) (?:\w+ ){0,2}(?:cords|folds)))\b"
)


def read(passages: Sequence[Passage]) -> Iterator[TextFact | None]:
    if not any(_OF_THE_LARYNX.search(each.whole) for each in passages):
        return
    claims = (claim for each in passages if not each.is_in_a_report for claim in _claims(each))
    if fact := settle(FactName.CORD_MOBILITY, claims, _worst):
        yield replace(fact, detail="") if fact.value == NORMAL else fact


def _claims(passage: Passage) -> Iterator[Claim]:
    if not _CORD.search(passage.text):
        return
    for state in _STATE.finditer(passage.text):
        span = passage.span(state)
        lead, rest = _PHRASE_END.split(span.before)[-1], _PHRASE_END.split(span.after)[0]
        phrase = lead + span.text + rest
        if not state[NORMAL] and assertion.is_a_denied_example(span):
            continue
        if assertion.is_unreal(span) or re.search(r"(?i)\b(?:previous|prior|initial|former)", lead):
            continue
        if not _CORD.search(phrase):
            is_elliptic = len((lead + rest).split()) <= 4 and _CORD.search(span.before)
            if not is_elliptic or _OF_SOMETHING_ELSE.search(span.before[-40:] + rest):
                continue
        elif _OF_SOMETHING_ELSE.search(" ".join(lead.split()[-3:] + rest.split()[:2])):
            continue
        if state[FIXED] and _ATTACHED.search(f"{lead}|{rest}"):
            continue
        is_less = state[NORMAL] and _LESS_SO.search(span.after)
        is_qualified = is_less or _NEARLY.search(lead) or _NOT_AS_IT_IS_NOW.search(span.sentence)
        is_an_option = span.before.rstrip().endswith("/") or span.after.lstrip().startswith("/")
        is_hedged = assertion.is_hedged(span) or assertion.DOUBT.search(rest)
        if is_hedged or is_an_option or is_qualified or state["unclear"]:
            if not re.search(r"(?i)\b(?:no|without)\b", lead):
                yield Claim(None, passage)
        elif assertion.is_affirmed(span) and not re.search(r"(?i)no longer|resolved", phrase):
            yield Claim(state.lastgroup, passage, detail=_cord(phrase, span.before))


def _cord(phrase: str, before: str) -> str:
    """ "Which is fixed" is said of the cord that was named last."""
    side = side_in(phrase)
    if re.search(r"(?i)bilateral|\b(?:cords|folds|T?V[CF]s)\b", phrase) and not side:
        return "both cords" if re.search(r"(?i)bilateral|both", phrase) else ""
    if not side and not _CORD.search(phrase):
        side = side_in(before[-60:])
    return {"left": "left cord", "right": "right cord", "bilateral": "both cords"}.get(
        side or "", ""
    )


def _worst(claims: Sequence[Claim]) -> Claim | None:
    """One cord may be fixed while the other moves. One moving cord says nothing of the other."""
    one_cord = ("left cord", "right cord")
    abnormal = [each for each in claims if each.value in (FIXED, IMPAIRED)]
    if not abnormal:
        cords = {each.detail for each in claims}
        is_of_both = cords - set(one_cord) or len(cords) > 1
        is_of_the_tumours = any(
            re.search(r"(?i)lesion|tumou?r|mass|scc|carcinoma", e.passage.text)
            and e.detail == _cord(e.passage.text, "")
            for e in claims
        )
        is_sure = all(each.value for each in claims) and (is_of_both or is_of_the_tumours)
        return claims[0] if is_sure else None
    worst = min(abnormal, key=lambda each: (each.value != FIXED, not each.detail))
    for other in claims:
        is_the_other_cord = other.detail in one_cord and other.detail != worst.detail
        if other.value and not is_the_other_cord and other.value != worst.value:
            return None
    is_one_cord = len({each.detail for each in abnormal if each.value == worst.value} - {""}) < 2
    return worst if is_one_cord else replace(worst, detail="")
