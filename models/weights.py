"""A network's weights as safetensors bytes."""

import torch
from safetensors.torch import load, save
from torch import nn

from models.dense import Dense
from models.device import best_device
from models.winograd import Winograd


def weights_of(network: nn.Module) -> bytes:
    return save({name: value.cpu().contiguous() for name, value in network.state_dict().items()})


def load_for_inference(network: nn.Module, weights: bytes) -> None:
    network.load_state_dict(load(weights))
    network.to(device := best_device()).eval().requires_grad_(False)
    if device.type == "cpu":
        speed_up_convolutions(network)
    for layer in network.modules():
        # The layout of their input: any other is converted at every pass.
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)
        elif isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
            layer.to(memory_format=torch.channels_last_3d)


def speed_up_convolutions(network: nn.Module) -> None:
    """For a network on a CPU whose weights will not change again."""
    for name, layer in list(network.named_modules()):
        for faster in (Winograd, Dense):
            if type(layer) is nn.Conv2d and faster.suits(layer):
                network.set_submodule(name, faster(layer))
