"""Where the patches lie, and how much each of a patch's voxels counts."""

from collections.abc import Sequence
from functools import reduce
from math import ceil, prod

import numpy as np
import torch

Starts = list[list[int]]
"""For each axis, the first index of each patch. It is negative if a patch overhangs the scan."""

MARGINS = (3 / 8, 1 / 4, 1 / 8, 0)
"""As shares of a patch. With the first, a patch that is left out had next to no weight."""
STRETCH, LONGEST_STRETCHED_STEP = 1.25, 0.8
"""A part that is only just too long for its patches need not take another layer of them."""


def patch_count(length: int, patch: int, step: float) -> int:
    return max(ceil((length - patch) / max(patch * step, 1)), 0) + 1


def patch_starts(
    shape: Sequence[int], needed: Sequence[range], patch: Sequence[int], step: float
) -> Starts:
    """Patches that cover what is `needed` of a scan.

    A network's answer depends on where its patches lie. So this takes the choice that is nearest
    to the whole scan's patches, among those that halve the work.
    """
    whole = [_evenly(range(n), n, side, step) for n, side in zip(shape, patch, strict=True)]
    choices = [
        [_covering(*each, margin) for each in zip(whole, needed, patch, strict=True)]
        for margin in MARGINS
    ]
    fewest_shared = choices[-1]
    for own_step in (step, min(STRETCH * step, max(step, LONGEST_STRETCHED_STEP))):
        axes = zip(fewest_shared, needed, shape, patch, strict=True)
        choices.append(
            [
                min(shared, _evenly(part, n, side, own_step), key=len) if len(part) < n else shared
                for shared, part, n, side in axes
            ]
        )
    half = prod(map(len, whole)) / 2
    return next((each for each in choices if prod(map(len, each)) <= half), fewest_shared)


def _evenly(part: range, length: int, patch: int, step: float) -> list[int]:
    if length <= patch:
        return [-((patch - length) // 2)]
    if len(part) <= patch:
        return [int(np.clip(part.start - (patch - len(part)) // 2, 0, length - patch))]
    count = patch_count(len(part), patch, step)
    gap = (len(part) - patch) / (count - 1)
    return [part.start + round(gap * i) for i in range(count)]


def _covering(starts: list[int], part: range, patch: int, margin: float) -> list[int]:
    """Leaves out the outer patches, as long as the others still cover the part and its margin."""
    low, high = part.start - margin * patch, part.stop + margin * patch
    first = max((i for i, start in enumerate(starts) if start <= low), default=0)
    last = min((i for i, at in enumerate(starts) if at + patch >= high), default=len(starts) - 1)
    return starts[min(first, last) : max(first, last) + 1]


def patch_weights(patch: Sequence[int]) -> torch.Tensor:
    """nnU-Net's Gaussian: 10 at the centre, in half precision, and never 0."""
    curves = [np.exp(-0.5 * ((np.arange(side) - side // 2) / (side / 8)) ** 2) for side in patch]
    weights = torch.from_numpy(10 * reduce(np.multiply.outer, curves)).half()
    return weights.clamp_(min=float(weights[weights > 0].min()))
