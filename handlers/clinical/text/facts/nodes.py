"""Reads how many lymph nodes were examined, and how many held tumour."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.measures import LARGEST, Measure
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.anatomy import side_in
from handlers.clinical.text.facts.checklist import Label
from handlers.clinical.text.facts.claims import Claim, settle
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.facts.sections import Section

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
_NODE = pattern(r"\b(?:lymph ?)?nod(?:es?|al)\b|(?-i:\bLNs?\b)")
_NODAL_SPECIMEN = pattern(
    r"\bnodes?\b|neck\b.*(?:dissection|level|contents)|dissection|\b(?:level|zone)s? [IV\d]"
)
_KIND = (
    r"(?:(?:left|right|ipsilateral|contralateral|cervical|regional|neck|lymph|benign|reactive"
    r"|positive|negative|involved|examined|total|sampled|resected|dissected|level \w+) )*"
)
_NODES = rf"{_KIND}(?:lymph)?(?:nodes?|LNs?)\b"
_FRACTION = pattern(
    r"(?<![\w./-])(\d{1,3}) ?/ ?(\d{1,3})(?![\w/]|\.\d| ?(?:[cm]m|weeks|months))",
    rf"(?<![\w./-])(?<!level )(\d{{1,3}}|none)(?: {_NODES})?(?: positive"
    rf"| involved)? (?:out )?of (?:the |a total of )?(\d{{1,3}})\b(?! ?[cm]m|\.\d)",
)
_COUNT_IN_BRACKETS = pattern(r"nodes?\b.*\(\d+/\d+\)")
_ANOTHER_NODE = pattern(
    r"\b(?:second|third|another|additional|further|more|count|number)\b.{0,30}\bnod(?:es?|al)\b",
    r"\bnod(?:es?|al)\b.{0,40}(?:count|positive|metasta|carcinoma)|metasta.{0,50}\bnodes?\b",
)
_LEVEL = pattern(r"levels? \w+")
_ALL = pattern(rf"(?<![\w./-])(?<!level )(?<!levels )(?<!zone )(\d{{1,3}}) {_NODES}")
_CLEAR = pattern(
    r"negative|benign|reactive|uninvolved|free of|\bno (?:\w+ ){0,2}(?:tumou?r|malignan|carcinoma"
    r"|metasta)|without (?:\w+ ){0,2}(?:tumou?r|metasta)|none (?:\w+ )?(?:involved|positive"
    r"|contain)"
)
_INVOLVED = pattern(r"positive|involved|metasta|carcinoma|\bSCC\b|contain|\+")
_NO_NODES = pattern(
    r"\bno (?:\w+ )?(?:lymph ?)?(?:nodes?|nodal tissue|lymphoid tissue)\b(?! (?:meta|invol))"
)
_MARKER = pattern(r"\W*(?:part |specimen )?([A-Z]|\d\d?) ?[.):]")
_DESCRIBES_ONE = pattern(
    r"largest|extra-?(?:nodal|caps)|\bsize\b|deposit|\bENE\b|see\b|\bpN|(?:positive"
    r"|involved) (?:lymph )?nodes? (?:is|are|meas)"
)


@dataclass(frozen=True)
class _Count:
    positive: int | None
    examined: int | None
    passage: Passage
    side: str | None = None


def read(passages: Sequence[Passage]) -> Iterator[TextFact | None]:
    tissue = [each for each in passages if each.section != Section.GROSS and not each.is_imaging]
    corrected = [count for each in tissue if each.is_correction for count in _counts(each)]
    tissue = [each for each in tissue if not each.is_correction or each.specimen or each.label]
    answers = {
        label: [e for e in tissue if e.label == label]
        for label in (Label.POSITIVE_NODES, Label.EXAMINED_NODES)
    }
    total = _total_of_specimens(tissue) if any(each.specimen for each in tissue) else None
    stated = _stated_total([each for each in tissue if not _is_of_one_specimen(each, tissue)])
    added = [e for e in passages if e.is_added]
    unread = [e for e in added if _ANOTHER_NODE.search(e.text) and not e.label and not _counts(e)]
    corrected += [_Count(None, None, each) for each in unread]
    if any(
        each.section == Section.GROSS and _COUNT_IN_BRACKETS.search(each.text) for each in passages
    ):
        total = stated = None  # a page was out of order, and its nodes would be missed
    is_clear = [
        e
        for e in tissue
        if e.label == Label.NODE_STATUS and re.match(r"(?i)all .{0,30}negative", e.text)
    ]
    for name, label, part in (
        (FactName.POSITIVE_NODES, Label.POSITIVE_NODES, "positive"),
        (FactName.EXAMINED_NODES, Label.EXAMINED_NODES, "examined"),
    ):
        claims = _answered(answers[label], getattr(total, part, None))
        claims += [Claim(0.0, each) for each in is_clear if part == "positive"]
        for count in filter(None, (*corrected, total, stated)):
            number = getattr(count, part)
            if number is not None or not claims or count.passage in unread:
                claims.append(Claim(None if number is None else float(number), count.passage))
        yield settle(name, claims)


def _is_of_one_specimen(passage: Passage, passages: Sequence[Passage]) -> bool:
    return bool(passage.specimen) and not re.search(
        r"(?i)\b(?:in total|total of|overall)\b", passage.text
    )


def _answered(answers: Sequence[Passage], total: int | None) -> list[Claim]:
    """Several answers may be a total and its parts, or one for each side. They are not added."""
    numbers = []
    for answer in [each for each in answers if each.is_correction] or answers:
        found = re.match(
            r"(?i)(?:exact number\W*(?:specify\W*)?)?(\d{1,3}|none)(?![\w.]\d|\+| ?(?:-|or"
            r"|to) ?\d|\w)",
            _in_digits(answer.text),
        )
        is_one_of_several = re.search(
            r"(?i)\d.*(?:[,;]| and)\D*\d|\b(?:left|right)\b", answer.text.split("(")[0]
        )
        found = None if is_one_of_several else found
        number = float(found[1].lower().replace("none", "0")) if found else None
        numbers.append(
            Claim(number if number is not None and number <= MOST_NODES else None, answer)
        )
    totals = [each for each in numbers if each.passage.question.lower().startswith("total")]
    if len(numbers) > 1 and len(totals) == 1:
        return totals
    if len(numbers) > 1:
        return [each for each in numbers if each.value == total][:1] or [
            replace(numbers[0], value=None)
        ]
    return numbers


def _in_digits(text: str) -> str:
    def digits(found: re.Match[str]) -> str:
        return str(sum(_VALUES[word.lower()] for word in found.groups() if word))

    return _IN_WORDS.sub(digits, text)


def _counts(passage: Passage) -> list[_Count]:
    """The counts in a passage. "One of three nodes (1/3)" is one count."""
    is_answer = passage.label in (Label.NODE_STATUS, Label.POSITIVE_NODES)
    is_named = _NODE.search(passage.whole) or re.search(
        r"(?i)pN[0-3]|neck dissection|\b[SM]R?ND\b", passage.whole
    )
    if passage.label in (Label.OTHER, Label.EXAMINED_NODES) or not (
        is_named
        or _NODAL_SPECIMEN.search(passage.specimen)
        or re.match(r"(?i)\W*(?:left |right )?level", passage.text)
    ):
        return []
    digits = replace(passage, text=_in_digits(passage.text))
    source = passage if is_answer else replace(passage, label=None)
    counts: list[_Count] = []
    end = 0
    for found in _FRACTION.finditer(digits.text):
        span = digits.span(found)
        positive, examined = (
            int(each.lower().replace("none", "0")) for each in found.groups() if each
        )
        is_beside = re.match(
            rf"(?i)\)? ?\+? ?(?:{_NODES}|positive|involved)", span.after
        ) or re.search(
            r"(?i)(?:\(|(?:nodes?|LNs?|positive|involved|left|right|neck|dissection|\b[IV]+[ab]?"
            r"|level \w+)\W{1,3}(?:with |showed )?)$",
            span.before,
        )
        if not (
            is_beside or passage.specimen or is_answer or _NODE.search(found[0])
        ) or assertion.is_unreal(span):
            continue
        if re.search(r"(?i)(?:levels?|zones?|on|dated|page|grade) $", span.before):
            continue
        phrase = re.split(r"[,;(]", span.after)[0]
        if (
            counts
            and (counts[-1].positive, counts[-1].examined) == (positive, examined)
            and span.before.endswith("(")
        ):
            continue
        if positive and re.search(r"(?i)extra-?(?:nodal|caps)|\bE[NC][ES]\b", phrase) and counts:
            continue  # how many of the involved nodes have extranodal extension
        is_of_clear_nodes = (
            positive
            and _CLEAR.search(re.split(r"(?i)\b(?:with|and|extra)", phrase)[0])
            and not re.search(r"(?i)extra|\bE[NC][ES]", phrase)
        )
        is_sure = (
            positive <= examined <= MOST_NODES
            and not assertion.is_hedged(span)
            and not is_of_clear_nodes
        )
        side = side_in(re.split(r"[,;]| and ", digits.text[end : found.start()])[-1]) or side_in(
            re.split(r" and ", phrase)[0]
        )
        counts.append(
            _Count(positive, examined, source, side) if is_sure else _Count(None, None, source)
        )
        end = found.end()
    plain = list(_ALL.finditer(digits.text))
    if counts or not plain:
        numbers = {n for each in counts for n in (each.positive, each.examined)}
        is_partial = any(int(each[1]) not in numbers for each in plain)
        return [_Count(None, None, source)] if is_partial else counts
    if (
        len(plain) > 1
        or assertion.is_unreal(digits.span(plain[0]))
        or assertion.DOUBT.search(digits.text)
        or re.search(r"(?<!\w\w)\d(?![.)])", _LEVEL.sub("", digits.text[: plain[0].start()]))
    ):
        return [_Count(None, None, source)]
    number, side = int(plain[0][1]), side_in(digits.text)
    is_tissue = passage.is_in_a_report or re.search(
        r"(?i)patholog|dissection|pN|examined|removed|\ball\b", digits.text
    )
    if clear := _CLEAR.search(digits.text):
        is_mixed = re.search(r"(?i)positive|metastatic", digits.text[: clear.start()])
        return (
            [_Count(None, None, source)]
            if is_mixed
            else [_Count(0, number, source, side)]
            if is_tissue
            else []
        )
    if (
        re.search(
            r"(?i)\d (?:positive|involved) |(?:nodes?|LNs?)(?: (?:is|are|was|were))? (?:positive"
            r"|involved|with meta)|carcinoma (?:in|involving) \d",
            digits.text,
        )
        and is_tissue
    ):
        return [_Count(number, None, source, side)]
    return []


def _total_of_specimens(passages: Sequence[Passage]) -> _Count | None:
    """The sum over the specimens, if every one that has nodes was understood."""
    listed = [each for each in passages if each.specimen and each.section != Section.COMMENT]
    counts: list[_Count] = []
    for specimen, group in groupby(listed, lambda each: each.specimen):
        part = list(group)
        own = [count for each in part for count in _counts(each)]
        is_missing = not own and _NODAL_SPECIMEN.search(specimen) and not _has_no_nodes(part)
        if is_missing or any(map(_is_uncounted, part)):
            counts.append(_Count(None, None, part[0]))
        elif own:
            counts.append(_of_a_specimen(own))
    if not counts:
        return None
    if not _is_complete(listed):
        return _Count(None, None, replace(counts[0].passage, label=None))
    return _sum(counts)


def _is_uncounted(passage: Passage) -> bool:
    """It speaks of nodes that may be in no count."""
    text = passage.text
    if passage.label or not _NODE.search(text) or _counts(passage):
        return False
    return not (_DESCRIBES_ONE.search(text) or _NO_NODES.search(text))


def _has_no_nodes(part: Sequence[Passage]) -> bool:
    words = " ".join(each.text for each in part)
    is_other_tissue = re.search(r"(?i)gland|adipose|muscle|soft tissue", words) and not re.search(
        r"(?i)metasta", words
    )
    return bool(_NO_NODES.search(words) or is_other_tissue)


def _is_complete(passages: Sequence[Passage]) -> bool:
    """Whether the specimens' letters or numbers have no gap, and none is there twice."""
    headings = [name for name, _ in groupby(each.specimen for each in passages)]
    markers = [found[1].upper() for name in headings if (found := _MARKER.match(name))]
    if not markers:
        return len(set(headings)) == len(headings) and not any(
            _MARKER.match(e.text) for e in passages
        )
    # A specimen that has nothing to do with the cancer may not have been taken for a heading.
    others = {found[1].upper() for each in passages if (found := _MARKER.match(each.text))}
    if all(each.isdigit() for each in markers):
        expected = {str(number) for number in range(1, max(map(int, markers)))}
    else:
        expected = {chr(letter) for letter in range(ord("A"), ord(max(markers)[0]))}
    is_distinct = len(set(markers)) == len(markers) == len(headings)
    return is_distinct and expected <= {*markers, *others}


