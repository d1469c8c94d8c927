"""Describes a CT, and its mirror image, by fixed features on a coarse grid of cells."""

from itertools import pairwise

import torch
from safetensors.torch import load
from torch import nn
from torch.nn import functional as F

from models.bundle import WEIGHTS
from models.classifier.channels import hounsfield_units
from models.classifier.recipe import Recipe
from models.segmenter.unet.blocks import ResidualUnit
from models.segmenter.unet.network import windowed
from models.shipped import shipped_bundle

CELLS = 12
"""Along each side. In a neck, a cell is about 14 mm across."""
TISSUES = ((-90, 80), (45, 60), (130, 65))
"""The middle and the reach in HU of fat, of muscle and tumour, and of enhancing tissue."""
SOFT_TISSUES = slice(2, 4)
"""Where the last two of those are among the features, which begin with air."""
ENCODER_CHANNELS = (32, 48, 64)
IN_THE_LOCATOR = ("0", "1.submodule.0", "1.submodule.1.submodule.0")


class CellEncoder(nn.Module):
    """Nothing in it is learnt from the cohort, which is why a hundred patients can be enough.

    The first features are each cell's shares of five tissues, at the views' full resolution. For
    a stack of axial slices, the others come from the first levels of the locator's network.
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self._recipe = recipe
        channels = ENCODER_CHANNELS if recipe.encoder_pixels else ()
        self.widths = (len(TISSUES) + 2, *channels)
        self.levels = nn.ModuleList(
            ResidualUnit(inputs, outputs, stride=2) for inputs, outputs in pairwise((2, *channels))
        )

    def start_from_the_locator(self) -> None:
        """The weights are copied, so a later locator changes nothing in this model."""
        weights = load(shipped_bundle("locator").contents[WEIGHTS])
        for level, place in zip(self.levels, IN_THE_LOCATOR, strict=False):
            level.load_state_dict(
                {name: weights[f"unet.model.{place}.{name}"] for name in level.state_dict()}
            )

    @torch.no_grad()
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Gives (stacks, as it is or mirrored, features, cells, cells, cells)."""
        hu = hounsfield_units(images, self._recipe.channels)
        shape = min(CELLS, hu.shape[2]), CELLS, CELLS
        tissues = F.adaptive_avg_pool3d(_tissues(hu), shape)
        maps = [torch.cat([tissues, self.mirrored(tissues)])]
        if side := self._recipe.encoder_pixels:
            coarse = F.adaptive_avg_pool3d(hu, (hu.shape[2], side, side))
            # Views run down from the head, and the locator's slices run up.
            features = windowed(torch.cat([coarse, self.mirrored(coarse)]).flip(2))
            for level in self.levels:
                features = level(features)
                maps.append(F.adaptive_avg_pool3d(features, shape).flip(2))
        return torch.stack(torch.cat(maps, 1).chunk(2), 1)

    def mirrored(self, maps: torch.Tensor) -> torch.Tensor:
        """For any (..., views, rows, columns). Sagittal views of the two sides change places."""
        flipped = maps.flip(-1)
        if pair := self._recipe.sagittal_pair:
            flipped[..., list(pair), :, :] = maps[..., list(pair[::-1]), :, :]
        return flipped


def _tissues(hu: torch.Tensor) -> torch.Tensor:
    air, bone = (-120 - hu) / 40, (hu - 160) / 80
    bands = [1 - (hu - middle).abs() / reach for middle, reach in TISSUES]
    return torch.cat([air, *bands, bone], 1).clamp_(0, 1)
