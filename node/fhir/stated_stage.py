"""TNM that stands only in the text of a note, which may have come through a scanner."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from handlers.contract import tnm
from handlers.contract.record import DocumentedStage, Note, StagePart
from handlers.contract.sites import Site

# Read from paper, 1 often comes as l or I, 0 as O, and p as o.
_T = r"T ?(?P<t>is|[0-4Xx][ab]?|[lI][ab]?(?=[ ,;]*p?N|\b))"
_N = r"N ?(?P<n>[0-3XxOolI][abc]?)"
_M = r"M ?(?P<m>[01XxOolI])"
_BETWEEN = r"(?:\s?\([^()]{0,20}\))?[\s,;./]{0,3}(?:[yr]?[cp]\s?)?"
_RUN = re.compile(
    rf"(?:(?<![A-Za-z0-9])|(?=pT)|(?<=\so))(?P<prefix>[yr]?[cp]|[yr])?\s?{_T}"
    rf"(?:{_BETWEEN}{_N}(?:{_BETWEEN}{_M})?)?(?!(?![cp][NM])[a-z0-9])"
)
_LABEL = re.compile(
    r"(?:\(p?T\)|primary tumou?r|\bT[- ](?:category|stage)"
    r"|stag(?:e|ed|ing)(?: is| as)?|TNM)\W{0,4}o?$",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"\n|[.!?;](?=\s)|\bbut\b|\bnow\b|\bcurrently\b", re.IGNORECASE)
_DENIED = re.compile(
    r"\b(?:not|no|never|neither|nor|without|rather than|instead of|unlikely|if|whether|rule out"
    r"|exclud\w+|possibl\w+|suspect\w*|suspicious for|query|versus|vs|or|(?:down|up)staged from)"
    r"(?:\W+(?:a|an|be|evidence|signs?|features?|criteria|meet|of|for|stage|to suggest))*\W*$",
    re.IGNORECASE,
)
_DENIED_AFTER = re.compile(
    r"\s*(?:\?|[/-]\s?[cp]?T?[0-4]|(?:or|and|to|vs\.?|versus) [cp]?T ?[0-4]"
    r"|(?:\w+ ){0,3}(?:ruled out|excluded|unlikely))",
    re.IGNORECASE,
)
# An empty box on a checklist, or the second of a pair in a heading: "(pT1 and pT2 tumours)".
_NOT_CHOSEN = re.compile(r"(?:__|\[ ?\]|\( \)|T ?[0-4l][ab]? and|thickness \()\s*$", re.IGNORECASE)
_PAST = re.compile(
    r"(?<!-year )(?<!smoking )(?<!clinical )\bhistory of(?! present)|\bh/o\b|\bprevious|\bprior\b"
    r"|\bformer(?! smoker)|years ago|\bin remission|family|\b(?:mo|fa|bro)ther\b|\bsister\b",
    re.IGNORECASE,
)
_ELSEWHERE = re.compile(
    r"\b(?:breast|lung|prostat\w+|colon\w*|rect(?:um|al)|bladder|kidney|renal|melanoma|thyroid "
    r"(?:cancer|carcinoma)|papillary|o?esophag\w+|gastric|pancrea\w+|ovar\w+|cervix|skin)\b",
    re.IGNORECASE,
)
CLAUSE_REACH = 80


@dataclass(frozen=True)
class Stated:
    categories: dict[StagePart, str]
    prefix: str
    sites: set[Site]
    """Those that its clause names."""


def stages_in_notes(
    notes: Sequence[Note], sites: Collection[Site], has_another_cancer: bool
) -> Iterator[DocumentedStage]:
    """From the newest dated note that states one. `notes` come newest first."""
    for note in notes:
        stated = stated_in(note.text, sites, has_another_cancer) if note.available_at else None
        if stated:
            for part, value in stated.categories.items():
                yield DocumentedStage(
                    part=part,
                    value=value,
                    pathologic="p" in stated.prefix,
                    after_treatment=stated.prefix.startswith(("y", "r")),
                    from_note=True,
                    available_at=note.available_at,
                    source=note.source,
                )
            return


def stated_in(
    text: str, sites: Collection[Site] = (), has_another_cancer: bool = False
) -> Stated | None:
    """None where the note names no T, or names two that it does not choose between."""
    found = [
        each
        for each in _mentions(text)
        if (
            not sites or each.sites & {*sites, Site.OTHER} if each.sites else not has_another_cancer
        )
    ]
    found = [each for each in found if "p" in each.prefix] or found
    found = [each for each in found if each.categories["t"] != "TX"]
    found = [each for each in found if "n" in each.categories] or found
    if len({tnm.main_division(each.categories["t"]) for each in found}) != 1:
        return None
    return max(reversed(found), key=lambda each: len(each.categories))


def _mentions(text: str) -> Iterator[Stated]:
    for run in _RUN.finditer(text):
        lead = text[max(0, run.start() - CLAUSE_REACH) : run.start()]
        before = _CLAUSE_END.split(lead)[-1]
        rest = text[run.end() : run.end() + CLAUSE_REACH]
        clause = f"{before} {_CLAUSE_END.split(rest)[0]}"
        # T1 and T2 are also vertebrae, MRI sequences and cassettes.
        is_a_stage = run["prefix"] or run["n"] or _LABEL.search(lead)
        is_denied = (
            _DENIED.search(before) or _DENIED_AFTER.match(rest) or _NOT_CHOSEN.search(before)
        )
        sites = Site.named_in(clause)
        is_other = _PAST.search(clause) or (_ELSEWHERE.search(clause) and not sites)
        if is_a_stage and not is_denied and not is_other:
            yield Stated(dict(_categories(run)), run["prefix"] or "", sites)


def _categories(run: re.Match[str]) -> Iterator[tuple[StagePart, str]]:
    parts: tuple[StagePart, ...] = ("t", "n", "m")
    for part in parts:
        digits = (run[part] or "").translate(str.maketrans("OolI", "0011"))
        if value := tnm.parse(part, part + digits):
            yield part, value
