"""Turns Hounsfield units and heatmaps into pictures."""

from functools import cache

import matplotlib
import numpy as np
from PIL import Image, ImageChops

from models.grid import Array

AIR_TO_TISSUE_HU = (-240, -180)
BLACK_TO_TISSUE = (4, 12)
"""Heat fades in over these HU or, in a picture that has no HU, over these grey levels."""


def greyscale(hu: Array, level: float, width: float) -> Image.Image:
    return to_image(np.clip((hu - level) / width + 0.5, 0, 1)).convert("RGB")


def with_heat(
    beneath: Image.Image,
    heat: Array,
    size: tuple[int, int],
    is_photo: bool = False,
    hu: Array | None = None,
) -> Image.Image:
    """Lays `heat`, from 0 to 1, over a picture. Both are resized to `size`.

    Air is not coloured. Without `hu`, all that is black counts as air, though dark fat may be too.
    """
    image = beneath.resize(size, Image.Resampling.BILINEAR).convert("RGB")
    levels = Image.fromarray(heat * 256).resize(size, Image.Resampling.BILINEAR).convert("L")
    levels.putpalette(_tints(is_photo), "RGBA")
    tint = levels.convert("RGBA")
    if hu is None:
        tissue = np.interp(np.asarray(beneath.convert("L")), BLACK_TO_TISSUE, (0, 1))
    else:
        tissue = np.interp(hu, AIR_TO_TISSUE_HU, (0, 1))
    mask = to_image(tissue).resize(size, Image.Resampling.BILINEAR)
    image.paste(tint, mask=ImageChops.multiply(tint.getchannel("A"), mask))
    return image


@cache
def _tints(is_photo: bool) -> bytes:
    """Weak attention is clear, and the strongest still shows the anatomy beneath."""
    heat = (np.arange(256) + 0.5) / 256
    # A whole classifier's map is broad, and would tint all of a photograph.
    opacity = np.interp(heat**3 if is_photo else heat, (0.08, 0.35, 1), (0, 0.42, 0.6))
    # Warm colours would be lost on mucosa, so a photograph's run from blue to cyan.
    cool = np.stack([np.zeros_like(heat), heat**2, np.ones_like(heat)], -1)
    colours = cool if is_photo else matplotlib.colormaps["plasma"](heat)[:, :3]
    return np.rint(np.column_stack([colours, opacity]) * 255).astype(np.uint8).tobytes()


def to_image(rgb: Array) -> Image.Image:
    return Image.fromarray(np.rint(rgb * 255).astype(np.uint8))
