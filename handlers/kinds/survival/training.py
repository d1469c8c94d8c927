"""Trains a survival model from a cohort table, and scores one on another."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

from handlers.contract.identifiers import Key
from handlers.kinds.common.cards import render
from handlers.kinds.common.protocol import (
    TrainingContext,
    TrainingRun,
)
from handlers.kinds.common.seen import RECALIBRATED_ON, SEEN, Seen
from handlers.kinds.survival import SurvivalOptions
from handlers.kinds.survival.editions import OLDER
from handlers.kinds.survival.eligibility import LEAST_OF_A_SITE, sites_served, why_unlike
from handlers.kinds.survival.evaluation import SurvivalEvaluation, rules_in_words
from handlers.kinds.survival.facts import FROM_SURGERY, INPUTS, Followed, Moment, outcomes_of
from handlers.kinds.survival.handler import input_name
from handlers.kinds.survival.trained import (
    CROSS_VALIDATION,
    FITTED,
    TEST,
    SurvivalSettings,
    TrainedSurvival,
)
from models.bundle import CARD, WEIGHTS, Bundle, Manifest
from models.errors import HyoidError
from models.grid import Array
from models.splits import folds_by_patient
from models.survival import metrics
from models.survival.fitting import PAPER, SurvivalRecipe
from models.survival.inputs import Input, Row, with_implied
from models.survival.model import ENSEMBLE, SurvivalModel
from models.survival.outcomes import YEAR_ENDS
from models.survival.validation import curves_with_withheld, out_of_fold_curves
from models.weights import weights_of

log = logging.getLogger(__name__)

FOLDS = 5
LEAST_DEATHS, LEAST_FOLLOWED_FIVE_YEARS = 30, 10
LEAST_KNOWN_SHARE = 0.1


def train(run: TrainingRun, options: SurvivalOptions, context: TrainingContext) -> Bundle:
    table, test, key = run.cohort, options.test, context.key
    recipe = PAPER if options.preset == "paper" else SurvivalRecipe()
    recipe = recipe.model_copy(update={"seed": options.seed})
    everyone = context.followed(table, options.moment)
    cohort = [each for each in everyone if not each.facts.is_metastatic]
    _require_enough(cohort)
    settings, outcomes = settings_for(cohort, options), outcomes_of(cohort)
    tested = context.followed(test, settings.moment) if test else []  # a fault is reported at once
    rows = [settings.row(each.facts) for each in cohort]
    inputs = usable_inputs(settings.moment, rows)
    if absent := absent_inputs(INPUTS[settings.moment], cohort):
        log.warning(
            "No row has a value under %s: the model is trained without it.", ", ".join(absent)
        )
    with context.display.progress("Cross-validating, then training", FOLDS + 1) as advance:
        folds = fold_numbers(cohort, recipe.seed)
        curves = out_of_fold_curves(inputs, rows, outcomes, folds, recipe, advance)
        model = SurvivalModel.fit(inputs, rows, outcomes, recipe)
        advance(FOLDS + 1)
    left_out = Counter("distant metastasis" for each in everyone if each.facts.is_metastatic)
    split = f"nested {FOLDS}-fold cross-validation on {table.name}"
    evaluations = {CROSS_VALIDATION: evaluation_of(split, cohort, curves, settings, left_out)}
    seen = Seen.of_ids([each.id for each in cohort], key)
    if test:
        trained = TrainedSurvival(settings, model)
        evaluations[TEST] = _score(trained, [seen], test, tested, key, unseen_only=True)
    settings.performance = " ".join(each.headline for each in evaluations.values())
    manifest = Manifest(
        format=2,
        name=run.name,
        task=run.task.name,
        trained_on=date.today(),
        settings=settings.model_dump(mode="json"),
        evaluation={name: each.as_json() for name, each in evaluations.items()},
    )
    about = render(
        "survival-card.md",
        manifest=manifest,
        settings=settings,
        fitted=model.fitted,
        served=sites_served(settings),
        inputs=[input_name(each.name) for each in model.fitted.encoder.inputs],
        credit=options.credit,
    )
    card = "\n".join([about, *(each.as_text() for each in evaluations.values())])
    files = {
        WEIGHTS: weights_of(model.network),
        FITTED: model.fitted.model_dump_json().encode(),
        SEEN: seen.model_dump_json().encode(),
        CARD: card.encode(),
    }
    return Bundle.assemble(manifest, files)


def evaluate(
    bundle: Bundle, table: Path, context: TrainingContext, unseen_only: bool
) -> SurvivalEvaluation:
    key = context.key
    lists = [name for name in (SEEN, RECALIBRATED_ON) if name == SEEN or name in bundle.contents]
    trained, seen = TrainedSurvival.read(bundle), [Seen.read(bundle, key, name) for name in lists]
    everyone = context.followed(table, trained.settings.moment)
    return _score(trained, seen, table, everyone, key, unseen_only)


def settings_for(cohort: Sequence[Followed], options: SurvivalOptions) -> SurvivalSettings:
    facts = [each.facts for each in cohort]
    operated = sum(any(i.name in each.results for i in FROM_SURGERY) for each in facts)
    inferred = Moment.AFTER_SURGERY if operated > len(facts) / 2 else Moment.BEFORE_TREATMENT
    moment = Moment(options.moment or cohort[0].moment or inferred)
    ages = [int(each.age) for each in facts if each.age is not None]
    editions = Counter(max(each.edition, OLDER) for each in facts if each.edition)
    if not ages:
        raise HyoidError("No row has an age, without which no patient is assessed.")
    settings = SurvivalSettings(
        moment=moment,
        treatment=options.treatment or "treatment like that of the model's cohort",
        clock=options.clock or moment.event,
        sites=dict(Counter(each.site for each in facts if each.site).most_common()),
        ages=(min(ages), max(ages)),
        ajcc_edition=editions.most_common(1)[0][0] if editions else None,
    )
    if not sites_served(settings):
        raise HyoidError(f"No named site has {LEAST_OF_A_SITE} patients. Fill in the site column.")
    return settings


def usable_inputs(moment: Moment, rows: Sequence[Row]) -> list[Input]:
    def is_usable(each: Input) -> bool:
        values = [row[each.name] for row in map(with_implied, rows) if each.name in row]
        return len(values) >= LEAST_KNOWN_SHARE * len(rows) and len(set(values)) > 1

    usable = list(filter(is_usable, INPUTS[moment]))
    if not any(each.name in ("t", "n") for each in usable):
        raise HyoidError("Too few rows have a t or an n, without which no patient is assessed.")
    return usable


def fold_numbers(cohort: Sequence[Followed], seed: int) -> Array:
    folds = folds_by_patient({each.id: each.died for each in cohort}, FOLDS, seed)
    number = {patient: k for k, fold in enumerate(folds) for patient in fold}
    return np.array([number[each.id] for each in cohort])


def _require_enough(cohort: Sequence[Followed]) -> None:
    deaths = sum(each.died and each.months <= YEAR_ENDS[-1] for each in cohort)
    followed = sum(each.months > YEAR_ENDS[-1] for each in cohort)
    if deaths < LEAST_DEATHS or followed < LEAST_FOLLOWED_FIVE_YEARS:
        raise HyoidError(
            f"Training needs {LEAST_DEATHS} deaths within 60 months, and "
            f"{LEAST_FOLLOWED_FIVE_YEARS} patients followed for longer. "
            f"The table has {deaths} and {followed}."
        )


def _score(
    trained: TrainedSurvival,
    seen: list[Seen],
    table: Path,
    everyone: list[Followed],
    key: Key | None,
    unseen_only: bool,
) -> SurvivalEvaluation:
    settings = trained.settings
    known = {i for listed in seen for i in listed.has_id([each.id for each in everyone], key)}
    cohort, left_out = [], Counter[str]()
    for each in everyone:
        if each.facts.site and each.facts.site not in settings.sites:
            left_out["a site that the model did not learn"] += 1
        elif unseen_only and each.id in known:
            left_out["seen in training"] += 1
        else:
            cohort.append(each)
    if not metrics.can_be_ranked(outcomes_of(cohort)):
        raise HyoidError(
            f"{table} cannot be scored: that needs a patient who died and one who outlived them."
            + "".join(f" Left out for {reason}: {n}." for reason, n in left_out.items())
        )
    absent = absent_inputs(trained.model.fitted.encoder.inputs, cohort)
    if not any(each.facts.t or each.facts.n for each in cohort):
        raise HyoidError(f"{table} has no T or N category. Head those columns t and n.")
    rows = [settings.row(each.facts) for each in cohort]
    curves = curves_with_withheld(trained.model, rows)
    flattering = 0 if unseen_only else len(known & {each.id for each in cohort})
    evaluation = evaluation_of(f"a test on {table.name}", cohort, curves, settings, left_out)
    rules = rules_in_words(trained.model, rows)
    return replace(evaluation, seen_in_training=flattering, absent=absent, rules=rules)


def absent_inputs(inputs: Sequence[Input], cohort: Sequence[Followed]) -> list[str]:
    """The inputs that no row fills. The column may be there under another name."""
    known = ({**vars(each.facts), **each.facts.results} for each in cohort)
    filled = {name for facts in known for name, value in facts.items() if value is not None}
    return [str(each.name) for each in inputs if each.name not in filled]


def evaluation_of(
    split: str,
    cohort: list[Followed],
    curves: dict[str, Array],
    settings: SurvivalSettings,
    left_out: Mapping[str, int],
) -> SurvivalEvaluation:
    outcomes, refusals = (
        outcomes_of(cohort),
        [str(why_unlike(each.facts, settings) or "") for each in cohort],
    )
    served = np.array([not reason for reason in refusals])
    return SurvivalEvaluation(
        split=split,
        scores=metrics.score(curves, outcomes),
        of_the_assessed=metrics.c_index(curves[ENSEMBLE][served], outcomes[served])
        if metrics.can_be_ranked(outcomes[served])
        else None,
        calibration_of_the_assessed=metrics.calibration(
            curves[ENSEMBLE][served], outcomes[served], 1
        )
        if served.any()
        else [],
        left_out=dict(left_out),
        seen_in_training=0,
        absent=[],
        predictions=list(zip(cohort, curves[ENSEMBLE], refusals, strict=True)),
    )
