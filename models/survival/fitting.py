"""Trains a hazard network. Each member is stopped and tuned on the patients that it left out."""

import copy
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from models.grid import Array
from models.survival.networks import HazardNet
from models.survival.outcomes import Outcomes

Net = TypeVar("Net", bound=HazardNet)


class SurvivalRecipe(BaseModel):
    """The training settings of a hazard network."""

    members: int = 20
    """Each member learns from a bootstrap sample. A single member leaves out an eighth."""
    penalties: tuple[float, ...] = (0.5, 1, 2, 4)
    learning_rate: float = 0.02
    batch: int | None = None
    epochs: int = 300
    patience: int = 40
    seed: int = 0


PAPER = SurvivalRecipe(members=1, penalties=(0,), learning_rate=1e-5, batch=32, patience=12)


def samples(patients: int, members: int, seed: int) -> Array:
    """(members, patients): how often each member is shown each patient."""
    random = np.random.default_rng(seed)
    if members == 1:
        return (random.permutation(patients) % 8 > 0)[None].astype(int)
    return random.multinomial(patients, np.full(patients, 1 / patients), members)


def fit_network(
    build: Callable[[int, int], Net], columns: Array, outcomes: Outcomes, recipe: SurvivalRecipe
) -> tuple[Net, float]:
    """Trains with each penalty, and returns the best network with its penalty."""
    fits = []
    for penalty in recipe.penalties:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.seed)
            network = build(recipe.members, columns.shape[1])
            fits.append((_train(network, columns, outcomes, recipe, penalty), penalty, network))
    _, penalty, network = min(fits, key=lambda fit: fit[0])
    return network.requires_grad_(False), penalty


def losses(log_hazards: Tensor, deaths: Tensor, lived: Tensor) -> Tensor:
    """The discrete-time likelihood, in which a censored patient counts until last seen."""
    hazards = log_hazards.exp()
    return (lived * hazards - deaths * torch.log(-torch.expm1(-hazards) + 1e-9)).sum(dim=-1)


def _train(
    network: HazardNet, columns: Array, outcomes: Outcomes, recipe: SurvivalRecipe, penalty: float
) -> float:
    count = len(outcomes)
    inputs = torch.tensor(columns).float()
    deaths, lived = torch.tensor(outcomes.deaths).float(), torch.tensor(outcomes.lived).float()
    shown = torch.tensor(samples(count, recipe.members, recipe.seed)).float()
    left_out = (shown == 0).float()
    network.baseline.data[:] = torch.log((deaths.sum(0) + 0.5) / ((lived + deaths).sum(0) + 1))
    optimiser = torch.optim.Adam(network.parameters(), recipe.learning_rate)
    best, best_epoch, best_state = float("inf"), 0, network.state_dict()
    for epoch in range(recipe.epochs):
        for batch in torch.randperm(count).split(recipe.batch or count):
            each = losses(network(inputs[batch]), deaths[batch], lived[batch])
            loss = (each * shown[:, batch]).sum() / len(batch)
            optimiser.zero_grad()
            (loss + penalty * network.roughness() / count).backward()
            optimiser.step()
        with torch.no_grad():
            unseen = _out_of_sample(network(inputs), left_out, deaths, lived)
        if unseen < best - 1e-5:
            best, best_epoch, best_state = unseen, epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= recipe.patience:
            break
    network.load_state_dict(best_state)
    return best


def _out_of_sample(log_hazards: Tensor, left_out: Tensor, deaths: Tensor, lived: Tensor) -> float:
    """The loss, with each patient scored by the members that did not train on that patient."""
    judges = left_out.sum(dim=0)
    mean = (log_hazards * left_out[..., None]).sum(dim=0) / judges.clamp(min=1)[:, None]
    return float(losses(mean, deaths, lived)[judges > 0].mean())
