"""A network's weights as safetensors bytes."""

from safetensors.torch import load, save
from torch import nn

from models.device import best_device


def weights_of(network: nn.Module) -> bytes:
    return save({name: value.cpu().contiguous() for name, value in network.state_dict().items()})


def load_for_inference(network: nn.Module, weights: bytes) -> None:
    network.load_state_dict(load(weights))
    network.to(best_device()).eval().requires_grad_(False)
