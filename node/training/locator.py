"""Trains and scores the locator from a table of contoured scans."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np

from handlers.geometry.volume import Volume
from handlers.kinds.locator import locate
from models.bundle import CARD, WEIGHTS, Bundle, Manifest, name_from
from models.errors import HyoidError
from models.grid import Array, Grid
from models.locator.anatomy import STRUCTURES, Structure
from models.locator.crops import ContouredScan
from models.locator.fitting import LocatorRecipe, fit_network
from models.locator.limits import Limits
from models.locator.locator import Locator, LocatorSettings
from models.locator.scoring import StructureScore, agreement, scan_hash, score
from models.splits import held_out_patients
from models.weights import weights_of
from node.base.progress import each_with_progress, progress
from node.cohort.table import TableRow, parse_rows, read_table
from node.imaging.nifti import read_mask
from node.registry.installed import LOCATOR
from node.training.cards import locator_card
from node.training.scans import only_volume

COLUMNS = ("patient_id", "path", *(f"mask_{name}" for name in STRUCTURES))
TUNING_SHARE = 0.15
FINEST_MM = (2.0, 2.0, 1.0)
"""The cohort is held in memory, and the network sees nothing finer."""


@dataclass(frozen=True)
class Contoured:
    path: Path
    scan: ContouredScan


def train_locator(
    table: Path, out: Path, recipe: LocatorRecipe, test_table: Path | None, credit: str
) -> Bundle:
    cohort = read_contoured(table)
    test = read_contoured(test_table) if test_table else []
    strata = {each.scan.patient_id: tuple(each.scan.masks) for each in cohort}
    held_out = held_out_patients(strata, TUNING_SHARE, recipe.seed)
    scans = [each.scan for each in cohort if each.scan.patient_id not in held_out]
    if not held_out or not any(len(scan.masks) == len(STRUCTURES) for scan in scans):
        raise HyoidError(f"{table} needs at least two patients with both structures contoured.")
    settings = LocatorSettings(
        recipe=recipe,
        limits=Limits.around([_structures(scan) for scan in scans]),
        training_scans=sorted(scan_hash(each.scan.ct.values) for each in cohort),
    )
    if shared := {each.scan.patient_id for each in test} & set(strata):
        raise HyoidError(f"{len(shared)} patients are in both tables: a test needs unseen ones.")
    require_unseen(settings, test)

    checkpoint = out.with_name(f"{out.name}.checkpoint")
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    with progress("Training the locator", recipe.steps) as advance:
        network = fit_network(scans, recipe, checkpoint, advance)
    locator = Locator(network, settings)
    scores = {
        "tuning": score_locator(locator, [c for c in cohort if c.scan.patient_id in held_out])
    }
    if test:
        scores["test"] = score_locator(locator, test)

    manifest = Manifest(
        name=name_from(out),
        task=LOCATOR,
        trained_on=date.today(),
        settings=settings.model_dump(mode="json"),
        evaluation={
            split: {name: each.model_dump() for name, each in by_structure.items()}
            for split, by_structure in scores.items()
        },
    )
    card = locator_card(manifest, settings, scans, scores, credit)
    bundle = Bundle.assemble(manifest, {WEIGHTS: weights_of(network), CARD: card.encode()})
    bundle.write(out)
    checkpoint.unlink()
    return bundle


def read_contoured(table: Path) -> list[Contoured]:
    """Rows with no contour at all teach and test nothing, and are passed over."""
    rows = [row for row in read_table(table, COLUMNS) if any(map(row.optional, COLUMNS[2:]))]
    if not rows:
        raise HyoidError(f"{table} names no mask in {' or '.join(COLUMNS[2:])}.")
    cohort = parse_rows(each_with_progress(f"Reading {table.name}", rows), _contoured)
    return sorted(cohort, key=lambda each: (each.scan.patient_id, each.path))


def require_unseen(settings: LocatorSettings, cohort: list[Contoured]) -> None:
    if seen := [c for c in cohort if scan_hash(c.scan.ct.values) in settings.training_scans]:
        raise HyoidError(
            f"{len(seen)} of these scans, such as {seen[0].path}, were in the locator's training "
            "table. A score on them would flatter it: leave them out."
        )


def score_locator(locator: Locator, cohort: list[Contoured]) -> dict[str, StructureScore]:
    agreements = defaultdict(list)
    for each in each_with_progress("Scoring the locator", cohort):
        with only_volume(each.path) as volume:
            found = locate(volume, locator).whole
        for name, mask in each.scan.masks.items():
            agreements[name].append(agreement(found.get(name), each.scan.ct.with_values(mask)))
    return {name: score(agreements[name]) for name in STRUCTURES if name in agreements}


def _contoured(row: TableRow) -> Contoured:
    with only_volume(row.path("path")) as volume:
        ct = _at_own_spacing(volume)
    masks = {}
    for name in STRUCTURES:
        if row.optional(f"mask_{name}"):
            masks[name] = _mask_on(ct, read_mask(row.path(f"mask_{name}")))
            if not masks[name].any():
                raise HyoidError(f"mask_{name} is empty, or lies outside the scan")
    return Contoured(row.path("path"), ContouredScan(row.required("patient_id"), ct, masks))


def _mask_on(ct: Grid, contour: Volume) -> Array:
    mask = np.zeros(ct.values.shape, bool)
    drawn = [k for k in range(len(contour.origins)) if contour.decode(k).any()]
    if drawn:  # most slices of a mask are empty, and sampling them is most of the cost
        low, high = replace(contour, origins=contour.origins[drawn]).bounds
        first, last = ct.index(np.array([low, high]))[:, 0]
        margin = np.diff(contour.heights).max() / ct.spacing[2] + 1
        slab = slice(max(0, int(first - margin)), max(0, int(last + margin) + 1))
        mask[slab] = contour.sample(ct.positions()[slab], outside=0) > 0.5
    return mask


def _at_own_spacing(volume: Volume) -> Grid:
    steps = volume.column_step, volume.row_step, np.median(np.diff(volume.heights))
    grid = volume.resample(np.maximum([np.linalg.norm(step) for step in steps], FINEST_MM))
    return grid.with_values(np.rint(grid.values).astype(np.int16))


def _structures(scan: ContouredScan) -> dict[str, Structure]:
    return {name: Structure(scan.ct.with_values(mask)) for name, mask in scan.masks.items()}
