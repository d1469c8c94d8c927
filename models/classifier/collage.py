"""The resectability paper's network, which reads four slices as one picture."""

from itertools import pairwise

import torch
from torch import nn

from models.classifier.network import Network, Pass, moments, summarised, weighted_entropy

CHANNELS = (3, 32, 64, 128)
DENSE_UNITS = 128


class CollageNetwork(Network):
    """Three blocks of convolution, ReLU and max-pooling, two dense layers and a sigmoid."""

    def __init__(self, view_pixels: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            *(
                nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
                for inputs, outputs in pairwise(CHANNELS)
            )
        )
        self.dense = nn.Sequential(
            nn.Flatten(),
            nn.Linear(CHANNELS[-1] * (view_pixels // 4) ** 2, DENSE_UNITS),
            nn.ReLU(),
            nn.Linear(DENSE_UNITS, DENSE_UNITS),
            nn.ReLU(),
            nn.Linear(DENSE_UNITS, 1),
        )

    def head(self, maps: torch.Tensor) -> torch.Tensor:
        """Two logits, whose softmax equals the sigmoid of the network's single output."""
        output = self.dense(maps)
        return torch.cat([-output, output], 1) / 2

    def loss(
        self, images: torch.Tensor, classes: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        return weighted_entropy(self.head(self.blocks(tiled(images))), classes, weights)

    def read(self, images: torch.Tensor) -> Pass:
        with torch.no_grad():
            maps = self.blocks(tiled(images))
            logits = self.head(maps)

        def grad_cam(class_index: int) -> torch.Tensor:
            with torch.enable_grad():
                leaf = maps.detach().requires_grad_()
                (gradient,) = torch.autograd.grad(self.head(leaf)[:, class_index].sum(), leaf)
            # A dense layer weighs each place on its own, so the gradient is not averaged.
            by_place = (maps * gradient).sum(1, keepdim=True).relu()
            return _untiled(nn.functional.avg_pool2d(by_place, 3, 1, 1)[:, 0])

        return Pass(logits, summarised(moments(maps), len(images)), grad_cam)


def tiled(images: torch.Tensor) -> torch.Tensor:
    """Lays four views out as two rows of two."""
    return torch.cat([torch.cat(row.unbind(2), -1) for row in images.chunk(2, 2)], -2)


def _untiled(maps: torch.Tensor) -> torch.Tensor:
    return torch.stack([tile for row in maps.chunk(2, -2) for tile in row.chunk(2, -1)], 1)
