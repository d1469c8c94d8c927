"""The stage group that follows from T, N and M, in AJCC 7 and 8 and in version 9."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import product

from handlers.clinical import tnm
from handlers.clinical.chart import Chart, ChartEntry
from handlers.clinical.measures import POSITIVE, Measure
from handlers.clinical.sites import Site

GROUPS = ("0", "I", "IA", "IB", "II", "III", "IV", "IVA", "IVB", "IVC")
AJCC_8_FROM = 2018
VERSION_9_FROM = {Site.NASOPHARYNX: 2025, Site.OROPHARYNX: 2026}
"""At the other sites, version 9 has the categories and groups of AJCC 8."""

# The lowest group that each category implies. A tumour has the higher of the groups of its T and
# its N, unless that pair has an entry of its own.
_Rule = dict[str, str]
_COMMON: _Rule = {
    **{"Tis": "0", "T0": "0", "T1": "I", "T2": "II", "T3": "III", "T4a": "IVA", "T4b": "IVB"},
    **{"N0": "0", "N1": "III", "N2": "IVA", "N3": "IVB", "M1a": "IVC", "M1b": "IVC"},
}
_NASOPHARYNX_7 = _COMMON | {"T4b": "IVA", "N1": "II", "N2": "III"}
_NASOPHARYNX = {
    7: _NASOPHARYNX_7,
    8: _NASOPHARYNX_7 | {"N3": "IVA", "M1a": "IVB", "M1b": "IVB"},
    9: _COMMON
    | {"T1": "IA", "T2": "IA", "T3": "II", "T4a": "III", "T4b": "III"}
    | {"N1": "IB", "N2": "II", "N3": "III", "M1a": "IVA", "M1b": "IVB"},
}
_P16_CLINICAL = _COMMON | {
    **{"T2": "I", "T3": "II", "T4a": "III", "T4b": "III"},
    **{"N1": "I", "N2": "II", "N3": "III", "M1a": "IV", "M1b": "IV"},
}
_P16_PATHOLOGIC = {
    8: _P16_CLINICAL | {"T4a": "II", "T4b": "II", "T3 N2": "III", "T4a N2": "III", "T4b N2": "III"},
    9: _P16_CLINICAL | {"N3": "II", "T3 N3": "III"},
}
_T, _N = ("T0", "Tis", "T1", "T2", "T3", "T4a", "T4b"), ("N0", "N1", "N2", "N3")
_M1 = ("M1a", "M1b")


def newest_edition(site: Site, year: int) -> int:
    """The newest edition that was in force for that site in that year."""
    if year >= VERSION_9_FROM.get(site, date.max.year):
        return 9
    return 8 if year >= AJCC_8_FROM else 7


@dataclass(frozen=True)
class Tnm:
    """A tumour's categories as staged in `year`. None, like TX and NX, stands for any value."""

    site: Site
    t: str | None
    n: str | None
    m: str | None = None
    edition: int | None = None
    p16_positive: bool | None = None
    pathologic: bool = False
    year: int = AJCC_8_FROM

    @property
    def editions(self) -> tuple[int, ...]:
        """The editions that may apply. Hospitals go on using old editions after a new one."""
        if self.edition:
            return (self.edition,)
        return (7, 8, 9) if newest_edition(self.site, self.year) == 9 else (7, 8)

    def groups(self) -> list[str]:
        """Every possible group, assuming M0 unless M1 is given. Empty for `Site.OTHER`."""
        return self._groups(bool(self.m and self.m.startswith("M1")))

    def contradicts(self, group: str) -> bool:
        possible = self.groups() + (self._groups(True) if self.m in (None, "MX") else [])
        return bool(possible) and not any(_could_be(group, each) for each in possible)

    def falls_short_of(self, group: str) -> bool:
        """Whether that group is more advanced than any that these categories give."""
        return bool(self.groups()) and all(_is_higher(group, each) for each in self.groups())

    def means_spread(self, group: str) -> bool | None:
        """Whether that group implies M1. None if it may, and no M0 shows otherwise."""
        if tnm.main_division(group) != "IV" or group == "IVC":
            return group == "IVC"
        rules = list(self._rules()) or [_COMMON]
        without_spread = [{rule[k] for k in (*_T, *_N)} for rule in rules]
        if not any(_could_be(group, each) for groups in without_spread for each in groups):
            return True
        may_be_m1 = any(_could_be(group, rule[m]) for rule in rules for m in _M1)
        is_explained = self.m == "M0" and not self.contradicts(group)
        return None if may_be_m1 and not is_explained else False

    def _groups(self, has_spread: bool) -> list[str]:
        found = set()
        for rule, t, n in product(self._rules(), _among(self.t, _T), _among(self.n, _N)):
            if has_spread:
                found |= {rule[m] for m in ([self.m] if self.m in _M1 else _M1) if m}
            elif (t, n) != ("T0", "N0"):
                found.add(rule.get(f"{t} {n}") or max(rule[t], rule[n], key=GROUPS.index))
        return sorted(found, key=GROUPS.index)

    def _rules(self) -> Iterator[_Rule]:
        for edition in self.editions:
            if edition not in _NASOPHARYNX or self.site == Site.OTHER:
                continue
            if self.site == Site.NASOPHARYNX:
                yield _NASOPHARYNX[edition]
                continue
            may_be_p16 = self.site == Site.OROPHARYNX and edition > 7
            if may_be_p16 and self.p16_positive is not False:
                yield _P16_PATHOLOGIC[edition] if self.pathologic else _P16_CLINICAL
            if not (may_be_p16 and self.p16_positive):
                yield _COMMON


