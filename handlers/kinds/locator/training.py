"""Trains and scores the locator from a table of contoured scans."""

from collections import defaultdict
from datetime import date
from pathlib import Path

from handlers.kinds.common.cards import render
from handlers.kinds.common.protocol import (
    Evaluation,
    TrainingContext,
    TrainingRun,
)
from handlers.kinds.locator import LocatorOptions
from handlers.kinds.locator.locating import locate
from models.bundle import CARD, WEIGHTS, Bundle, Manifest
from models.errors import HyoidError
from models.locator.anatomy import STRUCTURES, Structure
from models.locator.crops import ContouredScan
from models.locator.fitting import LocatorRecipe, fit_network
from models.locator.limits import Limits
from models.locator.locator import Locator, LocatorSettings
from models.locator.scoring import StructureScore, agreement, scan_hash, score, score_table
from models.splits import held_out_patients
from models.weights import weights_of

TUNING_SHARE = 0.15

Contoured = list[tuple[Path, ContouredScan]]


def train(run: TrainingRun, options: LocatorOptions, context: TrainingContext) -> Bundle:
    recipe = LocatorRecipe(**options.model_dump(include={"seed", "steps"}, exclude_none=True))
    cohort = context.contoured(run.cohort)
    test = context.contoured(options.test) if options.test else []
    strata = {scan.patient_id: tuple(scan.masks) for _, scan in cohort}
    held_out = held_out_patients(strata, TUNING_SHARE, recipe.seed)
    scans = [scan for _, scan in cohort if scan.patient_id not in held_out]
    if not held_out or not any(len(scan.masks) == len(STRUCTURES) for scan in scans):
        raise HyoidError(f"{run.cohort} needs two or more patients with both structures contoured.")
    settings = LocatorSettings(
        recipe=recipe,
        limits=Limits.around([_structures(scan) for scan in scans]),
        training_scans=sorted(scan_hash(scan.ct.values) for _, scan in cohort),
    )
    if shared := {scan.patient_id for _, scan in test} & set(strata):
        raise HyoidError(f"{len(shared)} patients are in both tables: a test needs unseen ones.")
    _require_unseen(settings, test)

    run.checkpoints.mkdir(parents=True, exist_ok=True)
    with context.display.progress("Training the locator", recipe.steps) as advance:
        network = fit_network(scans, recipe, run.checkpoints / "locator.safetensors", advance)
    locator = Locator(network, settings)
    tuning = [(path, scan) for path, scan in cohort if scan.patient_id in held_out]
    splits = {"tuning": tuning, "test": test}
    scores = {name: _scores(locator, each, context) for name, each in splits.items() if each}

    manifest = Manifest(
        name=run.name,
        task=run.task.name,
        trained_on=date.today(),
        settings=settings.model_dump(mode="json"),
        evaluation={split: _as_json(each) for split, each in scores.items()},
    )
    card = render(
        "locator-card.md",
        manifest=manifest,
        settings=settings,
        scans=len(scans),
        contours={name: sum(name in scan.masks for scan in scans) for name in STRUCTURES},
        tables={split: score_table(each) for split, each in scores.items()},
        credit=options.credit,
    )
    return Bundle.assemble(manifest, {WEIGHTS: weights_of(network), CARD: card.encode()})


def evaluate(locator: Locator, table: Path, context: TrainingContext) -> Evaluation:
    cohort = context.contoured(table)
    _require_unseen(locator.settings, cohort)
    scores = _scores(locator, cohort, context)
    return Evaluation({"n": len(cohort), **_as_json(scores)}, score_table(scores))


def _require_unseen(settings: LocatorSettings, cohort: Contoured) -> None:
    seen = [path for path, scan in cohort if scan_hash(scan.ct.values) in settings.training_scans]
    if seen:
        raise HyoidError(
            f"{len(seen)} of these scans, such as {seen[0]}, were in the locator's training "
            "table. A score on them would be too high, so leave them out."
        )


def _scores(
    locator: Locator, cohort: Contoured, context: TrainingContext
) -> dict[str, StructureScore]:
    agreements = defaultdict(list)
    for path, scan in context.display.each_with_progress("Scoring the locator", cohort):
        with context.volume(path) as volume:
            found = locate(volume, locator).whole
        for name, mask in scan.masks.items():
            agreements[name].append(agreement(found.get(name), scan.ct.with_values(mask)))
    return {name: score(agreements[name]) for name in STRUCTURES if name in agreements}


def _as_json(scores: dict[str, StructureScore]) -> dict[str, object]:
    return {name: each.model_dump() for name, each in scores.items()}


def _structures(scan: ContouredScan) -> dict[str, Structure]:
    return {name: Structure(scan.ct.with_values(mask)) for name, mask in scan.masks.items()}
