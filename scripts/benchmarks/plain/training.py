"""Training loops as MONAI's tutorials write them: a cached data set, transforms, and float32."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader, set_track_meta
from monai.losses import DiceLoss
from torch import nn

from models.classifier.network import Network
from models.grid import AIR_HU, Array
from scripts.benchmarks.plain.recipe import DEVICE

KEYS = ("image", "label")


def segmenter_steps(
    network: nn.Module, scans: Sequence[tuple[Array, Array]], patch: Sequence[int], batch: int
) -> Iterator[None]:
    """Each scan is at the network's spacing, with one mask a channel.

    It augments as Hyoid does, as often and as far, but for the contrast and the field of view.
    """
    around = [side * 5 // 4 for side in patch]  # room to turn the patch
    pose: dict[str, Any] = {"rotate_range": (0.2, 0.13, 0.26), "scale_range": (0.1,) * 3}
    pose |= {"spatial_size": patch, "mode": "bilinear", "padding_mode": "border"}
    moved = transforms.OneOf(
        [
            transforms.CenterSpatialCropd(KEYS, patch),
            transforms.RandAffined(KEYS, prob=1, cache_grid=True, **pose),
            transforms.Rand3DElasticd(KEYS, (5, 7), (50, 150), prob=1, **pose),
        ],
        weights=(0.3, 0.42, 0.28),
    )
    steps = [
        transforms.SpatialPadd(KEYS, around),
        transforms.FgBgToIndicesd("label"),
        transforms.RandCropByPosNegLabeld(
            KEYS,
            "label",
            around,
            4,
            1,
            fg_indices_key="label_fg_indices",
            bg_indices_key="label_bg_indices",
        ),
        transforms.SelectItemsd(KEYS),
        moved,
        transforms.RandFlipd(KEYS, 0.5, 2),
        transforms.RandScaleIntensityd("image", 0.3, prob=0.2),
        transforms.RandGaussianSmoothd("image", prob=0.16),
        transforms.RandGaussianNoised("image", prob=0.16, std=50),
    ]
    data = [{"image": hu[None].astype("f"), "label": masks.astype("f")} for hu, masks in scans]
    dice = DiceLoss(sigmoid=True, batch=True)

    def loss(given: dict[str, torch.Tensor]) -> torch.Tensor:
        logits, truth = network(given["image"]), given["label"]
        return dice(logits, truth) + nn.functional.binary_cross_entropy_with_logits(logits, truth)

    return _steps(network, data, steps, batch, loss)


def classifier_steps(
    network: Network, scans: Sequence[tuple[Array, int]], batch: int
) -> Iterator[None]:
    """Each scan is a stack of views. They are turned, zoomed, shifted and mirrored together."""

    def channels(hu: torch.Tensor) -> torch.Tensor:
        layers = (hu - 40) / 400 + 0.5, 1 - (hu - 115).abs() / 65, (hu - AIR_HU) / 2600
        return torch.stack(layers).clamp(0, 1)

    side = scans[0][0].shape[-1]
    steps = [
        transforms.RandAffined(
            "image",
            prob=1,
            rotate_range=np.radians(12),
            scale_range=0.04,
            translate_range=0.06 * side,
            padding_mode="border",
        ),
        transforms.RandFlipd("image", 0.5, 1),
        transforms.Lambdad("image", channels),
    ]
    data = [{"image": views.astype("f"), "label": k} for views, k in scans]

    def loss(given: dict[str, torch.Tensor]) -> torch.Tensor:
        return network.loss(given["image"], given["label"], torch.ones_like(given["label"]))

    return _steps(network, data, steps, batch, loss)


def _steps(
    network: nn.Module,
    data: Sequence[dict[str, Any]],
    steps: Sequence[Any],
    batch: int,
    loss: Callable[[dict[str, torch.Tensor]], torch.Tensor],
) -> Iterator[None]:
    """Yields after each step, for ever."""
    set_track_meta(False)  # as MONAI's own guide to fast training advises
    cached = CacheDataset(data, transforms.Compose(steps).set_random_state(0), progress=False)
    loader = DataLoader(cached, batch_size=batch, shuffle=True, drop_last=True)
    optimiser = torch.optim.AdamW(network.to(DEVICE).train().parameters())
    for given in itertools.chain.from_iterable(itertools.repeat(loader)):
        optimiser.zero_grad()
        error = loss({key: given[key].to(DEVICE) for key in KEYS})
        error.backward()
        optimiser.step()
        error.item()
        yield
