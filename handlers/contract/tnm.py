"""TNM categories and stage groups, however they are spelt."""

import re

from handlers.contract.record import StagePart

ROMAN = ("0", "I", "II", "III", "IV")
USUAL = {"t": ("T1", "T2", "T3", "T4"), "stage": ROMAN[1:]}

_CATEGORY = re.compile(r"(?:[yr]?[cp]|[yr])?([TNM])\s?([0-4X]|is)\s?([a-d]?)", re.IGNORECASE)
_GROUP = re.compile(r"(?:sta[gd]e\s*)?(?:[yr]?[cp]\s?)?(IV|I{1,3}|[0-4])\s?([ABC]?)", re.IGNORECASE)


def parse(part: StagePart, text: str) -> str | None:
    """`cT4A` gives `T4a`; `stage 4a` gives `IVA`."""
    if part == "stage":
        if match := _GROUP.fullmatch(text.strip()):
            number, letter = match.groups()
            return (ROMAN[int(number)] if number.isdigit() else number.upper()) + letter.upper()
    elif (match := _CATEGORY.fullmatch(text.strip())) and match[1].lower() == part:
        return part.upper() + match[2].lower().replace("x", "X") + match[3].lower()
    return None


def main_division(value: str) -> str:
    """`T4a` gives `T4`; `IVA` gives `IV`."""
    return value.rstrip("abcdABC")
