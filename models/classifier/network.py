"""What every image network does."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn


@dataclass(frozen=True)
class Pass:
    """One pass through a network, which serves the answer and then any class's heatmap."""

    logits: torch.Tensor
    features: torch.Tensor
    """What the images are like, whatever their class: (stacks, features)."""
    grad_cam: Callable[[int], torch.Tensor]
    """For a class: (stacks, views, rows, columns), coarse and not scaled."""


class Network(nn.Module):
    """Takes stacks of images, (stacks, 3, views, rows, columns) from 0 to 1: an answer a stack."""

    def loss(
        self, images: torch.Tensor, classes: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """`weights` has one for each stack."""
        raise NotImplementedError

    def read(self, images: torch.Tensor) -> Pass:
        """No gradient goes through the backbone."""
        raise NotImplementedError


def each_view(images: torch.Tensor) -> torch.Tensor:
    return images.transpose(1, 2).flatten(0, 1).contiguous(memory_format=torch.channels_last)


def moments(maps: torch.Tensor) -> torch.Tensor:
    """Each channel's mean and variance, as (images, 2, channels)."""
    found = []
    for image in maps.detach():  # one stays in the cache: ten times as fast as `var_mean`
        mean = image.float().mean((1, 2))
        found.append(torch.stack([mean, (image - mean[:, None, None]).square_().mean((1, 2))]))
    return torch.stack(found)


def summarised(by_image: torch.Tensor, stacks: int) -> torch.Tensor:
    """Each channel's mean and spread over a stack, from the `moments` of its views."""
    means, variances = by_image.unflatten(0, (stacks, -1)).unbind(2)
    between = (means - means.mean(1, keepdim=True)).square()
    return torch.cat([means.mean(1), (variances + between).mean(1).sqrt()], 1)


def weighted_entropy(
    logits: torch.Tensor, classes: torch.Tensor, weights: torch.Tensor, smoothing: float = 0.0
) -> torch.Tensor:
    losses = nn.functional.cross_entropy(
        logits, classes, reduction="none", label_smoothing=smoothing
    )
    return (losses * weights).mean()


def weigh_by_gradient(maps: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
    """Grad-CAM's sum, for (images, channels, rows, columns)."""
    return (gradient.mean((2, 3), keepdim=True) * maps.detach()).sum(1).relu()
