"""Runs one of Hyoid's own U-Nets, from a CT to a label map."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from safetensors.torch import load as load_weights

from models.bundle import WEIGHTS
from models.device import best_device
from models.grid import AIR_HU, Array
from models.runtime import for_module
from models.segmenter.monai.plan import SlidingWindow
from models.segmenter.monai.windows import WindowLayout
from models.segmenter.nnunet.resampling import AxisResampler
from models.segmenter.segmenter import Box, OnProgress, Pipeline, TooLargeError
from models.segmenter.unet.network import OutlineNetwork
from models.segmenter.unet.plan import UNetPlan
from models.segmenter.unet.pool import TISSUE_HU
from models.segmenter.unet.scans import box_of

MAX_VOXELS = 400_000_000
"""At the model's spacing."""
OVERLAP = 0.4
CPU = torch.device("cpu")


def load(plan: Mapping[str, Any], contents: Mapping[str, bytes]) -> Pipeline:
    return UNetPipeline(UNetPlan.model_validate(plan), contents[WEIGHTS])


class UNetPipeline:
    """A `Pipeline` for a CT whose axes point left, posterior and superior."""

    def __init__(self, plan: UNetPlan, weights: bytes) -> None:
        network = OutlineNetwork(plan.channels, plan.features, len(plan.structures))
        network.load_state_dict(load_weights(weights))
        self._plan, self._network, self._device = plan, for_module(network), best_device()

    def patches(self, shape: tuple[int, ...], affine: Array) -> int:
        return 2 * self._layout(shape[::-1], affine).count

    def segment(self, ct: Array, affine: Array, box: Box, on_progress: OnProgress) -> Array:
        label_map = np.zeros_like(ct, np.uint8)
        hu, labels = ct[box].T, label_map[box].T
        if body := box_of(hu > TISSUE_HU):
            hu, labels = hu[body], labels[body]
            layout = self._layout(hu.shape, affine)
            image = _resized(hu, layout.shape).to(self._device)
            planes = layout.planes(image, self._mirror_averaged, on_progress)
            self._fill(np.moveaxis(labels, layout.axis, 0), planes, layout)
        on_progress(1.0)
        return label_map

    def _layout(self, shape: Sequence[int], affine: Array) -> WindowLayout:
        plan = self._plan
        scale = np.linalg.norm(affine[:3, :3], axis=0) / plan.spacing_mm
        resampled = tuple(np.rint(scale[::-1] * shape).astype(int).clip(1).tolist())
        if prod(resampled) > MAX_VOXELS:
            raise TooLargeError(
                f"resampled for the model, the scan has {prod(resampled):,} voxels, and the limit "
                f"is {MAX_VOXELS:,}"
            )
        window = SlidingWindow(roi_size=plan.patch, overlap=OVERLAP, mode="gaussian", cval=AIR_HU)
        layout = WindowLayout(window, resampled, len(plan.structures))
        layout.require_modest()
        return layout

    def _mirror_averaged(self, patch: torch.Tensor) -> torch.Tensor:
        direct, mirror = self._network(torch.cat([patch, patch.flip(-1)]))
        averaged = [
            own if partner is None else (own + mirror[partner].flip(-1)) / 2
            for own, partner in zip(direct, self._plan.mirrored, strict=True)
        ]
        # Between voxels, probabilities put an edge halfway, and logits of unequal size do not.
        return torch.stack(averaged)[None].sigmoid()

    def _fill(self, labels: Array, planes: Iterator[torch.Tensor], layout: WindowLayout) -> None:
        """Brings the probabilities back to the CT's grid, one plane at a time."""
        sides = list(layout.shape)
        sides.insert(0, sides.pop(layout.axis))
        across, rows, columns = _resamplers(sides, labels.shape, self._device)
        held: dict[int, torch.Tensor] = {}
        numbered = enumerate(planes)
        for k, (first, *_, last) in enumerate(across.sources[:, [0, -1]].tolist()):
            while last not in held:
                index, plane = next(numbered)
                held = {i: each for i, each in held.items() if i == index - 1} | {index: plane}
            between = held[first].lerp(held[last], across.weights[k, -1])
            if outputs := (between.amax((1, 2)) > 0.5).nonzero()[:, 0].tolist():
                fine = rows(columns(between[outputs], 2), 1)
                labels[k] = label_numbers(fine.cpu().numpy(), outputs, self._plan)


def label_numbers(probabilities: Array, outputs: Sequence[int], plan: UNetPlan) -> Array:
    """Where structures overlap as they never did in training, the likeliest gets the voxel."""
    inside = probabilities > 0.5
    labels = np.where(inside.any(0), np.array(outputs)[probabilities.argmax(0)] + 1, 0)
    if (is_shared := inside.sum(0) > 1).any():
        bits, numbers = (1 << np.array(outputs)) @ inside[:, is_shared], labels[is_shared]
        shared = enumerate(plan.overlaps, len(plan.structures) + 1)
        for number, overlap in sorted(shared, key=lambda each: len(each[1])):
            wanted = sum(1 << output for output in overlap)
            numbers[bits & wanted == wanted] = number
        labels[is_shared] = numbers
    return labels


def _resamplers(
    old: Sequence[int], new: Sequence[int], device: torch.device
) -> list[AxisResampler]:
    return [AxisResampler.of(a, b, 1, range(b), device) for a, b in zip(old, new, strict=True)]


def _resized(hu: Array, shape: Sequence[int]) -> torch.Tensor:
    across, rows, columns = _resamplers(hu.shape, shape, CPU)
    planes = [rows(columns(torch.from_numpy(np.array(each)), 1), 0) for each in hu]
    return across(torch.stack(planes), 0)
