"""What a T or N category would have been under the AJCC edition that a model learnt."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from handlers.clinical import tnm
from handlers.clinical.measures import NEGATIVE, POSITIVE, Measure
from handlers.clinical.sites import Site

T_LEVELS = ("Tis", "T1", "T2", "T3", "T4a", "T4b")
N_LEVELS = ("N0", "N1", "N2a", "N2b", "N2c", "N3")
ANY_NODES = N_LEVELS[1:]
OLDER = 7
"""Stands for 7 and all before it."""

Levels = tuple[str, ...]
"""All that it could be. Empty where nothing is known."""


@dataclass(frozen=True)
class Staged:
    """A tumour's T and N categories, and what decides how they convert between editions."""

    site: Site | None
    t: str | None
    n: str | None
    edition: int | None
    pathologic: bool
    results: Mapping[Measure, str | float]

    @property
    def may_be_p16(self) -> bool:
        return self.site == Site.OROPHARYNX and self.results.get(Measure.HPV) != NEGATIVE


def converted(staged: Staged, edition: int | None) -> tuple[Levels, Levels, list[str]]:
    """T, N, and what was done to each, in words."""
    t, n = _levels(staged.t, T_LEVELS), _levels(staged.n, N_LEVELS)
    lines = ["T0 is taken as T1."] if staged.t == "T0" else []
    if not staged.edition or not edition or max(staged.edition, OLDER) == edition:
        return t, n, lines
    if edition == OLDER:
        t = _in_order(t, T_LEVELS, lambda levels: _older_t(staged, levels))
        n = _in_order(n, N_LEVELS, lambda levels: _older_n(staged, levels))
    elif staged.edition <= OLDER:
        is_kept = staged.site in (Site.LARYNX, Site.HYPOPHARYNX, Site.OROPHARYNX)
        t, n = t if is_kept else (), n if n in ((), ("N0",)) else ANY_NODES
    elif staged.site == Site.NASOPHARYNX or staged.may_be_p16:
        n = _in_order(n, N_LEVELS, lambda levels: _between_8_and_9(staged, levels))
    lines = [
        f"{written} in AJCC {staged.edition} is taken as {in_words(levels)} in AJCC {edition}."
        for written, levels in ((staged.t, t), (staged.n, n))
        if written and not written.endswith("X")
    ]
    return t, n, lines


def is_determined(levels: Levels) -> bool:
    return len(set(map(tnm.main_division, levels))) == 1


def is_informative(levels: Levels) -> bool:
    """More than that there is a tumour, or that there are nodes."""
    return bool(levels) and levels != ANY_NODES


def in_words(levels: Levels) -> str:
    if len(levels) < 2:
        return levels[0] if levels else "unknown"
    whole = _levels(tnm.main_division(levels[0]), (*T_LEVELS, *N_LEVELS))
    return tnm.main_division(levels[0]) if levels == whole else f"{levels[0]} to {levels[-1]}"


def _levels(written: str | None, levels: Levels) -> Levels:
    written = "T1" if written == "T0" else written  # as in every stage group
    if written is None or written in levels:
        return (written,) if written else ()
    return tuple(each for each in levels if tnm.main_division(each) == tnm.main_division(written))


def _in_order(written: Levels, levels: Levels, convert: Callable[[Levels], Levels]) -> Levels:
    """Neither end of its range lies below that of a lesser category.

    So N3b, which by size alone may be an older N1, counts as N3: its extranodal extension, which
    the older edition could not record, is the reason that it ranks above N2c.
    """
    if not written:
        return ()
    first, last = levels.index(written[0]), levels.index(written[-1])
    unlettered = (_levels(tnm.main_division(each), levels) for each in levels[:first])
    lesser: list[Levels] = [(each,) for each in levels[: first + 1]]
    lesser += [each for each in unlettered if levels.index(each[-1]) <= last]
    ranges = [convert(each) for each in (written, *lesser)]
    low, high = (max(levels.index(each[end]) for each in ranges) for end in (0, -1))
    return levels[low : high + 1]


def _older_t(staged: Staged, t: Levels) -> Levels:
    if staged.site == Site.NASOPHARYNX and t[0] in ("T2", "T3"):
        # The pterygoid muscles moved from T4 down to T2.
        return (*t, "T4b")
    if staged.site == Site.ORAL_CAVITY and t[0] in ("T2", "T3", "T4a"):
        # Depth of invasion may have raised it: past 5 mm to T2, and past 10 mm further.
        depth = staged.results.get(Measure.DEPTH_MM)
        if isinstance(depth, str | None) or depth > (5 if t == ("T2",) else 10):
            return ({"T2": "T1", "T3": "T1", "T4a": "T3"}[t[0]], *t)
    return t


def _older_n(staged: Staged, n: Levels) -> Levels:
    """N3 is N3 whatever made it so. See `_in_order`."""
    if n in (("N0",), ("N3",)) or staged.site == Site.NASOPHARYNX:
        return n
    is_lettered_n2 = len(n) == 1 and n != ("N1",)  # which p16-positive tumours do not have
    if staged.may_be_p16 and not is_lettered_n2:
        if staged.pathologic:  # by the count of nodes, and not by their size or side
            return ANY_NODES
        if n == ("N1",):
            return ("N1", "N2b")
        # In version 9, extranodal extension also raises nodes on one side to N2.
        is_in_9 = staged.edition == 9
        return ("N2c",) if staged.results.get(Measure.HPV) == POSITIVE and not is_in_9 else n
    # Extranodal extension now makes a small node pN2a.
    spread = staged.results.get(Measure.EXTRANODAL_EXTENSION)
    if staged.pathologic and "N2a" in n and spread != NEGATIVE:
        return ("N1",) if spread == POSITIVE and n == ("N2a",) else ("N1", *n)
    return n


def _between_8_and_9(staged: Staged, n: Levels) -> Levels:
    """Version 9 raises N for extranodal extension: to N3 in the nasopharynx, and else by one."""
    if n == ("N0",):
        return n
    if staged.edition == 8:
        is_by_one = staged.site == Site.OROPHARYNX and n == ("N1",)
        return (*n, "N2c" if is_by_one else "N3")
    return ("N1", *n) if staged.site == Site.OROPHARYNX and n != ("N3",) else n
