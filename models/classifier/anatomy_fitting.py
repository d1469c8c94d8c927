"""Fits the `AnatomyNetwork`. It takes seconds, so it has no epochs and no checkpoints."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional as F

from models.classifier.anatomy import AnatomyNetwork, summary_of
from models.classifier.channels import as_input
from models.classifier.patient import TrainingPatient
from models.classifier.recipe import Recipe
from models.classifier.ridge import fit_linear
from models.device import best_device
from models.grid import Array
from models.scratch import Kept, Scratch

FEWEST_CONTOURED = 10
SCANS_A_STEP, STEPS_A_SCAN, MOST_STEPS = 3, 3, 3000
SCANS_AT_ONCE = 4


@dataclass
class KnownCells:
    """Each scan's features. They depend on no label, so every fold of a run shares them."""

    _by_digest: dict[bytes, Kept] = field(default_factory=dict)

    def of(self, scan: Kept, network: AnatomyNetwork, recipe: Recipe, scratch: Scratch) -> Kept:
        digest = hashlib.sha256((pixels := np.ascontiguousarray(scan)).data).digest()
        if digest not in self._by_digest:
            images = as_input(pixels[None], recipe.channels, network.usual.device)
            self._by_digest[digest] = scratch.keep(network.encoder(images)[0].half().cpu().numpy())
        return self._by_digest[digest]


@dataclass(frozen=True)
class FittedAnatomy:
    """The network, with what the rest of training needs to know of its patients."""

    network: AnatomyNetwork
    summaries: list[Array]
    """For each patient, the features that the out-of-distribution check reads."""
    contoured: int
    """How many patients' contours it learnt from."""


def fit_anatomy_network(
    recipe: Recipe,
    classes: Sequence[str],
    patients: Sequence[TrainingPatient],
    known: KnownCells,
    scratch: Scratch,
) -> FittedAnatomy:
    torch.manual_seed(recipe.seed)
    network = AnatomyNetwork(recipe, len(classes), len(patients[0].scans[0]))
    network.encoder.start_from_the_locator()
    network.to(best_device()).eval().requires_grad_(False)
    by_patient = [
        [known.of(scan, network, recipe, scratch) for scan in each.scans] for each in patients
    ]
    network.cpu()  # the rest is small, and a CPU gives the same weights on every run
    # A patient's further scans would pass for new patients with the same anatomy and label.
    cells = [scans[0] for scans in by_patient]
    _standardise(network, cells)
    contoured = [(cells[k], p.lesion) for k, p in enumerate(patients) if p.lesion is not None]
    if len(contoured) < FEWEST_CONTOURED:
        contoured = []
    else:
        _fit_detector(network, contoured)

    families, for_this_fit = defaultdict(list), scratch.another()
    for first in range(0, len(cells), SCANS_AT_ONCE):
        some = _stacked(cells[first : first + SCANS_AT_ONCE])
        for family, values in network.families(some).items():
            families[family].append(for_this_fit.keep(values.numpy()))
    truth = torch.tensor([classes.index(each.label) for each in patients])
    weight, bias = fit_linear(families, truth, len(classes))
    network.classifier.load_state_dict({"weight": weight, "bias": bias})
    # Small tensors that lived on would keep the heap from reusing each patient's large ones.
    summaries = [summary_of(_stacked(scans)).numpy().astype(float) for scans in by_patient]
    return FittedAnatomy(network.to(best_device()), summaries, len(contoured))


def _stacked(cells: Sequence[Kept]) -> torch.Tensor:
    return torch.from_numpy(np.stack(list(map(np.asarray, cells)))).float()


def _standardise(network: AnatomyNetwork, cells: Sequence[Kept]) -> None:
    squares = torch.zeros_like(network.mean)
    for each in (_stacked([one])[0] for one in cells):
        network.usual.add_(each.mean(0) / len(cells))
        squares += each.square().mean((0, 2, 3, 4)).view_as(squares) / len(cells)
    network.mean.copy_(network.usual.mean((1, 2, 3), keepdim=True))
    deviation = (squares - network.mean.square()).clamp_min(0).sqrt()
    # A feature that hardly varied in the cohort must not decide alone when it does.
    network.deviation.copy_(deviation.clamp_min(0.01))


def _fit_detector(network: AnatomyNetwork, contoured: Sequence[tuple[Kept, Kept]]) -> None:
    """Teaches it where lesions lie. Its map is then one more source of features."""
    _, views, rows, columns = network.usual.shape
    shares = torch.stack(
        [
            F.adaptive_avg_pool3d(_stacked([lesion]), (views, rows, columns))
            for _, lesion in contoured
        ]
    )
    both_ways = torch.stack([shares, network.encoder.mirrored(shares)], 1)
    steps = min(MOST_STEPS, STEPS_A_SCAN * len(contoured) + 30)
    optimiser = torch.optim.AdamW(network.detector.requires_grad_().parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    for chosen in torch.randint(len(contoured), (steps, SCANS_A_STEP)):
        cells = _stacked([contoured[k][0] for k in chosen])
        optimiser.zero_grad()
        logits = network.lesion_logits(cells)
        F.binary_cross_entropy_with_logits(logits, both_ways[chosen]).backward()
        optimiser.step()
        schedule.step()
    network.detector.requires_grad_(False)
