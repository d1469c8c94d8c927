"""Where networks run, how much they take at once, and in what precision they train."""

from collections.abc import Callable
from typing import TypeVar

import torch

from models.errors import HyoidError

Result = TypeVar("Result")

IMAGES_A_BATCH = {"cpu": 8, "cuda": 64}
"""A CPU is no faster with more, and would need the memory."""


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def within_memory(run: Callable[[int], Result], size: int, least: int = 1) -> Result:
    """Tries again with half the size for as long as the GPU runs out of memory."""
    while size >= least:
        try:
            return run(size)
        except torch.OutOfMemoryError:
            size //= 2  # the next try begins once the error has let go of this one's tensors
    raise HyoidError("the GPU has too little free memory, even for the smallest batch")


def in_batches(run: Callable[[torch.Tensor], Result], images: torch.Tensor) -> list[Result]:
    most = min(len(images), IMAGES_A_BATCH[images.device.type])
    return within_memory(lambda size: list(map(run, images.split(size))), most)


def mixed_precision(device: torch.device) -> tuple[torch.autocast, torch.amp.GradScaler]:
    """On CUDA alone. Only float16, on cards without bfloat16, needs its loss scaled."""
    is_cuda = device.type == "cuda"
    is_half = is_cuda and not torch.cuda.is_bf16_supported(including_emulation=False)
    return (
        torch.autocast(device.type, torch.float16 if is_half else torch.bfloat16, is_cuda),
        torch.amp.GradScaler(device.type, enabled=is_half),
    )
