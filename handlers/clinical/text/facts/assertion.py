"""Tells whether a passage says that a finding is present, absent, doubtful or still awaited."""

import re
from enum import Enum, auto

from handlers.clinical.measures import NEGATIVE, POSITIVE
from handlers.clinical.terms import pattern
from handlers.clinical.text.context import clause_of, context_of, is_of_others
from handlers.clinical.text.facts.claims import Claim, Weight
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.sentences import Span


class Assertion(Enum):
    """What is said of a finding."""

    PRESENT = auto()
    ABSENT = auto()
    DOUBTFUL = auto()
    AWAITED = auto()
    NOTHING = auto()

    def claims(self, passage: Passage, detail: str = "") -> list[Claim]:
        if self == Assertion.NOTHING:
            return []
        value = {Assertion.PRESENT: POSITIVE, Assertion.ABSENT: NEGATIVE}.get(self)
        weight = Weight.PENDING if self == Assertion.AWAITED else Weight.STATED
        return [Claim(value, passage, weight, detail)]


AWAITED = pattern(
    r"\b(?:pending|await\w*|to follow|will (?:follow|be)|to be (?:reported|determined|confirmed)"
    r"|ordered|requested|in progress|outstanding|deferred|sent\b)"
)
DOUBT = pattern(
    r"\b(?:suspici\w+|suspect\w*|indetermin\w+|equivocal|inconclusive|uncertain|unclear"
    r"|possib\w+"
    r"|probabl\w+|(?:un)?likely|questionable|concern\w*|worrisome|suggest\w*|favou?r\w*|borderline"
    r"|cannot|can't|can not|could not|difficult to|unable to|may(?! \d)|might|versus|vs"
    r"|not (?:\w+ ){0,2}(?:excluded|ruled out))\b|\?"
)
_NO_ANSWER = pattern(
    r"\W*(?:n/?a\b|unknown|see\b|not (?:appl|assess|eval|perf|done|test|spec|stated|report|avail))"
)
_SUPPOSED = pattern(
    r"\b(?:if|unless|whether|in (?:the )?(?:case|event) of|should (?:there|the|he|she|final|path)"
    r"|depend\w+ (?:up)?on|would|(?:risk|chance|likelihood|possibility|rate)s? (?:of|for|that)"
    r"|such as|e\.g|(?:indications?|criteria) (?:for|are|include)|aim\w*|goal|in order to"
    r"|to (?:achieve|obtain|ensure|get|assess|determine|evaluate|confirm|exclude|rule out|look)"
    r"|(?:told|explained|counsel+ed|taught|advised|discussed) that (?!(?:his|her|the|this|s?he) )"
    r"|(?:provided|providing) that|assuming|as long as|once(?! again)"
    r"|(?:defined|staged) by|standard of"
    r"|(?:survival|prognosis|outcomes?|control) (?:\w+ )?(?:for|of|in|with)"
    r"|mimic\w*|simulat(?:es|ing)"
    r"|resembl\w+|(?:can|could) (?:\w+ ){0,2}(?:to|into|become|cause|be)"
    r"|please (?!see)|(?:most|many|majority of)(?! (?:recent|likely|consistent|thanks))"
    r"|resectable with|fear(?:s|ed)?|never been|in the presence of"
    r"|whe(?:n|never|re)(?= (?:there (?:is|are)|(?:the )?\w+(?: \w+)? (?:is|are))\b)"
    r"|r/o|await\w*|eligib\w+|trial (?:of|for|in)|patients|tumou?rs with|cases with)\b",
)
_GENERAL_AFTER = pattern(
    r"[^,;(]{0,60}?\b(?:would|(?:is|are) (?:(?:more |un)?common|rare|controversial|usually|often"
    r"|typically|generally|defined|considered|associated with an?|known to|staged"
    r"|an? (?:\w+ ){0,2}(?:risk|prognos|predict|indicat|surrogate|marker))|requires?|makes"
    r"|warrants?"
    r"|(?:has|have|carr\w+) an? (?:better|worse|\w+ prognosis)|refers to|means)",
    r" (?:pathway|screening|awareness|exam|leaflet|handout|information)",
    r"[ -]?(?:[\w+-]+ ){0,4}(?:cancers|carcinomas|tumou?rs|patients)\b",
)
_HEDGED_BEFORE = pattern(rf"(?:{DOUBT.pattern}|\bquery|\bpresum\w+)(?:(?! with )[^,;:]){{0,45}}$")
_HEDGED_AFTER = pattern(
    r" ?\(?\?|-suspicious|(?:-related)?(?: disease)?(?: (?:is|are|was|were|remains?))?(?: \w+ly)?"
    r" \(?(?:suspected|possible|(?:un)?likely"
    r"|favou?red|versus|vs|cannot be|can't be|not (?:be )?(?:\w+ly )?(?:excluded|ruled out))\b"
)


