"""Fits an image network, and keeps the epoch that did best on the validation patients."""

import copy
import hashlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from models.checkpoint import Checkpoint
from models.classifier.backbones import Pretrained
from models.classifier.channels import as_input
from models.classifier.network import Network, each_view
from models.classifier.per_image import PerImageNetwork
from models.classifier.reading import build_network, read_images
from models.classifier.recipe import Channels, Head, Recipe
from models.device import best_device, mixed_precision
from models.errors import HyoidError
from models.grid import Array
from models.scratch import Kept

WARM_UP_SHARE = 0.2
PLATEAU_EPOCHS = 3
SAVING_SHARE = 0.05
"""The largest share of the time that is spent on checkpoints. VGG's are over a gigabyte."""

Labelled = Sequence[tuple[Kept, int]]
"""Prepared pixels, each with its class."""


class StackSample(NamedTuple):
    """One stack to learn from: some of a scan's views, or of a patient's photographs."""

    pixels: Kept
    views: slice
    truth: int


@dataclass
class FitProgress:
    """How far training has come, and how often the learning rate was halved on a plateau."""

    epoch: int = 0
    best_epoch: int = 0
    best_loss: float = math.inf
    halvings: int = 0


def fit_network(
    recipe: Recipe,
    classes: int,
    training: Labelled,
    validation: Labelled,
    start: Pretrained,
    checkpoint_path: Path | None,
    on_progress: Callable[[float], None],
) -> tuple[Network, FitProgress]:
    """Trains the network. A resumed run ends with the same weights as an unbroken one.

    `on_progress` is given the number of epochs done. Its first call has those that were resumed.
    """
    torch.manual_seed(recipe.seed)
    device = best_device()
    network = build_network(recipe, classes, training[0][0].shape[1], start).to(device)
    samples = _samples(training, recipe)
    weights = torch.tensor(
        _balancing([each.truth for each in samples], classes), device=device
    ).float()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=recipe.weight_decay)
    both = nn.ModuleDict({"now": network, "best": (best := copy.deepcopy(network))})
    checkpoint = checkpoint_path and Checkpoint(
        checkpoint_path, _name_of_run(recipe, training, validation)
    )
    progress = FitProgress(**checkpoint.restore(both, optimiser)) if checkpoint else FitProgress()
    on_progress(progress.epoch)

    def validate() -> None:
        loss = _validation_loss(network.eval(), recipe, validation, classes)
        if loss < progress.best_loss or progress.epoch <= recipe.settling_epochs:
            progress.best_loss, progress.best_epoch = loss, progress.epoch
            best.load_state_dict(network.state_dict())
        elif (progress.epoch - progress.best_epoch) % PLATEAU_EPOCHS == 0:
            progress.halvings += 1

    def is_finished() -> bool:
        waited = progress.epoch - progress.best_epoch
        return progress.epoch >= recipe.epochs or waited >= recipe.patience

    if recipe.probe_first and progress.epoch == 0 and isinstance(network, PerImageNetwork):
        _probe(network.eval(), samples, recipe, device)
        validate()
    autocast, scaler = mixed_precision(device, on_a_cpu_too=True)
    steps, next_save = math.ceil(len(samples) / recipe.batch), 0.0
    while not is_finished():
        torch.manual_seed(recipe.seed * 10_000 + progress.epoch)
        # After a probe, normalisation keeps the statistics that the last layer was fitted to.
        network.train(not recipe.probe_first)
        for step, batch in enumerate(torch.randperm(len(samples)).tensor_split(steps), 1):
            done = progress.epoch + step / steps
            optimiser.param_groups[0]["lr"] = _learning_rate(recipe, done - 0.5 / steps, progress)
            chosen = [samples[k] for k in batch.tolist()]
            images = as_input(_stacks(chosen), recipe.channels, device, recipe.augmentation)
            wanted = torch.tensor([each.truth for each in chosen], device=device)
            optimiser.zero_grad()
            with autocast:
                loss = network.loss(images, wanted, weights[wanted])
            scaler.scale(loss).backward()
            scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(network.parameters(), 2.0)
            scaler.step(optimiser)
            scaler.update()
            on_progress(done)
        progress.epoch += 1
        validate()
        if checkpoint and (is_finished() or time.monotonic() >= next_save):
            began = time.monotonic()
            checkpoint.save(both, optimiser, asdict(progress))
            next_save = began + (time.monotonic() - began) / SAVING_SHARE
    if not math.isfinite(progress.best_loss):
        raise HyoidError("Training diverged. Try a lower --learning-rate.")
    on_progress(recipe.epochs)
    return best.eval().requires_grad_(False), progress


def log_shares(training: Labelled, recipe: Recipe, classes: int) -> list[float]:
    """The log class shares, which training removed from the logits by weighting classes equally."""
    return (
        -np.log(_balancing([each.truth for each in _samples(training, recipe)], classes))
    ).tolist()


def _samples(labelled: Labelled, recipe: Recipe) -> list[StackSample]:
    if recipe.head != Head.PER_IMAGE and recipe.channels != Channels.COLOUR:
        return [StackSample(pixels, slice(None), k) for pixels, k in labelled]
    return [StackSample(e, slice(n, n + 1), k) for e, k in labelled for n in range(len(e))]


def _stacks(samples: Sequence[StackSample]) -> Array:
    return np.stack([np.asarray(each.pixels)[each.views] for each in samples])


def _balancing(truth: Sequence[int], classes: int) -> Array:
    return len(truth) / classes / np.bincount(truth, minlength=classes).clip(1)


def _learning_rate(recipe: Recipe, epochs_done: float, progress: FitProgress) -> float:
    share = epochs_done / recipe.epochs
    falling = (share - WARM_UP_SHARE) / (1 - WARM_UP_SHARE)
    factors = {
        "constant": 1.0,
        "plateau": 0.5**progress.halvings,
        "cosine": share / WARM_UP_SHARE if falling < 0 else (1 + math.cos(math.pi * falling)) / 2,
    }
    return recipe.learning_rate * factors[recipe.schedule]


def _validation_loss(network: Network, recipe: Recipe, validation: Labelled, classes: int) -> float:
    weights, losses = _balancing([k for _, k in validation], classes), []
    for pixels, k in validation:
        logits = torch.from_numpy(read_images(network, recipe, pixels).logits)
        losses.append(-float(logits.log_softmax(1)[:, k].mean()) * weights[k])
    return float(np.mean(losses))


@torch.no_grad()
def _probe(
    network: PerImageNetwork, samples: Sequence[StackSample], recipe: Recipe, device: torch.device
) -> None:
    batches = [
        samples[first : first + recipe.batch] for first in range(0, len(samples), recipe.batch)
    ]
    for member in network.members:
        inputs = (as_input(_stacks(b), recipe.channels, device) for b in batches)
        embeddings = torch.cat([member.embed(each_view(images)) for images in inputs])
        member.probe(embeddings, torch.tensor([each.truth for each in samples]))


def _name_of_run(recipe: Recipe, *parts: Labelled) -> str:
    digest = hashlib.sha256(recipe.model_dump_json().encode())
    for part in parts:
        digest.update(str([k for _, k in part]).encode())
        for pixels, _ in part:
            digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()
