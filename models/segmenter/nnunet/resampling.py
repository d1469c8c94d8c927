"""nnU-Net's resampling, one axis at a time, so that any part of an array can be had alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
import torch

from models.segmenter.nnunet.plan import SplineOrders

SPLINE_REACH = 24
"""In voxels. Further away, a voxel's weight in a spline of order 5 is below 1e-8."""


@dataclass(frozen=True)
class AxisResampler:
    """Gives some of the voxels of one resampled axis, each as a weighted sum of its neighbours."""

    sources: torch.Tensor
    """(voxels, neighbours): their indices before resampling."""
    weights: torch.Tensor

    @classmethod
    def of(cls, old: int, new: int, order: int, wanted: range, device: torch.device) -> Self:
        """The weights are SciPy's own: its response to combs of impulses that lie far apart."""
        order = order if old != new else 0
        at = old / new * (np.array(wanted) + 0.5) - 0.5
        reach = 1 if order <= 1 else SPLINE_REACH
        period = min(2 * reach, old)
        first = np.clip(np.floor(at).astype(int) - reach + 1, 0, old - period)
        sources = first[:, None] + np.arange(period)
        combs = (np.arange(old) % period == np.arange(period)[:, None]).astype(float)
        responses = np.transpose(
            [scipy.ndimage.map_coordinates(c, [at], order=order, mode="nearest") for c in combs]
        )
        weights = np.take_along_axis(responses, sources % period, axis=1)
        return cls(torch.tensor(sources, device=device), torch.tensor(weights).float().to(device))

    @property
    def reads(self) -> range:
        return range(int(self.sources.min()), int(self.sources.max()) + 1)

    def __call__(self, values: torch.Tensor, axis: int, start: int = 0) -> torch.Tensor:
        """`values` begins at index `start` of the axis, and holds all that this `reads`."""
        if self.sources.shape[1] <= 2:
            shape = [-1 if each == axis else 1 for each in range(values.ndim)]
            near, far = (values.index_select(axis, self.sources[:, i] - start) for i in (0, -1))
            return near.lerp_(far, self.weights[:, -1].view(shape))
        reads = self.reads
        matrix = self.weights.new_zeros(len(self.weights), len(reads))
        matrix.scatter_(1, self.sources - reads.start, self.weights)
        read = values.narrow(axis, reads.start - start, len(reads))
        return (read.movedim(axis, -1) @ matrix.T).movedim(-1, axis)


def thick_axis(
    orders: SplineOrders, old_mm: Sequence[float], new_mm: Sequence[float]
) -> int | None:
    """The axis that is resampled apart from the other two, if there is one."""
    if orders.is_separate is None:
        thick = [mm for mm in (old_mm, new_mm) if max(mm) / min(mm) > orders.anisotropy]
    else:
        thick = [old_mm] if orders.is_separate else []
    if not thick or list(thick[0]).count(max(thick[0])) > 1:
        return None
    return int(np.argmax(thick[0]))


def axis_resamplers(
    orders: SplineOrders,
    thick: int | None,
    old: Sequence[int],
    new: Sequence[int],
    wanted: Sequence[range],
    device: torch.device,
) -> list[AxisResampler]:
    return [
        AxisResampler.of(
            old[i], new[i], orders.order_across if i == thick else orders.order, wanted[i], device
        )
        for i in range(3)
    ]
