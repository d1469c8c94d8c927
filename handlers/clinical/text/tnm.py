"""Finds TNM categories in text, allowing for the errors of optical character recognition."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from handlers.clinical import terms, tnm
from handlers.clinical.chart import StagePart
from handlers.clinical.sites import Site
from handlers.clinical.terms import pattern
from handlers.clinical.text.context import Context, clause_of, context_of
from handlers.clinical.text.sentences import Sentences, Span

SYNOPTIC_REACH = 1500
"""How many characters may lie between a T and a labelled N or M of the same tumour."""

# Read from paper, 1 often comes as l or I, 0 as O, and p as o.
_NEXT = r"(?=[yr]{0,2}[cp]?(?:[NMGLVR]|Pn) ?[0-4X]|(?-i:[cp]?[NM] ?[OolI]))"
_CATEGORY = pattern(
    r"(?P<prefix>(?:(?:\([yr]\)|[yr]) ?){0,2}(?:(?:\([cp]\)|[cp]) ?)?)"
    r"(?P<label>[TNM](?: ?(?:category|stage)? ?[:=] ?(?=[0-4X])| )?)"
    r"(?P<value>is|(?:[0-4X]|(?-i:[OolI]))(?:[abd]|(?<=N[23]|M1)c|(?<=N [23])c)?)"
    rf"(?:{_NEXT}|(?<=[0-9])(?-i:(?![a-z0-9]))(?!\.\d)|(?![a-z0-9]))"
)
_BETWEEN = pattern(
    r"(?:[\s,;:./|\u2013\u2014-]|\([^()]{0,30}\)|\[[^\]]{0,30}\]|\band\b"
    r"|(?:[GLVR]|Pn) ?[0-4XO](?![0-9])|(?:ENE|ECE|ECS|p16|HPV|EBV) ?(?:[+-]|pos\w*|neg\w*)"
    r"|\d{1,2}/\d{1,3}(?!\d)|(?:clinical|pathologic(?:al)?)\b"
    r"|[yr]?[cp]?[NM](?:[ -](?:category|stage))?(?= ?:))*+"
)
_LABELS = {
    "t": r"\([cp]?T\)|primary tumou?r|\b[cp]?T[- ](?:category|stage)|stag(?:e|ed|ing)(?: is| as)?"
    r"|TNM",
    "n": r"\([cp]?N\)|\bnodes?|\b[cp]?N[- ](?:category|stage)",
    "m": r"\([cp]?M\)|metastas[ie]s|\b[cp]?M[- ](?:category|stage)"
    r"|stag(?:e|ed|ing)(?: is| as| to)?",
}
_LABELLED = {
    part: pattern(rf"(?:{names})(?:, \w+)?\W{{0,6}}o?$") for part, names in _LABELS.items()
}
ONE_OF_TWO = pattern(r"\s*(?:[/-]\s?[cp]?T?[0-4]|(?:or|and|to|vs\.?|versus) [cp]?T ?[0-4])")
# The second of two, or of a pair in a heading: "(pT1 and pT2 tumours)".
NOT_CHOSEN = pattern(r"(?:T ?[0-4l][ab]? (?:and|or|to)|thickness \(|(?:down|up)staged from)\s*$")
# M1 is also a segment of the middle cerebral artery, and a cassette.
_ANOTHER_M1 = pattern(r"segment|\bMCA\b|cerebral|cassette|block|section|macrophage|\bM[2-9]")
_EXPLAINED_M1 = pattern(r" ?(?:disease|\((?:pul|hep|oss|bra|lym|lung|liver|bone))")


@dataclass
class TnmRun:
    """The categories of one tumour that stand together, or one that stands alone."""

    span: Span
    context: Context
    prefix: str
    categories: dict[StagePart, str]
    is_in_one_string: bool
    """Its T and N were written together, which is how a report sums up its main tumour."""

    @property
    def is_pathologic(self) -> bool:
        return "p" in self.prefix

    @property
    def is_after_treatment(self) -> bool:
        return bool({"y", "r"} & set(self.prefix))

    @property
    def clause(self) -> str:
        return " ".join(clause_of(self.span))

    @property
    def sites(self) -> set[Site]:
        return Site.named_in(self.clause)

    @property
    def is_of_another_organ(self) -> bool:
        lead, rest = clause_of(self.span)
        near = f"{lead[-80:]} {rest[:80]}"
        return bool(terms.OTHER_PRIMARY.search(near)) and not terms.HEAD_AND_NECK.search(near)


@dataclass(frozen=True)
class _Token:
    part: StagePart
    value: str
    prefix: str
    start: int
    end: int
    is_exact: bool
    """In the usual letter case, as `pT3` is and `PT 3` is not."""
    is_misread: bool


def categories_in(value: str) -> list[tuple[StagePart, str, str]]:
    """Each part, value and prefix in a field that is known to hold a stage."""
    return [(each.part, each.value, each.prefix) for each in _tokens(value) if not each.is_misread]


def runs_in(sentences: Sentences) -> list[TnmRun]:
    """Every run of categories. A labelled N or M soon after a T is added to that T's run."""
    runs: list[TnmRun] = []
    last_t: tuple[TnmRun, int] | None = None
    for chain in _chains(sentences.text):
        first, span = chain[0], sentences.span(chain[0].start, chain[-1].end)
        is_a_run = len(chain) > 1 and (first.part == "t" or not first.is_misread)
        if not is_a_run and not _is_a_stage(first, span, sentences.text):
            continue
        prefix = first.prefix + "".join(set("yr") & {c for each in chain for c in each.prefix})
        categories = {each.part: each.value for each in chain}
        is_in_one_string = "n" in categories and ":" not in span.text
        runs.append(run := TnmRun(span, context_of(span), prefix, categories, is_in_one_string))
        if first.part == "t":
            last_t = run, first.end
        elif last_t and first.start - last_t[1] <= SYNOPTIC_REACH and _is_stated(run):
            tumour = last_t[0]
            if first.part == "m" or not first.prefix or run.is_pathologic == tumour.is_pathologic:
                tumour.categories = tumour.categories | run.categories | tumour.categories
    return runs