def _of_a_specimen(counts: Sequence[_Count]) -> _Count:
    """A specimen may have a count for each level, and may or may not also have their total."""
    if len(counts) == 1:
        return counts[0]
    for whole, rest in ((counts[0], counts[1:]), (counts[-1], counts[:-1])):
        parts = _sum(rest)
        is_by_level = re.search(r"(?i)\blevel", whole.passage.text) and len(counts) == 2
        if (parts.positive, parts.examined) == (whole.positive, whole.examined) and not is_by_level:
            return whole
    levels = [re.findall(r"(?i)\blevel (\w+)", each.passage.text) for each in counts]
    is_by_level = all(levels) and len({name for each in levels for name in each}) == len(counts)
    return _sum(counts) if is_by_level else _Count(None, None, counts[0].passage)


def _sum(counts: Sequence[_Count]) -> _Count:
    def total(numbers: list[int | None]) -> int | None:
        return None if None in numbers else sum(each or 0 for each in numbers)

    if len(counts) == 1:
        return counts[0]
    quoted = " ".join(dict.fromkeys(each.passage.text for each in counts))
    passage = replace(counts[0].passage, text=quoted, label=None, question="")
    return _Count(total([e.positive for e in counts]), total([e.examined for e in counts]), passage)


def _stated_total(passages: Sequence[Passage]) -> _Count | None:
    """One count that may be repeated, or one count for each side of the neck."""
    counts = [count for each in passages for count in _counts(each)]
    whole = [each for each in counts if each.examined is not None]
    if not (
        counts := [e for e in counts if e in whole or e.positive not in {w.positive for w in whole}]
    ):
        return None
    prose = [each for each in passages if each.is_in_a_report and each.section != Section.CHECKLIST]
    is_partial = any(re.search(r"(?i)this (?:specimen|part)", each.passage.text) for each in counts)
    if is_partial or any(_is_uncounted(each) for each in prose if not each.text.isupper()):
        return _Count(None, None, replace(counts[0].passage, label=None))
    distinct = list({(each.positive, each.examined, each.side): each for each in counts}.values())
    if sorted(str(each.side) for each in distinct) == ["left", "right"]:
        return _sum(distinct)
    is_one_side = all(each.side in ("left", "right") for each in distinct) and any(
        re.search(r"(?i)bilateral (?:\w+ ){0,3}(?:neck|\w?ND)", each.whole) for each in passages
    )
    if len({(each.positive, each.examined) for each in distinct}) == 1 and not is_one_side:
        return counts[0]
    if len(distinct) > 2 and all(each.passage.is_in_a_report for each in distinct):
        return _of_a_specimen(counts)
    return _Count(None, None, replace(counts[0].passage, label=None))
