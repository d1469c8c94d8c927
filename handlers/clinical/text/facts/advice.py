"""Takes plans and advice out of a note, because they name findings that the patient may not have.

"Chemotherapy is recommended for positive margins" does not say that the margins are positive.
"""

import re
from dataclasses import replace

from handlers.clinical.terms import pattern
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.facts.sections import Section

_ADVICE = pattern(
    r"\b(?:recommend\w*|advis\w+|offer\w*|discuss\w*|explain\w*|counsel\w*|educat\w+|indicated"
    r"|told before|warned|protocol|requiring"
    r"|indications?|consider\w*|guidelines?|nccn|will|shall|should|would|plan(?:s|ned|ning)?"
    r"|risks|needs?|needed|prefer\w*|warrant\w*|benefits?|options?|reserved|understand\w*|consent\w*"
    r"|scheduled|propos\w+|hop(?:e|es|ing)|expect\w*|anticipat\w+|typically|usually|generally|often"
    r"|trials?|stud(?:y|ies) (?:show|ha)\w*|literature|asked|asks|worr(?:y|ied|ies)|watch for)\b"
)
_CLAUSE_END = pattern(r", | - |\b(?:so|therefore|hence|and (?=we|I|s?he|will|is|was|[a-z]+ is))\b")
_IS_REPORTED = pattern(
    r"\b(?:is|are|was|were|has|had|with|given|due to|because|in (?:view|light) of|show\w*"
    r"|reveal\w*|present)\b|\d|\+"
)
_BACK_TO_THE_PATIENT = pattern(
    r"\b(?:given(?! (?:for|to|in|when|after|with|as|only|if)\b)|due to|because of"
    r"|in (?:view|light) of|s/p\b|status post"
    r"|(?:his|her) (?:[\w+-]+ ){0,2}"
    r"(?:tumo|cancer|carcinoma|scc|patholog|margin|pni|perineural|p16)"
    r"|(?:which|that) (?:show|reveal|demonstrat)ed|(?-i:y?[cp]T[1-4])"
    r"|(?:patholog|histolog|path\b|results?)\w*(?: results?| report)?(?::|,? (?:which )?(?:show"
    r"|reveal|demonstrat|confirm|with\b|was\b)))"
)


def without_advice(passage: Passage) -> Passage:
    """Keeps what is reported before the advice, and what is given as its reason."""
    if passage.is_in_a_report or passage.label:
        return passage
    text = passage.text
    if cue := _ADVICE.search(text):
        start, end = cue.span()
    elif passage.section == Section.PLAN:
        start = end = 0
    else:
        return passage
    ends = [each.start() for each in _CLAUSE_END.finditer(text, 0, start)]
    reported = text[: ends[-1]] if ends and _IS_REPORTED.search(text, 0, ends[-1]) else ""
    if _BACK_TO_THE_PATIENT.match(text) and not ends:
        reported = text[:start]
    reason = _BACK_TO_THE_PATIENT.search(text, end)
    is_supposed = reason and re.search(r"(?i)\b(?:if|unless|whether)\b", text[: reason.start()])
    kept = [reported, text[reason.start() :] if reason and not is_supposed else ""]
    return replace(passage, text="; ".join(filter(None, kept)))
