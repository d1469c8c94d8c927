"""Turns prepared pixels into a network's input. Training and serving both come through here."""

import torch

from models.classifier.augmentation import moved, relit
from models.classifier.recipe import SOFT_TISSUE_WINDOW, Augmentation, Channels
from models.grid import AIR_HU, Array


def stacks_in(pixels: Array, channels: Channels) -> Array:
    """A CT's (views, rows, columns) is one stack. Each of (frames, rows, columns, 3) is its own."""
    return pixels[:, None] if channels == Channels.COLOUR else pixels[None]


def as_input(
    stacks: Array, channels: Channels, device: torch.device, change: Augmentation | None = None
) -> torch.Tensor:
    """(stacks, 3, views, rows, columns), from 0 to 1."""
    values = torch.tensor(stacks, device=device).float()
    if channels == Channels.COLOUR:
        photos = values[:, 0].movedim(-1, 1) / 255
        return (moved(relit(photos), change, 0) if change else photos)[:, :, None]
    hu = moved(values, change, AIR_HU) if change else values
    level, width = SOFT_TISSUE_WINDOW
    soft_tissue = (hu - level) / width + 0.5
    if channels == Channels.SOFT_TISSUE:
        layers = [soft_tissue] * 3
    elif channels == Channels.SOFT_TISSUE_AND_BONE:
        layers = [soft_tissue, (hu - 450) / 3000 + 0.5, soft_tissue]
    else:
        # A band, not a ramp: beside a saturated skeleton, enhancing tissue would hardly show.
        band = 1 - (hu - 115).abs() / 65
        wide = (hu + 1000) / 2600 if channels == Channels.ENHANCEMENT else soft_tissue
        layers = [soft_tissue, band, wide]
    return torch.stack(layers, 1).clamp(0, 1)
