"""Brings logits back to the CT's grid and chooses the labels, one plane at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from models.grid import Array
from models.segmenter.nnunet.plan import NnUnetPlan
from models.segmenter.nnunet.resampling import AxisResampler


def fill_labels(
    labels: Array,
    planes: Iterator[tuple[int, torch.Tensor]],
    corner: Sequence[int],
    resamplers: Sequence[AxisResampler],
    plan: NnUnetPlan,
) -> None:
    """`labels` holds zeros. Each of the planes begins at the row and column of `corner`."""
    across, rows, columns = resamplers
    sources, shares = across.sources.tolist(), across.weights[:, -1].tolist()
    held: dict[int, torch.Tensor] = {}
    for k, (first, *others) in enumerate(sources):
        last = max([first, *others])
        while last not in held:
            index, logits = next(planes)
            held = {i: each for i, each in held.items() if i == index - 1} | {index: logits}
        logits = held[first].lerp(held[last], shares[k])
        # An output that loses at every voxel also loses between them, so it needs no resampling.
        to_beat = logits[0] if plan.region_labels is None else 0
        present = ((logits - to_beat).amax((1, 2)) > 0).nonzero()[:, 0].tolist()
        if not present:
            continue
        outputs = [0, *present] if plan.region_labels is None else present
        logits = rows(columns(logits[outputs], 2, corner[1]), 1, corner[0]).half()
        if plan.region_labels is None:
            labels[k] = np.array(outputs, labels.dtype)[logits.max(0).indices.cpu().numpy()]
        else:
            for output, inside in zip(outputs, (logits > 0).cpu().numpy(), strict=True):
                labels[k][inside] = plan.region_labels[output]
