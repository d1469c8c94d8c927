"""Reads left and right in the names of structures."""

import re
from collections.abc import Collection

from handlers.geometry.midline import LEFT, RIGHT

_SIDES = {"left": LEFT, "lt": LEFT, "l": LEFT, "right": RIGHT, "rt": RIGHT, "r": RIGHT}
_SMALL = r"[^\W\d_A-Z]"
_WORD = re.compile(rf"(?:[A-Z]?{_SMALL}+|[A-Z]+(?!{_SMALL}))\d*|\d+")
_JOINED = re.compile(r"(left|right)(\D{3,})|(\D{3,})(left|right)")
"""As in "leftparotid". Neither "cleft" nor "upright" has enough before its side."""


def side_named_in(name: str) -> tuple[str, str | None]:
    """The rest of a name, and its side: "Parotid_L" or "LtParotid", but not the vertebra "L1".

    The rest is in lower case and has no separators, so both names of a pair give the same.
    """
    words: list[str] = []
    for word in map(str.lower, _WORD.findall(name)):
        joined = _JOINED.fullmatch(word)
        words += filter(None, joined.groups()) if joined else [word]
    sides = {_SIDES[word] for word in words if word in _SIDES}
    rest = "".join(word for word in words if word not in _SIDES)
    return rest, sides.pop() if len(sides) == 1 else None


def sided_pairs(names: Collection[str]) -> list[tuple[str, str]]:
    """Each left and right name that are otherwise alike. A name with two partners has none."""
    alike: dict[tuple[str, str | None], list[str]] = {}
    for name in names:
        alike.setdefault(side_named_in(name), []).append(name)
    return [
        (lefts[0], rights[0])
        for (rest, side), lefts in alike.items()
        if side == LEFT and len(lefts) == len(rights := alike.get((rest, RIGHT), [])) == 1
    ]
