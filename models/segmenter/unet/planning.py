"""Chooses a U-Net's resolution, patch and size from its cohort and from the machine."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from models.device import best_device
from models.errors import HyoidError
from models.grid import Array
from models.segmenter.unet.plan import MAX_STRUCTURES, UNetPlan
from models.segmenter.unet.scans import ScanSummary

FIELD_MM = 160.0
"""A patch of this side spans a neck, so the network can tell which side it is looking at."""
PATCH_VOXELS = {"cpu": 80**3, "cuda": 160**3}
"""Past this, the voxels are made larger. A CPU would otherwise take too few steps to learn."""
CHANNELS = (32, 64, 96, 128, 192)
DEEP_FROM_VOXELS = 72
"""A patch with a side this long gets the fifth level, so that each output sees across it."""
LEAST_SHARED = 0.002
"""The share of a structure that must overlap others for the overlap to get a label number."""
MOST_OVERLAPS = 180


def plan_for(
    summaries: Sequence[ScanSummary], structures: Sequence[str], mirrored: Mapping[str, str | None]
) -> UNetPlan:
    """`mirrored` gives each structure's name in a mirror image, or None if it has none."""
    if len(structures) > MAX_STRUCTURES:
        raise HyoidError(
            f"There are {len(structures)} structures, and one model can learn {MAX_STRUCTURES}. "
            "Divide them among several models."
        )
    field = np.minimum(np.median([each.extent_mm for each in summaries], axis=0), FIELD_MM)
    usual = np.median([each.spacing_mm for each in summaries], axis=0)
    spacing = _affordable(usual, field, PATCH_VOXELS[best_device().type])
    channels = CHANNELS if (field / spacing).max() >= DEEP_FROM_VOXELS else CHANNELS[:-1]
    stride = 2 ** (len(channels) - 1)
    patch = np.rint(field / spacing / stride).clip(2) * stride
    return UNetPlan(
        spacing_mm=spacing.round(4).tolist(),
        patch=patch[::-1].astype(int).tolist(),
        channels=channels,
        structures=tuple(structures),
        mirrored=mirrored_outputs(structures, mirrored),
        overlaps=_overlaps(summaries, structures),
    )


def mirrored_outputs(
    structures: Sequence[str], mirrored: Mapping[str, str | None]
) -> tuple[int | None, ...]:
    outputs: dict[str | None, int] = {name: k for k, name in enumerate(structures)}
    return tuple(outputs.get(mirrored[name]) for name in structures)


def _affordable(spacing: Array, field: Array, voxels: int) -> Array:
    """The finest axes are coarsened first."""
    while np.prod(field / spacing) > voxels:
        spacing = np.maximum(spacing, 1.02 * spacing.min())
    return spacing


def _overlaps(
    summaries: Sequence[ScanSummary], structures: Sequence[str]
) -> tuple[tuple[int, ...], ...]:
    whole = {n: sum(each.volume_ml.get(n, 0) for each in summaries) for n in structures}
    shares: Counter[tuple[int, ...]] = Counter()
    for summary in summaries:
        for names, ml in summary.shared_ml:
            if len(learnt := [name for name in names if name in whole]) > 1:
                outputs = tuple(sorted(map(structures.index, learnt)))
                shares[outputs] += ml / min(whole[name] for name in learnt)  # type: ignore[assignment]
    commonest = shares.most_common(MOST_OVERLAPS)
    return tuple(sorted(outputs for outputs, share in commonest if share >= LEAST_SHARED))
