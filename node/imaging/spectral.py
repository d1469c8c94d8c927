"""Tells which energy, or which material map, a dual-energy or photon-counting image shows.

Scanners that are older than the standard's attributes state this in private attributes or in text.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydicom import Dataset

from node.imaging.reading import PARSE_ERRORS, decimal, items, number, text

LOWEST_KEV, HIGHEST_KEV = 30.0, 511.0
GE_GROUP, GE_CREATOR, GE_ENERGY, GE_UNIT = 0x0053, "GEHC_CT_ADVAPP_001", 0x75, 0x89
LONGEST_LABEL = 32

_NUMBER = r"(?<![\d.,])(\d{2,3}(?:[.,]\d+)?)(?!\d)"
_MONO = r"(?:VM[IS]|MONO ?E|MONO ?ENERG[A-Z]*|MONOCHROMATIC|MONO ?PLUS|MONO)(?![A-Z])"
_MONOENERGETIC = re.compile(rf"(?!MONO ?(PHAS|BOLUS)){_MONO}|(?<![A-Z])KEV\b")
_ENERGIES = (
    re.compile(rf"{_NUMBER} ?KEV"),
    re.compile(rf"(?:{_MONO}|\bKEV|\bME)[ +:=(]*{_NUMBER}(?! ?(?:(?:MM|KVP?|ML|MAS?|S|SEC)\b|%))"),
)
_MAP = re.compile(
    r"\bMAT (SPECIFIC|REMOVED|FRACTIONAL|VALUE BASED|MODIFIED)|\bEFF(ECTIVE)? ?(ATOMIC|Z\b)"
    r"|\b(VNC|VNCA|VNI|Z ?EFF(ECTIVE)?|RHO ?/? ?Z|GSI MD|CA ?SUPP)(?![A-Z])"
    r"|(?<!COU )\bVUE\b(?! (AXI|D'|DE|TRANSV))"  # GE's virtual unenhanced; French for a view
    r"|VIRTU\w+ (NON|UN ?ENHANCED|NATIV|PLAIN)|ELECTRON ?DENSITY|URIC ACID|CALCIUM SUPPRESS"
    r"|\b[IJ]OD(INE)? ?(MAP|KARTE|DENSITY|OVERLAY|IMAGE|ONLY|NO WATER|REMOV)"
    r"|\b(IODINE|WATER|CALCIUM) ?[(/] ?(IODINE|WATER|CALCIUM)\b|\[(HU\*|MG/ML)"
)
_MAP_TYPES = re.compile(r"\b(SUBTRACTION|IODINE)\b")
_IODINE = re.compile(r"(?<!WITH )(?<!POST )\bIODINE\b(?! (CONTRAST|\d{3}|\d+ ?(ML|CC)))")
_COMPUTED = re.compile(r"\b(DERIVED|DECT|DUAL ENERGY|GSI|SPECTRAL)\b|^DE\b|^IODINE$")


@dataclass(frozen=True)
class Spectrum:
    """`is_map` marks a material map or a subtraction, such as a virtual non-contrast image."""

    is_map: bool
    is_monoenergetic: bool
    kev: float | None


def spectrum_of(
    datasets: Sequence[Dataset], image_type: str, descriptions: Sequence[str]
) -> Spectrum:
    """`datasets` are a slice's own attributes and then its file's. The text must be in capitals."""
    spaced = (re.sub(r"[\s_-]+", " ", each) for each in (image_type, *descriptions))
    kind, *described = texts = [re.sub(r"K ?E ?V\b", "KEV", each) for each in spaced]
    kev = next(filter(None, _energies(datasets, texts)), None)
    is_map = any(map(_MAP.search, texts)) or _MAP_TYPES.search(kind)
    # In an ordinary scan's description, the bare word may be the agent.
    is_iodine = any(map(_IODINE.search, described)) and (
        any(map(_COMPUTED.search, texts)) or text(datasets[-1], "MultienergyCTAcquisition") == "YES"
    )
    return Spectrum(
        is_map=bool(is_map or (is_iodine and not kev)),
        is_monoenergetic=bool(kev) or any(map(_MONOENERGETIC.search, texts)),
        kev=kev,
    )


def _energies(datasets: Sequence[Dataset], texts: Sequence[str]) -> Iterator[float | None]:
    """Each energy that is stated, from the most reliable source to the least."""
    for dataset in datasets:
        for holder in (dataset, *items(dataset, "MultienergyCTCharacteristicsSequence")):
            yield max(number(holder, "MonoenergeticEnergyEquivalent") or 0, 0)
    yield from map(_ge_energy, datasets)
    yield from map(_energy_in, texts)
    for dataset in datasets:
        yield from map(_energy_in, _private_labels(dataset))


def _energy_in(words: str) -> float | None:
    """The highest of several is taken, because overstating contrast is the worse mistake."""
    for pattern in _ENERGIES:
        if found := [kev for each in pattern.findall(words) if (kev := _plausible(each))]:
            return max(found)
    return None


def _plausible(written: str) -> float | None:
    return kev if LOWEST_KEV <= (kev := decimal(written)) <= HIGHEST_KEV else None


def _ge_energy(dataset: Dataset) -> float | None:
    """GE's private energy. Its unit is kV in an image that imitates a conventional one."""
    for slot in range(0x10, 0x14):
        if (GE_GROUP << 16 | slot) not in dataset:
            continue
        with suppress(*PARSE_ERRORS):
            creator, energy, unit = (
                _as_text(getattr(dataset.get(GE_GROUP << 16 | element), "value", ""))
                for element in (slot, slot << 8 | GE_ENERGY, slot << 8 | GE_UNIT)
            )
            if creator == GE_CREATOR and not unit.startswith("KV"):
                return _plausible(energy)
    return None


def _private_labels(dataset: Dataset) -> Iterator[str]:
    """Any vendor's private values that are only an energy, such as `70keV`. Nothing is parsed."""
    for tag, element in dataset.items():
        found = element.value
        if tag >> 16 & 1 and isinstance(found, bytes | str) and len(found) <= LONGEST_LABEL:
            label = _as_text(found)
            if label.endswith("KEV") and re.fullmatch(rf"(ME|{_MONO})? ?{_NUMBER} ?KEV", label):
                yield label


def _as_text(value: object) -> str:
    """A private attribute that came in Implicit VR is bytes."""
    written = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return written.strip(" \0").upper()
