"""Fits the locator's network."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from models.checkpoint import Checkpoint
from models.device import best_device
from models.locator.anatomy import STRUCTURES
from models.locator.crops import ContouredScan, Crop, CropSampler
from models.locator.recipe import LocatorRecipe
from models.segmenter.unet.network import OutlineNetwork

# Several sizes, so that the network cannot read its place in the crop off the padding.
CROP_SHAPES = ((48, 48, 48), (48, 48, 48), (56, 48, 48), (48, 56, 48), (64, 56, 56))
CHECKPOINT_EVERY = 100


def fit_network(
    scans: list[ContouredScan],
    recipe: LocatorRecipe,
    checkpoint_path: Path,
    on_step: Callable[[int], None],
) -> OutlineNetwork:
    torch.manual_seed(recipe.seed)
    device = best_device()
    network = recipe.network().to(device)
    optimiser = torch.optim.AdamW(network.parameters(), recipe.learning_rate, weight_decay=0.05)
    checkpoint = Checkpoint(checkpoint_path, _name_of_run(scans, recipe))
    sampler = CropSampler(scans, recipe.spacing_mm)

    for step in range(checkpoint.restore(network, optimiser).get("step", 0), recipe.steps):
        progress = step / recipe.steps
        warm_up = min(1.0, (step + 1) / 100)
        decay = (1 + math.cos(math.pi * progress)) / 2
        optimiser.param_groups[0]["lr"] = recipe.learning_rate * warm_up * decay
        # Batches of four give noisy statistics, so finish on the averages that inference uses.
        network.train(progress < 0.85)

        rng = np.random.default_rng([recipe.seed, step])
        shape = CROP_SHAPES[step % len(CROP_SHAPES)]
        crops = [sampler.around(name, shape, rng) for name in (*STRUCTURES, STRUCTURES[step % 2])]
        crops.append(sampler.elsewhere(shape, rng))

        optimiser.zero_grad()
        _loss(network, crops, device).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        if (step + 1) % CHECKPOINT_EVERY == 0 or step + 1 == recipe.steps:
            checkpoint.save(network, optimiser, {"step": step + 1})
        on_step(step + 1)
    return network.eval()


def _loss(network: OutlineNetwork, crops: list[Crop], device: torch.device) -> torch.Tensor:
    """Dice and cross-entropy, over the structures that were contoured."""
    logits = network(torch.stack([crop.hu for crop in crops])[:, None].to(device)).flatten(2)
    truth = torch.stack([crop.masks for crop in crops]).flatten(2).to(device)
    known = torch.stack([crop.known for crop in crops]).to(device)
    probability = logits.sigmoid()
    overlap = ((probability * truth).sum(2) * known).sum(0)
    total = ((probability + truth).sum(2) * known).sum(0)
    dice = (2 * overlap + 1) / (total + 1)
    entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(2)
    return (1 - dice).mean() + 10 * (entropy * known).sum() / known.sum()


def _name_of_run(scans: list[ContouredScan], recipe: LocatorRecipe) -> str:
    digest = hashlib.sha256(recipe.model_dump_json().encode())
    for scan in scans:
        for array in (scan.ct.values, *scan.masks.values()):
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
