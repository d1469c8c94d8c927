"""What a T or N category would have been under the AJCC edition that a model learnt."""

from collections.abc import Mapping
from dataclasses import dataclass

from handlers.contract import tnm
from handlers.contract.measures import NEGATIVE, POSITIVE, Measure
from handlers.contract.sites import Site

T_LEVELS = ("Tis", "T1", "T2", "T3", "T4a", "T4b")
N_LEVELS = ("N0", "N1", "N2a", "N2b", "N2c", "N3")
ANY_NODES = N_LEVELS[1:]
OLDER = 7
"""Stands for 7 and all before it."""

Levels = tuple[str, ...]
"""All that it could be. Empty where nothing is known."""


@dataclass(frozen=True)
class Staged:
    site: Site | None
    t: str | None
    n: str | None
    edition: int | None
    pathologic: bool
    results: Mapping[Measure, str | float]


def converted(staged: Staged, edition: int | None) -> tuple[Levels, Levels, list[str]]:
    """T, N, and what was done to each, in words."""
    t, n = _levels(staged.t, T_LEVELS), _levels(staged.n, N_LEVELS)
    if not staged.edition or not edition or max(staged.edition, OLDER) == edition:
        return t, n, []
    if edition == OLDER and not (staged.edition > 8 and _is_redrawn_in_9(staged)):
        t, n = t and _older_t(staged, t), n and _older_n(staged, n)
    elif edition == OLDER or staged.edition <= OLDER or _is_redrawn_in_9(staged):
        is_kept = staged.site in (Site.LARYNX, Site.HYPOPHARYNX, Site.OROPHARYNX)
        t, n = t if is_kept else (), n if n in ((), ("N0",)) else ANY_NODES
    lines = [
        f"{written} in AJCC {staged.edition} is taken as {in_words(levels)} in AJCC {edition}."
        for written, levels in ((staged.t, t), (staged.n, n))
        if written and not written.endswith("X")
    ]
    return t, n, lines


def is_determined(levels: Levels) -> bool:
    return len(set(map(tnm.main_division, levels))) == 1


def in_words(levels: Levels) -> str:
    if len(levels) < 2:
        return levels[0] if levels else "unknown"
    whole = _levels(tnm.main_division(levels[0]), (*T_LEVELS, *N_LEVELS))
    return tnm.main_division(levels[0]) if levels == whole else f"{levels[0]} to {levels[-1]}"


def _levels(written: str | None, levels: Levels) -> Levels:
    if written is None or written in levels:
        return (written,) if written else ()
    return tuple(each for each in levels if tnm.main_division(each) == tnm.main_division(written))


def _is_redrawn_in_9(staged: Staged) -> bool:
    return staged.site in (Site.NASOPHARYNX, Site.OROPHARYNX)


def _older_t(staged: Staged, t: Levels) -> Levels:
    if staged.site == Site.NASOPHARYNX and staged.t in ("T2", "T3"):
        # The pterygoid muscles moved from T4 down to T2.
        return (*t, "T4a", "T4b")
    if staged.site == Site.ORAL_CAVITY and t[0] in ("T2", "T3", "T4a"):
        # Depth of invasion may have raised it: past 5 mm to T2, and past 10 mm further.
        depth = staged.results.get(Measure.DEPTH_MM)
        if isinstance(depth, str | None) or depth > (5 if t == ("T2",) else 10):
            return (*{"T2": ("T1",), "T3": ("T1", "T2"), "T4a": ("T3",)}[t[0]], *t)
    return t


def _older_n(staged: Staged, n: Levels) -> Levels:
    if n == ("N0",):
        return n
    if staged.site == Site.NASOPHARYNX:  # N3 now starts higher in the neck, at the cricoid
        return ANY_NODES if n == ("N3",) else n
    hpv = staged.results.get(Measure.HPV)
    if staged.site == Site.OROPHARYNX and hpv != NEGATIVE and staged.n in ("N1", "N2", "N3"):
        if staged.pathologic:  # by the count of nodes alone
            return ANY_NODES
        if staged.n == "N1":
            return ("N1", "N2a", "N2b")
        if hpv == POSITIVE:
            return ("N2c",) if staged.n == "N2" else n
    # Extranodal extension now makes a small node pN2a, and any other N3b.
    spread = staged.results.get(Measure.EXTRANODAL_EXTENSION)
    if n == ("N3",) and staged.n != "N3a" and (spread != NEGATIVE or staged.n == "N3b"):
        return ANY_NODES
    if staged.pathologic and "N2a" in n and spread != NEGATIVE:
        return ("N1",) if spread == POSITIVE and n == ("N2a",) else ("N1", *n)
    return n
