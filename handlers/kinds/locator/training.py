"""Trains and scores the locator, with the cohorts and the trainer that every segmenter uses."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import numpy as np

from handlers.geometry.volume import Volume
from handlers.kinds.common.cards import describe_left_out, render
from handlers.kinds.common.contoured import PreparedCohort
from handlers.kinds.common.protocol import Evaluation, TrainingContext, TrainingRun
from handlers.kinds.locator import LocatorOptions
from handlers.kinds.locator.locating import locate
from handlers.kinds.segmenter.training_set import TrainingScans, rows_with, usable_rows
from models.bundle import CARD, UNET_FORMAT, WEIGHTS, Bundle, Manifest
from models.errors import HyoidError, listed
from models.grid import Grid
from models.locator.anatomy import STRUCTURES, Structure
from models.locator.limits import Limits
from models.locator.locator import Locator, LocatorSettings
from models.locator.recipe import LocatorRecipe, fit_locator
from models.locator.scoring import StructureScore, agreement, scan_hash, score, score_table
from models.segmenter.settings import Label, Role
from models.segmenter.unet.scans import ContouredScan, box_of
from models.splits import held_out_patients
from models.weights import weights_of

TUNING_SHARE = 0.15
HASHED_AT_MM = (2.0, 2.0, 1.0)
"""A locator from before Hyoid 0.11 knows its training scans by their voxels at this spacing."""


def train(run: TrainingRun, options: LocatorOptions, context: TrainingContext) -> Bundle:
    columns = [each.name for each in context.purpose_of(run.cohort, None).labels]
    further = [name for name in columns if name.lower() not in STRUCTURES]
    prepared = _prepared(run.cohort, context, further)
    test = _prepared(options.test, context, further) if options.test else None
    rows, left_out = usable_rows(prepared)
    tuning = [] if test else _tuning_rows(prepared, rows, options.seed)
    scans = TrainingScans(prepared, [row for row in rows if row not in tuning])
    has_both = any(each.leftward_mm.keys() >= set(STRUCTURES) for each in scans.facts)
    if not has_both or not (test or tuning):
        raise HyoidError(
            f"{run.cohort} needs two or more patients with both structures contoured."
            + listed([f"left out, as {each}" for each in describe_left_out(left_out)])
        )
    recipe = LocatorRecipe(
        further_structures=tuple(filter(scans.number_with, further)),
        **options.model_dump(include={"seed", "steps"}, exclude_none=True),
    )
    hashes = sorted(_hash_of(prepared, row) for row in rows)
    if test:
        ids = set(map(prepared.cohort.patient_id, rows))
        if shared := ids & set(map(test.cohort.patient_id, test.cohort.rows)):
            raise HyoidError(
                f"{len(shared)} patients are in both tables: a test needs unseen ones."
            )
        _refuse_seen([row for row in test.cohort.rows if _hash_of(test, row) in hashes])
    limits = Limits.around([_structures(scan) for scan in scans])
    settings = LocatorSettings(recipe=recipe, limits=limits, training_scans=hashes)

    checkpoint = scans.checkpoint(run.checkpoints / "locator.safetensors", recipe)
    mirrored = scans.mirrored(recipe.structures)
    with context.display.progress("Training the locator", recipe.steps, True) as advance:
        network = fit_locator(
            scans,
            scans.summaries,
            mirrored,
            recipe,
            checkpoint,
            lambda e: advance(e * recipe.steps),
        )
    split, scored = ("test", (test, test.cohort.rows)) if test else ("tuning", (prepared, tuning))
    scores = _scores(Locator(network, settings), *scored, context)

    manifest = Manifest(
        format=UNET_FORMAT,
        name=run.name,
        task=run.task.name,
        trained_on=date.today(),
        settings=settings.model_dump(mode="json"),
        evaluation={split: _as_json(scores)},
    )
    card = render(
        "locator-card.md",
        manifest=manifest,
        settings=settings,
        scans=scans,
        left_out=describe_left_out(left_out),
        split=split,
        table=score_table(scores),
        credit=options.credit,
    )
    return Bundle.assemble(manifest, {WEIGHTS: weights_of(network), CARD: card.encode()})


def evaluate(locator: Locator, table: Path, context: TrainingContext) -> Evaluation:
    prepared, known = _prepared(table, context), set(locator.settings.training_scans)
    rows = prepared.cohort.rows

    def is_seen(row: int) -> bool:
        with prepared.cohort.open_unlocated(row) as patient:
            return bool(known & {_hash_of(prepared, row), _earlier_hash(patient.scan.volume)})

    _refuse_seen(list(filter(is_seen, rows)))
    scores = _scores(locator, prepared, rows, context)
    notes = [f"Left out, as {each}" for each in describe_left_out(prepared.cohort.left_out)]
    return Evaluation({"n": len(rows), **_as_json(scores)}, score_table(scores), notes=notes)


def _prepared(table: Path, context: TrainingContext, further: Sequence[str] = ()) -> PreparedCohort:
    labels = [Label(name=name, role=Role.ANATOMY, numbers=()) for name in (*STRUCTURES, *further)]
    prepared = context.prepared_masks(table, labels)
    if empty := [
        f"row {row}: mask_{name} is empty. Leave the cell empty if nobody contoured it"
        for row in prepared.cohort.rows
        for name in STRUCTURES
        if prepared.facts[row].summary.volume_ml.get(name) == 0
    ]:
        raise HyoidError(f"{table} needs correcting:{listed(empty)}")
    return prepared


def _tuning_rows(prepared: PreparedCohort, rows: Sequence[int], seed: int) -> list[int]:
    having = {name: set(rows_with(name, prepared, rows)) for name in STRUCTURES}
    strata = {
        prepared.cohort.patient_id(row): names
        for row in rows
        if (names := tuple(name for name in STRUCTURES if row in having[name]))
    }
    held_out = held_out_patients(strata, TUNING_SHARE, seed)
    return [row for row in rows if prepared.cohort.patient_id(row) in held_out]


def _hash_of(prepared: PreparedCohort, row: int) -> str:
    return prepared.cohort.fingerprint(row)[:16]


def _earlier_hash(volume: Volume) -> str:
    grid = volume.resample(np.maximum(volume.spacing, HASHED_AT_MM))
    return scan_hash(np.rint(grid.values).astype(np.int16))


def _refuse_seen(rows: Sequence[int]) -> None:
    if rows:
        raise HyoidError(
            f"{len(rows)} of these scans were in the locator's training table. A score on them "
            f"would be too high, so leave them out.{listed([f'row {row}' for row in rows])}"
        )


def _scores(
    locator: Locator, prepared: PreparedCohort, rows: Sequence[int], context: TrainingContext
) -> dict[str, StructureScore]:
    agreements = defaultdict(list)
    for row in context.display.each_with_progress("Scoring the locator", rows):
        with prepared.cohort.open_unlocated(row) as patient:
            found = locate(patient.scan.volume, locator).whole
        for name, contour in _structures(prepared.scan(row)).items():
            grid = _reaching(contour, found.get(name))
            agreements[name].append(agreement(found.get(name), grid))
    return {name: score(agreements[name]) for name in STRUCTURES if name in agreements}


def _as_json(scores: dict[str, StructureScore]) -> dict[str, object]:
    return {name: each.model_dump() for name, each in scores.items()}


def _structures(scan: ContouredScan) -> dict[str, Structure]:
    """Each is cropped, so that a whole cohort's fit in memory."""
    structures = {}
    for name in STRUCTURES:
        if name in scan.masks and (box := box_of(scan.masks[name])):
            origin = scan.ct.position(np.array([side.start for side in box]))
            structures[name] = Structure(
                Grid(scan.masks[name][box].copy(), origin, scan.ct.spacing)
            )
    return structures


def _reaching(contour: Structure, found: Structure | None) -> Grid:
    """The contour's grid, made large enough to hold what was found too."""
    grid, both = contour.probability, [each for each in (contour, found) if each]
    start = np.floor(grid.index(np.min([each.low for each in both], axis=0))) - 1
    stop = np.ceil(grid.index(np.max([each.high for each in both], axis=0))) + 2
    return grid.window(start, stop - start, False)
