"""Builds a plan's network, and writes and reads the weights of its folds."""

from collections.abc import Mapping
from typing import Any

import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet, ResidualEncoderUNet
from safetensors.torch import load, save
from torch import nn

from models.errors import HyoidError
from models.segmenter.nnunet.plan import NnUnetPlan

MAX_PARAMETERS = 300_000_000
"""In one fold. nnU-Net's default network has 31 million, and its largest about 140 million."""
LAYERS = {
    2: {"convolution": nn.Conv2d, "instance": nn.InstanceNorm2d, "batch": nn.BatchNorm2d},
    3: {"convolution": nn.Conv3d, "instance": nn.InstanceNorm3d, "batch": nn.BatchNorm3d},
}


def build_unet(plan: NnUnetPlan) -> nn.Module:
    """An untrained network. It takes (batch, 1, *patch) and gives (batch, outputs, *patch)."""
    net, layers = plan.architecture, LAYERS[len(plan.patch)]
    unet: Any = ResidualEncoderUNet if net.is_residual else PlainConvUNet
    blocks = "n_blocks_per_stage" if net.is_residual else "n_conv_per_stage"
    return unet(
        input_channels=1,
        n_stages=len(net.features),
        features_per_stage=net.features,
        conv_op=layers["convolution"],
        kernel_sizes=net.kernels,
        strides=net.strides,
        num_classes=plan.outputs,
        n_conv_per_stage_decoder=net.decoder_blocks,
        conv_bias=net.has_bias,
        norm_op=layers[net.norm],
        norm_op_kwargs={"eps": net.norm_epsilon, "affine": net.is_norm_affine},
        nonlin=nn.LeakyReLU,
        nonlin_kwargs={"negative_slope": net.negative_slope, "inplace": True},
        **{blocks: net.encoder_blocks},
    )


def empty_unet(plan: NnUnetPlan) -> nn.Module:
    """The network with shapes but no weights, which takes no memory. Refuses an oversized one."""
    with torch.device("meta"):
        unet = build_unet(plan)
    if (count := sum(each.numel() for each in unet.parameters())) > MAX_PARAMETERS:
        raise HyoidError(
            f"The network has {count:,} parameters, and the limit is {MAX_PARAMETERS:,}."
        )
    return unet


def distinct_weights(state: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """These networks list each layer under up to four names. This keeps the first."""
    return {
        name: value
        for name, value in state.items()
        if ".all_modules." not in name
        and not name.startswith("decoder.encoder.")
        and not name.endswith(".num_batches_tracked")
    }


def fold_file(index: int, state: Mapping[str, torch.Tensor]) -> dict[str, bytes]:
    """A bundle's file for the fold at this index, from the `state_dict()` of its network."""
    weights = {
        name: value.to("cpu", torch.float32, copy=True).contiguous()
        for name, value in distinct_weights(state).items()
    }
    return {_file_name(index): save(weights)}


def load_fold(plan: NnUnetPlan, contents: Mapping[str, bytes], index: int) -> nn.Module:
    unet, weights = empty_unet(plan), load(contents[_file_name(index)])
    if weights.keys() != distinct_weights(unet.state_dict()).keys():
        raise HyoidError(f"{_file_name(index)} is not for this network. Import the model again.")
    unet.load_state_dict(weights, strict=False, assign=True)
    return unet.eval().requires_grad_(False)


def _file_name(index: int) -> str:
    return f"fold-{index}.safetensors"
