"""Undoes what forms, tables, page widths and scanning do to a text."""

import re
from functools import cache

from handlers.clinical.terms import pattern

WRAPPED_AT = 48
"""A shorter line was ended by its writer, and not by the width of the page."""

_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212\u2022\u00b7", "-")
    | dict.fromkeys("\u00a0\u2009\u202f", " ")
    | dict.fromkeys("\r\f\v", "\n")
    | {"\u00d7": "x", "\u2019": "'", "\u2026": "...", "|": "\t", "*": " ", "\u2264": "<"}
)
_FILLED_BLANK = re.compile(r"(?<!_)_{1,12} ?(\d[\d.]{0,5}) ?_{1,12}")
_TICK = r"[xX\u2713\u2714]"
_BOX = re.compile(
    rf"(?P<ticked>(?<!_)_{{1,4}} ?{_TICK} ?_{{1,4}}|\[ ?{_TICK} ?\]|\( ?{_TICK} ?\)"
    r"|[\u2611\u2612\u2713\u2714\u25a0\u25cf\u25c9]|^ *\+? ?_{0,3}[xX]_{0,3} (?= *[A-Za-z]))"
    r"|(?<!_)_{2,5}(?!_| ?(?:y/?o|year|is a|-))|\[[ _]{0,2}\]|\( \)|[\u2610\u25a1\u25cb]"
)
_LEADER = re.compile(r"(?:\. ?){3,}+|_{4,}+|-{3,}+|={3,}+|\t")
_SEPARATORS = re.compile(r" ?[:\t](?: ?[:\t])*+ ?")
_SPLIT_WORDS = pattern(
    r"\b(?:lympho?|peri|extra|intra|angio|non|post|pre|well|moderately|poorly) ?- (?=[a-z])"
)
_GLUED = re.compile(
    r"(?<=[a-zA-Z)]{2}\.)(?=[A-Z][A-Za-z ]|- ?[A-Z])|(?<=[a-z]{3})(?=[A-Z][a-z]{3})"
)
_MISREAD = re.compile(r"\b(?:lnvasi|Presenl\b|identifled|carcinorna|lumor\b)")
_MEANT = {
    "lnvasi": "Invasi",
    "Presenl": "Present",
    "identifled": "identified",
    "carcinorna": "carcinoma",
    "lumor": "tumor",
}
_NEXT_ITEM = re.compile(
    r"(?:(?<=[a-zA-Z)]{2}[.:])|(?<=\d\)\.)) {0,2}(?=(?:PART \d\d?:|\(?(?:[A-Z]"
    r"|\d\d?)[.)]) ?[A-Z]{2}"
    r"|(?:[A-Z]|\d\d?)[.)] [A-Z][a-z]+(?: [a-z]+)?,)"
)
_UNFINISHED = pattern(
    r"(?:\b(?:of|for|in|to|and|or|nor|with|without|the|by|any|is|are|not|than|from|into|through"
    r"|metastatic|squamous|cell|invasive|lymph|perineural|extracapsular|extranodal)|[,(])$",
    r"\w (?:no|a)$(?<!: no)",
)
_NEW_ITEM = re.compile(r"[-+(]|\w{1,2}[.):] ?\D|[yr]{0,2}[cp][TNM]|[^:.,]{0,45}:|s/p|h/o")


def lines_of(text: str) -> list[str]:
    """A label and its answer are parted by a colon, and a wrapped sentence is on one line."""
    plain = _FILLED_BLANK.sub(r"\1", text.replace("\r\n", "\n").translate(_PLAIN))
    lines: list[list[str]] = []
    last, is_unticked = "", False
    tidied = cache(_tidied)
    for written in re.sub(r"\n(?: *+\n)++", "\n\n", re.sub(" {3,}", "  ", plain)).split("\n"):
        line, was_unticked = _without_unticked(written)
        if is_unticked and line == written and line.lstrip()[:1].islower():
            continue  # the rest of an option that was not chosen
        is_unticked = was_unticked and not line.strip()
        if is_unticked:
            continue
        is_an_option, line = line != written, tidied(line)
        if not is_an_option and _is_wrapped(last, line):
            lines[-1].append(line)
        else:
            lines.append([line])
        last = line
    return [part for line in lines for part in _NEXT_ITEM.split(" ".join(line))]


def _without_unticked(line: str) -> tuple[str, bool]:
    """The line with only its ticked options, and whether it had any that were not ticked."""
    if not (boxes := list(_BOX.finditer(line))):
        return line, False
    edges = [0, *(edge for box in boxes for edge in box.span()), len(line)]
    texts = [line[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    lead, options = texts[0].rstrip(" +-"), texts[1:]
    if not texts[-1].strip(" \t.") and lead.strip() and not lead.endswith((":", "\t")):
        # Each box follows its option, as in "Nerve invasion: Yes [ ] No [x]".
        label = re.match(r".*(?:[:\t?]|\S  )|.*(?= (?i:yes|no|present)$)", lead)
        lead = label[0] if label else ""
        options = [texts[0][len(lead) :], *texts[1:-1]]
    ticked = [text.strip() for box, text in zip(boxes, options, strict=True) if box["ticked"]]
    lead += ": " if lead.strip() else ""
    return lead + ", ".join(ticked), len(ticked) < len(boxes)


def _tidied(line: str) -> str:
    line = _LEADER.sub("\t", line).strip()
    line = _SEPARATORS.sub(": ", line.replace("  \t", "\t").replace("\t  ", "\t")).lstrip(": ")
    line = _SPLIT_WORDS.sub(lambda word: word[0].replace(" ", ""), line)
    line = _MISREAD.sub(lambda word: _MEANT[word[0]], line)
    return _GLUED.sub(" ", line).replace(" ,", ", ").replace(":  ", ": ").strip()


def _is_wrapped(last: str, line: str) -> bool:
    if not last or not line or last[-1] in ".:;":
        return False
    if _UNFINISHED.search(last[-16:]):
        return not re.match(r"- |\w[.)] ", line)
    if len(last) < WRAPPED_AT or _NEW_ITEM.match(line):
        return False
    return line[0].islower() or (last.isupper() and line.isupper() and ":" not in last[-30:])
