"""Reads how many lymph nodes were examined, and how many held tumour."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts.anatomy import side_in
from handlers.clinical.text.facts.checklist import Item
from handlers.clinical.text.facts.claims import Claim, settle
from handlers.clinical.text.facts.node_counts import (
    MOST_NODES,
    NODAL_SPECIMEN,
    NODE,
    Count,
    counts_in,
    in_digits,
)
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.facts.sections import Section

_COUNT_IN_BRACKETS = pattern(r"nodes?\b.*\(\d+/\d+\)")
_ANOTHER_NODE = pattern(
    r"\b(?:second|third|another|additional|further|more|count|number)\b.{0,30}\bnod(?:es?|al)\b",
    r"\bnod(?:es?|al)\b.{0,40}(?:count|positive|metasta|carcinoma)|metasta.{0,50}\bnodes?\b",
)
_EXACT_NUMBER = pattern(
    r"(?:exact number\W*(?:specify\W*)?)?(\d{1,3}|none)(?![\w.]\d|\+| ?(?:-|or|to) ?\d|\w)"
)
_ONE_OF_SEVERAL = pattern(r"\d.*(?:[,;]| and)\D*\d|\b(?:left|right)\b")
_HEADS_A_SIDE = pattern(
    r"^\W*(?:(?:left|right)(?: neck| side)(?: dissection| nodes)?|neck(?: dissection)?\W+(?:left"
    r"|right))\W*$"
)
_ONE_LEVEL = pattern(r"\W*(?:left |right )?level \w+:")
_LEVELS = pattern(r"\blevel (\w+(?: ?(?:-|to|through|and|&) ?[IV\d]+\b)?)")
_NO_NODES = pattern(
    r"\bno (?:\w+ )?(?:lymph ?)?(?:nodes?|nodal tissue|lymphoid tissue)\b(?! (?:meta|invol))"
)
_MARKER = pattern(r"\W*(?:part |specimen )?([A-Z]|\d\d?) ?[.):](?!\d)")
_DESCRIBES_ONE = pattern(
    r"largest|extra-?(?:nodal|caps)|\bsize\b|deposit|\bENE\b|see\b|\bpN|(?:positive"
    r"|involved) (?:lymph )?nodes? (?:is|are|meas)"
)


def read(passages: Sequence[Passage]) -> Iterator[TextFact | None]:
    tissue = [each for each in passages if each.section != Section.GROSS and not each.is_imaging]
    counts = [count for each in tissue if each.is_correction for count in counts_in(each)]
    unread = [each for each in tissue if _may_change_the_count(each)]
    tissue = [each for each in tissue if not each.is_correction or each.specimen or each.label]
    # The microscopic description goes through the specimens again, and may be alone in counting.
    total = _total_of_specimens([each for each in tissue if each.section != Section.COMMENT])
    total = total or _total_of_specimens([e for e in tissue if e.section == Section.COMMENT])
    stated = _stated_total([each for each in tissue if not _is_of_one_specimen(each)])
    if any(e.section == Section.GROSS and _COUNT_IN_BRACKETS.search(e.text) for e in passages):
        total = stated = None  # a page was out of order, and its nodes would be missed
    counts += [each for each in (total, stated) if each]
    doubts = [Claim(None, each) for each in unread]

    positive = _answered(Item.POSITIVE_NODES, tissue, total.positive if total else None)
    positive += [Claim(0.0, each) for each in tissue if _says_all_are_negative(each)]
    positive = _with_counts(positive, [(each.positive, each.passage) for each in counts])
    yield settle(FactName.POSITIVE_NODES, positive + doubts)

    examined = _answered(Item.EXAMINED_NODES, tissue, total.examined if total else None)
    examined = _with_counts(examined, [(each.examined, each.passage) for each in counts])
    yield settle(FactName.EXAMINED_NODES, examined + doubts)


def _with_counts(claims: list[Claim], counts: list[tuple[int | None, Passage]]) -> list[Claim]:
    """A count that was not understood does not undo a checklist's answer."""
    for number, passage in counts:
        if number is not None or not claims:
            claims = [*claims, Claim(None if number is None else float(number), passage)]
    return claims


def _may_change_the_count(passage: Passage) -> bool:
    """It was added to the report, and speaks of nodes without counting them all."""
    if not passage.is_added or passage.label or not _ANOTHER_NODE.search(passage.text):
        return False
    return not any(each.examined for each in counts_in(passage))


def _says_all_are_negative(passage: Passage) -> bool:
    is_negative = re.match(r"(?i)all .{0,30}negative", passage.text)
    return passage.label == Item.NODE_STATUS and bool(is_negative)


def _is_of_one_specimen(passage: Passage) -> bool:
    is_a_total = re.search(r"(?i)\b(?:in total|total of|overall)\b", passage.text)
    return bool(passage.specimen) and not is_a_total


