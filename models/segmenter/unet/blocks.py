"""MONAI's residual U-Net in plain PyTorch, with the same weights under the same names.

Importing any part of MONAI takes longer than locating a neck, and every analysis needs this.
"""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import nn


class ResidualUnit(nn.Module):
    """Convolutions, with their input added to their output."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, units: int = 2) -> None:
        super().__init__()
        self.conv = nn.Sequential()
        for number in range(units):
            own_inputs, own_stride = (outputs, 1) if number else (inputs, stride)
            convolution = nn.Conv3d(own_inputs, outputs, 3, own_stride, 1)
            self.conv.add_module(f"unit{number}", _activated(convolution))
        self.residual: nn.Module = nn.Identity()
        if stride > 1:
            self.residual = nn.Conv3d(inputs, outputs, 3, stride, 1)
        elif inputs != outputs:
            self.residual = nn.Conv3d(inputs, outputs, 1)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return self.residual(maps) + self.conv(maps)


class _Skip(nn.Module):
    def __init__(self, submodule: nn.Module) -> None:
        super().__init__()
        self.submodule = submodule

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return torch.cat([maps, self.submodule(maps)], 1)


def u_net(inputs: int, outputs: int, channels: Sequence[int]) -> nn.Module:
    """It ends with its last up-sampling, and has no residual unit at full resolution."""
    return nn.Sequential(OrderedDict(model=_level(inputs, outputs, channels, is_top=True)))


def _level(inputs: int, outputs: int, channels: Sequence[int], is_top: bool = False) -> nn.Module:
    own, *deeper = channels
    if len(deeper) > 1:
        below, joined = _level(own, own, deeper), 2 * own
    else:
        below, joined = ResidualUnit(own, deeper[0]), own + deeper[0]
    down = ResidualUnit(inputs, own, stride=2)
    up = _activated(nn.ConvTranspose3d(joined, outputs, 3, 2, 1, 1))
    if not is_top:
        up = nn.Sequential(up, ResidualUnit(outputs, outputs, units=1))
    return nn.Sequential(down, _Skip(below), up)


def _activated(convolution: nn.Conv3d | nn.ConvTranspose3d) -> nn.Module:
    # Batch norm, unlike instance norm, answers the same for a crop as for a whole scan.
    after = OrderedDict(N=nn.BatchNorm3d(convolution.out_channels), A=nn.LeakyReLU(inplace=True))
    return nn.Sequential(OrderedDict(conv=convolution, adn=nn.Sequential(after)))
