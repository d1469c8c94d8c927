"""Makes a training crop look as another scanner, or another protocol, would have made it."""

import torch
from monai.transforms import RandGaussianNoise
from monai.utils import convert_to_tensor

from models.grid import AIR_HU
from models.segmenter.unet.crops import Crop, Rng, offsets, smooth_noise

MOST_NOISE_HU = 50


def as_another_scan(crop: Crop, rng: Rng) -> Crop:
    hu = _as_another_scanner(crop.hu, rng)
    scanned = _field_of_view(hu, rng)
    return Crop(torch.where(scanned, hu, AIR_HU), crop.masks * scanned, crop.known)


def _as_another_scanner(hu: torch.Tensor, rng: Rng) -> torch.Tensor:
    shape = (hu.shape[0], hu.shape[1], hu.shape[2])
    if rng.random() < 0.3:  # contrast medium: upright vessels and patchy enhancement
        vessels = smooth_noise(shape, (3, 18, 18), rng) > 1.0
        glow = 25 * smooth_noise(shape, 8, rng).abs() + rng.uniform(80, 300) * vessels
        hu = hu + ((hu > -20) & (hu < 120)) * glow
    if rng.random() < 0.5:  # tube voltage and bone density
        hu = torch.where(hu > 100, 100 + (hu - 100) * rng.uniform(0.65, 1.4), hu)
        hu = hu + rng.normal(0, 12)
    if rng.random() < 0.4:  # thick slices, and in-plane averaging of a fine matrix
        for axis, most in enumerate((0.33, 0.15, 0.15)):
            share = rng.uniform(0, most)
            hu = (1 - 2 * share) * hu + share * (hu.roll(1, axis) + hu.roll(-1, axis))
    add_noise = RandGaussianNoise(prob=0.4, std=MOST_NOISE_HU)
    add_noise.set_random_state(int(rng.integers(2**31)))
    return convert_to_tensor(add_noise(hu), track_meta=False)


def _field_of_view(hu: torch.Tensor, rng: Rng) -> torch.Tensor:
    x, y, z = offsets((hu.shape[0], hu.shape[1], hu.shape[2])).unbind(-1)
    scanned = torch.ones_like(hu, dtype=torch.bool)
    tilt = rng.uniform(-0.4, 0.4) if rng.random() < 0.3 else 0.0
    for direction in (-1, 1):
        if rng.random() < 0.15:
            scanned &= direction * (z + tilt * y) < rng.uniform(-0.05, 0.45) * hu.shape[0]
    if rng.random() < 0.15:
        radius = rng.uniform(0.42, 0.67) * max(hu.shape[1:])
        scanned &= torch.hypot(x - rng.normal(0, 3), y - rng.normal(0, 3)) < radius
    return scanned
