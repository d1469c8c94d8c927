"""Changes to a patient's images that a model ought to withstand."""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter
from scipy import ndimage

from models.grid import AIR_HU, Array

Disturbed = Iterator[tuple[str, Array]]


def disturbed(pixels: Array, seed: int) -> Disturbed:
    """Each with its description. Pixels are as prepared, so sizes are in the model's pixels."""
    return _photos(pixels) if pixels.ndim == 4 else _slices(pixels, seed)


def _photos(rgb: Array) -> Disturbed:
    def each(change: Callable[..., Image.Image], amount: float) -> Array:
        return np.stack([np.asarray(change(Image.fromarray(frame), amount)) for frame in rgb])

    for radius in (1, 3):
        yield (
            f"blur of {radius} px",
            each(lambda i, r: i.filter(ImageFilter.GaussianBlur(r)), radius),
        )
    for name, enhancer in (
        ("saturation", ImageEnhance.Color),
        ("brightness", ImageEnhance.Brightness),
    ):
        for factor in (0.7, 1.3):
            yield f"{name} x {factor}", each(lambda i, f, how=enhancer: how(i).enhance(f), factor)
    for degrees in (15, 90):
        yield (
            f"rotation by {degrees}°",
            each(lambda i, d: i.rotate(d, Image.Resampling.BILINEAR), degrees),
        )


def _slices(hu: Array, seed: int) -> Disturbed:
    hu = hu.astype(np.float32)
    yield "blur of 1 px", ndimage.gaussian_filter(hu, (0, 1, 1))
    for degrees in (5, 15):
        yield (
            f"rotation by {degrees}°",
            ndimage.rotate(hu, degrees, (1, 2), False, order=1, cval=AIR_HU),
        )
    for shift in (-20, 20):
        yield f"brightness {shift:+} HU", hu + shift
    noise = np.random.default_rng(seed).standard_normal(hu.shape, np.float32)
    for deviation in (10, 30):
        yield f"noise of {deviation} HU", hu + deviation * noise
