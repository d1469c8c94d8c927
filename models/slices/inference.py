"""Scores a patient's slices in one batch, with Grad-CAM."""

from dataclasses import dataclass

import torch
from torch.nn import functional as F

from models.grid import Array
from models.slices.network import SliceNetwork


def windowed(hu: torch.Tensor) -> torch.Tensor:
    """(batch, slices, rows, columns) in HU to three channels: soft tissue, enhancement, all."""
    soft_tissue = (hu - 40) / 400 + 0.5
    # A band, not a ramp: beside a saturated skeleton, enhancing tissue would hardly show.
    enhancement = 1 - (hu - 115).abs() / 65
    air_to_bone = (hu + 1000) / 2600
    return torch.stack([soft_tissue, enhancement, air_to_bone], 1).clamp(0, 1)


@dataclass(frozen=True)
class Reading:
    """One pass through the backbone, which serves the answer and then any class's heatmap."""

    network: SliceNetwork
    evidence: torch.Tensor
    image_shape: tuple[int, ...]

    @property
    def probabilities(self) -> Array:
        with torch.no_grad():
            return self.network.head(self.evidence).softmax(1)[0].double().cpu().numpy()

    def grad_cam(self, class_index: int) -> Array:
        """(slices, rows, columns), with a peak of 1 unless nothing speaks for the class."""
        with torch.enable_grad():
            evidence = self.evidence.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(self.network.head(evidence)[0, class_index], evidence)
        coarse = (gradient.mean((2, 3, 4), keepdim=True) * self.evidence).sum(1).relu()
        maps = F.interpolate(coarse, self.image_shape, mode="bilinear")[0]
        return (maps / maps.max().clamp_min(torch.finfo().tiny)).cpu().numpy()


def read_slices(network: SliceNetwork, hu: Array) -> Reading:
    device = next(network.parameters()).device
    with torch.no_grad():
        images = windowed(torch.from_numpy(hu).float()[None].to(device))
        evidence = network.evidence(*network.features(images))
    return Reading(network, evidence, hu.shape[1:])
