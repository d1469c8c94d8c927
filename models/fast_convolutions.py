"""Faster forms of VGG's convolutions, for inference on a CPU in float32.

The gains are in CPU time for VGG19 on 16 slices, with heatmaps.
"""

import torch
from torch import nn
from torch.nn import functional as F

ONEDNN = torch.ops.mkldnn
FEWEST_CHANNELS = 128
"""With fewer channels, moving the tiles costs as much as Winograd saves."""
FEWEST_WEIGHTS = 4096**2
TILE, STEP = 6, 4
TILES_A_PASS = 400
"""Enough to be worth reading the weights for, and few enough to stay in the cache."""


def _both_ways(*rows: tuple[float, ...]) -> torch.Tensor:
    """Turns a transform of rows into one that transforms rows and columns at once."""
    matrix = torch.tensor(rows, dtype=torch.float64)
    return torch.kron(matrix, matrix).float()


OF_TILE = _both_ways(
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
OF_KERNEL = _both_ways(
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
BACK = _both_ways(
    (1, 1, 1, 1, 1, 0),
    (0, 1, -1, 2, -2, 0),
    (0, 1, 1, 4, 4, 0),
    (0, 1, -1, 8, -8, 1),
)


class Winograd(nn.Module):
    """A wide 3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), as in Lavin and Gray (2016).

    With it, VGG19's convolutions take 42 % less time than in OpenVINO with AVX2, and 25 % less
    with AVX-512. A GPU's library chooses it by itself.
    """

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        kernels = self.weight.detach().permute(2, 3, 0, 1)
        transformed = (OF_KERNEL @ kernels.reshape(9, -1)).view(-1, *kernels.shape[2:])
        self._packed = [ONEDNN._reorder_linear_weight(each, TILES_A_PASS) for each in transformed]

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        form = layer.kernel_size, layer.stride, layer.padding, layer.dilation
        is_plain = form == ((3, 3), (1, 1), (1, 1), (1, 1)) and layer.padding_mode == "zeros"
        is_wide = min(layer.in_channels, layer.out_channels) >= FEWEST_CHANNELS
        is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        return is_plain and is_wide and layer.groups == 1 and is_x86

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.requires_grad:
            return F.conv2d(images, self.weight, self.bias, padding=1)
        count, channels, rows, columns = images.shape
        down, across = -(-rows // STEP), -(-columns // STEP)
        margins = (0, 0, 1, across * STEP - columns + 1, 1, down * STEP - rows + 1)
        result = images.new_empty(count, down, STEP, across, STEP, len(self.weight))
        at_once = max(1, TILES_A_PASS // (down * across))
        for some, into in zip(images.split(at_once), result.split(at_once), strict=True):
            padded = F.pad(some.movedim(1, -1), margins)
            tiles = padded.unfold(1, TILE, STEP).unfold(2, TILE, STEP).permute(4, 5, 0, 1, 2, 3)
            tiles = _linear(OF_TILE, tiles.reshape(TILE**2, -1).T).view(TILE**2, -1, channels)
            blocks = _linear(
                BACK, torch.stack(list(map(_linear, tiles, self._packed))).flatten(1).T
            )
            blocks = blocks.view(STEP, STEP, len(some), down, across, -1).permute(2, 3, 0, 4, 1, 5)
            torch.add(blocks, 0 if self.bias is None else self.bias, out=into)
        whole = result.view(count, down * STEP, across * STEP, -1)
        return whole[:, :rows, :columns].movedim(-1, 1)


def _linear(inputs: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """`F.linear` by oneDNN. PyTorch's own uses MKL, which is two to four times slower on AMD."""
    return ONEDNN._linear_pointwise(inputs, weights, None, "none", [], "")


class Dense(nn.Module):
    """One of VGG's dense layers, which timm writes as a convolution, as a matrix product.

    oneDNN would copy the weights for each batch. This saves 16 % with AVX2, and 200 MB.
    """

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


def speed_up_convolutions(network: nn.Module) -> None:
    """Replaces the layers that have a faster form. The weights must not change afterwards."""
    for name, layer in list(network.named_modules()):
        for faster in (Winograd, Dense):
            if type(layer) is nn.Conv2d and faster.suits(layer):
                network.set_submodule(name, faster(layer))
