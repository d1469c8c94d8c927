"""A network's weights as safetensors bytes."""

import torch
from safetensors.torch import load, save
from torch import nn

from models.device import best_device
from models.fast_convolutions import speed_up_convolutions


def weights_of(network: nn.Module) -> bytes:
    return save({name: value.cpu().contiguous() for name, value in network.state_dict().items()})


def load_for_inference(network: nn.Module, weights: bytes) -> None:
    """Loads and freezes the weights, and moves the network to the best device."""
    network.load_state_dict(load(weights))
    network.to(device := best_device()).eval().requires_grad_(False)
    if device.type == "cpu":
        speed_up_convolutions(network)
    for layer in network.modules():
        # The layout of their input. Any other is converted at every pass, which slows the locator.
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)
        elif isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
            layer.to(memory_format=torch.channels_last_3d)
