"""Reads whether invasive carcinoma is at the margins of the resection."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from handlers.clinical import terms
from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.measures import NEGATIVE, POSITIVE
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.checklist import Label
from handlers.clinical.text.facts.claims import Claim, Weight, settle
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.facts.sections import Section

CLOSE = "close"
_ONE_CLEAR, _SEPARATE = "one margin is clear", "a separate margin is involved"

_MARGIN = pattern(
    r"(?<!tongue )(?<!wound )(?<!flap )(?<!incision )(?<!stoma )(?<!ulcer )\bmargin(?:s"
    r"|\(s\))?(?!\w)"
)
_CLAUSE_END = pattern(r";|\b(?:but|however|although|except(?: for)?|apart from|whereas)\b")
_IN_SITU = pattern(
    r"(?:(?:squamous(?: cell)? )?carcinoma[ -])?in[ -]?situ(?: (?:squamous(?: cell)? )?carcinoma)?",
    r"dysplas\w+|\bCIS\b|non-?invasive",
)
_WHICH = (
    r"(?:deep|mucosal|soft|tissue|bon[ey]|osseous|\w+erior|lateral|medial|proximal|distal|tracheal"
    r"|peripheral|radial|left|right|skin|nerve|closest|nearest|one|this|cartilage|base|tongue)"
)
_KIND = (
    rf"(?:{_WHICH}|the|all|an?|of|and|or|inked|surgical|resection|excision|final|specimen|other"
    r"|remaining|multiple|cauterized|en face|\w+al)"
)
_VERB = (
    r"(?: (?:of (?:the )?(?:resection|excision|specimen)|status|is|are|was|were|all|appears?"
    r"|remains?|came back|\w+ly|also|examined)\b| ?[:,-]| ?\([^()]{0,60}\))*"
)
_CLEAR = r"(?:negative|neg|clear|free|uninvolved|not involved|clean|tumou?r-free|-ve|benign)"
_CLEAR_AFTER = pattern(r" ?\(-\)", rf"{_VERB} ?(?:{_CLEAR}\b|no (?:tumou?r|carcinoma))")
_CLEAR_BEFORE = pattern(
    rf"\b(?:{_CLEAR}(?: of)?|(?:not|no \w+(?: \w+)?) (?:\w+ )?(?:at|involve|reach"
    rf"|extend to))(?: {_KIND})* $"
)
_INVOLVED_AFTER = pattern(
    r" ?\(\+\)",
    rf"{_VERB} ?(?:positive|pos\b|involved|\+|transected|infiltrated|compromised|involvement by)",
)
_INVOLVED_BEFORE = pattern(
    r"(?:\b(?:positive|involved)|\+|\b(?:(?:present|seen|identified|tumou?r|carcinoma"
    r"|is) (?:\w+ly )?(?:at|on)"
    r"|involv(?:es|ing)|involvement of|extend(?:s|ing)? (?:\w+ly )?to|involved at|reach(?:es|ing)"
    rf"|transected at))(?:,? {_KIND}| following)* ?$"
)
_CLOSE = pattern(r"\bclose\b(?! (?:follow|surveil|obs|monit))|\bnarrowly\b")
_ONE_MARGIN = pattern(rf"\b{_WHICH}\b(?: (?:resection|surgical|inked|en face))? $")
_EXCISED = pattern(r"(?<!be )\b(?P<not>in)?completely excised")
_ALSO_INVOLVED = pattern(r"(?<!not )\b(?:positive|involved)\b")
_RESIDUAL = re.compile(r"(?<![\w/-])R([012])(?![\w/-])")
_OF_THE_REST = pattern(r"other|remain|\brest\b")
_CUT_AGAIN = pattern(
    r"supersed|separately submitted|(?:frozen section|final|additional) margins\b.{0,30}(?:neg"
    r"|clear)",
    r"re-?(?:excis|resect)\w+\b.{0,40}(?:neg|clear|no (?:residual|tumou?r))",
)
_VERY_NEAR = pattern(
    r"(?:<|less than) ?(?:1(?:\.0)? ?mm|0?\.1 ?cm)|(?<![\d.])0?\.(?:\d ?mm|0\d ?cm)"
)
_REVISED = pattern(
    r"additional|re-?(?:excis|resect)|revis|\bnew\b|final|supersed|second|#2|further|\btrue\b"
)


def read(passages: Sequence[Passage]) -> Iterator[TextFact | None]:
    tissue = [each for each in passages if each.section != Section.GROSS and not each.is_imaging]
    claims = [claim for each in tissue for claim in _claims(each) if claim.value != _ONE_CLEAR]
    if any(each.passage.section == Section.ADDENDUM and each.value for each in claims):
        claims = [e for e in claims if e.value or not assertion.AWAITED.search(e.passage.text)]
    yield settle(FactName.MARGIN, claims, lambda heard: _overall(heard, tissue))


def _is_a_margin(specimen: str) -> bool:
    return bool(_MARGIN.search(specimen)) and not re.search(r"(?i)ectomy|composite", specimen)


def _claims(passage: Passage) -> Iterator[Claim]:
    text, prose = passage.text, replace(passage, label=None)
    if passage.label in (Label.IN_SITU_MARGIN, Label.OTHER) and not _MARGIN.search(text):
        return
    if _is_a_margin(passage.specimen) and not passage.label and not _MARGIN.search(text):
        cancer = terms.CANCER.search(_IN_SITU.sub("", text)) and not re.search(r"(?i)node", text)
        if cancer and not re.search(
            r"(?i)\b(?:no|negative|free|benign|uninvolved|without)\b", text
        ):
            yield Claim(_SEPARATE, prose)
        return
    is_answer = passage.label in (Label.MARGIN, Label.BED_MARGIN)
    text = re.sub(r"(?i)^\W*invasive(?: carcinoma| tumou?r)?: ", "", text) if is_answer else text
    if is_answer and not _MARGIN.search(re.split(r"[,;(:]", text)[0]):
        text = (
            f"Margins {text}"
            if not re.match(rf"(?i){_WHICH}\b", text)
            else re.sub(r"^(\w+(?: tissue)?)", r"\1 margin", text)
        )
    values = [
        value
        for clause in _CLAUSE_END.split(text)
        for value in _values(replace(prose, text=clause))
    ]
    if (
        is_answer
        and NEGATIVE in values
        and _CLOSE.search(text)
        and not re.search(r"(?i)\b(?:no|not) close", text)
    ):
        values.append(CLOSE)
    if (
        is_answer
        and values == [NEGATIVE]
        and _ALSO_INVOLVED.search(text)
        and not _IN_SITU.search(text)
    ):
        values = [None]
    if NEGATIVE in values and re.search(r"(?i)\b(?:except|apart from)\b", text):
        values = [each for each in values if each != NEGATIVE] or [None]
    if (code := _RESIDUAL.search(text)) and re.search(
        r"(?i)T[0-4]|resect|margin|ectomy|Pn[01]|excis|residual", passage.whole
    ):
        span = passage.span(code)
        values += [NEGATIVE if code[1] == "0" else POSITIVE] if assertion.is_affirmed(span) else []
    if len(known := set(values) - {_ONE_CLEAR}) > 1 and None not in known:
        values = [POSITIVE if POSITIVE in known else CLOSE]
    for value in values:
        if passage.label == Label.BED_MARGIN:
            yield from [Claim(_SEPARATE, prose)] if value == POSITIVE else []
        else:
            yield Claim(value, passage if is_answer else prose)
    if not values and passage.is_added and _MARGIN.search(text) and not _IN_SITU.search(text):
        yield Claim(None, prose)
    excised = _EXCISED.search(text)
    if excised and assertion.is_affirmed(passage.span(excised)) and not _IN_SITU.search(text):
        yield Claim(POSITIVE if excised["not"] else NEGATIVE, prose)
    if is_answer and not values and assertion.DOUBT.search(text):
        yield Claim(None, passage, Weight.PENDING)


def _values(clause: Passage) -> Iterator[str | None]:
    for found in _MARGIN.finditer(clause.text):
        span = clause.span(found)
        lead = re.split(
            r"(?i)[.(]\B|,(?! (?:\w+erior|deep|lateral|medial|and))|\bwith\b", span.before
        )[-1]
        rest = re.split(
            r"(?i),(?! (?:\w+ly )?(?:neg|pos|free|clear|inv))| and (?=\w+ \w+)", span.after
        )[0]
        phrase = lead + span.text + rest
        if assertion.is_unreal(span) or re.search(
            r"(?i)gross(?:ly)?\b|macroscopic|\bwill\b|\bplan", lead
        ):
            continue
        is_in_situ_only = _IN_SITU.search(phrase) and not re.search(
            r"(?i)invasive|carcinoma|tumou?r|malignan", _IN_SITU.sub("", phrase)
        )
        if is_in_situ_only or re.match(r"(?i) (?:status )?for (?:non|in.situ)", rest):
            continue
        is_clear = _CLEAR_AFTER.match(span.after) or _CLEAR_BEFORE.search(lead)
        is_involved = _INVOLVED_AFTER.match(span.after) or _INVOLVED_BEFORE.search(lead)
        if assertion.AWAITED.search(phrase) or assertion.DOUBT.search(re.split(r"\(", phrase)[0]):
            yield None
        elif _CLOSE.search(phrase) and not is_involved:
            yield CLOSE if not re.search(r"(?i)\b(?:no|not|without)\b", lead) else _ONE_CLEAR
        elif is_clear:
            is_one = _ONE_MARGIN.search(lead) and not re.search(
                r"(?i)\ball\b|deep and|and deep", lead
            )
            is_denied = re.search(rf"(?i)\bnot {_CLEAR}", phrase)
            yield None if is_denied else _ONE_CLEAR if is_one else NEGATIVE
        elif is_involved and re.search(r"(?i)\b(?:no|not|without|none|nor)\b", lead):
            yield NEGATIVE if not _ONE_MARGIN.search(lead) else _ONE_CLEAR
        elif is_involved:
            is_in_situ = _IN_SITU.search(phrase) and "invasive" not in phrase.lower()
            is_answered_no = re.match(r"(?i)(?: \w+){0,4}: ?(?:no|none|not)\b", span.after)
            yield None if is_in_situ or is_answered_no else POSITIVE
        elif re.match(r"(?i)(?: \w+){0,2} not (?:clear|free|negative)", span.after):
            yield None


def _overall(claims: Sequence[Claim], passages: Sequence[Passage]) -> Claim | None:
    """An involved margin may have been cut again, and a clear specimen may have an involved bed."""
    first = {each.value: each for each in reversed(claims)}
    if involved := first.get(POSITIVE):
        is_contradicted = any(
            each.value == NEGATIVE and not _OF_THE_REST.search(each.passage.text) for each in claims
        )
        is_open = any(_may_replace(each, involved) for each in passages) and _SEPARATE not in first
        return None if is_open or is_contradicted else involved
    if None in first or _SEPARATE in first:
        return None
    if CLOSE not in first and any(map(_is_within_a_millimetre, passages)):
        return None  # clear to some pathologists, close or involved to others
    return first.get(CLOSE, claims[0])


def _may_replace(passage: Passage, involved: Claim) -> bool:
    """A checklist's answer is taken to allow for the margins that were sent separately."""
    if _is_a_margin(passage.specimen):
        return not involved.is_synoptic or bool(_REVISED.search(passage.specimen))
    if passage.label == Label.BED_MARGIN:
        return bool(re.search(rf"(?i){_CLEAR}", passage.text))
    return bool(_CUT_AGAIN.search(passage.text)) and not involved.passage.is_correction


def _is_within_a_millimetre(passage: Passage) -> bool:
    words = passage.whole
    return bool(_VERY_NEAR.search(words) and _MARGIN.search(words) and not _IN_SITU.search(words))
