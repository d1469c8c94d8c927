"""Keeps a few of a cohort's scans in memory, and replaces them as training goes on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from models.grid import Array, Grid
from models.segmenter.unet.scans import ContouredScan, ScanSummary, box_of

POOL_BYTES = 2**30
FEWEST_SCANS = 8
STEPS_A_SCAN = 4
"""One scan is replaced after this many steps, so reading takes a small share of the time."""
PLACES = 500
TISSUE_HU = -500


@dataclass(frozen=True)
class PooledScan:
    """A scan that is ready to be cut, with each mask cropped to its structure."""

    ct: Grid
    masks: dict[str, Grid | None]
    """None for a structure that is absent."""
    places: dict[str, Array]
    """Some patient positions in each structure that is present."""
    tissue: Array
    """Some patient positions in the body."""

    @classmethod
    def of(cls, scan: ContouredScan) -> Self:
        ct, places = scan.ct, {}
        masks: dict[str, Grid | None] = dict.fromkeys(scan.masks)
        for name, mask in scan.masks.items():
            if box := box_of(mask):
                start = ct.position(np.array([side.start for side in box]))
                masks[name] = boxed = Grid(mask[box].copy(), start, ct.spacing)
                places[name] = boxed.position(_some(boxed.values))
        body = ct.values[::4, ::4, ::4] > TISSUE_HU
        return cls(ct, masks, places, ct.position(4 * _some(body if body.any() else ~body)))


def _some(mask: Array) -> Array:
    found = np.flatnonzero(mask)
    return np.column_stack(np.unravel_index(found[:: len(found) // PLACES + 1], mask.shape))


class ScanPool:
    """Which scans it holds depends on the step alone, so a resumed run draws the same ones."""

    def __init__(
        self, scans: Sequence[ContouredScan], summaries: Sequence[ScanSummary], seed: int
    ) -> None:
        scan_bytes = 2 * np.mean([each.voxels for each in summaries])
        self._size = min(len(scans), max(FEWEST_SCANS, int(POOL_BYTES / scan_bytes)))
        self._order = np.random.default_rng(seed).permutation(len(scans))
        self._summaries, self._scans = summaries, scans
        self._held: dict[int, PooledScan] = {}
        self._current: list[int] = []
        self.move_to(0)

    def move_to(self, step: int) -> None:
        places = step // STEPS_A_SCAN + np.arange(self._size)
        self._current = self._order.take(places, mode="wrap").tolist()
        self._held = {k: self._held[k] for k in self._current if k in self._held}

    def draw(self, rng: np.random.Generator, having: str | None = None) -> PooledScan:
        """A scan in which this structure is present, or any scan if the pool has none such."""
        suitable = [k for k in self._current if having and self._summaries[k].volume_ml.get(having)]
        chosen = int(rng.choice(suitable or self._current))
        if chosen not in self._held:
            self._held[chosen] = PooledScan.of(self._scans[chosen])
        return self._held[chosen]
