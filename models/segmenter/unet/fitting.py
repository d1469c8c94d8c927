"""Fits an `OutlineNetwork` within a budget of steps or of minutes."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from time import monotonic
from typing import Protocol

import numpy as np
import torch
from monai.losses import DiceLoss
from pydantic import BaseModel, ConfigDict
from torch import nn
from torch.nn import functional as F

from models.checkpoint import Checkpoint
from models.device import best_device, has_cpu_bfloat16, mixed_precision
from models.errors import HyoidError
from models.segmenter.unet.crops import (
    Crop,
    Rng,
    cut,
    mirrored,
    place_for,
    random_pose,
    random_warp,
)
from models.segmenter.unet.muon import Muon
from models.segmenter.unet.network import OutlineNetwork
from models.segmenter.unet.plan import UNetPlan
from models.segmenter.unet.pool import ScanPool
from models.segmenter.unet.scanners import as_another_scan
from models.segmenter.unet.scans import ContouredScan, ScanSummary

DEFAULT_STEPS = 20_000
CHECKPOINT_SECONDS = 30.0
WARM_UP_STEPS = 20
DECAY_FROM, FIXED_NORMS_FROM = 0.3, 0.85
"""As shares of the budget."""
ENTROPY_WEIGHT = 10
WEIGHT_DECAY = 0.05


class TrainingRecipe(BaseModel):
    """Training ends when either budget is spent."""

    model_config = ConfigDict(frozen=True)

    steps: int | None = None
    minutes: float | None = None
    learning_rate: float = 4e-3
    seed: int = 0


class Batches(Protocol):
    """Cuts one step's crops, all of one shape."""

    def __call__(self, pool: ScanPool, plan: UNetPlan, step: int, rng: Rng) -> list[Crop]: ...


@dataclass
class _Progress:
    steps: int = 0
    share: float = 0.0


def crops_of_structures(pool: ScanPool, plan: UNetPlan, step: int, rng: Rng) -> list[Crop]:
    """Each structure has its turn, however few patients have it. So has the rest of the body."""
    crops = []
    for turn in (2 * step, 2 * step + 1):
        name = None if rng.random() < 0.2 else plan.structures[turn % len(plan.structures)]
        scan, strength = pool.draw(rng, name), rng.choice((0, 0.35, 0.7), p=(0.3, 0.45, 0.25))
        centre = place_for(scan, name, plan, plan.patch, rng)
        warp = random_warp(plan.patch, rng) if strength and rng.random() < 0.4 else None
        crop = cut(scan, plan, centre, random_pose(rng, strength), plan.patch, warp)
        crop = mirrored(crop, plan) if rng.random() < 0.5 else crop
        crops.append(as_another_scan(crop, rng) if rng.random() < 0.4 else crop)
    return crops


def fit_network(
    scans: Sequence[ContouredScan],
    summaries: Sequence[ScanSummary],
    plan: UNetPlan,
    recipe: TrainingRecipe,
    checkpoint: Checkpoint,
    on_progress: Callable[[float], None],
    batches: Batches = crops_of_structures,
) -> tuple[OutlineNetwork, int]:
    """Gives the network and the steps that it took. `on_progress` is told the share that is done.

    With a budget of steps on a CPU, a resumed run ends with the same weights as an unbroken one.
    """
    torch.manual_seed(recipe.seed)
    device = best_device()
    network = OutlineNetwork(plan.channels, plan.features, len(plan.structures))
    network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    autocast, scaler = mixed_precision(device, on_a_cpu_too=True)
    is_fast = device.type == "cpu" and has_cpu_bfloat16()
    optimiser = Muon(network.parameters(), WEIGHT_DECAY, torch.bfloat16 if is_fast else torch.float)
    progress = _Progress(**checkpoint.restore(network, optimiser))
    pool = ScanPool(scans, summaries, recipe.seed)
    most_steps = recipe.steps or (None if recipe.minutes else DEFAULT_STEPS)
    resumed_at, began = progress.share, monotonic()
    saved = began
    on_progress(progress.share)

    while progress.share < 1:
        warm_up = min(1.0, (progress.steps + 1) / WARM_UP_STEPS)
        decay = min(1.0, (1 - progress.share) / (1 - DECAY_FROM))
        for group in optimiser.param_groups:
            group["lr"] = recipe.learning_rate * warm_up * decay
        # Small batches give noisy statistics, so finish on the averages that inference uses.
        network.train(progress.share < FIXED_NORMS_FROM)
        pool.move_to(progress.steps)
        rng = np.random.default_rng([recipe.seed, progress.steps])
        with device:
            crops = batches(pool, plan, progress.steps, rng)

        optimiser.zero_grad()
        with autocast:
            logits = network(torch.stack([crop.hu for crop in crops])[:, None])
        loss = partial_label_loss(logits, crops)
        if not loss.isfinite():
            raise HyoidError("Training diverged. Delete its checkpoints, and try another --seed.")
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        scaler.step(optimiser)
        scaler.update()

        now = monotonic()
        progress.steps += 1
        by_steps = progress.steps / most_steps if most_steps else 0
        by_time = resumed_at + (now - began) / (60 * recipe.minutes) if recipe.minutes else 0
        progress.share = min(1.0, max(by_steps, by_time))
        if now - saved >= CHECKPOINT_SECONDS or progress.share == 1:
            checkpoint.save(network, optimiser, asdict(progress))
            saved = now
        on_progress(progress.share)
    return network.eval().requires_grad_(False), progress.steps


def partial_label_loss(logits: torch.Tensor, crops: Sequence[Crop]) -> torch.Tensor:
    """Dice and cross-entropy, over the structures that were contoured."""
    logits = logits.to(torch.float32, memory_format=torch.contiguous_format).flatten(2)
    known = torch.stack([crop.known for crop in crops])[..., None]
    truth = torch.stack([crop.masks for crop in crops]).flatten(2)
    dice = DiceLoss(batch=True, smooth_nr=1, smooth_dr=1)
    overlap = dice(logits.sigmoid() * known, (truth > 0.5) * known.float())
    entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(2, True)
    return overlap + ENTROPY_WEIGHT * (entropy * known).sum() / known.sum().clamp(min=1)
