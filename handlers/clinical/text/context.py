"""Tells whether a mention is denied, hypothetical, hedged, or about somebody else.

The method is that of ConText (Harkema et al., 2009), in which a cue governs the words near it.
Here a cue that reassures, such as "no", reaches only across words that cannot change its meaning.
"""

import re
from dataclasses import dataclass

from handlers.clinical import terms
from handlers.clinical.terms import pattern
from handlers.clinical.text.sentences import Heading, Span


@dataclass(frozen=True)
class Context:
    """How a sentence qualifies a mention."""

    is_denied: bool
    is_hypothetical: bool
    """Looked for or feared, as in "to rule out" and "the risk of"."""
    is_hedged: bool
    is_of_others: bool
    """About a relative, or about patients in general."""
    is_history: bool
    """Described as an earlier illness."""
    is_unanswered: bool
    """A label on a form, or a box on a checklist, that was left empty."""

    @property
    def says_nothing(self) -> bool:
        """The mention is not of something that this patient has or may have."""
        return self.is_denied or self.is_hypothetical or self.is_of_others or self.is_unanswered


def context_of(span: Span) -> Context:
    before, after = clause_of(span)
    is_unexcluded = bool(_NOT_EXCLUDED.search(before) or _NOT_EXCLUDED_AFTER.match(after))
    is_denied = _governs(_NO, before, after) or _is_negated_verb(before) or _is_denied_after(span)
    is_sought = _governs(_SOUGHT, before, after) or bool(_SOUGHT_AFTER.match(after))
    return Context(
        is_denied=is_denied and not is_unexcluded,
        is_hypothetical=is_sought and not is_unexcluded,
        is_hedged=is_unexcluded or bool(_HEDGE.search(before) or _HEDGE_AFTER.match(span.after)),
        is_of_others=is_of_others(span),
        is_history=bool(_HISTORY.search(f"{before} {after}")),
        is_unanswered=bool(_EMPTY_BOX.search(span.before) or _NO_ANSWER.match(_answer(span))),
    )


CLAUSE_END = pattern(r"\b(?:but|however|although|though|whereas|except|apart from|now|currently)\b")


def clause_of(span: Span) -> tuple[str, str]:
    """The words of its clause before a mention, and after it."""
    return CLAUSE_END.split(span.before)[-1], CLAUSE_END.split(span.after)[0]


# Denials and hypotheses

