"""Tells whether a sentence in a note reports what a pathologist found.

Notes speak of margins, depth and invasion in too many other ways to list. So a sentence counts
only if it shows that it is a result, or if it has no words but those of a result.
"""

import re

from handlers.clinical.terms import pattern
from handlers.clinical.text.facts.passages import Passage

_REPORTS_A_RESULT = pattern(
    r"\b(?:path\w*|histolog\w+|specimen|biops\w+|report|resection)\b[^.]{0,50}(?:[:,(-]|\bshows?\b"
    r"|\b(?:with|notable|significant|positive|negative|confirms|reveals|demonstrates)\b)",
    r"\b(?:showed|showing|revealed|revealing|demonstrated|demonstrating|found|came back|returned"
    r"|was|were|had|underwent|s/p|status post|resected|excised|given(?! for)"
    r"|due to|because of|s?he has"
    r"|in (?:view|light) of|there is|lacked)\b",
    r"\b(?:invasion|extension|spread|pni|lvs?i|ene|ec[es])(?: is| are)?(?: not)? (?:present|absent"
    r"|identified|seen|noted)",
    r"^\W*(?:\w+ ){0,3}margins? (?:is|are) (?:\w+ly )?"
    r"(?:negative|positive|clear|free|close|involved)",
    r"(?-i:pT[0-4])|carcinoma|\bscca?\b|\d/\d+ (?:\w+ )?(?:nodes|LN)|^(?:his|her) ",
)
_BY_EYE_OR_HAND = pattern(r"symptom|palpat|\bexam\b|at surgery|clinical(?:ly)? (?!stag)")
_WORDS_OF_A_RESULT = pattern(
    r"\([^()]*\)",
    r"\b(?:an?|the|and|or|nor|but|of|to|at|in|on|by|for|from|with|w|without|is|are|there|it|both|all"
    r"|no|not|neither|nil|none|yes|also|however|although|despite"
    r"|only|other|otherwise|favou?rable|any|as well as|this|that|which|has|have"
    r"|present|absent|identified|seen|noted|evidence|pos(?:itive)?|neg(?:ative)?|ve|clear|clean|free"
    r"|close(?:st)?|near(?:est)?|(?:un)?involve\w+|wide|\w+ly|focal|extensive|multifocal|major|minor"
    r"|m[ai]croscopic|gross|final|surgical|resection|excis\w+|inked|margins?|status|deep|mucosal"
    r"|soft|tissue|bon[ey]|\w+erior|lateral|medial|peripheral|radial|left|right|tumou?r|primary"
    r"|cancer|invasi\w+|invad\w+|infiltrat\w+|depth|doi|size|measur\w+|maxim\w+|greatest|largest"
    r"|dimension|about|less|more|than|least|within|[cm]m|x|lymph\w*|\w*vascular|angio\w*|venous"
    r"|vessels?|space|peri|\w*neural|nerves?|small|large|extra\w*|nod(?:es?|al)|lns?|capsular"
    r"|extension|spread|pni|lvs?i|ene|ec[es]|adverse|high|intermediate|risk|features?|factors?"
    r"|includ\w+|patholog\w*|path|grade|differentiated|well|cartilage|thyroid|levels?|[iv]+[ab]?"
    r"|neck|dysplasia|situ|hpv|wpoi|one|two|three|\w*\d\w*)\b",
)


def is_a_result(passage: Passage) -> bool:
    if passage.is_in_a_report or passage.label:
        return True
    if _BY_EYE_OR_HAND.search(passage.text) and "path" not in passage.text.lower():
        return False
    if _REPORTS_A_RESULT.search(passage.text):
        return True
    return not re.search(r"[^\W\d]", _WORDS_OF_A_RESULT.sub("", passage.text))
