"""Keeps a contoured cohort in the encrypted cache, each scan on a grid along the patient's axes."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from handlers.kinds.common.contoured import ContouredPatient, ScanFacts
from models.errors import HyoidError
from models.grid import HU_RANGE, Array, Grid
from models.segmenter.unet.pool import TISSUE_HU
from models.segmenter.unet.scans import ContouredScan, ScanSummary, box_of
from node.cohort.images import fingerprint_of
from node.training.cache import CacheEntry, require_writable
from node.training.mask_table import MaskTable
from node.training.masks import resampled

FINEST_MM = 0.8
"""Finer voxels are joined. They would only fill the cache, as no model is planned so fine."""
MARGIN_VOXELS = 2

Check = Callable[[MaskTable, int], str]


class PreparedMasks:
    """The `PreparedCohort`. A scan is decoded once, and not at all if an earlier run kept it."""

    def __init__(self, cache: Path, read: Callable[[Check], MaskTable]) -> None:
        """`read` opens the cohort, and calls its argument to check each row."""
        require_writable(cache)
        self._cache = cache
        self._entries: dict[int, CacheEntry] = {}
        self.facts: dict[int, ScanFacts] = {}
        self.cohort = read(self._check)

    def scan(self, row: int) -> ContouredScan:
        if arrays := self._entries[row].read():
            return ContouredScan.from_arrays(arrays)
        return self._prepare(self.cohort, row)[0]  # the cache was emptied or damaged

    def version(self, row: int) -> str:
        return self._entries[row].name

    def _check(self, cohort: MaskTable, row: int) -> str:
        method = f"masks/{FINEST_MM}/{[*ScanFacts.model_fields]}/{cohort.recipe(row)}"
        entry = self._entries[row] = CacheEntry.of(self._cache, cohort.sources(row), method)
        if entry.exists() and (kept := entry.beside("facts").read()):
            self.facts[row] = ScanFacts.model_validate_json(kept["facts"].tobytes())
        else:
            self.facts[row] = self._prepare(cohort, row)[1]
        return self.facts[row].fingerprint

    def _prepare(self, cohort: MaskTable, row: int) -> tuple[ContouredScan, ScanFacts]:
        with cohort.open_unlocated(row) as patient:
            scan = _on_a_grid(patient.scan.volume, patient.masks)
            facts = _facts_of(patient, scan)
        entry, as_json = self._entries[row], facts.model_dump_json().encode()
        entry.write(scan.to_arrays())
        entry.beside("facts").write({"facts": np.frombuffer(as_json, np.uint8)})
        return scan, facts


def _on_a_grid(volume: Volume, masks: Mapping[str, Mask | None]) -> ContouredScan:
    """At the scan's own spacing, and without the air around the patient."""
    whole = volume.resample(volume.spacing * np.ceil(FINEST_MM / volume.spacing - 1e-3))
    box = box_of(whole.values > TISSUE_HU)
    if box is None:
        raise HyoidError("the scan shows only air. Check that its values are Hounsfield units")
    start = np.array([max(0, side.start - MARGIN_VOXELS) for side in box])
    hu = whole.values[tuple(map(slice, start, (side.stop + MARGIN_VOXELS for side in box)))]
    ct = Grid(np.rint(hu).clip(*HU_RANGE).astype(np.int16), whole.position(start), whole.spacing)
    return ContouredScan(ct, {name: _placed(name, mask, ct) for name, mask in masks.items()})


def _placed(name: str, mask: Mask | None, ct: Grid) -> Array:
    values = np.zeros(ct.values.shape, bool)
    if mask is None:
        return values
    if (placed := resampled(mask, Volume.of_grid(ct))) is None:
        raise HyoidError(f"mask_{name}: it lies outside the patient, or is only a speck")
    values[placed.box] = placed.values
    return values


def _facts_of(patient: ContouredPatient, scan: ContouredScan) -> ScanFacts:
    boxes = {name: box for name, mask in scan.masks.items() if (box := box_of(mask))}
    return ScanFacts(
        fingerprint=fingerprint_of(patient.scan.volume),
        summary=ScanSummary.of(scan),
        leftward_mm={name: _leftward_mm(scan, name, box[0]) for name, box in boxes.items()},
        age=patient.age,
        has_contrast=False if patient.scan.hides_iodine else patient.scan.has_contrast,
        lacks_slices=any(mask.lacks_slices for mask in patient.masks.values() if mask),
    )


def _leftward_mm(scan: ContouredScan, name: str, planes: slice) -> float:
    def middle(inside: Array) -> float:
        return float(np.average(np.arange(inside.shape[2]), weights=inside.sum((0, 1))))

    mask = scan.masks[name][planes]
    body = mask | (scan.ct.values[planes] > TISSUE_HU)
    return float((middle(mask) - middle(body)) * scan.ct.spacing[0])
