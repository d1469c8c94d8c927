"""What is measured of a patient and a tumour, and how clinicians write the answers."""

import re
from collections.abc import Mapping
from enum import StrEnum


class Measure(StrEnum):
    """A fact about the patient or the tumour that is read from an observation."""

    HISTOLOGY = "histology"
    GRADE = "grade"
    HPV = "hpv"
    ECOG = "ecog"
    SMOKING = "smoking"
    PACK_YEARS = "pack_years"
    MARGIN = "margin"
    PERINEURAL_INVASION = "perineural_invasion"
    LYMPHOVASCULAR_INVASION = "lymphovascular_invasion"
    EXTRANODAL_EXTENSION = "extranodal_extension"
    POSITIVE_NODES = "positive_nodes"
    DEPTH_MM = "depth_mm"


class ChartField(StrEnum):
    """A question that a model predicts, as clinicians later answered it. Never a model's input."""

    CARTILAGE_INVASION = "cartilage_invasion"
    RESECTABILITY = "resectability"


OF_THE_PATIENT = (Measure.ECOG, Measure.SMOKING, Measure.PACK_YEARS)
POSITIVE, NEGATIVE = "positive", "negative"
SQUAMOUS, NOT_CARCINOMA = "squamous cell carcinoma", "not a carcinoma"

LARGEST = {Measure.PACK_YEARS: 400, Measure.POSITIVE_NODES: 150, Measure.DEPTH_MM: 150}
REGISTRY_CODES = (95, 97, 98, 99)
"""A cancer registry's codes for positive nodes (NAACCR item 820), which are not counts: positive by
needle, positive but not counted, none examined, and unknown."""

_SUBJECT = r"(?:(?:hpv|p16|yes,|(?:\w+ )?(?:invasion|extension)|ene|pni|lvi) ?)?"
_FOUND = {
    NEGATIVE: rf"{_SUBJECT}(negative|neg|-|absent|not (identified|detected|present|seen))"
    r"|no|n|none|false|0|(pn|[lv])0",
    POSITIVE: rf"{_SUBJECT}(positive|pos|\+|present|identified|detected)"
    r"|yes|y|true|1|(pn|[lv])1|(micro|macro)scopic|gross",
}
# "Present, major" is present; a weak or patchy p16, or an answer with a "but", is not an answer.
_UNSURE = re.compile(
    r"weak|patchy|focal|<|equivocal|suspic|indetermin"
    r"|\b(no|not|but|close|negative|positive)\b"
)
_ROMAN = ("i", "ii", "iii", "iv")
_DIFFERENTIATED = ("well ", "moderately ", "poorly ", "un")
SPELLINGS: Mapping[Measure, Mapping[str, str]] = {
    Measure.HISTOLOGY: {
        NOT_CARCINOMA: r"(?!.*carcinoma).*(lymphoma|sarcoma|melanoma|blastoma|plasmacytoma).*"
        r"|(87[2-9]|8[89]\d|9\d\d)\d/3",
        SQUAMOUS: r"(?!.*(adeno|non )squamous).*squamous.*carcinoma.*|scc|80[5-8]\d/3",
        "other carcinoma": r"(?!carcinoma(,? nos)?$).*carcinoma.*",
    },
    Measure.GRADE: {
        f"G{n}": rf"(g|grade )?({n}|{roman})(\W+{words}differentiated)?|{words}differentiated"
        for n, (roman, words) in enumerate(zip(_ROMAN, _DIFFERENTIATED, strict=True), 1)
    },
    Measure.HPV: _FOUND,
    Measure.ECOG: {
        str(n): rf"(ecog ?)?(performance status\W*|ps ?)?(grade )?{n}" for n in range(5)
    },
    Measure.SMOKING: {
        "never": r"never( smok(ed|er))?( tobacco)?|(lifelong )?non ?smoker",
        "former": r"(former|ex)( ?smoker)?",
        "current": r"current(.* smoker)?(?<!non smoker)(?<!reformed smoker)"
        r"|((heavy|light|occasional) tobacco )?smoker|smokes .*",
    },
    Measure.MARGIN: {
        NEGATIVE: r"negative|neg|r0|clear|free"
        r"|((all )?margins? )?(uninvolved|not involved|negative for).*",
        "close": r"close",
        POSITIVE: r"positive|pos|r[12]|(margins? )?involved.*",
    },
    Measure.PERINEURAL_INVASION: _FOUND,
    Measure.LYMPHOVASCULAR_INVASION: _FOUND,
    Measure.EXTRANODAL_EXTENSION: _FOUND,
}


def number_in(text: str) -> float | None:
    """Parses a non-negative number as a spreadsheet may write it: `85.7`, `85,7` or `8.57E+01`."""
    is_number = re.fullmatch(r"\d+([.,]\d+)?([eE][+-]?\d\d?)?", text)
    return float(text.replace(",", ".")) if is_number else None


def is_registry_code(measure: Measure, text: str) -> bool:
    return measure == Measure.POSITIVE_NODES and number_in(text.strip()) in REGISTRY_CODES


def parse(measure: Measure, text: str) -> str | float | None:
    """`Ex-smoker` gives `former`. None for what is not an answer to this measure."""
    plain = re.sub(r"\s\([a-z ]+\)$|(?<=\d)[.,]0+$", "", text.strip().lower())
    if measure in LARGEST:
        number = number_in(re.sub(r" ?mm$", "", plain) if measure == Measure.DEPTH_MM else plain)
        is_valid = number is not None and number <= LARGEST[measure]
        return number if is_valid and not is_registry_code(measure, text) else None
    words = " ".join(re.sub(r"_|-(?=\w)", " ", plain).split())
    head, *qualifier = re.split(r" ?[,;:(] ?(?=\D)", words, maxsplit=1)
    readings = [words] if _UNSURE.search("".join(qualifier)) else [words, head]
    spellings = SPELLINGS[measure].items()
    return next((name for r in readings for name, how in spellings if re.fullmatch(how, r)), None)
