"""Tells whether a mentioned treatment has been given or is only planned, and when."""

import re
from datetime import date, timedelta
from enum import Enum, auto

from handlers.clinical import terms
from handlers.clinical.terms import pattern
from handlers.clinical.text.context import CLAUSE_END
from handlers.clinical.text.sentences import Heading, Span

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
DAYS_IN = {"day": 1, "week": 7, "month": 30, "year": 365, "yr": 365}


class Tense(Enum):
    """Whether a treatment has been given. DONE includes one that is under way."""

    DONE = auto()
    IMPLIED = auto()
    """As in "dysphagia after radiotherapy", which is a warning if the note only proposes it."""
    PLANNED = auto()
    MIXED = auto()
    """The cues disagree."""
    UNCUED = auto()


_DONE = (
    r"s/p|status post|condition after|h/o|(?:history|hx) of|completed|finished|received|receiving"
    r"|underwent|undergone|undergoing|had|got|required"
    r"|(?:treated|managed) (?:\w+ ){0,3}?(?:with|by)"
    r"|prior(?! to)|previous(?:ly)?|past|earlier|recent(?:ly)?|started|began|begun|commenced"
    r"|initiated|tolerat(?:ed|ing|es)|failed|refractory to|respon(?:se|ded|ding) to|despite"
    r"|(?:is|was|currently|remains|still|now) (?:on|having|getting)|(?:midway|halfway) through"
    r"|(?:cycle|week|day|fraction|dose) #?\d+(?: ?(?:of|/) ?\d+)?(?: of)?|stopped|held|missed"
    r"|(?:first|second|third|fourth|fifth|sixth|last|final) (?:week|day) of|was given|delivered"
    r"|since|gave|cumulative|^\W*on|(?:pathology|specimen) from"
)
_UNDER_WAY = r"continu\w+|resum\w+|ongoing|remaining|further|more|hold(?:ing)?|interrupt\w+|repeat"
_ENDING = r"complete|completing|completion of|finish|finishing|end of"
_AFTER = r"after|following|during|post(?![- ]?op)|from|secondary to|due to(?! start| begin)"
_TALK = (
    r"will|would|shall|should|could|may(?! \d)|might|can|discuss\w*|explain\w*|counsel\w*|inform\w*"
    r"|risks?|expect\w*|anticipat\w*|if|once|consent\w*|educat\w+|about|regarding|side effects of"
    r"|treatment (?:is|consists|involves|means)"
)
_PLAN = (
    r"plan\w*|recommend\w*|schedul\w+|consider\w*|offer\w*|options?|alternatives?|candidate"
    r"|(?:in)?eligible|(?:un)?suitable|(?:un)?fit for|amenable|indicat(?:ion|ed)|propos\w+|await\w*"
    r"|pending|upcoming|prior to|before|pre(?=[- ])|ahead of|prepar\w+|decid\w+|decision|advis\w+"
    r"|prefer\w*|opt(?:s|ed)?|elect(?:s|ed)|cho[os]+e[ns]?|wish\w*|wants?|request\w*|needs?|requires?"
    r"|possib\w+|versus|vs|declin\w+|refus\w+|booked|intend\w*|agree\w*|favou?r\w*|interested"
    r"|to (?:start|begin|commence|undergo|receive|have|proceed|perform|get)|proceed\w*|avoid\w*"
    r"|consensus|arrang\w+|approved|authori[sz]\w+"
    r"|(?:refer\w*|evaluat\w+|assess\w*|clear\w+|simulat\w+|listed|due|ready|mask|work-?up)"
    r"(?: [\w-]+){0,4}? for|^\W*for|(?<=: )for"
)
_CUE = pattern(
    rf"(?:\b|^)(?:(?P<talk>{_TALK})|(?P<done>{_DONE})|(?P<under_way>{_UNDER_WAY})"
    rf"|(?P<ending>{_ENDING})|(?P<after>{_AFTER})|(?P<plan>{_PLAN}))\b"
)
_FUTURE = pattern(
    r"\b(?:will|would|should|may|might|could|can|to|be|once|when|until|if|before)(?: \w+){0,2} $"
)
_OFF_THE_SUBJECT = pattern(
    r"\b(?:by|in|at|who|which|is|was|he|she|seen|here|present\w*|refer\w*)\b"
)
_DONE_AFTER = pattern(
    r"(?<!be )(?<!\bis )(?<!\bare )\b(?:performed|given(?! (?:the|his|her|that))"
    r"|completed|finished|ended|started|began"
    r"|commenced|delivered|administered|received|done|carried out|tolerated|stopped|interrupted"
    r")\b|\b(?:under ?way|ongoing|in progress|continues|so far|to date"
    r"|is (?:complete|finished|over))\b"
    r"|^[ -](?:changes?|specimen|(?:cycle|week|day|fraction) #?\d|x ?\d|in situ|viable)"
)
_AN_EFFECT = pattern(
    r"[ -](?:induced|related|associated|effects?|toxicit|fibrosis|mucositis|dermatitis|stoma|scar)"
)
_LOOKS_AHEAD = pattern(
    r"\b(?:will|would|should|discuss\w*|explain\w*|counsel\w*|educat\w+|warn\w*|we reviewed"
    r"|advised that|risks?"
    r"|expect\w*|anticipat\w*|if|once|when|usually|typically|goals?|survival|rates?|prevent\w*)\b"
)
_STARTS_LATER = pattern(r"\b(?:to|will) (?:start|begin|commence)\b")
_PLAN_AFTER = pattern(
    r"\b(?:plan(?:ned)?|recommended|indicated|scheduled|discussed|offered|considered|pending|will"
    r"|would|may|might|could|should|to (?:start|begin|commence|follow|be)|starts|starting|next"
    r"|tomorrow|options?|alternative|versus|vs|advised|proposed|booked|declined|refused|preferred"
    r"|possible|necessary|if|explained|reviewed|agreed|intended|deferred|postponed)\b"
    r"|\b(?:contraindicated|instead|start (?:date|delayed))\b"
    r"|\b(?:is|are)(?: \w+ly)? (?:given|delivered|done|performed)\b"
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
    """The cue nearest to the mention decides. With no cue, the section's heading decides."""
    if span.text.lower() == "irradiated" and re.search(r"\b(?:was|were|been) $", span.before):
        return Tense.DONE
    cues = list(_CUE.finditer(span.before))
    kind, gap = (cues[-1].lastgroup, span.before[cues[-1].end() :]) if cues else (None, "")
    if kind == "done" and _is_in_the_future(cues[-1], span.before):
        kind = "plan"
    is_adjacent = len(gap.split()) <= 5 and not re.search(r"\b(?:and|or|but)\b|[,:]", gap)
    is_its_object = not _OFF_THE_SUBJECT.search(gap)
    if kind in ("done", "under_way") and is_adjacent and is_its_object:
        return Tense.DONE
    is_in_a_list = kind in ("done", "after") and terms.ANY_TREATMENT.search(gap) and is_its_object
    after = _predicate(span.after.split(",")[0] if is_in_a_list else span.after)
    is_proposed, is_planned = kind in ("plan", "talk"), _PLAN_AFTER.search(after)
    if not is_planned and not (is_proposed and is_adjacent) and _is_dated_earlier(after, written):
        return Tense.DONE
    earlier = {each.lastgroup for each in cues[:-1]}
    is_a_point_in_time = kind in ("after", "ending") and (is_adjacent or is_in_a_list)
    if is_a_point_in_time or _AN_EFFECT.match(span.after):
        return _implied(span, is_scheduled="plan" in earlier or kind == "plan")
    if _is_done_after(after, is_proposed):
        return Tense.DONE
    if kind in ("after", "ending"):
        is_proposed = bool(earlier & {"plan", "talk"}) and "done" not in earlier
    if is_planned or is_proposed or _STARTS_LATER.search(span.after):
        return Tense.PLANNED
    if is_in_a_list:
        return Tense.DONE
    by_heading = {Heading.PLAN: Tense.PLANNED, Heading.HISTORY: Tense.DONE}
    return by_heading.get(span.heading, Tense.UNCUED)


def _is_in_the_future(cue: re.Match[str], before: str) -> bool:
    """As in "will be treated with"; but "prior" is past whatever comes before it."""
    is_a_verb = re.search(r"(?:ed|ing|ne|with|by|had)$", cue[0])
    return bool(is_a_verb and _FUTURE.search(before[: cue.start()]))


def _implied(span: Span, is_scheduled: bool) -> Tense:
    """For "after radiotherapy" and "radiation-induced", which may be a warning or a history."""
    if re.search(r"(?i)(?:\bwill|not|unable to) (?:complete|finish) $", span.before):
        return Tense.MIXED
    # In "dysphagia after radiotherapy, will refer", the future is another phrase's.
    rest = span.after if len(span.before.split()) == 1 else re.split(r",|\band\b", span.after)[0]
    if _LOOKS_AHEAD.search(f"{span.before} {rest}"):
        return Tense.PLANNED
    if span.heading == Heading.PLAN:
        return Tense.UNCUED
    return Tense.MIXED if is_scheduled else Tense.IMPLIED


def _is_done_after(after: str, is_proposed: bool) -> bool:
    done, planned = _DONE_AFTER.search(after), _PLAN_AFTER.search(after)
    if not done or _FUTURE.search(after[: done.start()]) or re.search(r"\bnot\b", after):
        return False
    if re.search(r"\b(?:and|which)\b", after[: done.start()]) and done[0] != "given":
        return True  # "recommended, and completed in May"
    is_of_the_plan = done[0] == "given" or done.start() <= 1  # "the indication ... was given"
    return not (planned and planned.start() < done.start()) and not (is_proposed and is_of_the_plan)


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
    """The words after a mention, up to the next comma, or past it in a list of treatments."""
    first, *others = CLAUSE_END.split(re.sub(r"\b(?:now|currently) ", "", after))[0].split(",")
    for part in others:
        opening = " ".join(part.split()[:3])
        if opening.startswith("which"):
            first += part
            break
        if not (terms.ANY_TREATMENT.search(opening) or _WHEN.match(opening)) or _WHEN.search(first):
            break
        first += part if _WHEN.match(opening) or len(part.split()) > 3 else ""
    return " ".join(first.split(" ")[:16])


def _is_dated_earlier(after: str, written: date | None) -> bool:
    day = happened_by(after, written)
    return bool(_ELSEWHERE_OR_EARLIER.search(after) or (day and written and day < written))
