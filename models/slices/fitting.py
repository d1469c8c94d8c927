"""Fits the slice classifier."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch.nn import functional as F

from models.device import best_device
from models.estimates import log_loss
from models.grid import AIR_HU, Array
from models.slices.inference import read_slices, windowed
from models.slices.network import SMALL, SliceNetwork, places_in

HIDDEN_RADIUS = 0.6
"""Of half the field: about 45 mm."""


class SliceRecipe(BaseModel):
    model_config = ConfigDict(frozen=True)

    backbone: str = SMALL
    epochs: int = 30
    patients_a_step: int = 4
    mirror: bool = False
    """Only for a label that is the same on either side."""
    seed: int = 0

    @property
    def learning_rate(self) -> float:
        return 5e-3 if self.backbone == SMALL else 3e-4


def new_network(recipe: SliceRecipe, classes: int) -> SliceNetwork:
    torch.manual_seed(recipe.seed)
    return SliceNetwork(recipe.backbone, classes, pretrained=True).to(best_device())


def fit_network(
    network: SliceNetwork,
    training: tuple[Array, Array],
    validation: tuple[Array, Array],
    recipe: SliceRecipe,
    on_epoch: Callable[[int], None],
) -> None:
    """Each set is (slices in HU, class indices). Keeps the epoch with the best validation loss."""
    device = best_device()
    torch.manual_seed(recipe.seed)
    hu, classes = (torch.from_numpy(array) for array in training)
    steps_an_epoch = math.ceil(len(hu) / recipe.patients_a_step)
    optimiser = torch.optim.AdamW(network.parameters(), recipe.learning_rate, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, recipe.learning_rate, total_steps=recipe.epochs * steps_an_epoch + 1
    )
    best_loss, best_weights = math.inf, copy.deepcopy(network.state_dict())
    for epoch in range(recipe.epochs):
        network.train()
        for batch in torch.randperm(len(hu)).tensor_split(steps_an_epoch):
            images = windowed(_augmented(hu[batch].float().to(device), recipe.mirror))
            optimiser.zero_grad()
            _loss(network, images, classes[batch].to(device)).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
            optimiser.step()
            schedule.step()
        network.eval()
        if (
            validation_loss := log_loss(predict(network, validation[0]), validation[1])
        ) < best_loss:
            best_loss, best_weights = validation_loss, copy.deepcopy(network.state_dict())
        on_epoch(epoch + 1)
    network.load_state_dict(best_weights)


def predict(network: SliceNetwork, patients: Array) -> Array:
    return np.array([read_slices(network, hu).probabilities for hu in patients])


def _loss(network: SliceNetwork, images: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
    features, scores = network.features(images)
    # Attention cannot find a lesion that no feature yet responds to; max pooling can.
    pooled = network.evidence(features, scores), F.adaptive_max_pool3d(features, 1)
    logits = torch.cat([network.head(each) for each in pooled])
    error = F.cross_entropy(logits, classes.repeat(2), label_smoothing=0.05)
    return error + _opinion_elsewhere(network, features, scores)


def _opinion_elsewhere(
    network: SliceNetwork, features: torch.Tensor, scores: torch.Tensor
) -> torch.Tensor:
    """With the attended region hidden, what is left should favour no class.

    Otherwise the mildest class becomes the default, with a heatmap on some normal structure.
    """
    places = places_in(scores.shape[2:], scores.device)
    attended = places.flatten(0, 2)[scores.flatten(1).argmax(1)]
    hidden = (places - attended[:, None, None, None]).norm(dim=-1) < HIDDEN_RADIUS
    rest = network.evidence(features, scores.masked_fill(hidden[:, None], -torch.inf))
    return -network.head(rest).log_softmax(1).mean()


def _augmented(hu: torch.Tensor, mirror: bool) -> torch.Tensor:
    """One small turn, zoom and shift for all of a patient's slices."""

    def uniform(reach: float) -> torch.Tensor:
        return (torch.rand(len(hu)) * 2 - 1) * reach

    angle, zoom = uniform(math.radians(12)), 1 + uniform(0.04)
    side = uniform(1).sign() if mirror else 1
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    affine = torch.stack([side * cos, -sin, uniform(0.12), side * sin, cos, uniform(0.12)], 1)
    lattice = F.affine_grid(affine.view(-1, 2, 3).to(hu.device), list(hu.shape), False)
    return F.grid_sample(hu - AIR_HU, lattice, align_corners=False) + AIR_HU
