"""Turns prepared pixels into a network's input, for serving and (augmented) for training."""

import math

import torch
from torch.nn import functional as F

from models.classifier.recipe import SOFT_TISSUE_WINDOW, Augmentation, Channels
from models.grid import AIR_HU, Array

WIDE_HU = 2600


def stacks_in(pixels: Array, channels: Channels) -> Array:
    """Adds a stack axis. A CT's views are one stack, and each colour frame is one stack."""
    return pixels[:, None] if channels == Channels.COLOUR else pixels[None]


def as_input(
    stacks: Array, channels: Channels, device: torch.device, change: Augmentation | None = None
) -> torch.Tensor:
    """Returns (stacks, 3, views, rows, columns) from 0 to 1, augmented if `change` is given."""
    values = torch.tensor(stacks, device=device).float()
    if channels == Channels.COLOUR:
        photos = values[:, 0].movedim(-1, 1) / 255
        return (_randomly_moved(_randomly_lit(photos), change, 0) if change else photos)[:, :, None]
    hu = _randomly_moved(values, change, AIR_HU) if change else values
    level, width = SOFT_TISSUE_WINDOW
    soft_tissue = (hu - level) / width + 0.5
    if channels == Channels.SOFT_TISSUE:
        layers = [soft_tissue] * 3
    elif channels == Channels.SOFT_TISSUE_AND_BONE:
        layers = [soft_tissue, (hu - 450) / 3000 + 0.5, soft_tissue]
    else:
        # A band, not a ramp: beside a saturated skeleton, enhancing tissue would hardly show.
        band = 1 - (hu - 115).abs() / 65
        wide = (hu - AIR_HU) / WIDE_HU if channels == Channels.ENHANCEMENT else soft_tissue
        layers = [soft_tissue, band, wide]
    return torch.stack(layers, 1).clamp(0, 1)


def hounsfield_units(images: torch.Tensor, channels: Channels) -> torch.Tensor:
    """The HU that a CT's channels still hold, as (stacks, 1, views, rows, columns)."""
    if channels == Channels.ENHANCEMENT:
        return images[:, 2:] * WIDE_HU + AIR_HU
    level, width = SOFT_TISSUE_WINDOW
    return (images[:, :1] - 0.5) * width + level


def _randomly_moved(stacks: torch.Tensor, how: Augmentation, background: float) -> torch.Tensor:
    """Gives each of (stacks, views or colours, rows, columns) one random affine transform."""

    def uniform(reach: float) -> torch.Tensor:
        return (torch.rand(len(stacks)) * 2 - 1) * reach

    angle, zoom = uniform(math.radians(how.degrees)), 1 + uniform(how.zoom)
    across = uniform(1).sign() if how.mirror else 1
    down = uniform(1).sign() if how.upturn else 1
    cos, sin, shear = zoom * angle.cos(), zoom * angle.sin(), uniform(how.shear)
    affine = torch.stack(
        [
            *(across * cos, down * (shear - sin), uniform(how.shift)),
            *(across * sin, down * cos, uniform(how.shift)),
        ],
        1,
    )
    lattice = F.affine_grid(affine.view(-1, 2, 3).to(stacks.device), list(stacks.shape), False)
    return F.grid_sample(stacks - background, lattice, align_corners=False) + background


def _randomly_lit(photos: torch.Tensor) -> torch.Tensor:
    """Adds colour jitter and blur to (photos, 3, rows, columns) from 0 to 1."""
    from torchvision.transforms import v2  # slow to load, and only photographs need it

    change = v2.Compose(
        [v2.ColorJitter(0.2, 0.2, 0.2, 0.02), v2.RandomApply([v2.GaussianBlur(5)], 0.3)]
    )
    return torch.stack([change(photo) for photo in photos])