_NO = pattern(
    r"\b(?:no|nothing|nil|without|w/o|denie[sd]|deny(?:ing)?|neither|nor"
    r"|negative for|free (?:of|from)"
    r"|absence of|absent|clear of|uninvolved by|exclusion of|excluded|ruled out|rules out"
    r"|fail(?:s|ed)? to (?:show|reveal|demonstrate)|rather than|instead of)\b(?!:)|\bnon-?$"
)
_SOUGHT = pattern(
    r"\b(?:rul(?:e|ing) out|r/o|exclude|if|whether|unless|in (?:case|the event) of|prevent\w*"
    r"|(?:risks?|chances?|likelihood|rates?|fear|afraid) (?:of|for)|worried about|detect"
    r"|(?:evaluat|assess|screen|look|search|check|monitor|watch|investigat)\w*(?: \w+){0,2}? for"
    r"|evaluate|assess|(?:CT|PET|MRI|scan|imaging|staging|work-?up)(?: chest| thorax)? for)\b"
)
_SOUGHT_AFTER = pattern(r"(?: disease)?[ -](?:work-? ?up|survey|screen|evaluation|risk|potential)")
_HARMLESS = pattern(
    r"\b(?:evidence|signs?|history|hx|features?|findings?|suggestion|suggestive|indicative|concern"
    r"|suspicion|record|course|form|kind|type|presence|sites?|foci|areas?|indications?|criteria)"
    r" (?:of|for)\b|head (?:and|&) neck|\b(?:nodal|regional|local|cervical|surgery) and\b"
    r"|\bthere (?:is|are|were|was)\b|\bhe (?:has|had)\b|\bh/o\b"
    r"|\bthat (?:it|this|the \w+) (?:has|is)\b"
)
_TURN = pattern(
    r"\b(?:after|since|following|during|despite|post|s/p|status|because|due|given|longer|further"
    r"|more|new|other|additional|remaining|he|she|they|patient|who|which|is|was|are|were|has|known"
    r"|completed?|completing|underwent|received|treated|stable"
    r"|\w{4,}ing(?= (?:his|her|the)))\b|[:(]"
)
_LINK = pattern(r"\b(?:of|to|in|on|at|for|from|with|by|and)\b| - ")
_POINTS_AT = pattern(
    r"\b(?:to (?:suggest|indicate)|(?:suspicious|concerning|worrisome) for|suggestive of|or|nor)"
    r"(?: [\w/-]+){0,3}? ?$"
)
_NOT = pattern(r"\b(?:not|never|yet to)\b|n't\b")
_AUXILIARY = pattern(
    r"\b(?:yet|ever|been|be|had|have|has|any|an?|the|his|her|prior|previous(?:ly)?|past|received?"
    r"|undergone|undergo|started?|begun|begin|commenced|treated|with|currently|on|shows?|reveal"
    r"|demonstrate|identify|see|find|suggest|represent|evidence|signs?|history|of|for|suspicious"
    r"|concerning|consistent|typical|meet|criteria|stage|distant|definite|surgery|or|nor|to"
    r"|head and neck|cancer|oncologic(?:al)?|lung|pulmonary|liver|bone|appear|thought)\b|[,/]"
)
_NOUNS = (
    r"(?:[ -](?:disease|therapy|treatment|carcinoma|lesions?|spread|work-? ?up|survey|screen))?"
)
_VERB = r"(?: (?:is|are|was|were|has|have|had|been|could|can|be|therefore|thus|also))*"
_DENIED_AFTER = pattern(
    rf"{_NOUNS}{_VERB}[ -](?:absent|negative|excluded|ruled out|na[iï]ve|free"
    r"|cancell?ed|(?:not|never)"
    r"(?: yet| been| be)* (?:seen|identified|present|detected|found|evident|demonstrated|suspected"
    r"|given|started|begun|commenced|performed|done|received|carried out|needed|required))\b"
)
_LABEL_END = re.compile(
    r"[\w ]{0,25}?(?: ?\([^()]{0,40}\))?(?: ?[:?=|]| [-\u2013] |\s*$| (?=(?:No|None|N/A)\W*$))\s*"
)
_ANSWER_NO = pattern(
    r"(?:no|none|nil|never|denie[sd]|negative|absent|not (?:yet|identified|present|seen|started))"
    r"(?: (?:identified|seen|known|reported|evidence\b.*|to date))?\s*(?:[.,;(]|$|(?-i:[A-Z]{4}))",
    r"[cp]?M ?[0O]\b",
)
_NO_ANSWER = pattern(
    r"not (?:a ?n ?s|given|provided|stated|specified|appl|assess|known)|n/?a\b|unknown|pending",
    r"indeterminate\W*$|cannot be (?:assessed|determined)|[cp]?M ?X\b",
)
_EMPTY_BOX = re.compile(r"(?:__|\[ ?\]|\( \)|\u2610)\s*(?:\w{2,4}:\s*)?(?:\w+ )?$")


def _governs(cue: re.Pattern[str], before: str, after: str) -> bool:
    """Whether the last such cue reaches the mention. It reaches along a list, not past "since"."""
    if (last := _last(cue, before)) is None:
        return False
    gap = _HARMLESS.sub(" ", before[last.end() :])
    if _TURN.search(gap) or len(gap.split()) > 16:
        return False
    if _POINTS_AT.search(gap):
        return True
    is_a_list = "," not in gap or re.match(r"[\w ,/-]{0,60}\b(?:or|nor)\b", after)
    return bool(is_a_list) and not _LINK.search(gap)


def _is_negated_verb(before: str) -> bool:
    """True for "has not yet received", and False for "did not tolerate"."""
    if (last := _last(_NOT, before)) is None:
        return False
    gap = before[last.end() :]
    other_words = _AUXILIARY.sub("", terms.ANY_TREATMENT.sub("", gap)).strip()
    return not gap.startswith(",") and not other_words


def _is_denied_after(span: Span) -> bool:
    return bool(_DENIED_AFTER.match(span.after) or _ANSWER_NO.match(_answer(span)))


