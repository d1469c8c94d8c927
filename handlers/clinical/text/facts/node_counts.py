"""Finds the counts of lymph nodes in one passage."""

import re
from dataclasses import dataclass, replace

from handlers.clinical.measures import LARGEST, Measure
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.anatomy import side_in
from handlers.clinical.text.facts.checklist import Item
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.sentences import Span

MOST_NODES = LARGEST[Measure.POSITIVE_NODES]

_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
    " sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: n for n, word in enumerate(_UNITS.split())} | {
    word: 20 + 10 * n for n, word in enumerate(_TENS.split())
}
_IN_WORDS = pattern(
    rf"\b(?:({_TENS.replace(' ', '|')})(?:[ -]{{1,2}}({'|'.join(_UNITS.split()[1:10])}))?"
    rf"|({_UNITS.replace(' ', '|')}))\b(?: \(\d+\))?"
)
NODE = pattern(r"\b(?:lymph ?)?nod(?:es?|al)\b|(?-i:\bLNs?\b)")
NODAL_SPECIMEN = pattern(
    r"\bnodes?\b|neck\b.*(?:dissection|level|contents)|dissection|\b(?:level|zone)s? [IV\d]"
)
_KIND = (
    r"(?:(?:left|right|ipsilateral|contralateral|cervical|regional|neck|lymph|benign|reactive"
    r"|sentinel|(?:intra|peri)-?parotid"
    r"|positive|negative|involved|examined|total|sampled|resected|dissected|level \w+) )*"
)
_NODES = rf"{_KIND}(?:lymph)?(?:nodes?|LNs?)\b"
_FRACTION = pattern(
    r"(?<![\w./-])(\d{1,3})\+? ?/ ?(\d{1,3})(?![\w/]|\.\d| ?(?:[cm]m|weeks|months|history|hx|ago))",
    rf"(?<![\w./-])(?<!level )(\d{{1,3}}|none)(?: {_NODES})?(?: positive"
    rf"| involved)? (?:out )?of (?:the |a total of )?(\d{{1,3}})\b(?! ?[cm]m|\.\d)",
)
_LEVEL = pattern(r"levels? \w+")
_ALL = pattern(rf"(?<![\w./-])(?<!level )(?<!levels )(?<!zone )(\d{{1,3}}) {_NODES}")
_CLEAR = pattern(
    r"negative|benign|reactive|uninvolved|free of|\bno (?:\w+ ){0,2}(?:tumou?r|malignan|carcinoma"
    r"|metasta)|without (?:\w+ ){0,2}(?:tumou?r|metasta)|none (?:\w+ ){0,3}(?:involved|positive"
    r"|contain)|\b(?:are|were|all) clear\b"
)
_OF_WHICH = pattern(
    rf"(?<![\w./-])(?<!of )(?P<examined>\d{{1,3}}) {_NODES}(?: (?:were|are))?(?: \w+ed| found)?"
    r",?(?: and| with| of which)? (?P<positive>\d{1,3})(?: of (?:which|these|them))?"
    r"(?: (?:is|are|was|were))? (?P<verb>positive|involved|contain|show\w* meta)"
)
_OF_THE_NECK = pattern(r"pN[0-3]|neck dissection|\b[SM]R?ND\b|^\W*(?:left |right )?level")
_NODES_AFTER = pattern(rf"\)? ?\+? ?(?:{_NODES}|positive|involved)")
_NODES_BEFORE = pattern(
    r"(?:\(|(?:nodes?|LNs?|positive|involved|left|right|neck|dissection|\b[IV]+[ab]?"
    r"|level \w+)\W{1,3}(?:with |showed )?)$"
)
_AND_A_COUNT = pattern(rf"(?: \w+){{0,3}} and \d+/\d+ {_NODES}")
_ANOTHER_NUMBER = pattern(r"(?:levels?|zones?|\bon|dated|page|grade) $")
_NOT_REMOVED = pattern(r"\bFNA\w*|aspirat|core biops|palpa")
_FURTHER_NODES = pattern(r"\b(?:more|additional|another|further) (?:\w+ ){0,2}nodes?")
_ANOTHER_STATE = pattern(r"enlarged|suspicious|avid|abnormal|granulom|lymphoma|sarcoid")
_DATE = re.compile(r"(?:0?[1-9]|1[0-2])/\d\d?|\d\d?/(?:0\d|1[0-2])")
_SURELY_NODES = pattern(r"\bnodes\b|\bLNs?\b|pN[0-3]|\blevel|positive|involved")
_EXTRANODAL = pattern(r"extra-?(?:nodal|caps)|\bE[NC][ES]\b")
_OF_TISSUE = pattern(r"patholog|dissection|pN|examined|removed|\ball\b")
_ALL_INVOLVED = pattern(
    r"\d (?:positive|involved) |(?:nodes?|LNs?)(?: (?:is|are|was|were))? (?:positive|involved"
    r"|with meta)|carcinoma (?:in|involving) \d"
)


