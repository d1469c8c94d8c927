"""The model that is shipped: the mean of the fuzzy network and Cox regression."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel
from safetensors.torch import load

from models.grid import Array
from models.survival.cox import Cox
from models.survival.fitting import SurvivalRecipe, fit_network, samples
from models.survival.inputs import Encoder, Input, Row
from models.survival.networks import FuzzyNet
from models.survival.outcomes import Outcomes

ENSEMBLE, FUZZY, COX, STAGE_ALONE = "ensemble", "fuzzy", "cox", "stage_alone"
STAGE = Input(name="stage", kind="ordered", levels=("0", "I", "II", "III", "IVA", "IVB", "IVC"))
DRAWS = 200
PATIENTS_AT_ONCE = 250


class Fitted(BaseModel):
    """Everything that a survival model has learnt, except the network's weights."""

    recipe: SurvivalRecipe
    encoder: Encoder
    fuzzy_penalty: float
    cox: Cox
    resampled_cox: list[Cox] = []
    """One for each member of the network, from the same sample."""
    stage_encoder: Encoder
    stage_cox: Cox
    hazard_ratio: float = 1
    """Set by recalibration: the local hazard divided by the training cohort's."""


@dataclass(frozen=True)
class SurvivalModel:
    """Gives survival curves: the mean of a fuzzy network and a Cox model."""

    fitted: Fitted
    network: FuzzyNet

    @classmethod
    def fit(
        cls,
        inputs: Sequence[Input],
        rows: Sequence[Row],
        outcomes: Outcomes,
        recipe: SurvivalRecipe,
        with_intervals: bool = True,
    ) -> Self:
        encoder, by_stage = Encoder.fit(inputs, rows), Encoder.fit([STAGE], rows)
        columns, patients = encoder.encode(rows), np.arange(len(rows))
        network, penalty = fit_network(FuzzyNet, columns, outcomes, recipe)
        cox = Cox.tuned(columns, outcomes, recipe.seed)
        members = recipe.members if recipe.members > 1 else SurvivalRecipe().members
        shown = samples(len(rows), members, recipe.seed)
        resamples = [np.repeat(patients, times) for times in shown] if with_intervals else []
        fitted = Fitted(
            recipe=recipe,
            encoder=encoder,
            fuzzy_penalty=penalty,
            cox=cox,
            resampled_cox=[Cox.fit(columns[s], outcomes[s], cox.penalty) for s in resamples],
            stage_encoder=by_stage,
            stage_cox=Cox.fit(by_stage.encode(rows), outcomes, 1),
        )
        return cls(fitted, network)

    @classmethod
    def load(cls, fitted: Fitted, weights: bytes) -> Self:
        """Loads onto the CPU, because one patient is too little work for a GPU."""
        network = FuzzyNet(fitted.recipe.members, len(fitted.encoder.centre))
        network.load_state_dict(load(weights))
        return cls(fitted, network.requires_grad_(False))

    def with_hazard_ratio(self, ratio: float) -> Self:
        return replace(self, fitted=self.fitted.model_copy(update={"hazard_ratio": ratio}))

    def survival(self, rows: Sequence[Row]) -> Array:
        """(patients, years). With the other facts fixed, a worse T or N never gives a better curve.

        A category that is a range, or is missing, gives the mean of the curves that it could have.
        """
        starts = range(0, len(rows), PATIENTS_AT_ONCE)
        parts = [self._by_stage(rows[start : start + PATIENTS_AT_ONCE]) for start in starts]
        # Rounded, so that two categories which were pooled are exactly equal.
        return np.asarray(np.concatenate(parts) ** self.fitted.hazard_ratio).round(9)

    def curves(self, rows: Sequence[Row]) -> dict[str, Array]:
        """The curves of the ensemble, of its two halves, and of a Cox model of stage alone."""
        fitted = self.fitted
        columns = fitted.encoder.encode(rows)
        fuzzy, cox = self._of_members(columns).mean(axis=0), fitted.cox.curves(columns)
        by_stage = fitted.stage_cox.curves(fitted.stage_encoder.encode(rows))
        return {ENSEMBLE: self.survival(rows), FUZZY: fuzzy, COX: cox, STAGE_ALONE: by_stage}

    def interval(self, row: Row) -> tuple[Array, Array]:
        """A 95 % interval, which covers sampling error and the missing values."""
        fitted, random = self.fitted, np.random.default_rng(0)
        drawn = fitted.encoder.encode([fitted.encoder.completed(row, random) for _ in range(DRAWS)])
        by_cox = np.array([cox.curves(drawn) for cox in fitted.resampled_cox])
        spread = _log_hazard((self._of_members(drawn) + by_cox) / 2).std(axis=(0, 1))
        centre = _log_hazard(self.survival([row])[0])
        return np.exp(-np.exp(centre + 1.96 * spread)), np.exp(-np.exp(centre - 1.96 * spread))

    def strengths(self, rows: Sequence[Row]) -> Array:
        """How strongly each patient activates each fuzzy rule: (patients, rules)."""
        columns = torch.tensor(self.fitted.encoder.encode(rows), dtype=torch.float32)
        return self.network.strengths(columns).mean(dim=0).double().numpy()

    def _by_stage(self, rows: Sequence[Row]) -> Array:
        encoder = self.fitted.encoder
        cells = encoder.at_every_stage(rows)
        columns = cells.reshape(-1, cells.shape[-1])
        curves = (self._of_members(columns).mean(axis=0) + self.fitted.cox.curves(columns)) / 2
        curves = curves.reshape(*cells.shape[:-1], -1)
        for name in ("t", "n"):
            curves = never_rising(curves, encoder.shares(name, rows)).swapaxes(1, 2)
        by_t, by_n = encoder.chances("t", rows), encoder.chances("n", rows)
        return np.asarray(np.einsum("ptny,pt,pn->py", curves, by_t, by_n))

    def _of_members(self, columns: Array) -> Array:
        return self._precise_network.curves(columns).numpy()

    @cached_property
    def _precise_network(self) -> FuzzyNet:
        """In single precision, a patient's curve would vary with their place in a batch."""
        return copy.deepcopy(self.network).double()


def _log_hazard(curves: Array) -> Array:
    return np.log(-np.log(curves.clip(1e-9, 1 - 1e-9)))


def never_rising(curves: Array, weights: Array) -> Array:
    """Weighted isotonic regression along the second axis of (patients, levels, ...) curves.

    Neighbouring levels that are out of order get their weighted mean, so a rare level moves and a
    common one hardly does. It keeps any order that holds along the other axes, such as time.
    On a cohort, predicting takes twice as long with SciPy's, which fits one curve at a time.
    """
    weights = weights.reshape(weights.shape + (1,) * (curves.ndim - 2))
    levels = range(curves.shape[1])
    means = {
        (first, last): (curves * weights)[:, first : last + 1].sum(axis=1)
        / weights[:, first : last + 1].sum(axis=1)
        for first in levels
        for last in levels[first:]
    }
    fitted = [
        np.min(
            [np.max([means[first, last] for last in levels[k:]], 0) for first in levels[: k + 1]], 0
        )
        for k in levels
    ]
    return np.stack(fitted, axis=1)
