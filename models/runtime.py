"""Runs a trained network as fast as this machine allows."""

from collections.abc import Callable

import torch
from torch import nn

from models.device import best_device
from models.errors import HyoidError
from models.openvino_core import core

Network = Callable[[torch.Tensor], torch.Tensor]
"""Takes a batch on any device. Gives the first output as float32, on the batch's device."""


def for_module(module: nn.Module) -> Network:
    """Freezes the module and moves it to the best device. On CUDA it runs in half precision."""
    device = best_device()
    module.to(device).eval().requires_grad_(False)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.to(memory_format=torch.channels_last)
        elif isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
            layer.to(memory_format=torch.channels_last_3d)

    def run(batch: torch.Tensor) -> torch.Tensor:
        with torch.no_grad(), torch.autocast("cuda", torch.float16, device.type == "cuda"):
            output = module(batch.to(device))
        first = output if isinstance(output, torch.Tensor) else output[0]
        return first.to(batch.device, torch.float32)

    return run


def for_onnx(model_bytes: bytes) -> Network:
    """Runs on the CPU in float32. The caller has checked that it refers to no other file."""
    try:
        model = core().read_model(model_bytes)
        # Left alone, OpenVINO chooses bfloat16 on the processors that have it.
        compiled = core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    except RuntimeError as error:
        cause = " ".join(str(error).split())[-300:]
        raise HyoidError(f"OpenVINO cannot run this ONNX model: {cause}") from error

    def run(batch: torch.Tensor) -> torch.Tensor:
        # A request for each call lets two threads run the model at once.
        outputs = compiled.create_infer_request().infer([batch.detach().cpu().contiguous().numpy()])
        return torch.from_numpy(outputs[0]).to(batch.device, torch.float32)

    return run
