"""VGG's dense layers, which timm writes as convolutions, as matrix products on a CPU.

For each batch oneDNN would copy their 400 MB of weights into a layout of its own.
"""

import torch
from torch import nn
from torch.nn import functional as F

FEWEST_WEIGHTS = 4096**2


class Dense(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        form = layer.stride, layer.padding, layer.dilation, layer.groups
        return form == ((1, 1), (0, 0), (1, 1), 1) and layer.weight.numel() >= FEWEST_WEIGHTS

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.shape[2:] != self.weight.shape[2:]:  # over 224 pixels, the kernel slides
            return F.conv2d(images, self.weight, self.bias)
        return F.linear(images.flatten(1), self.weight.flatten(1), self.bias)[..., None, None]
