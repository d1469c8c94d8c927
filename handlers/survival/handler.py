"""Estimates one patient's survival from the record as it stands on the day of assessment."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from dateutil.relativedelta import relativedelta

from handlers.contract import criteria
from handlers.contract.case import Case
from handlers.contract.finding import NotAssessedError
from handlers.contract.measures import Measure
from handlers.contract.prognosis import Chance, Prognosis
from handlers.contract.record import ClinicalRecord
from handlers.contract.sites import Site
from handlers.survival import eligibility, wording
from handlers.survival.editions import is_determined
from handlers.survival.facts import Facts, Moment, prepare
from handlers.survival.trained import TrainedSurvival
from models.survival.explanation import explain
from models.survival.model import ENSEMBLE
from models.survival.outcomes import CLASSES, class_probabilities

REPORTED_YEARS = (2, 5)
AJCC_8_FROM = 2018
ECOG_LASTS = timedelta(183)


class SurvivalHandler:
    def __init__(self, trained: TrainedSurvival) -> None:
        self._settings, self._model = trained.settings, trained.model

    def assess(self, case: Case) -> Prognosis:
        settings, model = self._settings, self._model
        site = criteria.indicated_site(case, eligibility.sites_served(settings))
        eligibility.require_first_cancer(case.record)
        start = eligibility.clock_start(case, settings.moment)
        facts, edition_notes = self._facts(case, site, start or case.assessed_at)
        if reason := eligibility.why_unlike(facts, settings):
            raise NotAssessedError(reason)

        row, conversions = prepare(facts, settings.moment, settings.ajcc_edition)
        names = [each.name for each in model.fitted.encoder.inputs]
        names = [name for name in names if name != Measure.HPV or site == Site.OROPHARYNX]
        vague = [k for k in "tn" if isinstance(v := row.get(k), tuple) and not is_determined(v)]
        curve, (low, high) = model.curves([row])[ENSEMBLE][0], model.interval(row)
        explanation = explain(model, row, [name for name in names if name not in vague])
        event = settings.moment.event
        return Prognosis(
            site=site,
            clock_start=settings.clock
            + (f". This patient's {event}: {start:%Y-%m-%d}" if start else ""),
            survival={
                years: Chance(*(float(each[years - 1]) for each in (curve, low, high)))
                for years in REPORTED_YEARS
            },
            probabilities=dict(zip(CLASSES, class_probabilities(curve).tolist(), strict=True)),
            inputs=tuple(wording.fact(name, row) for name in names if name in row),
            missing=(
                *(f"{wording.input_name(name)}, which converts only to a range" for name in vague),
                *(wording.input_name(name) for name in names if name not in row),
            ),
            conversions=(*edition_notes, *conversions),
            rules=tuple(wording.rule(each, row) for each in explanation.rules),
            drivers=tuple(wording.driver(*each, row) for each in explanation.drivers.items()),
            assumptions=tuple(eligibility.assumed(case, facts, settings, start)),
            performance=settings.performance,
        )

    def _facts(self, case: Case, site: Site, start: datetime) -> tuple[Facts, list[str]]:
        record, notes = case.record, []
        stages = record.coded_stages(self._settings.moment == Moment.AFTER_SURGERY)
        t, n, m = stages.get("t"), stages.get("n"), record.coded_stages(False).get("m")
        stated = {each.ajcc_edition for each in stages.values() if each.ajcc_edition}
        if len(stated) > 1:
            raise NotAssessedError("the stage is recorded under two AJCC editions")
        staged_at = next((each.dated for each in (t, n) if each and each.dated), start)
        edition = next(iter(stated), 8 if staged_at.year >= AJCC_8_FROM else 7)
        if not stated:
            notes.append(f"The record names no AJCC edition; by its date, {edition} is assumed.")
        if self._settings.ajcc_edition is None:
            notes = ["The model's cohort named no AJCC edition, so T and N are used as they are."]
        born = record.birth_date
        facts = Facts(
            age=relativedelta(start.date(), born).years if born else case.age_years,
            sex=case.sex,
            site=site,
            t=t.value if t else None,
            n=n.value if n else None,
            m=next((each.value for each in (m, stages.get("m")) if each), None),
            edition=edition,
            results=dict(_results(record, start)),
        )
        return facts, notes


def _results(record: ClinicalRecord, start: datetime) -> Iterator[tuple[Measure, str | float]]:
    for result in filter(None, map(record.latest, Measure)):
        is_old = result.dated and start - result.dated > ECOG_LASTS
        if not (is_old and result.measure == Measure.ECOG):
            yield result.measure, result.value
