"""MONAI's sliding window, giving each plane of scores as soon as it is complete.

MONAI's own inferer holds every class for the whole scan. This holds one layer of patches.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from monai.data.utils import compute_importance_map, dense_patch_slices
from torch.nn import functional

from models.errors import HyoidError
from models.runtime import Network
from models.segmenter.monai.plan import SlidingWindow
from models.segmenter.segmenter import OnProgress, TooLargeError

MAX_PATCHES = 100_000
MAX_COMPUTED_VOXELS = 20_000_000_000
MAX_HELD_SCORES = 2**31


@dataclass(frozen=True)
class WindowLayout:
    """Where the patches lie on a prepared scan of this shape."""

    settings: SlidingWindow
    shape: tuple[int, ...]
    classes: int

    @cached_property
    def patch(self) -> tuple[int, ...]:
        sizes = zip(self.settings.roi_size, self.shape, strict=True)
        return tuple(wanted if wanted > 0 else size for wanted, size in sizes)

    @cached_property
    def axis(self) -> int:
        """The planes are across this axis, for which a layer of patches is the smallest."""
        return int(np.argmin(np.divide(self.patch, self._padded)))

    @property
    def count(self) -> int:
        sides = zip(self._padded, self.patch, self._strides, strict=True)
        return math.prod(-(-(size - patch) // stride) + 1 for size, patch, stride in sides)

    @property
    def held_scores(self) -> int:
        plane = math.prod(self._padded) // self._padded[self.axis]
        return (self.classes + 1) * self.patch[self.axis] * plane

    def require_modest(self) -> None:
        if self.count > MAX_PATCHES or self.count * math.prod(self.patch) > MAX_COMPUTED_VOXELS:
            raise TooLargeError(
                f"the scan is too large for this model: it would take {self.count:,} patches"
            )
        if self.held_scores > MAX_HELD_SCORES:
            raise TooLargeError(
                f"the scan is too large for this model: its {self.classes} classes would take "
                f"{self.held_scores * 4 / 2**30:.0f} GB of memory"
            )

    def planes(
        self, image: torch.Tensor, network: Network, on_progress: OnProgress
    ) -> Iterator[torch.Tensor]:
        """The blended scores of each plane in turn, as (classes, rows, columns)."""
        axis, depth = self.axis, self.patch[self.axis]
        margins = [(more - size) // 2 for more, size in zip(self._padded, self.shape, strict=True)]
        image = self._pad(image, margins)
        inside = [slice(low, low + size) for low, size in zip(margins, self.shape, strict=True)]
        wanted = inside.pop(axis)
        importance = compute_importance_map(
            self.patch, self.settings.mode, self.settings.sigma_scale, image.device
        ).movedim(axis, 0)
        # A ring of planes: plane p is at p % depth.
        weights = image.new_zeros(depth, *image.select(axis, 0).shape)
        sums = image.new_zeros(self.classes, *weights.shape)
        patches = dense_patch_slices(self._padded, self.patch, self._strides)
        starts = sorted({each[axis].start for each in patches})
        done = itertools.count(1)
        for start, end in itertools.pairwise([*starts, self._padded[axis]]):
            for where in (each for each in patches if each[axis].start == start):
                scores = network(image[where][None, None])[0].movedim(axis + 1, 1)
                if not scores.sum().isfinite():
                    raise HyoidError("The network gave scores that are not numbers.")
                rows, columns = (side for each, side in enumerate(where) if each != axis)
                for ring, own in _around_the_ring(start, depth):
                    sums[:, ring, rows, columns].addcmul_(scores[:, own], importance[own])
                    weights[ring, rows, columns] += importance[own]
                del scores  # with many classes, one patch is hundreds of megabytes
                on_progress(next(done) / len(patches))
            for plane in range(start, end):
                if wanted.start <= plane < wanted.stop:
                    yield (sums[:, plane % depth] / weights[plane % depth])[:, *inside]
                sums[:, plane % depth] = weights[plane % depth] = 0

    @cached_property
    def _padded(self) -> tuple[int, ...]:
        return tuple(map(max, self.shape, self.patch))

    @cached_property
    def _strides(self) -> list[int]:
        overlaps = np.broadcast_to(self.settings.overlap, 3)
        sides = zip(self.patch, overlaps, strict=True)
        return [max(int(patch * (1 - overlap)), 1) for patch, overlap in sides]

    def _pad(self, image: torch.Tensor, margins: list[int]) -> torch.Tensor:
        if self._padded == self.shape:
            return image
        sides = zip(margins, self._padded, self.shape, strict=True)
        pads = [each for low, more, size in sides for each in (more - size - low, low)][::-1]
        mode = self.settings.padding_mode
        value = self.settings.cval if mode == "constant" else None
        return functional.pad(image[None, None], pads, mode, value)[0, 0]


def _around_the_ring(start: int, depth: int) -> list[tuple[slice, slice]]:
    """The two parts of a patch that begins at plane `start`: in the ring, and in the patch."""
    turn = start % depth
    return [(slice(turn, None), slice(depth - turn)), (slice(turn), slice(depth - turn, None))]
