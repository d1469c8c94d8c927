"""What is known of a patient, from a table or a chart, and the model's inputs from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from handlers.clinical.measures import NEGATIVE, POSITIVE, Measure
from handlers.clinical.sites import Site
from handlers.clinical.stage_groups import Tnm
from handlers.kinds.survival.editions import N_LEVELS, T_LEVELS, Staged, converted
from models.survival.inputs import SITE, Input, Row, Value
from models.survival.model import STAGE
from models.survival.outcomes import Outcomes


class Moment(StrEnum):
    """The point in a patient's care at which a model is used."""

    BEFORE_TREATMENT = "before-treatment"
    AFTER_SURGERY = "after-surgery"

    @property
    def event(self) -> str:
        return "surgery" if self is Moment.AFTER_SURGERY else "diagnosis"


def _ordered(name: str, *levels: str) -> Input:
    return Input(name=name, kind="ordered", levels=levels)


_ALWAYS = (
    Input(name="age", kind="number"),
    _ordered("sex", "female", "male"),
    Input(name=SITE, kind="unordered", levels=tuple(map(str, Site))),
    _ordered("t", *T_LEVELS),
    _ordered("n", *N_LEVELS),
    _ordered(Measure.HPV, NEGATIVE, POSITIVE),
    _ordered(Measure.ECOG, "0", "1", "2", "3", "4"),
    _ordered(Measure.SMOKING, "never", "former", "current"),
    Input(name=Measure.PACK_YEARS, kind="count"),
)
FROM_SURGERY = (
    _ordered(Measure.PERINEURAL_INVASION, NEGATIVE, POSITIVE),
    _ordered(Measure.LYMPHOVASCULAR_INVASION, NEGATIVE, POSITIVE),
    _ordered(Measure.EXTRANODAL_EXTENSION, NEGATIVE, POSITIVE),
    _ordered(Measure.MARGIN, NEGATIVE, "close", POSITIVE),
    Input(name=Measure.POSITIVE_NODES, kind="count"),
    Input(name=Measure.DEPTH_MM, kind="count"),
)
_GRADE = _ordered(Measure.GRADE, "G1", "G2", "G3", "G4")
INPUTS = {
    Moment.BEFORE_TREATMENT: (*_ALWAYS, _GRADE),
    Moment.AFTER_SURGERY: (*_ALWAYS, _GRADE, *FROM_SURGERY),
}


@dataclass(frozen=True)
class SurvivalFacts:
    """What is known of one patient. None is unknown."""

    age: float | None
    sex: str | None
    site: Site | None
    t: str | None
    n: str | None
    m: str | None = None
    stage: str | None = None
    edition: int | None = None
    results: Mapping[Measure, str | float] = field(default_factory=dict)

    @property
    def is_metastatic(self) -> bool:
        hpv = self.results.get(Measure.HPV)
        site, p16 = self.site or Site.OTHER, None if hpv is None else hpv == POSITIVE
        categories = Tnm(site, self.t, self.n, self.m, self.edition, p16)
        is_by_group = self.stage and self.m != "M0" and categories.means_spread(self.stage)
        return (self.m or "").startswith("M1") or self.stage == "IVC" or bool(is_by_group)


def prepare(facts: SurvivalFacts, moment: Moment, edition: int | None) -> tuple[Row, list[str]]:
    """The one way to a model's inputs, for training and serving; and each conversion, in words."""
    results, after_surgery = dict(facts.results), moment == Moment.AFTER_SURGERY
    if results.get(Measure.SMOKING) == "never":
        results.setdefault(Measure.PACK_YEARS, 0.0)
    staged = Staged(facts.site, facts.t, facts.n, facts.edition, after_surgery, results)
    t, n, conversions = converted(staged, edition)
    if facts.site not in (Site.OROPHARYNX, None):
        results[Measure.HPV] = NEGATIVE  # it bears on survival in the oropharynx alone
    row: dict[str, Value | None] = {
        "age": None if facts.age is None else float(int(facts.age)),
        "sex": (facts.sex,) if facts.sex else None,
        SITE: (str(facts.site),) if facts.site else None,
        "t": t or None,
        "n": n or None,
        STAGE.name: _stage(facts) or None,
        **{str(k): (v,) if isinstance(v, str) else v for k, v in results.items()},
    }
    return {name: value for name, value in row.items() if value is not None}, conversions


def _stage(facts: SurvivalFacts) -> tuple[str, ...]:
    """For the comparison with stage alone. No estimate rests on it."""
    if facts.stage == "IV":
        return ("IVA", "IVB")
    if facts.stage:
        return (facts.stage if facts.stage in STAGE.levels else facts.stage.rstrip("ABC"),)
    n = "N0" if facts.n == "NX" else facts.n  # a neck is left undissected when it seems clear
    return tuple(Tnm(facts.site, facts.t, n, facts.m, edition=7).groups()) if facts.site else ()


@dataclass(frozen=True)
class Followed:
    """A patient who was followed for `months`, and had or had not `died` by then."""

    id: str
    written_id: str
    facts: SurvivalFacts
    months: float
    died: bool
    moment: Moment | None = None
    """When the facts were known. A table does not say."""


def outcomes_of(cohort: Sequence[Followed]) -> Outcomes:
    return Outcomes(np.array([e.months for e in cohort]), np.array([e.died for e in cohort], bool))