def is_unreal(span: Span) -> bool:
    """It is a condition, a question, an aim or a general truth, or is about somebody else."""
    return _is_supposed(span) or is_of_others(span)


def _is_supposed(span: Span) -> bool:
    is_a_question = span.after.rstrip().endswith("?")
    return bool(is_a_question or _SUPPOSED.search(span.before) or _GENERAL_AFTER.match(span.after))


def is_hedged(span: Span) -> bool:
    before, after = clause_of(span)
    return bool(_HEDGED_BEFORE.search(before) or _HEDGED_AFTER.match(after))


def is_affirmed(span: Span) -> bool:
    """For a thing that is there unless the sentence says otherwise, such as a named tumour."""
    if _is_supposed(span) or is_hedged(span) or _DENIED.search(span.before):
        return False
    context = context_of(span)
    return not (context.is_denied or context.is_hypothetical or context.is_of_others)


_DENIED = pattern(r"\b(?:no|not|negative for|free of|without|uninvolved by)(?: [\w/-]+){0,3} $")
_YES = r"present|identified|seen|noted|observed|found|detected|evident|demonstrated|confirmed"
_NO = (
    rf"not (?:\w+ly )?(?:{_YES}|appreciated|a feature)|absent|neg(?:ative)?\b(?! margin)"
    r"|none\b|nil\b|-ve\b|\( ?- ?\)"
    r"|-(?= ?(?:[,;./)]|$|and\b|\u00a7))(?<! -)"
)
_ANSWER_NO = pattern(
    rf"\W{{0,2}}?(?:{_NO}|no\b|n\W*$|-$|(?:pn|[lv])0|ene ?\(?-|uninvolved|not involved)"
)
_ANSWER_YES = pattern(
    rf"\W{{0,2}}?(?:(?:\w+ly|focal|extensive),? )?(?:{_YES}|positive|pos\b|yes\b|y\W*$|\+|(?:pn"
    r"|[lv])1"
    r"|ene ?(?:m[ai]|\(?\+)|extensive|(?:multi)?focal\W*$|m[ai]croscopic|major|minor|involved)"
)


def of_answer(answer: str) -> Assertion:
    """For the answer to a yes-or-no question. One that holds both answers is a form left blank."""
    first = re.split(r"[(;]", answer[1:])[0]
    first = answer[: len(first) + 1]
    if AWAITED.search(first):
        return Assertion.AWAITED
    if _NO_ANSWER.match(answer):
        return Assertion.NOTHING
    if no := _ANSWER_NO.match(answer):
        rest = answer[no.end() :]
        is_open = DOUBT.search(rest) or re.search(
            r"(?i)\b(?:but|however)\b|(?:^\W*|[,;] ?)(?:present|yes|pos)", rest
        )
        return Assertion.DOUBTFUL if is_open else Assertion.ABSENT
    if (yes := _ANSWER_YES.match(answer)) and not DOUBT.search(first):
        return (
            Assertion.DOUBTFUL
            if _ANSWER_NO.match(answer[yes.end() :].lstrip(" ,/"))
            else Assertion.PRESENT
        )
    return Assertion.DOUBTFUL


