"""Uses bfloat16, which halves a CPU's time, on the patches where it hardly changes the labels."""

import torch

from models.runtime import CompiledNetwork

NEAR = 1.0
"""Rounding is far too small to change a label that wins or loses by more logits than this."""
FEWEST_SAMPLES = 100
"""Of the rounding error, before its mean is trusted."""
WINDOW = 4
"""Margins are counted up to this many mean errors. One in `2 * WINDOW` of those changes sign."""
MOST_CHANGED = 0.016
"""The share of a structure's voxels that may change. It leaves a Dice of 0.992."""
PATIENCE = 3
"""A patch that is run twice costs what another saves. This many more of them pause the attempt."""
PAUSE = 16
"""So many patches then run in float32 alone."""


class CheckedBfloat16:
    """A `Network` for one scan. It repeats a patch in float32 if too many labels are close calls.

    The rounding error is measured on the patches that are run both ways.
    """

    def __init__(self, quick: CompiledNetwork, exact: CompiledNetwork, has_regions: bool) -> None:
        self._quick, self._exact, self._has_regions = quick, exact, has_regions
        self._error_sum, self._samples, self._credit = 0.0, 0, float(PATIENCE)
        self._sizes = self._changed = torch.zeros(1)
        """For each structure so far, its voxels and how many of them rounding may have changed."""

    def __call__(self, batch: torch.Tensor) -> torch.Tensor:
        if self._credit < 1:
            self._credit += 1 / PAUSE
            return self._exact(batch)
        self._exact.release_memory()
        logits = self._quick(batch)
        flat = logits[0].flatten(1)
        best = flat.amax(0) if self._has_regions else flat[1:].amax(0) - flat[0]
        voxels = (best > -NEAR).nonzero()[:, 0]
        margins = self._margins(flat[:, voxels])
        self._sizes = self._sizes + (margins > 0).sum(1)
        if not len(voxels) or self._accepts(margins):
            self._credit += 1
            return logits
        self._quick.release_memory()
        logits = self._exact(batch)
        errors = (self._margins(logits[0].flatten(1)[:, voxels]) - margins)[margins.abs() < NEAR]
        self._error_sum += float(errors.abs().sum())
        self._samples += len(errors)
        self._credit -= 1
        return logits

    def release_memory(self) -> None:
        self._quick.release_memory()
        self._exact.release_memory()

    def _margins(self, logits: torch.Tensor) -> torch.Tensor:
        """By how much each structure wins each voxel. It is negative where the structure loses."""
        if self._has_regions:
            return logits
        first, second = logits.topk(2, dim=0).values
        return logits[1:] - torch.where(logits[1:] == first, second, first)

    def _accepts(self, margins: torch.Tensor) -> bool:
        if self._samples < FEWEST_SAMPLES:
            return False
        close = margins.abs() <= WINDOW * self._error_sum / self._samples
        changed = self._changed + close.sum(1) / (2 * WINDOW)
        # Chance matters for a small structure. This allows three standard deviations of the count,
        # doubled because overlapping patches count a voxel about four times.
        if (changed + 6 * changed.sqrt() > MOST_CHANGED * self._sizes).any():
            return False
        self._changed = changed
        return True
