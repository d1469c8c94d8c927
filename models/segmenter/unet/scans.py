"""A contoured CT as training reads it, and the few facts about it that planning needs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel

from models.grid import Array, Grid

Vector = tuple[float, float, float]


@dataclass(frozen=True)
class ContouredScan:
    """A CT and its contours on one grid.

    A structure with no mask was not contoured, and may be in the scan. An empty mask is absent.
    """

    ct: Grid
    masks: dict[str, Array]

    def to_arrays(self) -> dict[str, Array]:
        names = np.frombuffer(json.dumps(list(self.masks)).encode(), np.uint8)
        arrays = {"hu": self.ct.values, "origin": self.ct.origin, "spacing": self.ct.spacing}
        for number, mask in enumerate(self.masks.values()):
            box = box_of(mask) or (slice(0, 0),) * 3
            arrays[f"mask {number}"] = mask[box]
            arrays[f"start {number}"] = np.array([side.start for side in box])
        return arrays | {"names": names}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        ct, masks = Grid(arrays["hu"], arrays["origin"], arrays["spacing"]), {}
        for number, name in enumerate(json.loads(arrays["names"].tobytes())):
            block, start = arrays[f"mask {number}"], arrays[f"start {number}"]
            masks[name] = np.zeros(ct.values.shape, bool)
            masks[name][tuple(map(slice, start, start + block.shape))] = block
        return cls(ct, masks)


class ScanSummary(BaseModel):
    """It is small, so that a whole cohort's fit in memory."""

    spacing_mm: Vector
    extent_mm: Vector
    volume_ml: dict[str, float]
    """For each contoured structure. It is 0 for one that is absent."""
    shared_ml: list[tuple[tuple[str, ...], float]] = []
    """Each set of structures that have voxels in common, with the volume of those voxels."""

    @classmethod
    def of(cls, scan: ContouredScan) -> Self:
        ct, names = scan.ct, list(scan.masks)
        bits = np.zeros(ct.values.shape, np.min_scalar_type(2 ** len(names)))
        for bit, mask in enumerate(scan.masks.values()):
            if box := box_of(mask):
                bits[box][mask[box]] |= 1 << bit
        codes, counts = np.unique(bits[bits > 0], return_counts=True)
        sets = [
            (tuple(name for bit, name in enumerate(names) if code >> bit & 1), count * ct.voxel_ml)
            for code, count in zip(codes.tolist(), counts.tolist(), strict=True)
        ]
        return cls(
            spacing_mm=ct.spacing.tolist(),
            extent_mm=(ct.spacing * ct.values.shape[::-1]).tolist(),
            volume_ml={name: sum(ml for among, ml in sets if name in among) for name in names},
            shared_ml=[each for each in sets if len(each[0]) > 1],
        )

    @property
    def voxels(self) -> int:
        return int(np.prod(np.divide(self.extent_mm, self.spacing_mm)))


def box_of(mask: Array) -> tuple[slice, ...] | None:
    """The smallest block that holds the mask, or None if the mask is empty."""
    if not (planes := np.flatnonzero(mask.any((1, 2)))).size:
        return None
    flat = np.asarray(mask[planes[0] : planes[-1] + 1].any(0))
    found = planes, np.flatnonzero(flat.any(1)), np.flatnonzero(flat.any(0))
    return tuple(slice(int(each[0]), int(each[-1]) + 1) for each in found)