# In these patterns, the section sign stands for another finding in the same list.
_FILLER = (
    r"(?:any|definit\w+|unequivocal|convincing|obvious|clear|overt|evident|identifiable|associated"
    r"|evidence (?:of|for)|signs? of|histologic\w*|microscopic|gross|frank|true|significant|tumou?r"
    r"|radio\w+|an?|the|of|either|demonstrable|apparent|\d[\d.]* ?mm)"
)
_LIST = (
    r"(?:(?:\u00a7|[\w-]+(?: invasion| involvement)?)(?:, or|, and|,| or| nor| and| and/or| ?/) ?)"
)
_NO_BEFORE = pattern(
    r"(?:\b(?:none|neither|no node) (?:of (?:which|them|these|the (?:\w+ )?nodes) )?"
    r"(?:with|show\w*|ha[sd]|have|demonstrat\w+) (?:any )?"
    r"|\b(?:no|without|w/o|neither|nor|nil|negative for|neg for|free of|absence of|absent"
    r"|lack(?:s|ed)?"
    r"|(?:not|n't) (?:show|see|reveal|demonstrate|identify|have|exhibit|confirm)"
    r"|not|negative(?= \u00a7"
    r"|\s*$))"
    rf" (?:{_FILLER} )*(?P<list>(?:{_LIST}(?:{_FILLER} )*){{0,4}})"
    r"|(?<=[,;/(\u00a7] )-|(?<=[,;/(])-"
    r"|\(-\) ?)$"
)
_YES_BEFORE = pattern(
    r"(?:\b(?:with|w/|has|had|show\w*|reveal\w*|demonstrat\w+|exhibit\w*|positive(?: for)?|given"
    r"|found to have|despite|added for"
    r"|there (?:is|was|are)|presence of|evidence of|due to|because of|in view of|(?:notable"
    r"|significant) for"
    r"|extensive|(?:multi)?focal|foc(?:us|i) of|m[ai]croscopic|gross|widespread|prominent|plus"
    r"|(?<!\u00a7 )(?<!\u00a7, )and"
    r"|(?:features|factors)(?: includ\w+| were| are| of|:| ?\()|confirm\w+|major|minor|early|but"
    r"|with full.thickness)"
    rf" ?(?:{_FILLER} )*(?:\u00a7(?:,| and|, and| ?/) ?){{0,3}}|(?<!\u00a7)(?<!\u00a7 )\+ ?"
    r"|\(\+\) ?)$"
)
_RESULT_AFTER = pattern(
    r"(?: ?\([^()+-]{2,14}\))?(?P<list>(?:(?:,| and|, and|,? or| nor| ?/) ?\u00a7){0,3})"
    r"(?: (?:by|of) (?:\w+ ){0,2}(?:tumou?r|carcinoma|nerves?))?(?: (?:is|are|was|were|has been"
    r"|also|both|all))*"
    r"(?:(?: ?[:=]| -(?= \w)|,(?= (?:not )?\w+[^\w\u00a7]*$))? ?"
    rf"(?:(?P<no>{_NO}|not?\W*$|no(?=[,;]))"
    rf"|(?P<yes>(?:\w+ly )?(?:{_YES})"
    r"|positive(?! (?:margin|node|lymph))|pos\b|yes\b|\+(?!\u00a7|/-)|\(\+\))))"
)
_TAKEN_BACK = pattern(
    r"\b(?:but|however|although),? (?:(?:it )?(?:is|was)|not (?:on|in|by)|present|one focus"
    r"|a focus)\b(?![^,]*\u00a7)|disagree|not confirmed"
)
_UNSAID_AFTER = pattern(
    r"(?:,? (?:n?or|and) \u00a7)*(?: status)?(?: (?:is|are|was|were|not))* (?:mentioned|stated"
    r"|specified|assessed|evaluated|commented|unknown)"
)
_UNSAID_BEFORE = pattern(r"\b(?:unknown|comment on|mention(?: of)?) (?:\u00a7,? (?:\w+ )?)*$")
_NEGATION = pattern(
    r"\b(?:no|none|not(?! only)|without|neither|nor|negative for|free of|absence)\b|n't"
)
_NONE_OF_THESE = pattern(
    rf"(?:{_NEGATION.pattern})[^,;:(]{{0,40}}\b(?:features?|factors?|findings|signs?)\b"
    r"(?:[^,;:(]{0,30}[:(]|,)[^)]*$"
)