@dataclass(frozen=True)
class Grouping:
    """The coded categories of one classification, and the group that was documented with them."""

    tnm: Tnm
    documented: str | None

    @property
    def is_contradicted(self) -> bool:
        return self.documented is not None and self.tnm.contradicts(self.documented)


def groupings(chart: Chart) -> list[Grouping]:
    """The clinical and the pathologic grouping, where each has categories of one edition."""
    found = []
    for pathologic in (False, True):
        stages = chart.coded_stages(pathologic)
        editions = {each.ajcc_edition for each in stages.values()} - {None}
        if len(editions) <= 1 and stages.keys() & {"t", "n", "m"}:
            group = stages.get("stage")
            found.append(Grouping(coded_tnm(chart, pathologic), group.value if group else None))
    return [each for each in found if each.tnm.site != Site.OTHER]


def coded_tnm(chart: Chart, pathologic: bool) -> Tnm:
    """The latest coded categories of one classification, with the site, edition and p16."""
    sites = {cancer.site for cancer in chart.cancers} - {Site.OTHER}
    stages, hpv = chart.coded_stages(pathologic), chart.latest(Measure.HPV)
    editions = {each.ajcc_edition for each in stages.values()} - {None}
    year = staged_in(chart, list(stages.values()))
    if pathologic and (clinical_m := chart.coded_stages(False).get("m")):
        stages.setdefault("m", clinical_m)  # there is no pM0
    value = {part: each.value for part, each in stages.items()}
    return Tnm(
        sites.pop() if len(sites) == 1 else Site.OTHER,
        value.get("t"),
        value.get("n"),
        value.get("m"),
        edition=editions.pop() if len(editions) == 1 else None,
        p16_positive=None if hpv is None else hpv.value == POSITIVE,
        pathologic=pathologic,
        year=year,
    )


def staged_in(chart: Chart, stages: Sequence[ChartEntry]) -> int:
    """The year of the latest of these entries, else of the diagnosis, else the current year."""
    latest = max(filter(None, (each.dated for each in stages)), default=chart.diagnosed_at)
    return (latest or date.today()).year


def _among(value: str | None, categories: Sequence[str]) -> list[str]:
    if value is None or value.endswith("X"):
        return list(categories)
    main = tnm.main_division(value)
    return [value] if value in categories else [c for c in categories if c.startswith(main)]


def _could_be(documented: str, derived: str) -> bool:
    """Charts often omit the letter, so a documented IV may be IVA."""
    return documented in (derived, tnm.main_division(derived))


def _is_higher(documented: str, derived: str) -> bool:
    main = tnm.main_division(derived)
    steps = tnm.ROMAN.index(tnm.main_division(documented)) - tnm.ROMAN.index(main)
    return steps > 0 or (steps == 0 and derived != main and documented > derived)
