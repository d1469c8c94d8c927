"""The stage group that follows from T, N and M, in AJCC 7 and 8."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from handlers.contract import tnm
from handlers.contract.measures import POSITIVE, Measure
from handlers.contract.record import ClinicalRecord
from handlers.contract.sites import Site

EDITIONS = (7, 8)
GROUPS = ("0", "I", "II", "III", "IV", "IVA", "IVB", "IVC")

# The least group that each category brings with it. A tumour's group is the higher of its two.
_Rule = dict[str, str]
_COMMON: _Rule = {
    **{"Tis": "0", "T0": "0", "T1": "I", "T2": "II", "T3": "III", "T4a": "IVA", "T4b": "IVB"},
    **{"N0": "0", "N1": "III", "N2": "IVA", "N3": "IVB", "M1": "IVC"},
}
_NASOPHARYNX_7 = _COMMON | {"T4b": "IVA", "N1": "II", "N2": "III"}
_NASOPHARYNX_8 = _NASOPHARYNX_7 | {"N3": "IVA", "M1": "IVB"}
_P16_CLINICAL = _COMMON | {
    **{"T2": "I", "T3": "II", "T4a": "III", "T4b": "III"},
    **{"N1": "I", "N2": "II", "N3": "III", "M1": "IV"},
}
_P16_PATHOLOGIC = _P16_CLINICAL | {"T4a": "II", "T4b": "II"}
_T, _N = ("T0", "Tis", "T1", "T2", "T3", "T4a", "T4b"), ("N0", "N1", "N2", "N3")


@dataclass(frozen=True)
class Tnm:
    """None, like TX and NX, is any value."""

    site: Site
    t: str | None
    n: str | None
    m: str | None = None
    edition: int | None = None
    p16_positive: bool | None = None
    pathologic: bool = False

    def groups(self) -> list[str]:
        """Every group that it could be, taking M0 unless it says M1. None for other sites."""
        return self._groups(bool(self.m and self.m.startswith("M1")))

    def contradicts(self, group: str) -> bool:
        possible = self.groups() + (self._groups(True) if self.m in (None, "MX") else [])
        return bool(possible) and not any(_could_be(group, each) for each in possible)

    def _groups(self, has_spread: bool) -> list[str]:
        found = set()
        for rule, t, n in product(self._rules(), _among(self.t, _T), _among(self.n, _N)):
            if has_spread:
                found.add(rule["M1"])
            elif rule is _P16_PATHOLOGIC and n == "N2" and rule[t] == "II":
                found.add("III")
            elif (t, n) != ("T0", "N0"):
                found.add(max(rule[t], rule[n], key=GROUPS.index))
        return sorted(found, key=GROUPS.index)

    def _rules(self) -> Iterator[_Rule]:
        for edition in EDITIONS:
            if self.edition not in (None, edition) or self.site == Site.OTHER:
                continue
            if self.site == Site.NASOPHARYNX:
                yield _NASOPHARYNX_7 if edition == 7 else _NASOPHARYNX_8
                continue
            may_be_p16 = (self.site, edition) == (Site.OROPHARYNX, 8)
            if may_be_p16 and self.p16_positive is not False:
                yield _P16_PATHOLOGIC if self.pathologic else _P16_CLINICAL
            if not (may_be_p16 and self.p16_positive):
                yield _COMMON


@dataclass(frozen=True)
class Grouping:
    tnm: Tnm
    documented: str | None

    @property
    def is_contradicted(self) -> bool:
        return self.documented is not None and self.tnm.contradicts(self.documented)


def groupings(record: ClinicalRecord) -> list[Grouping]:
    """The clinical and the pathologic one. Each is held against its own categories alone."""
    sites = {cancer.site for cancer in record.cancers} - {Site.OTHER}
    if len(sites) != 1:
        return []
    site, hpv, found = sites.pop(), record.latest(Measure.HPV), []
    for pathologic in (False, True):
        stages = record.coded_stages(pathologic)
        editions = {each.ajcc_edition for each in stages.values()} - {None}
        if len(editions) > 1 or not stages.keys() & {"t", "n", "m"}:
            continue
        if pathologic and (clinical_m := record.coded_stages(False).get("m")):
            stages.setdefault("m", clinical_m)  # there is no pM0
        value = {part: each.value for part, each in stages.items()}
        categories = Tnm(
            site,
            value.get("t"),
            value.get("n"),
            value.get("m"),
            edition=next(iter(editions), None),
            p16_positive=None if hpv is None else hpv.value == POSITIVE,
            pathologic=pathologic,
        )
        found.append(Grouping(categories, value.get("stage")))
    return found


def _among(value: str | None, categories: Sequence[str]) -> list[str]:
    if value is None or value.endswith("X"):
        return list(categories)
    main = tnm.main_division(value)
    return [value] if value in categories else [c for c in categories if c.startswith(main)]


def _could_be(documented: str, derived: str) -> bool:
    """Records often leave off the letter: IV may be IVA."""
    return documented in (derived, tnm.main_division(derived))
