"""Splits a mask into separate lesions. Reports and evaluations both count lesions this way."""

from dataclasses import dataclass

import numpy as np
import scipy

from handlers.geometry.masks import Mask

SPECK_ML = 0.03
"""A smaller island is a speck. This is the volume of a ball 4 mm across."""
SPECK_VOXELS = 2
"""An island of so few voxels is a speck too, however coarse the scan."""
MOST_LESIONS = 40


@dataclass(frozen=True, eq=False)
class SplitMask:
    """The connected parts of a mask. Voxels that touch at a corner are connected."""

    lesions: tuple[Mask, ...]
    """The largest first."""
    specks: int
    """How many islands were left out as too small."""
    surplus: int
    """How many more were left out because there were too many. None is larger than a kept one."""


def split_lesions(mask: Mask, keeps_specks: bool = False, most: int = MOST_LESIONS) -> SplitMask:
    islands, count = scipy.ndimage.label(mask.values, np.ones((3, 3, 3)))
    voxels, ml = np.zeros(count + 1, int), np.zeros(count + 1)
    for plane, inside, voxel_ml in zip(islands, mask.values, mask.voxels_ml, strict=True):
        numbers, counts = np.unique(plane[inside], return_counts=True)
        voxels[numbers] += counts
        ml[numbers] += counts * voxel_ml
    real = np.flatnonzero(voxels if keeps_specks else (ml >= SPECK_ML) & (voxels > SPECK_VOXELS))
    kept = real[np.argsort(-ml[real], kind="stable")][:most]
    # Only the kept islands get a box, as noise may have millions.
    ranks = np.zeros(count + 1, islands.dtype)
    ranks[kept] = 1 + np.arange(len(kept))
    for plane, inside in zip(islands, mask.values, strict=True):
        plane[inside] = ranks[plane[inside]]
    lesions = []
    for rank, box in enumerate(scipy.ndimage.find_objects(islands), 1):
        k, row, column = (at + side.start for at, side in zip(mask.start, box, strict=True))
        lesions.append(Mask(mask.volume, (k, row, column), islands[box] == rank))
    return SplitMask(tuple(lesions), count - len(real), len(real) - len(kept))
