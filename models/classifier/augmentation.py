"""Random changes that leave a label true. All of a stack's views get the same one."""

import math

import torch
from torch.nn import functional as F

from models.classifier.recipe import Augmentation


def moved(stacks: torch.Tensor, how: Augmentation, background: float) -> torch.Tensor:
    """`stacks` is (stacks, views or colours, rows, columns)."""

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


def relit(photos: torch.Tensor) -> torch.Tensor:
    """Colour jitter and blur, for (photos, 3, rows, columns) from 0 to 1."""
    from torchvision.transforms import v2  # slow to load, and only photographs need it

    change = v2.Compose(
        [v2.ColorJitter(0.2, 0.2, 0.2, 0.02), v2.RandomApply([v2.GaussianBlur(5)], 0.3)]
    )
    return torch.stack([change(photo) for photo in photos])
