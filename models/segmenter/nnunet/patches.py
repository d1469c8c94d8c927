"""Where the patches lie, and how much each of a patch's voxels counts."""

from collections.abc import Sequence
from functools import reduce
from math import ceil, prod

import numpy as np
import torch

Starts = list[list[int]]
"""For each axis, the first index of each patch. It is negative if a patch overhangs the scan."""


def patch_count(length: int, patch: int, step: float) -> int:
    return max(ceil((length - patch) / max(patch * step, 1)), 0) + 1


def patch_starts(
    shape: Sequence[int], needed: Sequence[range], patch: Sequence[int], step: float
) -> Starts:
    """Patches that cover what is `needed` of a scan.

    A network's answer depends a little on where its patches lie, so the whole scan's own patches
    are preferred. If that would not halve the work, the needed part gets patches of its own.
    """
    whole = [_evenly(range(n), n, side, step) for n, side in zip(shape, patch, strict=True)]
    shared = list(map(_covering, whole, needed, patch))
    own = [_evenly(*each, step) for each in zip(needed, shape, patch, strict=True)]
    is_halved = 2 * prod(map(len, shared)) <= prod(map(len, whole))
    return shared if is_halved else [min(a, b, key=len) for a, b in zip(shared, own, strict=True)]


def _evenly(part: range, length: int, patch: int, step: float) -> list[int]:
    if length <= patch:
        return [-((patch - length) // 2)]
    if len(part) <= patch:
        return [int(np.clip(part.start - (patch - len(part)) // 2, 0, length - patch))]
    count = patch_count(len(part), patch, step)
    gap = (len(part) - patch) / (count - 1)
    return [part.start + round(gap * i) for i in range(count)]


def _covering(starts: list[int], part: range, patch: int) -> list[int]:
    """Leaves out the outer patches, as long as the others still cover the part."""
    first = max(i for i, start in enumerate(starts) if start <= part.start)
    last = min(i for i, start in enumerate(starts) if start + patch >= part.stop)
    return starts[min(first, last) : max(first, last) + 1]


def patch_weights(patch: Sequence[int]) -> torch.Tensor:
    """nnU-Net's Gaussian: 10 at the centre, in half precision, and never 0."""
    curves = [np.exp(-0.5 * ((np.arange(side) - side // 2) / (side / 8)) ** 2) for side in patch]
    weights = torch.from_numpy(10 * reduce(np.multiply.outer, curves)).half()
    return weights.clamp_(min=float(weights[weights > 0].min()))