def _answered(label: Item, passages: Sequence[Passage], total: int | None) -> list[Claim]:
    """Several answers may be a total and its parts. They are added only if one is for each side."""
    answers: list[Claim] = []
    side = None
    for passage in passages:
        if passage.label == label:
            own = side_in(passage.question) or side
            answers.append(Claim(_number(passage.text), passage, detail=own or ""))
        elif len(passage.text.split()) <= 5 and _HEADS_A_SIDE.search(passage.whole):
            side = side_in(passage.whole)
    answers = [each for each in answers if each.passage.is_correction] or answers
    sides = sorted(each.detail for each in answers)
    answers = [replace(each, detail="") for each in answers]
    totals = [each for each in answers if each.passage.question.lower().startswith("total")]
    if len(answers) < 2:
        return answers
    if len(totals) == 1:
        return totals
    numbers = [each.value for each in answers if isinstance(each.value, float)]
    if sides == ["left", "right"] and len(numbers) == 2:
        both = "; ".join(each.passage.text for each in answers)
        return [Claim(sum(numbers), replace(answers[0].passage, text=both))]
    return [each for each in answers if each.value == total][:1] or [
        Claim(None, answers[0].passage)
    ]


def _number(answer: str) -> float | None:
    found = _EXACT_NUMBER.match(in_digits(answer))
    if not found or _ONE_OF_SEVERAL.search(answer.split("(")[0]):
        return None
    number = float(found[1].lower().replace("none", "0"))
    return number if number <= MOST_NODES else None


def _total_of_specimens(passages: Sequence[Passage]) -> Count | None:
    """The sum over the specimens, if every one that has nodes was understood."""
    listed = [each for each in passages if each.specimen]
    counts: list[Count] = []
    for specimen, group in groupby(listed, lambda each: each.specimen):
        part = list(group)
        own = [count for each in part for count in counts_in(each)]
        is_missing = not own and NODAL_SPECIMEN.search(specimen) and not _has_no_nodes(part)
        if is_missing or any(map(_is_uncounted, part)):
            counts.append(Count(None, None, part[0]))
        elif own:
            counts.append(_of_a_specimen(own))
    if not counts:
        return None
    if not _is_complete(listed):
        return Count(None, None, replace(counts[0].passage, label=None))
    return _sum(counts)


def _is_uncounted(passage: Passage) -> bool:
    """It speaks of nodes that may be in no count."""
    text = passage.text
    if passage.label or not NODE.search(text) or counts_in(passage):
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


def _of_a_specimen(counts: Sequence[Count]) -> Count:
    """A specimen may have a count for each level, and may or may not also have their total."""
    if len(counts) == 1:
        return counts[0]
    if sorted(str(each.side) for each in counts) == ["left", "right"]:
        return _sum(counts)
    levels = [_LEVELS.findall(each.passage.text) for each in counts]
    is_by_level = all(levels) and len({name for each in levels for name in each}) == len(counts)
    if is_by_level and all(name.isalnum() for each in levels for name in each):
        return _sum(counts)
    for whole, rest in ((counts[0], counts[1:]), (counts[-1], counts[:-1])):
        parts = _sum(rest)
        is_a_part = len(counts) == 2 and _may_be_two_groups(whole, rest[0])
        if (parts.positive, parts.examined) == (whole.positive, whole.examined) and not is_a_part:
            return whole
    return _sum(counts) if is_by_level else Count(None, None, counts[0].passage)


def _may_be_two_groups(first: Count, second: Count) -> bool:
    """Equal counts need not be one count told twice, if they are of a level or have headings."""
    have_headings = ":" in first.passage.text and ":" in second.passage.text
    return have_headings or "level" in first.passage.text.lower()


def _sum(counts: Sequence[Count]) -> Count:
    def total(numbers: list[int | None]) -> int | None:
        return None if None in numbers else sum(each or 0 for each in numbers)

    if len(counts) == 1:
        return counts[0]
    quoted = " ".join(dict.fromkeys(each.passage.text for each in counts))
    passage = replace(counts[0].passage, text=quoted, label=None, question="")
    return Count(total([e.positive for e in counts]), total([e.examined for e in counts]), passage)


def _names_another_side(text: str, side: str | None) -> bool:
    other = "left" if side == "right" else "right"
    return bool(re.search(rf"(?i)bilateral (?:\w+ ){{0,3}}(?:neck|\w?ND)|{other} neck", text))


def _stated_total(passages: Sequence[Passage]) -> Count | None:
    """One count that may be repeated, or one count for each side of the neck."""
    counts = [count for each in passages for count in counts_in(each)]
    whole = [each for each in counts if each.examined is not None]
    repeated = {each.positive for each in whole}
    counts = [each for each in counts if each.examined is not None or each.positive not in repeated]
    if not counts:
        return None
    prose = [each for each in passages if each.is_in_a_report and each.section != Section.CHECKLIST]
    is_partial = any(re.search(r"(?i)this (?:specimen|part)", each.passage.text) for each in counts)
    is_partial = is_partial or (len(counts) == 1 and bool(_ONE_LEVEL.match(counts[0].passage.text)))
    if is_partial or any(_is_uncounted(each) for each in prose if not each.text.isupper()):
        return Count(None, None, replace(counts[0].passage, label=None))
    distinct = list({(each.positive, each.examined, each.side): each for each in counts}.values())
    if sorted(str(each.side) for each in distinct) == ["left", "right"]:
        return _sum(distinct)
    is_one_side = all(each.side in ("left", "right") for each in distinct) and any(
        _names_another_side(each.whole, distinct[0].side) for each in passages
    )
    if len({(each.positive, each.examined) for each in distinct}) == 1 and not is_one_side:
        return counts[0]
    if len(distinct) > 2 and all(each.passage.is_in_a_report for each in distinct):
        return _of_a_specimen(counts)
    return Count(None, None, replace(counts[0].passage, label=None))
