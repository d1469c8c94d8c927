"""The record model's input. Training and serving both come through here."""

import re

from handlers.contract.sites import Site
from models.classifier.records import RecordRow

_CATEGORY = r"[TNM]\s?[-:=]?\s?(?:[0-4X]|is)[a-d]?"
_NUMBER = r"(?:IV|I{1,3}|[0-4]|one|two|three|four)\s?[ABC]?"
_STAGE_STRING = re.compile(
    rf"\b(?:[yr]?[cp]?{_CATEGORY}(?:[/-][0-4]?[a-d]?)?)+(?:[GLVR][0-4X]|Pn[01X])*\b"
    r"|\b(?:stage[ds]?|staging|stadium|UICC|AJCC)\b"
    r"(?:\W+(?:stage|group|is|was|as|of|[78](?:th)?|edition|clinical|pathologic(?:al)?))*"
    rf"\W*[cp]?{_NUMBER}(?:\s?(?:[/-]|or|to)\s?{_NUMBER})?\b"
    r"|\b(?-i:IV[ABCabc]|III|II)\b",
    re.IGNORECASE,
)


def record_row(
    notes: list[str], age: float | None, sex: str | None, site: Site | None
) -> RecordRow:
    """With stage and TNM strings masked: the model must not read its answer."""
    masked = _STAGE_STRING.sub(" ", "\n".join(notes))
    return RecordRow(notes=" ".join(masked.split()), age=age, sex=sex, site=site)
