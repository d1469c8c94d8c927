"""The interface of the image networks, and the functions that they share."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

CACHED_VALUES = 2**21
"""About as many as stay in a processor's cache."""


@dataclass(frozen=True)
class Pass:
    """One forward pass through a network. It gives the answer, and later any heatmap."""

    logits: torch.Tensor
    features: torch.Tensor
    """(stacks, features), for the out-of-distribution check."""
    grad_cam: Callable[[int], torch.Tensor]
    """Gives a class's coarse, unscaled heatmaps: (stacks, views, rows, columns)."""


class Network(nn.Module):
    """Gives one answer for each stack. It takes (stacks, 3, views, rows, columns) from 0 to 1."""

    def loss(
        self, images: torch.Tensor, classes: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """The training loss. `classes` and `weights` have one value for each stack."""
        raise NotImplementedError

    def read(self, images: torch.Tensor) -> Pass:
        """A pass for inference. No gradient goes through the backbone."""
        raise NotImplementedError


def each_view(images: torch.Tensor) -> torch.Tensor:
    """Flattens stacks into a batch of single images."""
    return images.transpose(1, 2).flatten(0, 1).contiguous(memory_format=torch.channels_last)


def moments(maps: torch.Tensor) -> torch.Tensor:
    """Each channel's mean and variance, as (images, 2, channels)."""
    found = []
    for some in maps.detach().float().split(max(1, CACHED_VALUES // maps[0].numel())):
        mean = some.mean((2, 3))
        found.append(torch.stack([mean, (some - mean[..., None, None]).square_().mean((2, 3))], 1))
    return torch.cat(found)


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