def is_a_denied_example(span: Span) -> bool:
    """For "no high-risk features (positive margins, ENE)"."""
    return bool(_NONE_OF_THESE.search(span.before))


def of_finding(span: Span, findings: re.Pattern[str]) -> Assertion:
    """For a finding in prose. `findings` matches those that may share a list with it."""
    if is_unreal(span):
        return Assertion.NOTHING
    before, after = (findings.sub("\u00a7", side).lower() for side in (span.before, span.after))
    phrase = re.split(r"[,;]|\b(?:and|but|with)\b", after)[0]
    if _UNSAID_AFTER.match(after) or _UNSAID_BEFORE.search(before):
        return Assertion.NOTHING
    result, denial = _RESULT_AFTER.match(after), _NO_BEFORE.search(before[-120:])
    if result and "," in result["list"] and not re.search(r"and|or", result["list"]):
        result = None  # in "PNI, LVI absent", the result may be the second finding's alone
    if not result and AWAITED.search(phrase):
        return Assertion.AWAITED
    if (is_hedged(span) and not denial) or DOUBT.search(phrase) or _TAKEN_BACK.search(after):
        return Assertion.DOUBTFUL
    if denial:
        listed = denial["list"] or ""
        if (
            not listed
            or re.search(r"(?:or|/) ?(?:\w+ )*$", listed)
            or re.match(r"(?:, \u00a7)*,? n?or ", after)
        ):
            return Assertion.ABSENT
        if not result:
            is_closed = listed.rstrip().endswith("and") or re.match(
                r"(?:, \u00a7)*,? and \u00a7", after
            )
            is_one_denial = is_closed and ("," in listed or not denial[0].startswith("no "))
            return Assertion.ABSENT if is_one_denial else Assertion.DOUBTFUL
        if listed.rstrip().endswith("and") and result["yes"]:
            return Assertion.DOUBTFUL
    if result and result["no"]:
        return Assertion.ABSENT
    lead = re.split(r"[,;:(]|\b(?:but|however|although)\b", before)[-1]
    if _NEGATION.search(lead) or (not result and _NEGATION.search(phrase)):
        return Assertion.DOUBTFUL
    if not result and is_a_denied_example(span):
        return Assertion.DOUBTFUL
    if result or _YES_BEFORE.search(before[-120:]):
        return Assertion.NOTHING if _NO_ANSWER.match(phrase) else Assertion.PRESENT
    return Assertion.PRESENT if _is_listed(before, after) else Assertion.DOUBTFUL


def _is_listed(before: str, after: str) -> bool:
    """A finding with no word for or against it is present if it is in a list of the tumour's."""
    if re.fullmatch(r"- |\w[.)] ?", before) and re.fullmatch(r"\.?", after):
        return True
    if re.search(r"(?:invades|surrounds|infiltrates)[\w ]+ \($", before):
        return True
    is_an_item = before.endswith((", ", ", \u00a7 and ")) and re.match(r"[,.]|$| and ", after)
    is_of_a_tumour = re.search(r"\d ?[cm]m|carcinoma|scc", before) and not _NEGATION.search(before)
    # In "PNI, LVI and ENE not seen", the last words are about the whole list.
    has_a_verdict = re.match(r"(?:,? (?:and )?(?:\u00a7|margins))++ ?[^,. ]", after)
    return bool(is_an_item and is_of_a_tumour and not has_a_verdict)
