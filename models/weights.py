"""A network's weights as safetensors bytes."""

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
