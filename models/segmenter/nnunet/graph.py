"""Writes one of nnU-Net's networks as an OpenVINO graph, which a CPU runs over twice as fast.

Exporting through ONNX gives the same speed, but it first runs the network, which takes seconds.
"""

from typing import Any

import numpy as np
import torch
from dynamic_network_architectures.building_blocks.residual import (
    BasicBlockD,
    StackedResidualBlocks,
)
from dynamic_network_architectures.building_blocks.simple_conv_blocks import (
    ConvDropoutNormReLU,
    StackedConvBlocks,
)
from torch import nn

from models.openvino_core import openvino


def openvino_graph(unet: Any, patch: tuple[int, ...]) -> Any:
    """For one patch. It shares the memory of the network's weights."""
    ops = openvino().opset13
    x = image = ops.parameter([1, 1, *patch], np.float32)
    if stem := getattr(unet.encoder, "stem", None):
        x = _through(stem, x)
    skips = [x := _through(stage, x) for stage in unet.encoder.stages]
    decoder = unet.decoder
    for up, stage, skip in zip(decoder.transpconvs, decoder.stages, skips[-2::-1], strict=True):
        x = _through(stage, ops.concat([_through(up, x), skip], 1))
    return openvino().Model([_through(decoder.seg_layers[-1], x)], [image])


def _through(layer: Any, x: Any) -> Any:
    ops, axes = openvino().opset13, len(x.shape) - 2
    ones, zeros = [1] * axes, [0] * axes

    def constant(values: torch.Tensor) -> Any:
        return ops.constant(values.numpy(), shared_memory=True)

    def by_channel(operation: Any, x: Any, values: torch.Tensor | None) -> Any:
        return x if values is None else operation(x, constant(values.view(1, -1, *ones)))

    def scaled(x: Any) -> Any:
        return by_channel(ops.add, by_channel(ops.multiply, x, layer.weight), layer.bias)

    match layer:
        case nn.Sequential():
            for each in layer:
                x = _through(each, x)
            return x
        case StackedConvBlocks():
            return _through(layer.convs, x)
        case StackedResidualBlocks():
            return _through(layer.blocks, x)
        case ConvDropoutNormReLU():
            return _through(layer.all_modules, x)
        case BasicBlockD():
            skip = _through(layer.skip, x) if isinstance(layer.skip, nn.Module) else x
            x = _through(layer.conv2, _through(layer.conv1, x))
            return _through(layer.nonlin2, ops.add(x, skip))
        case nn.Conv2d() | nn.Conv3d():
            pads = layer.padding
            x = ops.convolution(x, constant(layer.weight), layer.stride, pads, pads, ones)
            return by_channel(ops.add, x, layer.bias)
        case nn.ConvTranspose2d() | nn.ConvTranspose3d():
            x = ops.convolution_backprop_data(x, constant(layer.weight), layer.stride)
            return by_channel(ops.add, x, layer.bias)
        case nn.InstanceNorm2d() | nn.InstanceNorm3d():
            return scaled(ops.mvn(x, np.arange(2, 2 + axes), True, layer.eps, "inside_sqrt"))
        case (
            nn.BatchNorm2d(running_var=torch.Tensor() as variance)
            | nn.BatchNorm3d(running_var=torch.Tensor() as variance)
        ):
            x = by_channel(ops.subtract, x, layer.running_mean)
            return scaled(by_channel(ops.multiply, x, (variance + layer.eps).rsqrt()))
        case nn.LeakyReLU():
            return ops.prelu(x, np.array([layer.negative_slope], np.float32))
        case nn.AvgPool2d() | nn.AvgPool3d():
            return ops.avg_pool(x, layer.stride, zeros, zeros, layer.kernel_size, True)
    raise TypeError(f"no graph for {type(layer).__name__}")
