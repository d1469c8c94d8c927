"""Which ROIs stand for which structure, as --roi says."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from models.errors import HyoidError
from models.segmenter.settings import Role
from node.cohort.table import column_name
from node.config.contours import ContoursSection
from node.imaging.contours.contour_file import LONGEST_NAME, Roi
from node.imaging.contours.organs import organ_title
from node.imaging.contours.roles import (
    ANOTHER_VERSION,
    DEFAULTS,
    MARGIN,
    NOT_THE_LESION,
    PLANNING,
    PLANNING_TYPES,
    meaning_of,
)

STRUCTURE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_ -]{0,39}")
WORD_EDGE = r"(?:(?<![a-z])|(?![a-z]))"
SEPARATORS = re.compile(r"[\s_.-]")
EXAMPLE = "--roi 'primary=GTVp*'"


def role_of(structure: str) -> Role:
    return {"primary": Role.PRIMARY, "node": Role.NODE}.get(structure.lower(), Role.ANATOMY)


def parse_patterns(options: Iterable[str]) -> dict[str, list[str]]:
    """Each structure's patterns. A structure may be given several times, or with commas."""
    patterns: dict[str, list[str]] = {}
    spellings: dict[str, str] = {}
    for option in options:
        name, _, written = (part.strip() for part in option.partition("="))
        own = [" ".join(each.split()) for each in written.split(",")]
        if not all(0 < len(each) <= LONGEST_NAME and each.isprintable() for each in own):
            raise HyoidError(f"--roi {option!r} is not NAME=PATTERN. Write it as in {EXAMPLE}.")
        if not STRUCTURE_NAME.fullmatch(name):
            raise HyoidError(
                f"--roi {option!r}: a structure's name has up to 40 English letters, digits, "
                "spaces, hyphens and underscores, and begins with a letter."
            )
        patterns.setdefault(spellings.setdefault(column_name(name), name), []).extend(own)
    owners: dict[str, str] = {}
    for name, own in patterns.items():
        for each in own:
            if (other := owners.setdefault(column_name(each), name)) != name:
                raise HyoidError(f"--roi gives {each!r} to both {other} and {name}. Choose one.")
    return patterns


@dataclass(frozen=True)
class RoiPatterns:
    """Letter case, and the spaces, hyphens and underscores between words, do not matter."""

    patterns: Mapping[str, Sequence[str]]

    def structures_of(self, roi: Roi) -> list[str]:
        """An ROI that is named exactly has that structure. With several, the ROI is ambiguous."""
        fitting = self._fitting(roi)
        exact = [name for name, pattern in fitting if not re.search(r"[*?]", pattern)]
        taken = [name for name, pattern in fitting if not _is_derived(roi, name, pattern)]
        return list(dict.fromkeys(exact or taken))

    def passed_over(self, roi: Roi) -> list[str]:
        """The structures whose wildcards fit the name of an ROI that none of them takes."""
        return [] if self.structures_of(roi) else list(dict(self._fitting(roi)))

    def _fitting(self, roi: Roi) -> list[tuple[str, str]]:
        return [
            (name, pattern)
            for name, own in self.patterns.items()
            for pattern in own
            if _compiled(pattern).fullmatch(column_name(roi.name))
        ]


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """A name that is spaced otherwise must end its word there: GTVp* takes GTV_P1, not GTV_PET."""
    wildcards, plain = {"*": ".*", "?": "."}, re.sub(r"\*+", "*", column_name(pattern))
    strict = "".join(wildcards.get(each, re.escape(each)) for each in plain)
    loose = "_?".join(
        f"{WORD_EDGE}.*{WORD_EDGE}" if each == "*" else wildcards.get(each, re.escape(each))
        for each in plain.replace("_", "")
    )
    return re.compile(f"{strict}|{loose}")


def _is_derived(roi: Roi, structure: str, pattern: str) -> bool:
    """Whether it is a margin, a sum or an old version of what the pattern names."""
    name, role = roi.name.casefold(), role_of(structure)
    pattern = pattern.casefold()

    def adds(words: re.Pattern[str]) -> bool:
        return bool({e[0] for e in words.finditer(name)} - {e[0] for e in words.finditer(pattern)})

    if adds(PLANNING) or adds(ANOTHER_VERSION):
        return True
    stem = re.sub(r"[*?]", "", pattern)
    if role == Role.ANATOMY:
        if organ_title(name) or SEPARATORS.sub("", name) == SEPARATORS.sub("", stem):
            return False
        is_margin = MARGIN.search(name) and organ_title(MARGIN.sub("", name))
        return bool(is_margin) or adds(NOT_THE_LESION)
    if roi.interpreted_type in PLANNING_TYPES and not PLANNING.search(pattern):
        return True
    # GTVp* fits GTVpreop, and GTVn* fits GTVnx, which is a primary tumour.
    if DEFAULTS[role].fullmatch(name) or DEFAULTS[role].fullmatch(stem):
        meaning = meaning_of(roi, ContoursSection())
        return meaning is None or meaning.role != role
    return False
