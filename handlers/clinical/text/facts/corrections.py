"""Recognises a sentence that corrects an earlier result, and takes the old result out of it."""

import re

from handlers.clinical.terms import pattern

_CUES = ("correct", "amend", "revis", "chang", "should ", "staged", "error", "original", "previous")
_ANNOUNCED = pattern(
    r"\b(?:corrected|amended|revised|changed|(?:up|down|re)-?staged)\b"
    r"(?= ?(?:from|to|as|:|p?TNM|(?:pathologic\w* )?stag))|\bshould (?:read|have read)\b",
    r"\bcorrection\b(?! of)|\bto correct\b|\bin error\b|\b(?:incorrectly|erroneously)\b",
    r"\b(?:originally|previously) (?:reported|stated|recorded|issued)",
    r"\bthe (?:corrected|amended|revised|correct) (?:\w+ ){1,3}(?:is|are)\b",
)
_VERB = r"(?: (?:is|was|are|were|has|have|been|now|hereby|therefore))*"
_OLD = r"(?:[^;.]|\.(?=\d)){1,70}?"
_REPORTED = r"(?:originally|previously|initially|incorrectly|erroneously) (?:\w+ed|given|read)"
_REWRITES = (
    (pattern(rf" ?\((?:{_REPORTED}|previously|originally|was|not|(?:\w+ed) from)\b[^()]*\)"), ""),
    (pattern(rf"{_VERB} (?:corrected|amended|revised|changed) from {_OLD} to(?: read)? "), ": "),
    (pattern(rf"\bfrom {_OLD} to(?: read)? "), ": "),
    (
        pattern(
            rf",?{_VERB} {_REPORTED}(?: as)? {_OLD}[,;.]? (?:(?:but|and|it|this) )*"
            r"(?:should (?:read|be)|is(?: now| in fact| actually)?(?: \w+ed to)?"
            r"|the correct \w+ is) "
        ),
        ": ",
    ),
    (
        pattern(rf"{_VERB} (?:(?:corrected|amended|revised|changed) to(?: read)?|should read):? "),
        ": ",
    ),
    (
        pattern(
            rf"(?:, not|,? and not|,? rather than|,? instead of) (?!identified){_OLD}(?=[;,]"
            r"|\.?$|\. )"
        ),
        "",
    ),
    # What is left of an old result is marked, so that it can only raise a doubt.
    (pattern(rf"{_VERB} {_REPORTED}(?: as)?"), " possibly"),
)


def is_announced(line: str) -> bool:
    lower = line.lower()
    return any(cue in lower for cue in _CUES) and bool(_ANNOUNCED.search(line))


def without_old_values(line: str) -> str:
    """ "The pT category is changed from pT2 to pT3" gives "pT category: pT3"."""
    for old, new in _REWRITES:
        line = old.sub(new, line)
    line = re.sub(r'["\u201c\u201d]', "", line).replace(" : ", ": ").replace("::", ":")
    return re.sub(r"(?i)(?:^|(?<=[.:] ))(?:[^.:]{0,60}\b(?:correct|change|amend) )?the ", "", line)
