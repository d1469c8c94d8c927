"""Reads the T, N and M categories and the stage group, with their prefixes and edition."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from handlers.clinical import terms, tnm
from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.anatomy import places_in
from handlers.clinical.text.facts.checklist import Item
from handlers.clinical.text.facts.claims import Claim, Weight, settle, unanimous
from handlers.clinical.text.facts.location import qualifies_something_else
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.facts.sections import Section
from handlers.clinical.text.sentences import Sentences, Span
from handlers.clinical.text.spread import STAGED_OTHERWISE
from handlers.clinical.text.tnm import NOT_CHOSEN, ONE_OF_TWO, categories_in, runs_in

_PARTS = {Item.T: "T", Item.N: "N", Item.M: "M"}
_MAY_HAVE_A_CATEGORY = re.compile(r"[TNM] ?[0-4XxlIO]|Tis|[cp][tn][0-4]|t[0-4][ab]? ?n[0-3]")
DEFINITION = pattern(
    r"\W{0,3}(?:note: )?[yr]?[cpo]?[TNM][0-4Xil]s?[a-d]? ?[:(=-] ?(?:oral cavity|tumou?r|metastas"
    r"|no (?:regional|distant)"
    r"|(?:moderately|very) advanced|(?:supra|sub)?glottis:|single|multiple)"
)
_FIRST_OF_TWO = re.compile(r" ?(?:[/-]|or |to |vs\.? ) ?(?:[cp]?[NM][0-3]|[0-4][a-c]?\b|[bc]\b)")
_IF_CONFIRMED = pattern(r",? \(?if (?:\w+ ){0,2}(?:confirm|prove)")
_SECOND_OF_TWO = re.compile(r"T[0-4][ab]? ?[/-] ?$")
_DISTANT_SPREAD = pattern(
    r"\b(?:distant|lung|pulmonary|liver|hepatic|bon[ey]|osseous|brain) met(?:s|asta\w+)\b",
    r"\bmetasta\w+ (?:disease )?(?:to|in) (?:the |both )?(?:lungs?|liver|bones?)\b",
)
_LONE_T = re.compile(r"(?<![\w/-])T([1-4][ab]?|is)(?![\w/-])")
_NOT_A_STAGE = pattern(r"weighted|signal|intens|bright|dark|sequence|\bMRI?\b|vertebr|enhanc|level")
_GROUP = pattern(
    r"\b(?:(?P<kind>clinical|patholog\w+) )?(?:[cp]|yp)?stage(?: group(?:ing)?)?(?: is|:)? "
    r"(?P<prefix>y?[cp])?(?P<group>(?:IV|I{1,3}|[1-4])(?: ?(?-i:[ABC])|[abc])?)\b(?![.,]\d)"
    r"(?P<range> ?(?:[-/]|or|to|vs\.?) ?(?:stage )?(?:I|[1-4]\b|[ABC]\b))?"
)
_LEADS_TO_A_GROUP = pattern(
    r"\W*(?:(?:overall|final|group|prognostic|tnm|diagnosis|dx|s?he|is)\W+)*"
)
_EDITION = pattern(
    r"(?:ajcc|uicc|tnm)\W{0,3}(?:(?:cancer )?staging manual\W{1,2}|v|version "
    r"|ed\w*\.? )?([6-9])(?:th|e)?\b(?![./]\d)",
    r"\b([6-9])(?:th)? ed(?:ition|n?\b)|\b(seven|eigh)th edition",
)


@dataclass(frozen=True)
class _Category:
    name: FactName
    claim: Claim
    prefix: str


def read(
    passages: Sequence[Passage], editions: set[int], has_spread: bool
) -> Iterator[TextFact | None]:
    """A pathologic category is given in preference to a clinical one."""
    found = [category for each in passages for category in _categories(each)]
    descriptors = [each.text for each in passages if each.label == Item.DESCRIPTORS]
    is_treated = any(
        re.search(r"(?i)\b[yr]\b|post-?\w*(?:treat|therap|adjuv)|recurr", e) for e in descriptors
    )
    for name in (FactName.T, FactName.N, FactName.M, FactName.STAGE):
        own = [each for each in found if each.name == name]
        stated = [each for each in own if each.claim.value and "X" not in str(each.claim.value)]
        if name != FactName.M and any("p" in each.prefix for each in stated):
            own = [each for each in own if "p" in each.prefix]
        elif stated:
            own = [each for each in own if "X" not in str(each.claim.value)]
        if not (fact := settle(name, [each.claim for each in own], _most_exact)):
            continue
        if fact.value == "M0" and has_spread:
            fact = TextFact(name=name, value=None, quotation=fact.quotation)
        chosen = [each for each in own if each.claim.value == fact.value]
        prefixes = "".join(each.prefix for each in chosen)
        near = {number for each in chosen for number in editions_in(each.claim.passage.whole)}
        edition = near or editions
        yield replace(
            fact,
            pathologic="p" in prefixes,
            after_treatment=is_treated or "y" in prefixes or "r" in prefixes,
            ajcc_edition=min(edition) if len(edition) == 1 else None,
        )


def tells_of_spread(passages: Sequence[Passage]) -> bool:
    """An M0 beside such words is from before the cancer spread."""
    prose = {each.text: each for each in passages if "met" in each.text.lower() and not each.label}
    return any(
        assertion.is_affirmed(passage.span(found))
        for text, passage in prose.items()
        for found in _DISTANT_SPREAD.finditer(text)
    )


def editions_in(text: str) -> set[int]:
    named = ("".join(groups).lower() for groups in _EDITION.findall(text))
    return {int({"seven": "7", "eigh": "8"}.get(each, each)) for each in named}


def _most_exact(claims: Sequence[Claim]) -> Claim | None:
    """T4 and T4a agree."""
    values = {str(each.value) for each in claims if each.value}
    longest = max(values, key=len, default="")
    if values == {longest, tnm.main_division(longest)}:
        exact = [each for each in claims if each.value == longest]
        return claims[0] if claims[0].is_synoptic and claims[0].value else exact[0]
    return unanimous(claims)


def _categories(passage: Passage) -> Iterator[_Category]:
    if passage.section == Section.GROSS:
        return
    # Pn0 is about nerves, and a report in capitals writes PT3 for pT3.
    text, question = re.sub(r"\bPn ?[01X]\b", "", passage.text), passage.question.lower()
    text = re.sub(r"\bY?P(?=[TNM][0-4X])", lambda prefix: prefix[0].lower(), text)
    is_pathologic = bool(re.search(r"\bpatholog|\by?p[tnm]", question)) or (
        passage.is_in_a_report
        and bool(re.search(r"(?i)pathologic\w* (?:\w+ )?stag", passage.whole))
    )
    implied = ("y" if re.search(r"\byp[tn]", question) else "") + ("p" if is_pathologic else "")
    if passage.label in _PARTS:
        text = re.sub(r"^(?=(?:[0-4]|is|X)[a-d]?\b(?! ?[a-z/.]{2}))", _PARTS[passage.label], text)
    is_answer = passage.label in (*_PARTS, Item.STAGE, Item.NODE_STATUS)
    source = passage if is_answer else replace(passage, label=None)
    groups, prefix = _groups(source), implied
    if _MAY_HAVE_A_CATEGORY.search(text):
        is_definition = DEFINITION.match(text)
        weight = Weight.INDIRECT if is_definition and not is_answer else Weight.STATED
        # A definition goes on to name other categories.
        words = text[: is_definition.end()] if is_definition else text
        for span, categories in _runs(words, is_answer, source):
            is_open = _is_one_of_two(span)
            is_hedged = assertion.is_hedged(span) or re.search(r"(?i)at least $", span.before)
            is_hedged = is_hedged or _IF_CONFIRMED.match(span.after)
            if not is_hedged and not assertion.is_affirmed(span):
                continue
            for name, value, own in categories:
                prefix = own or (prefix if name == FactName.N else implied)
                if value != "MX":
                    claim = Claim(None if is_open or is_hedged else value, source, weight)
                    yield _Category(name, claim, own if name == FactName.M else prefix)
                if name == FactName.T:
                    groups = [replace(each, prefix=each.prefix or prefix) for each in groups]
    yield from (replace(each, prefix=each.prefix or implied) for each in groups)


def _is_one_of_two(span: Span) -> bool:
    """For "T2-3", "T1/T2" and "N1 or N2b"."""
    is_the_first = ONE_OF_TWO.match(span.after) or _FIRST_OF_TWO.match(span.after)
    is_the_second = NOT_CHOSEN.search(span.before) or _SECOND_OF_TWO.search(span.before)
    return bool(is_the_first or is_the_second)


def _runs(
    text: str, is_answer: bool, passage: Passage
) -> Iterator[tuple[Span, list[tuple[FactName, str, str]]]]:
    """Each run's categories, with the prefix that is written on each."""
    lead = f"{passage.label.name} stage:" if is_answer and passage.label else ""
    runs = runs_in(Sentences(f"{lead} {text}"))
    for run in runs:
        prefixes = {part: prefix for part, _, prefix in categories_in(run.span.text)}
        prefixes[next(iter(run.categories))] = run.prefix
        # A run also holds the later categories that were added to it, which have their own run.
        own = [part for part in run.categories if part.upper() in run.span.text.upper()]
        yield run.span, [(FactName(p), run.categories[p], prefixes.get(p, "")) for p in own]
    if not runs and (lone := _LONE_T.search(text)) and not _NOT_A_STAGE.search(text):
        span = passage.span(lone)
        near = " ".join(span.before.split()[-6:] + span.after.split()[:5])
        if terms.CANCER.search(near) or (places_in(near) and terms.TUMOUR.search(near)):
            yield span, [(FactName.T, lone[0], "")]


def _groups(passage: Passage) -> list[_Category]:
    text = passage.text
    if passage.label == Item.STAGE and "stage" not in text[:12].lower():
        text = f"stage {text}"
    groups = []
    for found in _GROUP.finditer(text):
        span = replace(passage, text=text).span(found)
        is_of_a_cancer = (
            passage.label or terms.TUMOUR.search(text) or re.search(r"T[0-4]|AJCC", text)
        )
        is_alone = len(text.split()) <= 4 and _LEADS_TO_A_GROUP.fullmatch(span.before)
        is_other = STAGED_OTHERWISE.search(span.before[-30:] + span.after[:30])
        if is_other or qualifies_something_else(span) or assertion.is_unreal(span):
            continue
        if is_of_a_cancer or is_alone:
            is_open = found["range"] or not assertion.is_affirmed(span)
            value = None if is_open else tnm.parse("stage", found["group"])
            prefix = (found["prefix"] or found["kind"] or "").lower()
            groups.append(
                _Category(
                    FactName.STAGE, Claim(value, passage), prefix[: 2 if "y" in prefix[:1] else 1]
                )
            )
    return groups
