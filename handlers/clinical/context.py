"""What a sentence says of a mention: denied, hedged, planned, past, or about a relative.

The method is that of ConText (Harkema et al., 2009), in which a cue governs the words near it.
Here a cue that reassures, such as "no", reaches only across words that cannot change its meaning.
"""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from enum import Enum, auto

from handlers.clinical import terms
from handlers.clinical.sentences import Heading, Span
from handlers.clinical.terms import pattern

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
DAYS_IN = {"day": 1, "week": 7, "month": 30, "year": 365, "yr": 365}


class Tense(Enum):
    DONE = auto()
    """Given, or being given."""
    PLANNED = auto()
    MIXED = auto()
    """The cues disagree."""
    UNCUED = auto()


@dataclass(frozen=True)
class Context:
    is_denied: bool
    is_hypothetical: bool
    """Looked for or feared, as in "to rule out" and "the risk of"."""
    is_hedged: bool
    is_of_a_relative: bool
    is_history: bool
    """Told as an earlier illness."""
    is_unanswered: bool
    """A label on a form, or a box on a checklist, that was left empty."""

    @property
    def says_nothing(self) -> bool:
        """Nothing, that is, that the patient has or may have."""
        return self.is_denied or self.is_hypothetical or self.is_of_a_relative or self.is_unanswered


def context_of(span: Span) -> Context:
    before, after = clause_of(span)
    is_unexcluded = bool(_NOT_EXCLUDED.search(before) or _NOT_EXCLUDED_AFTER.match(after))
    is_denied = _governs(_NO, before, after) or _is_negated_verb(before) or _is_denied_after(span)
    is_sought = _governs(_SOUGHT, before, after) or bool(_SOUGHT_AFTER.match(after))
    return Context(
        is_denied=is_denied and not is_unexcluded,
        is_hypothetical=is_sought and not is_unexcluded,
        is_hedged=is_unexcluded or bool(_HEDGE.search(before) or _HEDGE_AFTER.match(span.after)),
        is_of_a_relative=_is_of_a_relative(span),
        is_history=bool(_HISTORY.search(f"{before} {after}")),
        is_unanswered=bool(_EMPTY_BOX.search(span.before) or _NO_ANSWER.match(_answer(span))),
    )


_CLAUSE_END = pattern(
    r"\b(?:but|however|although|though|whereas|except|apart from|now|currently)\b"
)


def clause_of(span: Span) -> tuple[str, str]:
    """The words of its clause before a mention, and after it."""
    return _CLAUSE_END.split(span.before)[-1], _CLAUSE_END.split(span.after)[0]


# Denials and hypotheses

