"""Refits a survival model's baseline to local patients, as a new version of that model."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from handlers.contract.finding import counted
from handlers.contract.identifiers import Key
from handlers.kinds.common.cards import render
from handlers.kinds.common.protocol import (
    TrainingContext,
)
from handlers.kinds.common.seen import RECALIBRATED_ON, Seen
from handlers.kinds.survival import training
from handlers.kinds.survival.eligibility import why_unlike
from handlers.kinds.survival.evaluation import SurvivalEvaluation
from handlers.kinds.survival.facts import Followed, outcomes_of
from handlers.kinds.survival.trained import FITTED, RECALIBRATION, TrainedSurvival
from models.bundle import CARD, MANIFEST, Bundle
from models.errors import HyoidError
from models.survival import metrics
from models.survival.calibration import CALIBRATED_YEARS
from models.survival.model import ENSEMBLE
from models.survival.outcomes import YEAR_ENDS
from models.survival.recalibration import hazard_ratio, held_out_ratios

LEAST_DEATHS = 15
"""Within five years. Even twenty deaths give the hazard only to within about 45 %."""
CARD_SECTION = "\n## Recalibration\n"


@dataclass(frozen=True)
class Recalibrated:
    """The new version of a model, and its cross-validation."""

    bundle: Bundle
    evaluation: SurvivalEvaluation
    """Each patient is scored with a baseline that was fitted without them."""
    summary: str
    """In Markdown."""


def recalibrate(bundle: Bundle, table: Path, context: TrainingContext) -> Recalibrated:
    """Starts from the model as it was trained, so an earlier recalibration is replaced."""
    trained, key = TrainedSurvival.read(bundle), context.key
    model, settings = trained.model.with_hazard_ratio(1), trained.settings
    everyone = context.followed(table, settings.moment)
    cohort, left_out = _local_patients(bundle, trained, everyone, key)
    outcomes, rows = outcomes_of(cohort), [settings.row(each.facts) for each in cohort]
    _require_enough(table, cohort, left_out)

    curves = model.curves(rows)
    before = metrics.calibration(curves[ENSEMBLE], outcomes, 1)
    ratio = hazard_ratio(curves[ENSEMBLE], outcomes)
    ratios = held_out_ratios(curves[ENSEMBLE], outcomes, training.fold_numbers(cohort, 0))
    curves[ENSEMBLE] = curves[ENSEMBLE] ** ratios[:, None]
    split = f"{training.FOLDS}-fold cross-validation of its recalibration on {table.name}"
    evaluation = replace(
        training.evaluation_of(split, cohort, curves, settings, left_out),
        absent=training.absent_inputs(model.fitted.encoder.inputs, cohort),
    )

    summary = render(
        "survival-recalibration.md",
        today=date.today(),
        ratio=ratio,
        before=before,
        after=evaluation,
    )
    card = bundle.contents[CARD].decode().partition(CARD_SECTION)[0]
    files = {name: content for name, content in bundle.contents.items() if name != MANIFEST} | {
        FITTED: model.with_hazard_ratio(ratio).fitted.model_dump_json().encode(),
        RECALIBRATED_ON: Seen.of_ids([e.id for e in cohort], key).model_dump_json().encode(),
        CARD: f"{card}{CARD_SECTION}\n{summary}\n{evaluation.as_text()}".encode(),
    }
    told = f"Recalibrated on {table.name}. In cross-validation there, {evaluation.local_headline}."
    if evaluation.calibration_fault:
        told += f" That is not acceptable: {evaluation.calibration_fault}."
    changes = {
        "format": 3,  # so that an earlier Hyoid refuses it, and does not ignore the new baseline
        "settings": settings.model_copy(update={"recalibration": told}).model_dump(mode="json"),
        "evaluation": bundle.manifest.evaluation | {RECALIBRATION: evaluation.as_json()},
    }
    made = Bundle.assemble(bundle.manifest.model_copy(update=changes), files)
    return Recalibrated(made, evaluation, summary)


def _local_patients(
    bundle: Bundle, trained: TrainedSurvival, everyone: list[Followed], key: Key | None
) -> tuple[list[Followed], dict[str, int]]:
    """The unseen patients whom a node would assess, and the number left out for each reason."""
    known = Seen.read(bundle, key).has_id([each.id for each in everyone], key)
    cohort, left_out = [], Counter[str]()
    for each in everyone:
        reason = (
            "seen in training" if each.id in known else why_unlike(each.facts, trained.settings)
        )
        if reason:
            left_out[str(reason)] += 1
        else:
            cohort.append(each)
    return cohort, left_out


def _require_enough(table: Path, cohort: list[Followed], left_out: dict[str, int]) -> None:
    deaths = int(outcomes_of(cohort).deaths.sum())
    years = CALIBRATED_YEARS[-1]
    if deaths < LEAST_DEATHS:
        fault = f"has {counted(deaths, 'death')} within {years} years, and needs {LEAST_DEATHS}"
    elif not any(each.months >= YEAR_ENDS[-1] for each in cohort):
        fault = f"has no patient who was followed for {years} years"
    else:
        return
    raise HyoidError(
        f"{table} cannot recalibrate the model: it {fault}."
        + "".join(f" Left out ({reason}): {count}." for reason, count in left_out.items())
        + " Add patients of the kind that the model is for, from earlier years if need be."
    )
