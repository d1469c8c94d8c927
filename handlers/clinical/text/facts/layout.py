"""Undoes what tables, page widths and scanning do to a text."""

import re
from functools import cache

from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import forms
from handlers.clinical.text.facts.markup import without_markup

WRAPPED_AT = 48
"""A shorter line was ended by its writer, and not by the width of the page."""

_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212\u2022\u00b7", "-")
    | dict.fromkeys("\u00a0\u2009\u202f", " ")
    | {"\u0130": "I", "\u0131": "i", "\u017f": "s"}  # patterns match these, and lower() does not
    | dict.fromkeys("\r\f\v", "\n")
    | {"\u00d7": "x", "\u2019": "'", "\u2026": "...", "|": "\t", "*": " ", "\u2264": "<"}
)
_LEADER = re.compile(r"(?:\. ?){3,}+| \.\. |_{4,}+|-{3,}+|={3,}+|\t")
_SEPARATORS = re.compile(r" ?[:\t](?: ?[:\t])*+ ?")
_SPLIT_WORDS = pattern(
    r"\b(?:lympho?|peri|extra|intra|angio|non|post|pre|well|moderately|poorly) ?- (?=[a-z])"
)
_GLUED = re.compile(
    r"(?<=[a-zA-Z)]{2}\.)(?=[A-Z][A-Za-z ]|- ?[A-Z])|(?<=[a-z]{3})(?=[A-Z][a-z]{3})"
)
_MISREAD = re.compile(
    r"\b(?:lnvasi|Presenl\b|identifled|carcinorna|lumor\b|(?<=[A-Za-z] )(?:ca|CA)\b(?![. ]*\d))"
)
_MEANT = {
    "lnvasi": "Invasi",
    "Presenl": "Present",
    "identifled": "identified",
    "carcinorna": "carcinoma",
    "lumor": "tumor",
    "ca": "Ca",
    "CA": "Ca",
}
_NEXT_ITEM = re.compile(
    r"(?:(?<=[a-zA-Z)]{2}[.:])|(?<=\d\)\.)) {0,2}(?=(?:PART \d\d?:|\(?(?:[A-Z]"
    r"|\d\d?)[.)]) ?[A-Z]{2}"
    r"|(?:[A-Z]|\d\d?)[.)] [A-Z][a-z]+(?: [a-z]+)?,)"
)
_UNFINISHED = pattern(
    r"(?:\b(?:of|for|in|to|and|or|nor|with|without|the|by|any|is|are|not|than|from|into|through"
    r"|metastatic|squamous|cell|invasive|lymph|\w*vascular|perineural|extracapsular|extranodal)|[,(])$",
    r"\w (?:no|a)$(?<!: no)",
)
_NEW_ITEM = re.compile(r"[-+(]|\w{1,2}[.):] ?\D|[yr]{0,2}[cp][TNM]|[^:.,]{0,45}:|s/p|h/o")


def lines_of(text: str) -> list[str]:
    """A label and its answer are parted by a colon, and a wrapped sentence is on one line."""
    plain = without_markup(text.replace("\r\n", "\n")).translate(_PLAIN)
    plain = re.sub(r"\n(?: *+\n)++", "\n\n", re.sub(" {3,}", "  ", forms.with_blanks_read(plain)))
    lines: list[list[str]] = []
    last, tidied = "", cache(_tidied)
    for written, is_an_option in forms.chosen_options(forms.tables_as_lists(plain.split("\n"))):
        line = tidied(written)
        if not is_an_option and _is_wrapped(last, line):
            lines[-1].append(line)
        else:
            lines.append([line])
        last = line
    items = cache(_NEXT_ITEM.split)
    return [item for line in lines for item in items(" ".join(line))]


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
    if re.match(r"(?i)\(\d[\d.x ]*[cm]m\)|\(\d+/\d+\)", line):
        return True
    if len(last) < WRAPPED_AT or _NEW_ITEM.match(line):
        return False
    return line[0].islower() or (last.isupper() and line.isupper() and ":" not in last[-30:])
