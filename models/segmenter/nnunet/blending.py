"""Runs the patches and blends their logits. Only the planes of one layer of patches are held."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch.nn import functional as F

from models.errors import HyoidError
from models.runtime import Network
from models.segmenter.nnunet.folds import releasing
from models.segmenter.nnunet.patches import Starts, patch_weights
from models.segmenter.nnunet.plan import NnUnetPlan
from models.segmenter.segmenter import OnProgress

FLAT_WITHIN = 1e-5
"""The rounding error of resampling. nnU-Net's inputs have a standard deviation near 1."""

Corner = tuple[int, ...]


class PatchBlender:
    """One pass over one scan. `image` is the part of it that the patches cover."""

    def __init__(
        self,
        plan: NnUnetPlan,
        folds: Sequence[Network],
        image: torch.Tensor,
        starts: Starts,
        on_progress: OnProgress,
    ) -> None:
        self._plan, self._folds, self._image, self._on_progress = plan, folds, image, on_progress
        self._first = starts[0][0]
        self._starts = [[each - axis[0] for each in axis] for axis in starts]
        self._weights = patch_weights(plan.patch).view(plan.patch_3d).to(image.device)
        self._sums: dict[int, torch.Tensor] = {}
        """For each open plane, the weighted logits, and the weights as one more channel."""
        self._flat: dict[int, tuple[float, torch.Tensor]] = {}
        self._done = 0
        self._total = plan.runs_a_patch * len(list(itertools.product(*starts)))

    def planes(self) -> Iterator[tuple[int, torch.Tensor]]:
        """Each plane's index and logits, in order, as soon as no later patch can touch it."""
        layers, *in_plane = self._starts
        for layer, following in zip(layers, [*layers[1:], len(self._image)], strict=True):
            self._run(list(itertools.product([layer], *in_plane)))
            for k in range(layer, following):
                sums = self._sums.pop(k)
                logits = (sums[:-1] / sums[-1]).float()
                if not logits.sum().isfinite():
                    raise HyoidError("the network's output is not finite")
                yield self._first + k, logits

    def _run(self, corners: list[Corner]) -> None:
        for fold, network in enumerate(self._folds):
            with releasing(network):
                for corner in corners:
                    self._add(corner, self._logits(fold, network, self._patch(corner)))

    def _logits(self, fold: int, network: Network, patch: torch.Tensor) -> torch.Tensor:
        """Air is often clipped to one value. Such patches are all the same, so one run serves."""
        low, high = map(float, patch.aminmax())
        if high - low > FLAT_WITHIN:
            return self._mirrored(network, patch)
        if fold in self._flat and abs(low - self._flat[fold][0]) <= FLAT_WITHIN:
            self._advance(2 ** len(self._plan.mirror_axes))
        else:
            self._flat[fold] = low, self._mirrored(network, patch).half()
        return self._flat[fold][1]

    def _patch(self, corner: Corner) -> torch.Tensor:
        sides = zip(corner, self._plan.patch_3d, strict=True)
        return self._image[tuple(slice(start, start + side) for start, side in sides)]

    def _mirrored(self, network: Network, patch: torch.Tensor) -> torch.Tensor:
        """The mean logits of the patch and its mirror images."""
        batch, axes = patch.reshape(1, 1, *self._plan.patch), self._plan.mirror_axes
        logits = network(batch)
        self._advance(1)
        for count in range(1, len(axes) + 1):
            for flipped in itertools.combinations([axis + 2 for axis in axes], count):
                logits += network(batch.flip(flipped)).flip(flipped)
                self._advance(1)
        return logits.div_(2 ** len(axes)).reshape(-1, *patch.shape)

    def _add(self, corner: Corner, logits: torch.Tensor) -> None:
        """The sums are in half precision, as nnU-Net's are."""
        (layer, row, column), (_, rows, columns) = corner, self._plan.patch_3d
        for k, weights in enumerate(self._weights):
            if layer + k not in self._sums:
                self._sums[layer + k] = weights.new_zeros(len(logits) + 1, *self._image.shape[1:])
            sums = self._sums[layer + k][:, row : row + rows, column : column + columns]
            sums[:-1] += logits[:, k] * weights
            sums[-1] += weights

    def _advance(self, runs: int) -> None:
        self._done += runs
        self._on_progress(self._done / self._total)


def padded(image: torch.Tensor, holds: Sequence[range], covered: Sequence[range]) -> torch.Tensor:
    """A scan that is smaller than a patch gets a border of zeros."""
    sides = [(a.start - b.start, b.stop - a.stop) for a, b in zip(holds, covered, strict=True)]
    margins = [each for side in reversed(sides) for each in side]
    return F.pad(image, margins) if any(margins) else image
