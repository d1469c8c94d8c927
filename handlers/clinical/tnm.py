"""Parses TNM categories and stage groups, and compares a prediction with a documented stage."""

import re
from collections.abc import Collection, Sequence

from handlers.clinical.chart import DocumentedStage, StagePart

ROMAN = ("0", "I", "II", "III", "IV")
USUAL = {"t": ("T1", "T2", "T3", "T4"), "stage": ROMAN[1:]}

_CATEGORY = re.compile(
    r"(?:[yr]?[cp]|[yr])?(?!N\s?4|M\s?[2-4])([TNM])\s?([0-4X]|is)\s?([a-d]?)", re.IGNORECASE
)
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


def unlearnt(part: StagePart | None, classes: Sequence[str]) -> list[str]:
    """The caveat for a model that was not trained on some usual stages, and cannot find them."""
    lacking = [each for each in USUAL.get(part or "", ()) if each not in classes]
    told = f"Chooses only among {', '.join(classes)}: it cannot find or rule out"
    return [f"{told} {' or '.join(lacking)}."] if lacking else []


def with_usual_stages(classes: Collection[str]) -> list[str]:
    """A model's classes and, if they are stages or categories, the usual ones that it lacks."""
    for usual in USUAL.values():
        if {*classes} & {*usual}:
            return sorted({*classes, *usual})
    return list(classes)


def compare(
    possible: tuple[str, ...],
    edition: int | None,
    documented: DocumentedStage,
    classes: Sequence[str],
) -> tuple[str, bool]:
    """Compares predicted classes with a stage. Returns the words, and whether they disagree."""
    if documented.value == "TX":
        return "not compared", False
    if edition and documented.ajcc_edition and edition != documented.ajcc_edition:
        return f"not compared: the model follows AJCC {edition}", False
    if (division := main_division(documented.value)) in possible:
        return "agrees" if len(possible) == 1 else "among those not ruled out", False
    if division not in classes:
        return f"DISAGREES with the prediction, as the model never answers {division}", True
    if edition and documented.ajcc_edition:
        return "DISAGREES with the prediction", True
    return "differs from the prediction; the AJCC editions may differ", True


def contradicts_nodes(pathologic_n: object, positive_nodes: float) -> bool:
    """Whether pN0 stands beside an involved node, or a higher pN beside none."""
    return pathologic_n not in (None, "NX") and (pathologic_n == "N0") != (positive_nodes == 0)
