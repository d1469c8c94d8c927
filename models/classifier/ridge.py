"""Fits a linear classifier to many families of features, with far more values than patients.

It is ridge regression with one penalty for each family. The penalties maximise the marginal
likelihood, as for a Gaussian process, so no patient has to be kept aside to choose them.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F

from models.scratch import Kept

Name = TypeVar("Name", bound=Sequence[Hashable])

MOST_FOR_PENALTIES = 600
"""Patients. More would cost time and memory, and hardly change a dozen numbers."""
PRIOR_SPREAD = 2.0
"""Of each log weight, so that a small cohort stays close to weighing all families alike."""
LEAST_VARIANCE = 1e-9
FREEDOM = 2.0
"""The inverse penalty of the step from scores to logits. More made real data overconfident."""


def fit_linear(
    families: Mapping[Name, Sequence[Kept]], truth: torch.Tensor, classes: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights and biases of logits, for classes that are taken to be equally common.

    Each family is blocks of (some patients, values), and only one is in memory at a time.
    Families whose names have a part in common share a factor of their weights.
    """
    targets = F.one_hot(truth, classes).double()
    targets = 2 * (targets - targets.mean(0))
    some = slice(None, None, -(-len(truth) // MOST_FOR_PENALTIES))
    centres, scales = [], torch.zeros(len(families), dtype=torch.double)
    grams = torch.zeros(len(families), *[len(truth[some])] * 2, dtype=torch.double)
    for k, values in enumerate(map(_joined, families.values())):
        centres.append(values.mean(0))
        variance = torch.linalg.vector_norm(values.sub_(centres[k]), dim=1).square().mean()
        scales[k] = 1 / variance if variance > LEAST_VARIANCE * values.shape[1] else 0
        grams[k] = _gram(values[some]) * scales[k]
    weights, noise = _likeliest(grams, list(families), targets[some])

    def weighted() -> Iterator[tuple[float, torch.Tensor]]:
        for weight, blocks, centre in zip(
            weights * scales, families.values(), centres, strict=True
        ):
            yield float(weight), _joined(blocks).sub_(centre)

    gram = sum(weight * _gram(each) for weight, each in weighted())
    inverse = torch.linalg.inv(gram + noise * torch.eye(len(truth)))
    duals, means = inverse @ targets, torch.cat(centres)
    slopes = torch.cat([weight * duals.T.float() @ each for weight, each in weighted()], 1)

    # Each patient's scores as if they had been left out show how far a score can be trusted.
    gain, bias = _as_logits(targets - duals / inverse.diag()[:, None], truth, classes)
    return gain @ slopes, bias - gain @ (slopes @ means)


def _joined(blocks: Sequence[Kept]) -> torch.Tensor:
    joined, first = torch.empty(sum(map(len, blocks)), blocks[0].shape[1]), 0
    for block in blocks:
        joined[first : first + len(block)] = torch.from_numpy(np.asarray(block))
        first += len(block)
    return joined


def _gram(values: torch.Tensor) -> torch.Tensor:
    return (values @ values.T).double()


@torch.enable_grad()
def _likeliest(
    grams: torch.Tensor, names: Sequence[Sequence[Hashable]], targets: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each family's weight, and the variance of what none of them explains."""
    levels = [np.unique(part, return_inverse=True)[1] for part in zip(*names, strict=True)]
    logs = [torch.zeros(n, dtype=torch.double) for n in (2, *(each.max() + 1 for each in levels))]
    optimiser = torch.optim.LBFGS(
        [each.requires_grad_() for each in logs], max_iter=25, line_search_fn="strong_wolfe"
    )

    def variances() -> tuple[torch.Tensor, torch.Tensor]:
        signal, noise = logs[0].exp()
        factors = [log.softmax(0)[level] for log, level in zip(logs[1:], levels, strict=True)]
        return signal * torch.stack(factors).prod(0), noise + 1e-4

    def cost() -> torch.Tensor:
        optimiser.zero_grad()
        weights, noise = variances()
        covariance = torch.tensordot(weights, grams, 1) + noise * torch.eye(len(targets))
        root = torch.linalg.cholesky(covariance)
        # One class follows from the others, so it adds no evidence of its own.
        free, classes = targets.shape[1] - 1, targets.shape[1]
        misfit = (targets * torch.cholesky_solve(targets, root)).sum() / (2 * classes)
        prior = torch.cat(logs).square().sum() / (2 * PRIOR_SPREAD**2)
        total = free * (misfit + root.diag().log().sum()) + prior
        total.backward()
        return total

    optimiser.step(cost)
    weights, noise = variances()
    return weights.detach(), noise.detach()


def _as_logits(
    scores: torch.Tensor, truth: torch.Tensor, classes: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """A class between two others, such as T2, never has the highest score, and needs this too."""
    fitted = LogisticRegression(C=FREEDOM, class_weight="balanced", max_iter=1000)
    fitted.fit(scores.numpy(), truth.numpy())
    gain, bias = torch.zeros(classes, classes), torch.zeros(classes)
    rows = fitted.classes_[-len(fitted.coef_) :]  # of two classes, it gives only the second
    gain[rows], bias[rows] = (torch.tensor(e).float() for e in (fitted.coef_, fitted.intercept_))
    return gain, bias
