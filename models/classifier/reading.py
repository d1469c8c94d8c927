"""Builds the network that a recipe names, and reads one patient's images with it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F

from models.classifier.anatomy import AnatomyNetwork
from models.classifier.attention import AttentionNetwork, SidesNetwork
from models.classifier.backbones import Pretrained
from models.classifier.channels import as_input, stacks_in
from models.classifier.collage import CollageNetwork
from models.classifier.network import Network, Pass
from models.classifier.per_image import PerImageNetwork
from models.classifier.recipe import Head, Recipe
from models.grid import Array
from models.scratch import Kept

STACKS_A_PASS = 16


def build_network(
    recipe: Recipe, classes: int, pixels: int, start: Pretrained | None = None, views: int = 1
) -> Network:
    match recipe.head:
        case Head.ANATOMY:
            return AnatomyNetwork(recipe, classes, views)
        case Head.ATTENTION:
            return AttentionNetwork(recipe, classes, pixels, start)
        case Head.SIDES:
            return SidesNetwork(recipe, pixels, start)
        case Head.PER_IMAGE:
            return PerImageNetwork(recipe, classes, start)
        case Head.COLLAGE:
            return CollageNetwork(pixels)


@dataclass(frozen=True)
class ImageReading:
    """The passes over a patient's images. Logits and features have a row a frame (one for a CT)."""

    passes: list[Pass]
    image_shape: tuple[int, ...]

    @property
    def logits(self) -> Array:
        return _joined([each.logits for each in self.passes])

    @property
    def features(self) -> Array:
        return _joined([each.features for each in self.passes])

    def grad_cam(self, class_index: int, frame_weights: Array) -> Array:
        """Heatmaps of (images, rows, columns), with a peak of 1 unless they are all zero."""
        coarse = torch.cat([each.grad_cam(class_index) for each in self.passes]).detach().float()
        peaks = coarse.amax((1, 2, 3), keepdim=True).clamp_min(torch.finfo().tiny)
        weighed = coarse / peaks * torch.tensor(frame_weights).to(coarse).view(-1, 1, 1, 1)
        maps = F.interpolate(weighed, self.image_shape, mode="bilinear").flatten(0, 1)
        return (maps / maps.max().clamp_min(torch.finfo().tiny)).cpu().numpy()


def read_images(network: Network, recipe: Recipe, pixels: Kept) -> ImageReading:
    device = next(network.parameters()).device
    stacks = stacks_in(np.asarray(pixels), recipe.channels)
    passes = [
        network.read(as_input(stacks[first : first + STACKS_A_PASS], recipe.channels, device))
        for first in range(0, len(stacks), STACKS_A_PASS)
    ]
    return ImageReading(passes, pixels.shape[1:3])


def _joined(tensors: list[torch.Tensor]) -> Array:
    return np.asarray(torch.cat(tensors).detach().double().cpu())