def current_stage(
    runs: Sequence[TnmRun], sites: Collection[Site] = (), has_another_cancer: bool = False
) -> TnmRun | None:
    """The run that is our cancer's present stage. None if there is no T, or two that conflict."""

    def is_ours(run: TnmRun) -> bool:
        named = run.sites
        return bool(not sites or named & {*sites, Site.OTHER}) if named else not has_another_cancer

    found = [each for each in runs if "t" in each.categories and _is_stated(each) and is_ours(each)]
    found = [each for each in found if each.is_pathologic] or found
    found = [each for each in found if each.categories["t"] != "TX"]
    found = [each for each in found if "n" in each.categories] or found
    found = [each for each in found if each.is_in_one_string] or found
    if len({tnm.main_division(each.categories["t"]) for each in found}) != 1:
        return None
    return max(reversed(found), key=lambda each: len(each.categories))


def _is_stated(run: TnmRun) -> bool:
    """Whether the run is stated as this patient's present stage."""
    context, span = run.context, run.span
    is_open = ONE_OF_TWO.match(span.after) or NOT_CHOSEN.search(span.before)
    is_set_aside = context.says_nothing or context.is_hedged or context.is_history
    return not (is_open or is_set_aside or run.is_of_another_organ)


def _is_a_stage(token: _Token, span: Span, text: str) -> bool:
    """Alone, T1 and T2 are also vertebrae, MRI sequences and cassettes."""
    if not token.is_exact:
        return False
    if token.prefix or _LABELLED[token.part].search(text[max(0, token.start - 80) : token.start]):
        return True
    if not token.value.startswith("M1") or token.is_misread or _ANOTHER_M1.search(span.sentence):
        return False
    is_of_a_cancer = terms.TUMOUR.search(span.before) or re.search(r"[TNM][0-4]", span.before)
    return bool(_EXPLAINED_M1.match(span.after) or is_of_a_cancer)


def _chains(text: str) -> Iterator[list[_Token]]:
    chain: list[_Token] = []
    for token in _tokens(text):
        if chain and not _follows(token, chain[-1], text):
            yield chain
            chain = []
        chain.append(token)
    if chain:
        yield chain


def _follows(token: _Token, last: _Token, text: str) -> bool:
    gap = text[last.end : token.start]
    if "tnm".index(token.part) <= "tnm".index(last.part) or len(gap) > 80:
        return False
    if token.is_misread and not token.prefix and len(gap) > (1 if token.value == "M1" else 3):
        return False  # "MI" is more often an infarct
    return bool(_BETWEEN.fullmatch(gap))


def _tokens(text: str) -> Iterator[_Token]:
    end = 0
    for found in _CATEGORY.finditer(text):
        start, prefix, letter = found.start(), found["prefix"], found["label"][0]
        lead = text[max(0, start - 4) : start]
        is_misread_p = lead.endswith((" o", "\no", "(o")) and not prefix
        is_joined = start == end or re.search(r"[GLVRn][0-4X]$", lead)
        if lead[-1:].isalnum() and not (is_misread_p or is_joined):
            # The letters before it are the end of a word, and no prefix.
            prefix = re.sub(r"^.*? |^[^p]*", "", prefix) if " " in prefix or "p" in prefix else ""
            start = found.start("label") - len(prefix)
            if text[start - 1].isalnum() and not prefix:
                continue
        part, written = cast(StagePart, letter.lower()), found["value"]
        is_misread = written[0] in "OolI" and written.lower() != "is"
        if is_misread and (letter.islower() or (part == "t" and written[0] in "Oo")):
            continue
        digits = written.translate(str.maketrans("OolI", "0011")) if is_misread else written
        if value := tnm.parse(part, part + digits):
            is_exact = letter.isupper() and prefix == prefix.lower() and "=" not in found["label"]
            letters = "".join(filter(str.isalpha, prefix.lower()))
            yield _Token(part, value, letters, start, end := found.end(), is_exact, is_misread)
