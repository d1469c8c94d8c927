"""Reads whether invasive carcinoma is at the margins of the resection."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from handlers.clinical import terms
from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.measures import NEGATIVE, POSITIVE
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.assertion import Assertion
from handlers.clinical.text.facts.checklist import Item
from handlers.clinical.text.facts.claims import Claim, Weight, settle
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.facts.results import is_a_result
from handlers.clinical.text.facts.sections import Section

CLOSE = "close"
_ONE_CLEAR, _SEPARATE = "one margin is clear", "a separate margin is involved"

_MARGIN = pattern(
    r"(?<!tongue )(?<!wound )(?<!flap )(?<!incision )(?<!stoma )(?<!ulcer )\bmargin(?:s"
    r"|\(s\))?(?!\w| of (?:the )?(?:\w+ ){0,2}(?:tongue|lip|ulcer|wound|flap|cord|fold)\b)",
    r"(?:(?<=deep )|(?<=resection )|(?<=surgical ))margins?\b",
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
    r"|remaining|multiple|cauterized|en face|designated|\d\d? o'clock|\w+al)"
)
_VERB = (
    r"(?: (?:of (?:the )?(?:resection|excision|specimen|tongue)|status|is|are|was|were|all|appears?"
    r"|remains?|came back|\w+ly|also|examined)\b| ?[:,-]| ?\([^()]{0,60}\))*"
)
_CLEAR = r"(?:negative|neg|clear|free|uninvolved|not involved|clean|tumou?r-free|-ve|benign)"
_CLEAR_AFTER = pattern(
    r" ?\(-\)| (?:is|are) [>\d. ]{1,6}[cm]m and (?:free|clear|negative)",
    rf"{_VERB} ?(?:{_CLEAR}\b|no (?:tumou?r|carcinoma))",
)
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
_CLOSE = pattern(
    r"\bclose\b(?! (?:follow|surveil|obs|monit|clinic|the|his|her))|\bnarrow(?:ly)?\b|exiguous"
)
_ONE_MARGIN = pattern(rf"\b{_WHICH}\b(?: (?:resection|surgical|inked|en face))? $")
_EXCISED = pattern(r"(?<!be )\b(?P<not>in)?completely excised")
_ALSO_INVOLVED = pattern(r"(?<!not )\b(?:positive|involved)\b")
_RESIDUAL = re.compile(r"(?<![\w/-])R([012])(?![\w/-])")
_OF_A_RESECTION = pattern(r"T[0-4]|resect|margin|ectomy|Pn[01]|excis|residual")
_READ_TWICE = pattern(r"review|frozen|\bbed\b|outside|initial|at first")
_SAYS_CLEAR = pattern(rf"\b{_CLEAR}\b")
_NOT_CLOSE = pattern(r"\b(?:no|not) close")
_UNDONE = pattern(r" (?:were|was|could|can) ?(?:not|never)(?: be)? (?:achiev|obtain|confirm|reach)")
_FAILED = pattern(r"\b(?:unable|fail\w+|not able|impossible)\b")
_AT_AN_EDGE = pattern(
    r"^\W*(?:the )?(?:deep|mucosal|\w+erior|lateral|medial|peripheral)(?: \w+)?(?::| -| is) "
    r"(?:\w+ly )?(?:involved|positive)",
    r"\b(?:at|to|on|touch\w+|reach\w+) (?:the )?"
    r"(?:ink|(?:inked|cut|cauteri[sz]ed) (?:edge|surface))\b",
    r"\btransected\b",
)
_OF_THE_REST = pattern(r"\bother|remain(?:ing|der)|\brest\b")
_DISTANCE = pattern(r"\d ?[cm]m\b")
_CUT_AGAIN = pattern(
    r"supersed|separately submitted|margins\b.{0,20}submitted separately",
    r"(?:frozen section|final|additional) margins\b.{0,30}(?:neg|clear)",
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
    claims = [claim for each in tissue for claim in _claims(each) if is_a_result(claim.passage)]
    is_one_clear = any(each.value == _ONE_CLEAR for each in claims)
    claims = [each for each in claims if each.value != _ONE_CLEAR]
    if any(each.passage.section == Section.ADDENDUM and each.value for each in claims):
        claims = [e for e in claims if e.value or not assertion.AWAITED.search(e.passage.text)]
    yield settle(FactName.MARGIN, claims, lambda heard: _overall(heard, tissue, is_one_clear))


def _is_a_margin(specimen: str) -> bool:
    return bool(_MARGIN.search(specimen)) and not re.search(r"(?i)ectomy|composite", specimen)


def _claims(passage: Passage) -> Iterator[Claim]:
    text, prose = passage.text, replace(passage, label=None)
    names_a_margin = bool(_MARGIN.search(text))
    if passage.label in (Item.IN_SITU_MARGIN, Item.OTHER) and not names_a_margin:
        return
    if _is_a_margin(passage.specimen) and not passage.label and not names_a_margin:
        if _has_cancer(text):
            yield Claim(_SEPARATE, prose)
        return
    is_answer = passage.label in (Item.MARGIN, Item.BED_MARGIN)
    values = _stated(replace(prose, text=_as_a_sentence(passage)) if is_answer else prose)
    if is_answer and values == [NEGATIVE] and _ALSO_INVOLVED.search(text):
        values = values if _IN_SITU.search(text) else [None]
    if passage.label != Item.BED_MARGIN:
        yield from (Claim(value, passage if is_answer else prose) for value in values)
    elif POSITIVE in values:
        yield Claim(_SEPARATE, prose)
    if not _IN_SITU.search(text):
        if not values and passage.is_added and names_a_margin:
            yield Claim(None, prose)
        if (excised := _EXCISED.search(text)) and assertion.is_affirmed(passage.span(excised)):
            yield Claim(POSITIVE if excised["not"] else NEGATIVE, prose)
    if is_answer and not values and assertion.DOUBT.search(text):
        yield Claim(None, passage, Weight.PENDING)


def _has_cancer(diagnosis: str) -> bool:
    is_clear = re.search(r"(?i)node|\b(?:no|negative|free|benign|uninvolved|without)\b", diagnosis)
    return bool(terms.CANCER.search(_IN_SITU.sub("", diagnosis))) and not is_clear


def _as_a_sentence(answer: Passage) -> str:
    """The answer "Negative" gives "Margins Negative"."""
    text = re.sub(r"(?i)^\W*invasive(?: carcinoma| tumou?r)?: ", "", answer.text)
    if re.search(r"(?i)involve|positive", answer.question):
        said = assertion.of_answer(text)
        if said in (Assertion.PRESENT, Assertion.ABSENT):
            return "Margins involved" if said == Assertion.PRESENT else "Margins clear"
    if _MARGIN.search(re.split(r"[,;(:]", text)[0]):
        return text
    if re.match(rf"(?i){_WHICH}\b", text):
        return re.sub(r"^(\w+(?: tissue)?)", r"\1 margin", text)
    return f"Margins {text}"


def _stated(passage: Passage) -> list[str | None]:
    """What a sentence says of the margins. If its clauses differ, the worst counts."""
    text = passage.text
    clauses = _CLAUSE_END.split(text) if _MARGIN.search(text) else []
    values = [value for clause in clauses for value in _values(replace(passage, text=clause))]
    if NEGATIVE in values and re.search(r"(?i)\b(?:except\w*|apart from|other than)\b", text):
        values = [each for each in values if each != NEGATIVE] or [None]
    code = _RESIDUAL.search(text)
    if code and _OF_A_RESECTION.search(passage.whole) and assertion.is_affirmed(passage.span(code)):
        values.append(NEGATIVE if code[1] == "0" else POSITIVE)
    if NEGATIVE in values and _CLOSE.search(text) and not _NOT_CLOSE.search(text):
        values.append(CLOSE)
    if _READ_TWICE.search(text) and _SAYS_CLEAR.search(text) and _ALSO_INVOLVED.search(text):
        return [None] if values else []
    if len(known := set(values) - {_ONE_CLEAR}) > 1 and None not in known:
        return [POSITIVE if POSITIVE in known else CLOSE]
    return values


def _values(clause: Passage) -> Iterator[str | None]:
    for found in _MARGIN.finditer(clause.text):
        span = clause.span(found)
        lead = re.split(
            r"(?i)[.(]\B|,(?! (?:\w+erior|deep|lateral|medial|and))|\bwith\b", span.before
        )[-1]
        rest = re.split(
            r"(?i),(?! (?:\w+ly )?(?:neg|pos|free|clear|invol))| and (?=\w+ \w+)", span.after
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
        if (
            _UNDONE.match(span.after)
            or _FAILED.search(lead)
            or (not is_clear and assertion.is_a_denied_example(span))
            or assertion.AWAITED.search(phrase)
            or assertion.DOUBT.search(re.split(r"\(", phrase)[0])
        ):
            yield None
        elif _CLOSE.search(phrase) and not is_involved:
            yield CLOSE if not re.search(r"(?i)\b(?:no|not|without)\b", lead) else _ONE_CLEAR
        elif is_clear:
            is_one = _ONE_MARGIN.search(lead) and not re.search(
                r"(?i)\ball\b|deep and|and deep", lead
            )
            is_denied = re.search(rf"(?i)\b(?:not|no|without|lack of) (?:an? )?{_CLEAR}", phrase)
            yield None if is_denied else _ONE_CLEAR if is_one else NEGATIVE
        elif is_involved and re.search(
            r"(?i)\b(?:no|not|without|none|neither|nor|absence|lack\w*)\b", lead
        ):
            yield NEGATIVE if not _ONE_MARGIN.search(lead) else _ONE_CLEAR
        elif is_involved:
            is_in_situ = _IN_SITU.search(phrase) and "invasive" not in phrase.lower()
            is_answered_no = re.match(
                r"(?i)(?: \w+){0,4}: ?(?:no|none|not|absent|neg\w*)\b", span.after
            )
            yield None if is_in_situ or is_answered_no else POSITIVE
        elif re.match(r"(?i)(?: \w+){0,2} not (?:clear|free|negative)", span.after):
            yield None


def _overall(
    claims: Sequence[Claim], passages: Sequence[Passage], is_one_clear: bool
) -> Claim | None:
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
    if any(map(_has_tumour_at_an_edge, passages)):
        return None
    if CLOSE not in first and any(map(_is_within_a_millimetre, passages)):
        return None  # clear to some pathologists, close or involved to others
    if CLOSE not in first and all(_is_only_of_the_rest(each.passage) for each in claims):
        # "The other margins are clear" sets one apart, and that one must be known to be clear.
        is_measured = any(_MARGIN.search(e.whole) and _DISTANCE.search(e.whole) for e in passages)
        return claims[0] if is_one_clear or is_measured else None
    return first.get(CLOSE, claims[0])


def _is_only_of_the_rest(passage: Passage) -> bool:
    return bool(
        re.search(r"(?i)\b(?:other|remaining|remainder|rest)(?: \w+){0,3} margin", passage.whole)
    )


def _may_replace(passage: Passage, involved: Claim) -> bool:
    """A checklist's answer is taken to allow for the margins that were sent separately."""
    if _is_a_margin(passage.specimen):
        return not involved.is_synoptic or bool(_REVISED.search(passage.specimen))
    if passage.label == Item.BED_MARGIN:
        return bool(re.search(rf"(?i){_CLEAR}", passage.text))
    return bool(_CUT_AGAIN.search(passage.text)) and not involved.passage.is_correction


def _has_tumour_at_an_edge(passage: Passage) -> bool:
    """It may tell of an involved margin without the word "margin"."""
    found = None if _MARGIN.search(passage.text) else _AT_AN_EDGE.search(passage.text)
    is_invasive = not _IN_SITU.search(passage.whole) and passage.label != Item.IN_SITU_MARGIN
    return bool(found and is_invasive and assertion.is_affirmed(passage.span(found)))


def _is_within_a_millimetre(passage: Passage) -> bool:
    words = passage.whole
    return bool(_VERY_NEAR.search(words) and _MARGIN.search(words) and not _IN_SITU.search(words))
