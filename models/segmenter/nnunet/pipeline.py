"""nnU-Net's prediction, from a CT to a label map."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from models.grid import Array
from models.segmenter.nnunet.blending import PatchBlender, padded
from models.segmenter.nnunet.folds import Folds
from models.segmenter.nnunet.labelling import fill_labels
from models.segmenter.nnunet.patches import patch_count, patch_starts
from models.segmenter.nnunet.plan import NnUnetPlan
from models.segmenter.nnunet.preparing import network_input, nonzero_box
from models.segmenter.nnunet.resampling import axis_resamplers, thick_axis
from models.segmenter.segmenter import Box, OnProgress, Pipeline, TooLargeError

MAX_VOXELS = 800_000_000
"""At the model's spacing."""
MAX_SIDE = 10_000
MAX_LOGIT_BYTES = 8 * 2**30
MAX_RUNS = 200_000
MAX_VOXELS_RUN = 200_000_000_000
"""Enough for 2,000 of the default patches, with five folds and mirroring."""


def load(plan: Mapping[str, Any], contents: Mapping[str, bytes]) -> Pipeline:
    return NnUnetPipeline(NnUnetPlan.model_validate(plan), contents)


class NnUnetPipeline:
    """A `Pipeline` that gives the labels that nnU-Net's own predictor gives."""

    def __init__(self, plan: NnUnetPlan, contents: Mapping[str, bytes]) -> None:
        self._plan, self._folds = plan, Folds(plan, contents)
        # Each of nnU-Net's readers reverses the file's axes.
        self._axes = [2 - axis for axis in plan.transpose]

    def patches(self, shape: tuple[int, ...], affine: Array) -> int:
        resampled = self._resampled([shape[axis] for axis in self._axes], affine)
        sides = list(zip(resampled, self._plan.patch_3d, strict=True))
        counts = (patch_count(n, side, self._plan.step) for n, side in sides)
        return self._runs_within_limits([max(each) for each in sides], prod(counts))

    def segment(self, ct: Array, affine: Array, box: Box, on_progress: OnProgress) -> Array:
        plan, device = self._plan, self._folds.device
        self.patches(ct[box].shape, affine)
        highest = max(plan.region_labels or [plan.outputs - 1])
        label_map = np.zeros_like(ct, np.min_scalar_type(highest))
        crop = nonzero_box(ct.transpose(self._axes))
        ct, labels = (each.transpose(self._axes)[crop] for each in (ct, label_map))
        boxed = [range(label_map.shape[axis])[box[axis]] for axis in self._axes]
        wanted = [
            range(max(part.start - kept.start, 0), min(part.stop, kept.stop) - kept.start)
            for part, kept in zip(boxed, crop, strict=True)
        ]
        if not all(wanted):
            return label_map

        (ct_mm, model_mm), shape = self._spacings(affine), self._resampled(ct.shape, affine)
        thick = thick_axis(plan.logit_resampling, model_mm, ct_mm)
        back = axis_resamplers(plan.logit_resampling, thick, shape, ct.shape, wanted, device)
        starts = patch_starts(shape, [each.reads for each in back], plan.patch_3d, plan.step)
        covered = [range(s[0], s[-1] + n) for s, n in zip(starts, plan.patch_3d, strict=True)]
        self._runs_within_limits(list(map(len, covered)), prod(map(len, starts)))
        self._require_room_for_logits(0, list(map(len, wanted)))

        held = [range(max(c.start, 0), min(c.stop, n)) for c, n in zip(covered, shape, strict=True)]
        thick = thick_axis(plan.ct_resampling, ct_mm, model_mm)
        there = axis_resamplers(plan.ct_resampling, thick, ct.shape, shape, held, device)
        # One axis is resampled last, so until then it has the length that it has in the CT.
        for axis, each in enumerate(there):
            _require_few_voxels([len(each.reads if i == axis else held[i]) for i in range(3)])
        image = padded(network_input(ct, plan.normalisation, there, thick), held, covered)
        planes = PatchBlender(plan, self._folds.for_one_scan(), image, starts, on_progress).planes()
        labels = labels[tuple(slice(each.start, each.stop) for each in wanted)]
        fill_labels(labels, planes, [each.start for each in covered[1:]], back, plan)
        on_progress(1.0)
        return label_map

    def _spacings(self, affine: Array) -> tuple[list[float], list[float]]:
        """The CT's and the model's. A 2D network takes the slices as they are."""
        # A NIfTI header holds float32, and the rounding can decide the resampled shape.
        ct_mm = np.linalg.norm(affine[:3, self._axes], axis=0).astype(np.float32).tolist()
        return ct_mm, [ct_mm[0], *self._plan.spacing][-3:]

    def _resampled(self, shape: Sequence[int], affine: Array) -> list[int]:
        sides = zip(*self._spacings(affine), shape, strict=True)
        return [max(round(old / new * count), 1) for old, new, count in sides]

    def _runs_within_limits(self, shape: Sequence[int], patches: int) -> int:
        plan = self._plan
        _require_few_voxels(shape)
        self._require_room_for_logits(plan.patch_3d[0], shape)
        runs, most = patches * plan.runs_a_patch, min(MAX_RUNS, MAX_VOXELS_RUN // prod(plan.patch))
        if runs > most:
            raise TooLargeError(
                f"the network would run {runs:,} times for this scan, and the limit is {most:,}"
            )
        return runs

    def _require_room_for_logits(self, planes: int, shape: Sequence[int]) -> None:
        """For so many planes in half precision, and four more in single precision."""
        needed = (2 * planes + 16) * (self._plan.outputs + 1) * prod(shape[1:])
        if needed > MAX_LOGIT_BYTES:
            raise TooLargeError(
                f"the model's outputs for this scan need {needed / 2**30:.0f} GiB, "
                f"and the limit is {MAX_LOGIT_BYTES // 2**30} GiB"
            )


def _require_few_voxels(shape: Sequence[int]) -> None:
    if prod(shape) > MAX_VOXELS or max(shape) > MAX_SIDE:
        raise TooLargeError(
            f"resampled for the model, the scan has {' x '.join(map(str, shape))} voxels, and "
            f"the limits are {MAX_VOXELS:,} in all and {MAX_SIDE:,} a side"
        )
