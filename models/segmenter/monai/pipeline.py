"""Segments a CT as MONAI would, with a network from a MONAI bundle or an ONNX file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from models.device import best_device
from models.errors import HyoidError
from models.grid import Array
from models.runtime import Network
from models.segmenter.monai.labelling import label_map
from models.segmenter.monai.networks import PatchNetwork
from models.segmenter.monai.plan import MonaiPlan, SlidingWindow, first_fault
from models.segmenter.monai.preparation import largest_shape, prepare
from models.segmenter.monai.windows import WindowLayout
from models.segmenter.segmenter import Box, OnProgress, Pipeline, TooLargeError

INTERPOLATION_REACH = 3
"""A part of a scan can need this many more resampled voxels than a scan of its size has."""
MULTIPLES = (1, 2, 4, 8, 16, 32, 64)
GPU_SHARE = 0.25
"""Scores are blended on the GPU if they take at most this share of its free memory."""


def load(plan: dict[str, Any], contents: Mapping[str, bytes]) -> Pipeline:
    try:
        checked = MonaiPlan.model_validate(plan)
    except ValidationError as error:
        raise HyoidError(
            f"The bundle's plan is not allowed ({first_fault(error)}). Import the model again."
        ) from error
    return MonaiPipeline(checked, contents)


class MonaiPipeline:
    """A `Pipeline`. It prepares the whole scan even for a box, as a z-score depends on it all."""

    def __init__(self, plan: MonaiPlan, contents: Mapping[str, bytes]) -> None:
        self._plan, self._device = plan, best_device()
        self._network = PatchNetwork(plan, contents)
        if min(plan.windows.roi_size) > 0:
            self._network.for_patch(plan.windows.roi_size)

    def patches(self, shape: tuple[int, ...], affine: Array) -> int:
        prepared = largest_shape(self._plan.preparation, shape, affine, INTERPOLATION_REACH)
        return self._layout(self._plan.windows, prepared).count

    def segment(self, ct: Array, affine: Array, box: Box, on_progress: OnProgress) -> Array:
        plan = self._plan
        largest_shape(plan.preparation, ct.shape, affine)
        self.patches(ct[box].shape, affine)
        prepared = prepare(plan.preparation, ct, affine, plan.labelling.resampled == "labels")
        sides = list(zip(prepared.back, box, plan.windows.roi_size, strict=True))
        if not all(matrix[side].any() for matrix, side, _ in sides):
            raise TooLargeError("the model's own cropping leaves nothing of the neck")
        needed = tuple(_needed(*each) for each in sides)
        image = prepared.image[needed]
        layout, network = self._fitted(tuple(image.shape))
        device = self._blending_device(layout, image)
        back = [m[side, part].to(device) for (m, side, _), part in zip(sides, needed, strict=True)]
        planes = layout.planes(image.to(device), network, on_progress)
        found = label_map(plan.labelling, planes, layout.axis, back)
        on_progress(1.0)
        labels = np.zeros(ct.shape, found.dtype)
        labels[box] = found
        return labels

    def _layout(self, windows: SlidingWindow, shape: tuple[int, ...]) -> WindowLayout:
        layout = WindowLayout(windows, shape, self._plan.labelling.classes)
        layout.require_modest()
        return layout

    def _fitted(self, shape: tuple[int, ...]) -> tuple[WindowLayout, Network]:
        """A network that takes the whole scan fails in MONAI unless its strides divide the scan.

        Only then is the scan padded, by as little as will do.
        """
        windows, faults = self._plan.windows, []
        for multiple in MULTIPLES:
            if multiple > 1:
                sides = zip(self._plan.windows.roi_size, shape, strict=True)
                patch = tuple(own if own > 0 else size + -size % multiple for own, size in sides)
                update = {"roi_size": patch, "padding_mode": "replicate"}
                windows = windows.model_copy(update=update)
            layout = self._layout(windows, shape)
            try:
                return layout, self._network.for_patch(layout.patch)
            except HyoidError as error:
                faults.append(error)
        raise TooLargeError(f"the scan does not fit this model. {faults[-1]}") from faults[-1]

    def _blending_device(self, layout: WindowLayout, image: torch.Tensor) -> torch.device:
        if self._device.type == "cuda" and self._plan.network:
            free, _ = torch.cuda.mem_get_info()
            if 4 * (layout.held_scores + image.numel()) <= GPU_SHARE * free:
                return self._device
        return torch.device("cpu")


def _needed(back: torch.Tensor, side: slice, patch: int) -> slice:
    """The prepared voxels along one axis that a side of the box needs: at least one patch."""
    size = back.shape[1]
    if patch <= 0 or len(back[side]) == len(back):
        return slice(0, size)
    used = back[side].any(0).nonzero()
    first, last = int(used.min()), int(used.max()) + 1
    length = min(max(last - first, patch), size)
    start = min(max((first + last - length) // 2, 0), size - length)
    return slice(start, start + length)
