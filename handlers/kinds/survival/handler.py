"""Estimates one patient's survival from the chart as it is on the day of assessment."""

from collections.abc import Iterator

from handlers.clinical.measures import NEGATIVE, POSITIVE, Measure
from handlers.clinical.sites import Site
from handlers.contract import criteria
from handlers.contract.case import Case
from handlers.contract.prognosis import Chance, Prognosis
from handlers.errors import NotAssessedError
from handlers.kinds.survival import eligibility
from handlers.kinds.survival.charted import charted_facts
from handlers.kinds.survival.editions import in_words, is_determined
from handlers.kinds.survival.facts import prepare
from handlers.kinds.survival.trained import TrainedSurvival
from models.grid import Array
from models.survival.calibration import CALIBRATED_YEARS, risk_group
from models.survival.explanation import main_factors
from models.survival.inputs import Row, with_implied
from models.survival.outcomes import CLASSES, class_probabilities

NO_EDITION = "The model's cohort named no AJCC edition, so T and N are used as they are."
NOT_CHECKED_HERE = "Its calibration has not been checked on this hospital's patients."


class SurvivalHandler:
    """A loaded survival model."""

    def __init__(self, trained: TrainedSurvival) -> None:
        self._trained, self._settings, self._model = trained, trained.settings, trained.model

    def assess(self, case: Case, local_test: str = "", is_calibrated: bool = False) -> Prognosis:
        """`local_test` describes the latest local test. `is_calibrated` says that it passed."""
        settings, model = self._settings, self._model
        site = criteria.indicated_site(case, eligibility.sites_served(settings))
        eligibility.require_first_cancer(case.chart, settings.moment)
        start = eligibility.clock_start(case, settings.moment)
        facts, edition_notes = charted_facts(case, site, settings.moment, start or case.assessed_at)
        if settings.ajcc_edition is None:
            edition_notes = [NO_EDITION]
        if refusal := eligibility.why_unlike(facts, settings):
            raise refusal

        row, conversions = prepare(facts, settings.moment, settings.ajcc_edition)
        names = [each.name for each in model.fitted.encoder.inputs]
        names = [name for name in names if name != Measure.HPV or site == Site.OROPHARYNX]
        if not {"t", "n"} & set(names) & row.keys():
            raise NotAssessedError(eligibility.NO_STAGE_LEFT)
        vague = [k for k in "tn" if isinstance(v := row.get(k), tuple) and not is_determined(v)]
        curve, known = model.survival([row])[0], with_implied(row)
        has_percentages = is_calibrated or not self._trained.known_error
        factors = main_factors(model, row, [name for name in names if name not in vague])
        event = settings.moment.event
        chances = zip(CLASSES, class_probabilities(curve).tolist(), strict=True)
        return Prognosis(
            site=site,
            clock_start=settings.clock
            + (f". This patient's {event}: {start:%Y-%m-%d}" if start else ""),
            survival=self._chances(row, curve) if has_percentages else {},
            probabilities=dict(chances) if has_percentages else {},
            risk_group=None if has_percentages else risk_group(curve, self._trained.cohort_groups),
            inputs=tuple(fact(name, known) for name in names if name in known),
            missing=(
                *(f"{input_name(name)}, which converts only to a range" for name in vague),
                *(input_name(name) for name in names if name not in known),
            ),
            conversions=(*edition_notes, *conversions),
            drivers=tuple(driver(*each, row, has_percentages) for each in factors.items()),
            assumptions=(
                *eligibility.assumed(case, facts, settings, start),
                *(() if has_percentages else self._other_groups(row)),
            ),
            performance=self._performance(local_test, has_percentages),
        )

    def _chances(self, row: Row, curve: Array) -> dict[int, Chance]:
        curves = (curve, *self._model.interval(row))
        return {y: Chance(*(float(each[y - 1]) for each in curves)) for y in CALIBRATED_YEARS}

    def _other_groups(self, row: Row) -> Iterator[str]:
        ends = (risk_group(each, self._trained.cohort_groups) for each in self._model.interval(row))
        worst, best = ends
        if worst != best:
            yield f"Allowing for its uncertainty, the group could be from {best} to {worst}."

    def _performance(self, local_test: str, has_percentages: bool) -> str:
        """Calibration at this hospital comes first: it decides whether a percentage can be used."""
        settings, error = self._settings, self._trained.known_error
        local = local_test or settings.recalibration or NOT_CHECKED_HERE
        if has_percentages or error is None:
            return f"{local} From training: {settings.performance}"
        return (
            f"{local} In a test on {error.observed.n} patients that it had not learnt from, its "
            f"{error.describe_error()}. So it gives a risk group and no percentage, until a "
            "recalibration or a test at this hospital shows that it is right."
        )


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
    """One input and its value, in words."""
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
    """One input and what it did to the estimate, in words."""
    if not has_percentages:
        return f"{fact(name, row)} {'lowers' if shift > 0 else 'raises'} the risk"
    return f"{fact(name, row)} ({100 * shift:+.0f})"
