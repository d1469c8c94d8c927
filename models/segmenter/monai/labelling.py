"""Turns planes of scores into labels on the CT's grid, in the order that the model asks for."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from models.grid import Array
from models.segmenter.monai.plan import LabelRule
from models.segmenter.monai.steps import CleaningStep


def label_map(
    rule: LabelRule, planes: Iterable[torch.Tensor], axis: int, back: Sequence[torch.Tensor]
) -> Array:
    """`planes` lie across `axis`. `back` has a matrix of (CT voxels, their voxels) for each axis.

    Until the end, a voxel holds the winning channel, or a bit for each channel over the threshold.
    """
    is_seen = [matrix.sum(1) > 0 for matrix in back]
    if rule.resampled == "labels":
        codes = torch.stack([_decide(rule, _activate(rule, each)) for each in planes], axis)
        codes = _clean(rule, rule.cleaning_before, codes)
        for each, matrix in enumerate(back):
            codes = codes.index_select(each, matrix.argmax(1).cpu())
    else:
        codes = torch.zeros([len(matrix) for matrix in back], dtype=torch.int16)
        if rule.resampled == "probabilities":
            planes = (_activate(rule, each) for each in planes)
        for index, plane in _interpolated(planes, axis, back):
            plane = _activate(rule, plane) if rule.resampled == "scores" else plane
            codes.select(axis, index).copy_(_decide(rule, plane))
    for each, seen in enumerate(is_seen):
        codes.movedim(each, 0)[~seen.cpu()] = 0
    return _numbered(rule, _clean(rule, rule.cleaning_after, codes).numpy())


def _interpolated(
    planes: Iterable[torch.Tensor], axis: int, back: Sequence[torch.Tensor]
) -> Iterator[tuple[int, torch.Tensor]]:
    """Each plane of the CT's grid that the network saw, with its index."""
    rows, columns = (matrix for each, matrix in enumerate(back) if each != axis)
    coming = enumerate(planes)
    kept: dict[int, torch.Tensor] = {}
    for index, shares in enumerate(back[axis].cpu()):
        if not (sources := shares.nonzero()[:, 0].tolist()):
            continue
        while sources[-1] not in kept:
            number, plane = next(coming)
            # At the edge, a reflected voxel can need an earlier plane again.
            kept = {n: each for n, each in kept.items() if n >= sources[0] - 1} | {number: plane}
        mixed = sum(float(shares[n]) * kept[n] for n in sources)
        yield index, rows @ mixed @ columns.T


def _activate(rule: LabelRule, scores: torch.Tensor) -> torch.Tensor:
    if rule.activation == "softmax":
        return scores.softmax(0)
    return scores.sigmoid() if rule.activation == "sigmoid" else scores


def _decide(rule: LabelRule, values: torch.Tensor) -> torch.Tensor:
    if rule.threshold is None:
        return values.max(0).indices.to("cpu", torch.int16)
    return _as_bits(values >= rule.threshold).cpu()


def _as_bits(masks: torch.Tensor) -> torch.Tensor:
    codes = torch.zeros_like(masks[0], dtype=torch.int16)
    for channel, mask in enumerate(masks):
        codes |= mask.to(torch.int16) << channel
    return codes


def _clean(rule: LabelRule, steps: Sequence[CleaningStep], codes: torch.Tensor) -> torch.Tensor:
    if not steps:
        return codes
    if rule.threshold is None:
        image = codes[None]
    else:
        image = torch.stack([(codes >> each & 1).to(torch.uint8) for each in range(rule.classes)])
    for step in steps:
        image = step.build()(image).as_subclass(torch.Tensor)
    return image[0].to(torch.int16) if rule.threshold is None else _as_bits(image > 0)


def _numbered(rule: LabelRule, codes: Array) -> Array:
    if rule.threshold is None:
        return codes.astype(np.uint8)
    numbers = {bits: number for number, bits in enumerate(rule.combinations())}
    labelled = max(numbers)
    table = [numbers[bits & labelled] for bits in range(1 << rule.classes)]
    return np.asarray(np.array(table, np.min_scalar_type(len(numbers) - 1))[codes])