def _answer(span: Span) -> str:
    """What follows a mention that is a form's label, on its line or the next."""
    label = _LABEL_END.match(span.after)
    if not label or (not label[0].strip() and len(span.before.split()) > 2):
        return ""
    return (span.after[label.end() :] or span.following).strip()


def _last(cue: re.Pattern[str], text: str) -> re.Match[str] | None:
    return next(reversed(list(cue.finditer(text))), None)


# Hedges

_NOT_EXCLUDED = pattern(
    r"(?:cannot|can't|not|unable to|impossible to|difficult to) (?:\w+ ){0,2}(?:exclude|rule out)"
    r"|\b(?:unclear|unknown|unsure|uncertain|not (?:known|sure|clear)) (?:if|whether)"
)
_NOT_EXCLUDED_AFTER = pattern(
    r"[\w ]{0,40}(?:cannot|can't|not) (?:\w+ ){0,2}(?:excluded|ruled out)"
)
_HEDGE = pattern(
    r"(?:\b(?:possibl|probabl|suspect|suspici|concern|worrisome|question|quer|presum|likely"
    r"|unlikely|suggest|differential|equivocal|indeterminate|favou?r)\w*"
    r"|\b(?:may|might|could|versus|vs)\b|\?)[^,]{0,50}$"
)
_HEDGE_AFTER = pattern(
    r" ?\(?\?|[\w ]{0,30}\b(?:versus|vs|suspected|possible|possibility|likely|unlikely)\b"
)

# Other people, and history

_IN_GENERAL = pattern(
    r"(?<!the )\bpatients\b(?!')|\bpeople\b|\b(?:approved|licensed) (?:in|for)\b"
    r"|\bcriteria include|\b(?:ex|in)clusion criteria"
    r"|\b(?:toxicities|side effects|risks|complications)(?: \w+){0,3} (?:include|such as)\b"
)
_KIN = (
    r"(?:(?:grand|step)?(?:mother|father)|mum|mom|dad|brother|sister|sibling|parent|aunt|uncle"
    r"|cousin|son|daughter|wife|husband|spouse|partner|friend|niece|nephew|relative(?! to))s?"
)
_RELATIVE = pattern(rf"\bfamily (?:\w+ )?(?:history|hx)\b|\bFHx?\b|\b{_KIN}\b")
_COMPANION = pattern(r"\b(?:with|by|to|per|from|told|and)(?: his| her| the)? $")
_REPORTS = pattern(
    r"\W*(?:\w+ )?(?:report|say|said|state|tell|told|note|confirm|recall|think|call|mention|is here"
    r"|was present|present|attend|accompan|ask|understand|aware|care[sd]|dr[oi]ve|br[io])"
)
_BACK_TO_THE_PATIENT = pattern(
    r"\bpatient\b|\bpt\b|(?:,|\band|\bbut|\bwhile|\bsince|\bwhen) (?:he|she)\b|\b(?:him|her)self\b"
    r"|\b(?:presents?|presenting|referred|personal)\b|\bhis\b(?! (?:\w+ )?\d0s)"
)
_RELATIVE_AFTER = pattern(
    rf"[\w ]{{0,40}}(?:\b(?:in|of) (?:his |her |an? |the )?|\()(?:\w+ )?{_KIN}\b"
)
_HISTORY = pattern(
    r"(?<!-year )(?<!smoking )(?<!clinical )\bhistory of(?! present)|\bh/o\b|\bprevious"
    r"|\bprior\b(?! to)|\bformer(?! smoker)|years ago|\bin remission"
)


def is_of_others(span: Span) -> bool:
    return _is_of_a_relative(span) or bool(_IN_GENERAL.search(CLAUSE_END.split(span.before)[-1]))


def _is_of_a_relative(span: Span) -> bool:
    if _RELATIVE_AFTER.match(span.after):
        return True
    for cue in reversed(list(_RELATIVE.finditer(span.before))):
        lead, gap = span.before[: cue.start()], span.before[cue.end() :]
        is_companion = _COMPANION.search(lead) and "fam" not in cue[0].lower()
        if not (is_companion or _REPORTS.match(gap)):
            return not _BACK_TO_THE_PATIENT.search(gap)
    is_listed = span.heading == Heading.FAMILY
    return is_listed and not re.search(r"(?i)\b(?:he|she|patient|pt|s/p)\b", span.before)
