"""Where networks run, and in what precision they train."""

import torch


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(device: torch.device) -> tuple[torch.autocast, torch.amp.GradScaler]:
    """On CUDA alone. Only float16, on cards without bfloat16, needs its loss scaled."""
    is_cuda = device.type == "cuda"
    is_half = is_cuda and not torch.cuda.is_bf16_supported(including_emulation=False)
    return (
        torch.autocast(device.type, torch.float16 if is_half else torch.bfloat16, is_cuda),
        torch.amp.GradScaler(device.type, enabled=is_half),
    )
