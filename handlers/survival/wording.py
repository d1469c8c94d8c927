"""A survival model's inputs, in words."""

from handlers.contract.measures import NEGATIVE, POSITIVE, Measure
from handlers.survival.editions import in_words
from models.survival.inputs import Row

NAMES: dict[str, str] = {
    "t": "T category",
    "n": "N category",
    Measure.HPV: "HPV or p16",
    Measure.ECOG: "ECOG",
    Measure.PACK_YEARS: "pack-years",
    Measure.DEPTH_MM: "depth of invasion in mm",
}
PRESENT_OR_ABSENT = (
    Measure.PERINEURAL_INVASION,
    Measure.LYMPHOVASCULAR_INVASION,
    Measure.EXTRANODAL_EXTENSION,
)


def input_name(name: str) -> str:
    return NAMES.get(name, name.replace("_", " "))


def fact(name: str, row: Row) -> str:
    value = row[name]
    if not isinstance(value, tuple):
        return f"{input_name(name)} {value:g}"
    if name in ("t", "n"):
        return in_words(value)
    if name in PRESENT_OR_ABSENT:
        return {POSITIVE: "", NEGATIVE: "no "}[value[0]] + input_name(name)
    if name == Measure.SMOKING:
        return f"{value[0]} smoker"
    return value[0] if name in ("sex", "site") else f"{input_name(name)} {value[0]}"


def driver(name: str, shift: float, row: Row, has_percentages: bool) -> str:
    if not has_percentages:
        return f"{fact(name, row)} {'lowers' if shift > 0 else 'raises'} the risk"
    return f"{fact(name, row)} ({100 * shift:+.0f})"
