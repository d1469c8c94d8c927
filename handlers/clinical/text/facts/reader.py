"""Reads what one note or pathology report says about the head-and-neck cancer."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date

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
from handlers.clinical.text.facts.checklist import Label
from handlers.clinical.text.facts.layout import lines_of
from handlers.clinical.text.facts.passages import Passage, passages_in
from handlers.clinical.text.facts.sections import Section, in_sections, is_pathology_report
from handlers.clinical.text.facts.subject import about_our_cancer
from handlers.clinical.text.reader import TextReading

LONGEST_PASSAGE = 1000
MOST_CHARACTERS = 40_000
"""The limit for the different passages about a cancer in one text. A longer one gives no facts."""

_RELEVANT = re.compile(
    r"carcinom|cancer|tumou?r|scc|oma\b|margin|node|invasi|cord|vocal|p16|hpv|stag|mass\b|lesion"
    r"|cartilag|\b(?:ca|pni|lvs?i|ene|ec[es]|doi|t?v[cf]s?|lns?|npc|r[01]|g[1-3]|pn[01])\b|[tn][0-4]|\d ?[cm]m"
    r"|diff|extra|\d/\d|ulcer|laryn|neural|primary|malignan|grade|mohs|smear"
)
_FROZEN = pattern(r"frozen|\bFS\b|intra-?operative(?:ly)? (?:consult|diagnos|margin|assess)")
_FINAL = pattern(r"permanent|final|confirm|paraffin")
_PRELIMINARY = pattern(
    r"^\W*(?:(?:report )?status: ?)?(?:preliminary|provisional|interim|draft)\b",
    r"\b(?:this is a|is) preliminary\b|\bfinal (?:report|diagnosis) (?:is )?(?:pending|to follow)",
    r"\breport\W+(?:preliminary|provisional)\W*$",
)
_RESECTION = pattern(
    r"(?<!tonsill)(?<!lymphaden)ectomy|resection|neck dissection|(?:wide|local|laser) excision|radical tonsil|\bTORS\b"
)
_READERS = (location, histology, hpv, cords, lengths, invasion, margins, nodes)


def facts_in(
    text: str,
    written: date | None = None,
    sites: Collection[Site] = (),
    has_another_cancer: bool = False,
    *,
    reading: TextReading | None = None,
) -> TextFacts:
    """`sites` are those of the patient's coded head-and-neck cancers."""
    if not _RELEVANT.search(text.lower()):
        return TextFacts()
    lines = lines_of(text)
    is_report = is_pathology_report(lines)
    sectioned = list(in_sections(lines, is_report))
    found = [each for each in passages_in(sectioned, is_report) if _is_worth_reading(each)]
    final = [each for each in found if not _is_frozen(each)]
    is_frozen_only = is_report and len(final) < len(found) and not any(map(_is_a_result, final))
    found = found if is_frozen_only else final
    if sum(map(len, {each.whole for each in found})) > MOST_CHARACTERS:
        return TextFacts(is_pathology_report=is_report)
    passages = _distinct(about_our_cancer(found, written, sites, has_another_cancer))
    editions = stage.editions_in("\n".join(line for line in lines if re.search("[6-9]|th ", line)))
    plain = [_without_definition(each) for each in passages]
    facts = [*stage.read(passages, editions), *(f for each in _READERS for f in each.read(plain))]
    stated = _consistent({each.name: each for each in facts if each})
    return TextFacts(
        facts=tuple(stated[name] for name in FactName if name in stated),
        is_pathology_report=is_report,
        is_resection=is_report and _is_a_resection(passages, stated),
        is_preliminary=is_report and (is_frozen_only or any(map(_PRELIMINARY.search, lines))),
    )


def _is_worth_reading(passage: Passage) -> bool:
    if passage.section in (Section.REQUEST, Section.UNREAD) or len(passage.text) > LONGEST_PASSAGE:
        return False
    is_short = len(passage.text) < 40 and passage.is_in_a_report
    return bool(
        passage.label or passage.specimen or is_short or _RELEVANT.search(passage.text.lower())
    )


def _is_frozen(passage: Passage) -> bool:
    if passage.section == Section.FROZEN:
        return True
    return (
        not passage.label and bool(_FROZEN.search(passage.text)) and not _FINAL.search(passage.text)
    )


def _is_a_result(passage: Passage) -> bool:
    is_final = (
        passage.section in (Section.DIAGNOSIS, Section.CHECKLIST)
        or passage.label == Label.HISTOLOGY
    )
    return (is_final or "carcinoma" in passage.text.lower()) and not re.search(
        r"(?i)pending|to follow", passage.text
    )


def _distinct(passages: Sequence[Passage]) -> list[Passage]:
    """Text that is copied or printed twice is read once. Two answers may count different nodes."""
    counts = (Label.POSITIVE_NODES, Label.EXAMINED_NODES)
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
    is_a_category = passage.label in (Label.T, Label.M) or stage.DEFINITION.match(passage.text)
    return replace(passage, text="") if is_a_category else passage


def _consistent(facts: dict[FactName, TextFact]) -> dict[FactName, TextFact]:
    """Takes the value from each of two facts that cannot both be true."""
    value = {name: each.value for name, each in facts.items()}
    positive, examined = value.get(FactName.POSITIVE_NODES), value.get(FactName.EXAMINED_NODES)
    n = facts.get(FactName.N)
    doubted = []
    if isinstance(positive, float) and isinstance(examined, float) and positive > examined:
        doubted += [FactName.POSITIVE_NODES, FactName.EXAMINED_NODES]
    if (
        n
        and n.pathologic
        and n.value not in (None, "NX")
        and positive is not None
        and (n.value == "N0") != (positive == 0)
    ):
        doubted += [FactName.N, FactName.POSITIVE_NODES]
    return facts | {
        name: TextFact(name=name, value=None, quotation=facts[name].quotation) for name in doubted
    }


def _is_a_resection(passages: Sequence[Passage], facts: dict[FactName, TextFact]) -> bool:
    names = [each.text if each.label == Label.PROCEDURE else each.specimen for each in passages]
    if any(_RESECTION.search(name) for name in set(names)):
        return True
    is_staged = any(
        each.pathologic and each.name in (FactName.T, FactName.N) for each in facts.values()
    )
    is_a_biopsy = any("biops" in name.lower() for name in names) and not any(
        "ectomy" in name.lower() for name in names
    )
    return (is_staged or FactName.MARGIN in facts) and not is_a_biopsy
