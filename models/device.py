"""Chooses the device, the batch size and the precision that networks run with."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import torch

from models.errors import HyoidError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

IMAGES_A_BATCH = {"cpu": 8, "cuda": 64}
"""A CPU is no faster with a larger batch, which would only use more memory."""

_IS_CPU_WANTED = ContextVar("is_cpu_wanted", default=False)
_gpu_faults: list[str] = []


class GpuMemoryError(HyoidError):
    """The GPU has too little free memory for even the smallest batch."""


def best_device() -> torch.device:
    return torch.device("cuda" if not _IS_CPU_WANTED.get() and _gpu_works() else "cpu")


def gpu_fault() -> str:
    """Why this process uses the CPU although there is a GPU, or "" if there is no such fault."""
    _gpu_works()
    return _gpu_faults[0] if _gpu_faults else ""


def blame_the_gpu(error: BaseException) -> None:
    """Logs the error, and records it as the reason that the GPU cannot be used."""
    error = error.__cause__ or error
    # Only a message from torch or CUDA is shown. Any other could quote patient data.
    is_safe = isinstance(error, RuntimeError | AssertionError | Warning | GpuMemoryError)
    cause = str(error).partition("\n")[0][:200] if is_safe else type(error).__name__
    _gpu_faults.append(
        f"the GPU cannot be used, so the CPU does its work ({cause.rstrip('. ')}); "
        "check the driver, the free memory and that this PyTorch supports the card, then restart"
    )
    log.warning("%s", _gpu_faults[-1])


@contextmanager
def on_the_cpu() -> Iterator[None]:
    """Models that are loaded inside this block stay on the CPU."""
    token = _IS_CPU_WANTED.set(True)
    try:
        yield
    finally:
        _IS_CPU_WANTED.reset(token)


@cache
def _gpu_works() -> bool:
    """Tries a convolution, because PyTorch also lists cards for which it has no kernels."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            if torch.cuda.is_available():
                image = torch.ones(1, 1, 4, 4, device="cuda")
                torch.nn.functional.conv2d(image, image).item()
                # TensorFloat-32 moved features that the out-of-distribution check reads by 3 %.
                torch.backends.cudnn.allow_tf32 = False
                torch.backends.cudnn.deterministic = True  # so that a seed decides the weights
                return True
        except Exception as error:  # noqa: BLE001 - its class depends on the build of PyTorch
            blame_the_gpu(error)
            return False
    # A driver that is too old is reported only as a warning.
    for each in warned:
        if isinstance(each.message, Warning) and "CUDA initialization" in str(each.message):
            blame_the_gpu(each.message)
    return False


def within_memory(run: Callable[[int], Result], size: int, least: int = 1) -> Result:
    """Calls `run(size)`, and halves the size each time that the GPU runs out of memory."""
    while size >= least:
        try:
            return run(size)
        except torch.OutOfMemoryError:
            size //= 2  # the retry comes after the error has released its tensors
    raise GpuMemoryError("the GPU has too little free memory, even for the smallest batch")


def in_batches(run: Callable[[torch.Tensor], Result], images: torch.Tensor) -> list[Result]:
    most = min(len(images), IMAGES_A_BATCH[images.device.type])
    return within_memory(lambda size: list(map(run, images.split(size))), most)


def has_cpu_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


def mixed_precision(
    device: torch.device, on_a_cpu_too: bool = False
) -> tuple[torch.autocast, torch.amp.GradScaler]:
    """The loss is scaled only for float16, on cards without bfloat16.

    A CPU takes part only if it has bfloat16 instructions. Any other would be slower for it.
    """
    is_cuda = device.type == "cuda"
    is_half = is_cuda and not torch.cuda.is_bf16_supported(including_emulation=False)
    is_used = is_cuda or (on_a_cpu_too and has_cpu_bfloat16())
    return (
        torch.autocast(device.type, torch.float16 if is_half else torch.bfloat16, is_used),
        torch.amp.GradScaler(device.type, enabled=is_half),
    )
