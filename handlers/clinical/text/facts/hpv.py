"""Reads the tumour's HPV status, from p16 or from a test for the virus."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.assertion import Assertion
from handlers.clinical.text.facts.checklist import Item
from handlers.clinical.text.facts.claims import Claim, settle
from handlers.clinical.text.facts.location import TUMOUR_WORD
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.sentences import Span

LEAST_PERCENT = 70
"""p16 counts as positive when at least this share of the tumour's cells is stained."""

_TEST = pattern(
    r"\b(?:(?P<p16>p ?-?16(?:ink4a)?)|hpv(?:[ -]?(?:16|18)(?:/18)?)?"
    r"|human papilloma ?virus)(?![a-z\d])"
)
_NOT_A_RESULT = pattern(
    r"vaccin|gardasil|immuni[sz]|\bpap\b|smear|cervix|cervical (?:screen|cancer|cytol)|warts?\b",
    r"low.risk|controls?\b|is (?:defined|considered|interpreted|scored|reported) (?:as )?\w+ (?:if"
    r"|when)",
    r"defined as|cut-?off|threshold|criteri|counsel|educat|papilloma(?! ?virus)|\bwhen\b|validated",
    r"ct-?(?:hpv)?-?dna|navdx|ttmv|circulating|serum|plasma|blood|rinse|saliva\b",
    r"\bnon-?neoplastic|in general|typically|usually|prognosis",
)
_NOT_THE_TUMOUR = pattern(r"dysplasia|benign|normal (?:mucosa|epithelium)|\bcyst\b")
_METHOD = (
    r"(?:[ -](?:ihc|immuno\w+|stain\w*|status|expression|test\w*|results?|by|dna|m?rna|e6/e7|ish"
    r"|pcr|protein"
    r"|in.situ hybridi[sz]ation|is|was|are|were|shows?|showed|came back|returned|as|also|both"
    r"|high.risk"
    r"|(?:and|&) (?:high.risk |hr.)?(?:hpv|p16|p40|p63)|strong\w*|diffuse\w*|and|block(?:-type"
    r"|-like)?|nuclear"
    r"|cytoplasmic|performed|on (?:block |the )?\w+|in (?:the )?tumou?r(?: cells)?)\b|/(?:hpv|p16)"
    r"|,(?= (?:diff|strong|block))| ?\([^()+-]{1,40}\))*+"
)
_RESULT_AFTER = pattern(
    rf"{_METHOD}(?: ?[:=]| -(?= \w))? ?(?:(?P<no>-?neg(?:ative|ativity)?\b|-ve\b|\(-\)"
    r"|-?(?:independent|unrelated"
    r"|unassociated)|not (?:detected|identified|(?:over)?expressed)|non-?reactive|absent"
    r"|no (?:stain|express)"
    r"|(?<! )-(?=[,;.)/]|$| (?!pos|neg|rel|ass|med)))|(?P<yes>-? ?pos(?:itive|itivity)?\b|\+(?!/)"
    r"|\(\+\)|detected"
    r"|-?(?:associated|related|mediated|driven)|over-?express\w+))"
)
_RESULT_BEFORE = pattern(
    r"(?:(?P<no>\b(?:negative|non-?reactive) (?:\w+ )?(?:for|with)|\bnon|\bno|\bnot|\bnegative)"
    r"|(?P<yes>\b(?:positive|positivity|(?:immuno)?reactive) (?:\w+ )?(?:for|with)"
    r"|over-?expression of|\bpositive))"
    r"[ -](?:(?:high.risk|hr|both|(?:p\d\d|ck[\d/]+|ebv|eber|hpv)(?:,| and|, and| or))[ -])*$"
)
_PARTIAL = pattern(r"\b(?:patchy|focal\w*|weak\w*|scattered|rare|partial\w*|mosaic)\b")
_PERCENT = re.compile(r"(<|less than )? ?(\d{1,3}) ?%")


def read(passages: Sequence[Passage]) -> Iterator[TextFact | None]:
    """If p16 and a test for the virus disagree, there is no value."""
    claims = [claim for each in passages for claim in _claims(each)]
    by_p16 = [each for each in claims if each.detail]
    if any(each.value for each in by_p16):
        # A test for the virus that has no result does not undo p16's.
        claims = by_p16 + [each for each in claims if not each.detail and each.value]
    if fact := settle(FactName.HPV, claims):
        is_p16 = any(each.value == fact.value for each in by_p16)
        yield replace(fact, is_p16=is_p16, detail="")


def _claims(passage: Passage) -> Iterator[Claim]:
    if passage.label in (Item.P16, Item.HPV):
        said = assertion.of_answer(
            re.sub(r"(?i)^(?:(?:p16|hpv|strong\w*|diffuse\w*|and|block)[ ,-]*)+", "", passage.text)
        )
        if passage.label == Item.HPV and re.match(r"(?i)yes|no\b", passage.text):
            said = Assertion.NOTHING if "test" in passage.question.lower() else said
        is_p16 = passage.label == Item.P16 or passage.text.lower().startswith("p16")
        if said != Assertion.DOUBTFUL or not _TEST.search(passage.text):
            yield from _checked(said, passage.text).claims(passage, "p16" if is_p16 else "")
            return
    if passage.label in (Item.T, Item.N):
        return  # "for HPV-mediated oropharynx" names a staging table
    if _NOT_THE_TUMOUR.search(passage.text) and not TUMOUR_WORD.search(passage.text):
        return
    source = (
        passage if passage.label in (Item.HISTOLOGY, Item.HPV) else replace(passage, label=None)
    )
    for found in _TEST.finditer(passage.text):
        span = passage.span(found)
        if not _NOT_A_RESULT.search(
            span.before[-80:] + span.text + re.split(r"[(;]", span.after)[0][:80]
        ):
            yield from _of_prose(span).claims(source, "p16" if found["p16"] else "")


def _of_prose(span: Span) -> Assertion:
    after, before = _RESULT_AFTER.match(span.after), _RESULT_BEFORE.search(span.before[-70:])
    phrase = re.split(r"[,;]", span.after)[0]
    if assertion.is_unreal(span):
        return Assertion.NOTHING
    if not (result := after or before):
        if assertion.AWAITED.search(phrase):
            return Assertion.AWAITED
        is_open = assertion.DOUBT.search(phrase) or _PARTIAL.search(phrase)
        return Assertion.DOUBTFUL if is_open else Assertion.NOTHING
    is_either = after and re.match(
        r"(?i) ?(?:or|/|vs\.?|versus) ?(?:p16 |hpv )?(?:neg|pos|-)", span.after[after.end() :]
    )
    if assertion.is_hedged(span) or is_either:
        return Assertion.DOUBTFUL
    if before and before["no"] and re.match(r"(?i)no", before[0]):
        return Assertion.DOUBTFUL if after and after["no"] else Assertion.ABSENT
    said = Assertion.ABSENT if result["no"] else Assertion.PRESENT
    return _checked(said, span.before[-30:].split(",")[-1] + phrase)


def _checked(said: Assertion, words: str) -> Assertion:
    """Staining that is weak, patchy or in too few cells is not a positive result."""
    if said != Assertion.PRESENT:
        return said
    share = _PERCENT.search(words)
    is_too_few = share and (share[1] or int(share[2]) < LEAST_PERCENT)
    return Assertion.DOUBTFUL if is_too_few or _PARTIAL.search(words) else said