@dataclass(frozen=True)
class Count:
    """How many nodes held tumour, of how many. A number that is None is not known."""

    positive: int | None
    examined: int | None
    passage: Passage
    side: str | None = None


def in_digits(text: str) -> str:
    def digits(found: re.Match[str]) -> str:
        return str(sum(_VALUES[word.lower()] for word in found.groups() if word))

    return _IN_WORDS.sub(digits, text)


def counts_in(passage: Passage) -> list[Count]:
    """ "One of three nodes (1/3)" is one count."""
    is_of_nodes = (
        NODE.search(passage.whole)
        or _OF_THE_NECK.search(passage.whole)
        or NODAL_SPECIMEN.search(passage.specimen)
    )
    if not is_of_nodes or passage.label in (Item.OTHER, Item.EXAMINED_NODES):
        return []
    is_answer = passage.label in (Item.NODE_STATUS, Item.POSITIVE_NODES)
    source = passage if is_answer else replace(passage, label=None)
    digits = replace(source, text=_OF_WHICH.sub(_as_a_fraction, in_digits(passage.text)))
    counts, plain = _fractions(digits, source), list(_ALL.finditer(digits.text))
    if plain and not counts:
        return _plain_count(plain, digits, source)
    numbers = {number for each in counts for number in (each.positive, each.examined)}
    is_partial = any(int(each[1]) not in numbers for each in plain)
    is_partial = is_partial or (len(counts) == 1 and bool(_FURTHER_NODES.search(digits.text)))
    return [Count(None, None, source)] if is_partial else counts


def _as_a_fraction(found: re.Match[str]) -> str:
    return f"{found['positive']} of {found['examined']} nodes {found['verb']}"


def _fractions(digits: Passage, source: Passage) -> list[Count]:
    """For "2/34" and "2 of 34"."""
    counts: list[Count] = []
    end = 0
    for found in _FRACTION.finditer(digits.text):
        span = digits.span(found)
        phrase = re.split(r"[,;(]", span.after)[0]
        is_in_a_list = (counts and span.before.endswith(" and ")) or _AND_A_COUNT.match(span.after)
        if not (is_in_a_list or _is_of_nodes(span, digits)):
            continue
        positive, examined = (int(e.lower().replace("none", "0")) for e in found.groups() if e)
        is_the_same = counts and (counts[-1].positive, counts[-1].examined) == (positive, examined)
        if is_the_same and span.before.endswith("("):
            continue
        if counts and positive and _EXTRANODAL.search(phrase):
            continue  # how many of the involved nodes have extranodal extension
        is_clear = _CLEAR.search(re.split(r"(?i)\b(?:with|and|extra)", phrase)[0])
        is_of_clear_nodes = positive and is_clear and not _EXTRANODAL.search(phrase)
        is_unsure = assertion.is_hedged(span) or _ANOTHER_STATE.search(span.before[-30:] + phrase)
        if positive <= examined <= MOST_NODES and not (is_unsure or is_of_clear_nodes):
            lead = re.split(r"[,;]| and ", digits.text[end : found.start()])[-1]
            side = side_in(lead) or side_in(phrase.split(" and ")[0])
            counts.append(Count(positive, examined, source, side))
        else:
            counts.append(Count(None, None, source))
        end = found.end()
    return counts


def _is_of_nodes(fraction: Span, passage: Passage) -> bool:
    """It may also be a date, a score, or two levels of the neck."""
    if _ANOTHER_NUMBER.search(fraction.before) or assertion.is_unreal(fraction):
        return False
    if not passage.is_in_a_report and _NOT_REMOVED.search(fraction.before[-40:]):
        return False
    if passage.specimen or passage.label or NODE.search(fraction.text):
        return True
    if _NODES_AFTER.match(fraction.after):
        return True
    may_be_a_date = not passage.is_in_a_report and _DATE.fullmatch(fraction.text)
    if may_be_a_date and not _SURELY_NODES.search(passage.text):
        return False
    return bool(_NODES_BEFORE.search(fraction.before))


def _plain_count(found: list[re.Match[str]], digits: Passage, source: Passage) -> list[Count]:
    """For "12 nodes, all negative" and "2 positive nodes"."""
    text, unclear = digits.text, [Count(None, None, source)]
    has_another_number = re.search(r"(?<!\w\w)\d(?![.)])", _LEVEL.sub("", text[: found[0].start()]))
    has_another_number = has_another_number or re.search(r"\band \d+ (?:in|at) ", text)
    is_unsure = assertion.is_unreal(digits.span(found[0])) or assertion.DOUBT.search(text)
    if len(found) > 1 or has_another_number or is_unsure:
        return unclear
    if not (source.is_in_a_report or _OF_TISSUE.search(text)):
        return []  # they were felt, or seen on a scan
    number, side = int(found[0][1]), side_in(text)
    if clear := _CLEAR.search(text):
        is_mixed = re.search(r"(?i)positive|metastatic", text[: clear.start()])
        return unclear if is_mixed else [Count(0, number, source, side)]
    return [Count(number, None, source, side)] if _ALL_INVOLVED.search(text) else []
