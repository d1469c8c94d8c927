"""Runs a trained network as fast as this machine allows."""

import threading
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import nn

from models.device import best_device
from models.errors import HyoidError
from models.exact_norms import make_norms_exact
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
        return CompiledNetwork(core().read_model(model_bytes))
    except RuntimeError as error:
        cause = " ".join(str(error).split())[-300:]
        raise HyoidError(f"OpenVINO cannot run this ONNX model: {cause}") from error


class CompiledNetwork:
    """A `Network` that OpenVINO runs on the CPU, with as many threads as PyTorch has."""

    def __init__(self, graph: Any, precision: Literal["f32", "bf16"] = "f32") -> None:
        # Left alone, OpenVINO chooses bfloat16 on the processors that have it.
        settings = {
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,  # other processes share these cores
        }
        make_norms_exact(graph)
        self._compiled = core().compile_model(graph, "CPU", settings)
        self._lock = threading.Lock()

    def __call__(self, batch: torch.Tensor) -> torch.Tensor:
        values = batch.detach().cpu().contiguous().numpy()
        with self._lock:
            # A new request has a new output, which therefore needs no copy.
            outputs = self._compiled.create_infer_request().infer([values], share_outputs=True)
        return torch.from_numpy(outputs[0]).to(batch.device, torch.float32)

    def release_memory(self) -> None:
        """Gives back the memory for the layers' outputs. The next call takes it again."""
        with self._lock:
            self._compiled.release_memory()


def has_bfloat16() -> bool:
    return "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
