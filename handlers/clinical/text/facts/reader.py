"""Reads what one note or pathology report says about the head-and-neck cancer."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import islice

from handlers.clinical.facts import FactName, TextFact, TextFacts
from handlers.clinical.sites import Site
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import (
    cords,
    histology,
    hpv,
    invasion,
    lengths,
    location,
    margins,
    nodes,
    stage,
)
from handlers.clinical.text.facts.advice import without_advice
from handlers.clinical.text.facts.checklist import Item
from handlers.clinical.text.facts.consistency import consistent
from handlers.clinical.text.facts.layout import lines_of
from handlers.clinical.text.facts.passages import Passage, is_relevant, passages_in
from handlers.clinical.text.facts.sections import (
    Section,
    in_sections,
    is_pathology_report,
    is_radiology_report,
)
from handlers.clinical.text.facts.subject import about_our_cancer

SHORT_ANSWER, LONGEST_PASSAGE = 40, 1000
MOST_PASSAGES = 10_000
"""The limit for one text, counting repetitions. A text with more gives no facts."""
MOST_CHARACTERS = 30_000
"""The limit for the different passages about a cancer in one text. A longer one gives no facts."""

_FROZEN = pattern(r"frozen|\bFS\b|intra-?operative(?:ly)? (?:consult|diagnos|margin|assess|R0)")
_FINAL = pattern(r"permanent|final|confirm|paraffin")
_PRELIMINARY = pattern(
    r"^\W*(?:(?:report )?status: ?)?(?:preliminary|provisional|interim|draft)\b(?! impression)",
    r"\b(?:this is a|is) preliminary\b|\bfinal (?:report|diagnosis) (?:is )?(?:pending|to follow)",
    r"\breport\W+(?:preliminary|provisional)\W*$",
)
_RESECTION = pattern(
    r"(?<!tonsill)(?<!lymphaden)ectomy|resection|neck dissection|(?:wide|local|laser) excision"
    r"|radical tonsil|\bTORS\b"
)


def facts_in(
    text: str,
    written: date | None = None,
    sites: Collection[Site] = (),
    has_another_cancer: bool = False,
) -> TextFacts:
    """`sites` are those of the patient's coded head-and-neck cancers."""
    if not is_relevant(text):
        return TextFacts()
    lines = lines_of(text)
    is_report = is_pathology_report(lines)
    sectioned = list(in_sections(lines, is_report))
    split = list(islice(passages_in(sectioned, is_report), MOST_PASSAGES + 1))
    if len(split) > MOST_PASSAGES:
        return TextFacts(is_pathology_report=is_report)
    found = [each for each in split if _is_worth_reading(each)]
    final = [each for each in found if not _is_frozen(each)]
    is_frozen_only = is_report and len(final) < len(found) and not any(map(_is_a_result, final))
    found = found if is_frozen_only else final
    if sum(map(len, {each.whole for each in found})) > MOST_CHARACTERS:
        return TextFacts(is_pathology_report=is_report)
    if not is_report and is_radiology_report(lines):
        found = [replace(each, is_imaging=True) for each in found]
    has_spread = stage.tells_of_spread(found)
    passages = _distinct(about_our_cancer(found, written, sites, has_another_cancer))
    editions = stage.editions_in("\n".join(dict.fromkeys(lines)))
    facts = [*stage.read(passages, editions, has_spread), *_findings(passages)]
    stated = consistent({each.name: each for each in facts if each}, passages)
    return TextFacts(
        facts=tuple(stated[name] for name in FactName if name in stated),
        is_pathology_report=is_report,
        is_resection=is_report and _is_a_resection(passages, stated),
        is_preliminary=is_report and (is_frozen_only or any(map(_PRELIMINARY.search, lines))),
    )


def _findings(passages: Sequence[Passage]) -> Iterator[TextFact | None]:
    plain = [_without_definition(each) for each in passages]
    yield from location.read(plain)
    yield from histology.read(plain)
    reported = [without_advice(each) for each in plain]
    for reader in (hpv, cords, lengths, invasion, margins, nodes):
        yield from reader.read(reported)


def _is_worth_reading(passage: Passage) -> bool:
    if passage.section in (Section.REQUEST, Section.UNREAD) or len(passage.text) > LONGEST_PASSAGE:
        return False
    is_an_answer = passage.label or len(passage.text) < SHORT_ANSWER
    return bool(is_an_answer or passage.specimen or is_relevant(passage.text))


def _is_frozen(passage: Passage) -> bool:
    if passage.section == Section.FROZEN:
        return True
    return (
        not passage.label and bool(_FROZEN.search(passage.text)) and not _FINAL.search(passage.text)
    )


def _is_a_result(passage: Passage) -> bool:
    is_final = (
        passage.section in (Section.DIAGNOSIS, Section.CHECKLIST) or passage.label == Item.HISTOLOGY
    )
    return (is_final or "carcinoma" in passage.text.lower()) and not re.search(
        r"(?i)pending|to follow", passage.text
    )


def _distinct(passages: Sequence[Passage]) -> list[Passage]:
    """Text that is copied or printed twice is read once. Two answers may count different nodes."""
    counts = (Item.POSITIVE_NODES, Item.EXAMINED_NODES)
    keyed = {
        (
            each.whole,
            each.specimen,
            each.section,
            each.is_correction,
            each.is_imaging,
            number if each.label in counts else 0,
        ): each
        for number, each in enumerate(passages)
    }
    return list(keyed.values())


def _without_definition(passage: Passage) -> Passage:
    """A category's definition lists what a tumour may have, and not what this one has."""
    is_a_category = passage.label in (Item.T, Item.M) or stage.DEFINITION.match(passage.text)
    return replace(passage, text="") if is_a_category else passage


def _is_a_resection(passages: Sequence[Passage], facts: dict[FactName, TextFact]) -> bool:
    names = [each.text if each.label == Item.PROCEDURE else each.specimen for each in passages]
    if any(_RESECTION.search(name) for name in set(names)):
        return True
    is_staged = any(
        each.pathologic and each.name in (FactName.T, FactName.N) for each in facts.values()
    )
    is_a_biopsy = any("biops" in name.lower() for name in names) and not any(
        "ectomy" in name.lower() for name in names
    )
    return (is_staged or FactName.MARGIN in facts) and not is_a_biopsy