_NO = pattern(
    r"\b(?:no|nil|without|w/o|denie[sd]|deny(?:ing)?|neither|nor|negative for|free (?:of|from)"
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
_LABEL_END = re.compile(r"[\w ]{0,25}?(?: ?\([^()]{0,40}\))?(?: ?[:?=]| [-\u2013] |\s*$)\s*")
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
    """Whether the last such cue reaches the mention, as in a list and not across "since"."""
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
    """As in "has not yet received", and not as in "did not tolerate"."""
    if (last := _last(_NOT, before)) is None:
        return False
    gap = before[last.end() :]
    return not gap.startswith(",") and not _AUXILIARY.sub("", _TREATMENT.sub("", gap)).strip()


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

# Relatives and history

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


def _is_of_a_relative(span: Span) -> bool:
    if _RELATIVE_AFTER.match(span.after):
        return True
    for cue in reversed(list(_RELATIVE.finditer(span.before))):
        lead, gap = span.before[: cue.start()], span.before[cue.end() :]
        is_informant = _REPORTS.match(gap) or (
            _COMPANION.search(lead) and "fam" not in cue[0].lower()
        )
        if not is_informant:
            return not _BACK_TO_THE_PATIENT.search(gap)
    is_listed = span.heading == Heading.FAMILY
    return is_listed and not re.search(r"(?i)\b(?:he|she|patient|pt|s/p)\b", span.before)


# Tense

_TREATMENT = pattern(
    *(each.pattern for each in (terms.RADIOTHERAPY, terms.CHEMOTHERAPY, terms.CANCER_SURGERY)),
    terms.REMOVAL.pattern,
    r"surgery|tracheos?tomy|flap|reconstruction|\d+ ?c?Gy|fractions",
)
_DONE = (
    r"s/p|status post|condition after|h/o|(?:history|hx) of|completed|finished|received|receiving"
    r"|underwent|undergone|undergoing|had|got|required|(?:treated"
    r"|managed) (?:\w+ ){0,3}?(?:with|by)"
    r"|prior(?! to)|previous(?:ly)?|past|earlier|recent(?:ly)?|started|began|begun|commenced"
    r"|initiated|tolerat(?:ed|ing|es)|failed|refractory to|respon(?:se|ded|ding) to|despite"
    r"|(?:is|was|currently|remains|still|now) (?:on|having|getting)|(?:midway|halfway) through"
    r"|(?:cycle|week|day|fraction|dose) #?\d+(?: ?(?:of|/) ?\d+)?(?: of)?|stopped|held|missed"
    r"|(?:first|second|third|fourth|fifth|sixth|last|final) (?:week|day) of|was given|delivered"
)
_UNDER_WAY = r"continu\w+|resum\w+|ongoing|remaining|further|more|hold(?:ing)?|interrupt\w+|repeat"
_ENDING = r"complete|completing|completion of|finish|finishing|end of"
_AFTER = r"after|following|since|during|post(?![- ]?op)|from|secondary to|due to(?! start| begin)"
_TALK = (
    r"will|would|shall|should|could|may(?! \d)|might|can|discuss\w*|explain\w*|counsel\w*|inform\w*"
    r"|risks?|expect\w*|anticipat\w*|if|consent\w*|educat\w+|about|regarding|side effects of"
)
_PLAN = (
    r"plan\w*|recommend\w*|schedul\w+|consider\w*|offer\w*|options?|alternatives?|candidate"
    r"|(?:in)?eligible|(?:un)?suitable|(?:un)?fit for|amenable|indicat(?:ion|ed)|propos\w+|await\w*"
    r"|pending|upcoming|prior to|before|pre(?=[- ])|ahead of|prepar\w+|decid\w+|decision|advis\w+"
    r"|prefer\w*|opt(?:s|ed)?|elect(?:s|ed)|cho[os]+e[ns]?|wish\w*|wants?|request\w*|needs?|requires?"
    r"|possib\w+|versus|vs|declin\w+|refus\w+|booked|intend\w*|agree\w*|favou?r\w*|interested"
    r"|to (?:start|begin|commence|undergo|receive|have|proceed|perform|get)|proceed\w*|avoid\w*"
    r"|(?:refer\w*|evaluat\w+|assess\w*|clear\w+|simulat\w+|listed|due|ready|mask|work-?up)"
    r"(?: [\w-]+){0,4}? for|^\W*for|(?<=: )for"
)
_CUE = pattern(
    rf"(?:\b|^)(?:(?P<talk>{_TALK})|(?P<done>{_DONE})|(?P<under_way>{_UNDER_WAY})"
    rf"|(?P<ending>{_ENDING})|(?P<after>{_AFTER})|(?P<plan>{_PLAN}))\b"
)
_FUTURE = pattern(
    r"\b(?:will|would|should|may|might|could|can|to|be|once|if|before)(?: \w+){0,2} $"
)
_OFF_THE_SUBJECT = pattern(
    r"\b(?:by|in|at|who|which|is|was|he|she|seen|here|present\w*|refer\w*)\b"
)
_DONE_AFTER = pattern(
    r"(?<!be )\b(?:performed|given(?! (?:the|his|her|that))|completed|finished|ended|started|began"
    r"|commenced|delivered|administered|received|done|carried out|tolerated|stopped|interrupted"
    r"|under ?way|ongoing|in progress|continues|so far|to date)\b"
    r"|^[ -](?:induced|related|associated|changes?|effects?|toxicit|fibrosis|mucositis|dermatitis"
    r"|specimen|stoma|scar|defect|(?:cycle|week|day|fraction) #?\d)"
)
_PLAN_AFTER = pattern(
    r"\b(?:plan(?:ned)?|recommended|indicated|scheduled|discussed|offered|considered|pending|will"
    r"|would|may|might|could|should|to (?:start|begin|commence|follow|be)|starts|starting|next"
    r"|tomorrow|options?|alternative|versus|vs|advised|proposed|booked|declined|refused|preferred"
    r"|possible|necessary|if|explained|reviewed|agreed|intended|deferred|postponed)\b"
)
_ELSEWHERE_OR_EARLIER = pattern(
    r"\bago\b|\blast (?:week|month|year|spring|summer|autumn|fall|winter)|in the past|elsewhere"
    r"|outside (?:hospital|facility|institution)|another hospital|abroad|\bOSH\b|yesterday"
)
_WHEN = pattern(
    r"(?P<count>\d+|an?|one|two|three|four|five|six|ten|many|several) "
    r"(?P<unit>day|week|month|year|yr)s? (?:ago|earlier|previously)",
    rf"(?:\b(?P<month>{'|'.join(MONTHS)})[a-z]*\.? (?:\d\d?,? )?|\b(?P<number>\d\d?)/)?"
    r"(?<![\d.])(?P<year>19[4-9]\d|20\d\d)(?!\d| ?(?:c?Gy|mg|ml))(?:-(?P<iso>\d\d)-\d\d)?",
    r"(?P<youth>as a child|childhood|as a teen)",
)
_COUNTS = {"two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "ten": 10, "many": 5, "several": 2}


def tense_of(span: Span, written: date | None) -> Tense:
    """Whether a treatment has been given. The nearest cue decides."""
    cues = list(_CUE.finditer(span.before))
    cue = cues[-1] if cues else None
    kind, gap = (cue.lastgroup, span.before[cue.end() :]) if cue else (None, "")
    is_in_a_done_list = kind in ("done", "after") and _TREATMENT.search(gap)
    after = _predicate(span.after.split(",")[0] if is_in_a_done_list else span.after)
    is_adjacent = len(gap.split()) <= 5 and not re.search(r"\b(?:and|or|but)\b|[,:]", gap)
    if cue and kind == "done" and _FUTURE.search(span.before[: cue.start()]):
        kind = "plan" if re.search(r"(?:ed|ing|ne|with|by|had)$", cue[0]) else kind
    if kind in ("done", "under_way") and is_adjacent and not _OFF_THE_SUBJECT.search(gap):
        return Tense.DONE
    is_proposed = kind in ("plan", "talk")
    done, planned = _DONE_AFTER.search(after), _PLAN_AFTER.search(after)
    if done and not _FUTURE.search(after[: done.start()]) and not re.search(r"\bnot\b", after):
        is_its_own = not planned or planned.start() > done.start() or "and" in after.split()
        is_of_the_plan = done[0] == "given" or done.start() <= 1  # "the indication ... was given"
        if is_its_own and not (is_proposed and is_of_the_plan):
            return Tense.DONE
    if not planned and not (is_proposed and is_adjacent) and _is_dated_earlier(after, written):
        return Tense.DONE
    if kind in ("after", "ending"):
        earlier = {each.lastgroup for each in cues[:-1]}
        if "talk" in earlier and kind == "after":
            return Tense.PLANNED
        if is_adjacent:
            is_clear = not earlier & {"plan", "talk"} and span.heading != Heading.PLAN
            return Tense.DONE if is_clear else Tense.MIXED
        is_proposed = bool(earlier & {"plan", "talk"}) and not earlier & {"done"}
    if planned or is_proposed:
        return Tense.PLANNED
    if is_in_a_done_list and not _OFF_THE_SUBJECT.search(gap):
        return Tense.DONE
    by_heading = {Heading.PLAN: Tense.PLANNED, Heading.HISTORY: Tense.DONE}
    return by_heading.get(span.heading, Tense.UNCUED)


def happened_by(text: str, written: date | None) -> date | None:
    """The last day that the first date in these words can mean."""
    if not (when := _WHEN.search(text)):
        return None
    if when["year"]:
        named = when["month"] and MONTHS.index(when["month"].lower()) + 1
        month = min(int(named or when["iso"] or when["number"] or 12), 12) or 12
        return date(int(when["year"]) + month // 12, month % 12 + 1, 1) - timedelta(1)
    if written is None:
        return None
    if when["youth"]:
        return written - timedelta(10 * DAYS_IN["year"])
    count = int(when["count"]) if when["count"].isdigit() else _COUNTS.get(when["count"].lower(), 1)
    return written - timedelta(min(count * DAYS_IN[when["unit"].lower()], 100 * DAYS_IN["year"]))


def _predicate(after: str) -> str:
    """Up to the next comma, or past it in a list of treatments."""
    first, *others = _CLAUSE_END.split(re.sub(r"\b(?:now|currently) ", "", after))[0].split(",")
    for part in others:
        opening = " ".join(part.split()[:3])
        if not (_TREATMENT.search(opening) or _WHEN.match(opening)) or _WHEN.search(first):
            break
        first += part if _WHEN.match(opening) or len(part.split()) > 3 else ""
    return " ".join(first.split(" ")[:16])


def _is_dated_earlier(after: str, written: date | None) -> bool:
    day = happened_by(after, written)
    return bool(_ELSEWHERE_OR_EARLIER.search(after) or (day and written and day < written))
