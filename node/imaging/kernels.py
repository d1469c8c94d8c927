"""How sharp a reconstruction kernel is, by its vendor's name for it."""

import re
from enum import IntEnum

BONE_WINDOW_HU = 1000
"""Soft tissue is shown in a window of 300 to 500 HU, and bone or lung in one of 1,500 or more."""


class Sharpness(IntEnum):
    SOFT = 0
    MEDIUM = 1
    SHARP = 2


SOFT, MEDIUM, SHARP = Sharpness

# The first that matches counts.
_NAMES = tuple(
    (re.compile(pattern), sharpness)
    for pattern, sharpness in (
        # Canon and Toshiba. The number is a family, and not a scale: FC64 is for the brain.
        (r"\bFC(3\d|5\d|8\d|90)", SHARP),
        (r"\bFC[01][45]|BODY.?SHARP", MEDIUM),
        (r"\bFC\d\d", SOFT),
        # GE, United Imaging (B_SOFT_B, B_VSHARP_C), Philips IMR, and the standard's groups.
        (r"BONE|LUNG|EDGE|SHARP|ULTRA|INNER.?EAR", SHARP),
        (r"DETAIL|DTL|CHE?ST", MEDIUM),
        (r"SOFT|STANDARD|STN?D|SMOOTH|ROUTINE|BRAIN|BODY", SOFT),
        # Siemens: a family, then a resolution index. B50f, Br59, Hr64, and U for ultra-high.
        (r"\b(U[A-Z]?\d\d|[B-Z][A-Z]?5\d|[A-Z]{1,2}[6-9]\d)", SHARP),
        (r"\b[B-Z][A-Z]?4[5-9]", MEDIUM),
        (r"\b[BCDHIJQST][A-Z]?[1-4]\d", SOFT),
        # Philips.
        (r"^(D|E|L|Y[A-F])$", SHARP),
        (r"^[EU]?C$", MEDIUM),
        (r"^[CEUX]?[AB]$", SOFT),
    )
)
_HITACHI = re.compile(r"HITACHI|FUJI")
_HITACHI_LUNG_OR_BONE = re.compile(r"F?[24]\d[A-Z]?")


def sharpness_of(kernel: str, manufacturer: str, window_width: float | None) -> Sharpness:
    """Of text in capitals. For an unknown name, the window that the scanner set is a hint."""
    names = [name.strip() for name in kernel.split("\\")]
    if _HITACHI.search(manufacturer) and any(map(_HITACHI_LUNG_OR_BONE.fullmatch, names)):
        return SHARP
    known = [found for name in names if (found := _named(name)) is not None]
    return max(known, default=MEDIUM if (window_width or 0) >= BONE_WINDOW_HU else SOFT)


def _named(name: str) -> Sharpness | None:
    return next((sharpness for pattern, sharpness in _NAMES if pattern.search(name)), None)
