"""Turns a CT into the network's input: cropped, normalised and resampled."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy
import torch

from models.grid import Array
from models.segmenter.nnunet.plan import IntensityNormalisation
from models.segmenter.nnunet.resampling import AxisResampler

SLICES_AT_ONCE = 16
LEAST_DIVISOR = 1e-8


def nonzero_box(ct: Array) -> tuple[slice, ...]:
    """nnU-Net leaves out a border whose values are exactly 0."""
    flat = np.asarray(ct.any(axis=0))
    if not flat.any():
        return tuple(slice(0, side) for side in ct.shape)
    found = map(np.flatnonzero, (ct.any(axis=(1, 2)), flat.any(axis=1), flat.any(axis=0)))
    return tuple(slice(int(each[0]), int(each[-1]) + 1) for each in found)


def network_input(
    ct: Array,
    normalisation: IntensityNormalisation,
    resamplers: Sequence[AxisResampler],
    thick: int | None,
) -> torch.Tensor:
    """The part that the resamplers give. Its values are those that the whole scan would have."""
    lead = int(np.argmax(np.abs(ct.strides))) if thick is None else thick
    ct = np.moveaxis(ct, lead, 0)
    across, (rows, columns) = resamplers[lead], (resamplers[i] for i in range(3) if i != lead)
    normalised, reads = _normaliser(ct, normalisation, across.weights.device), across.reads
    planes = across.weights.new_empty(len(reads), len(rows.weights), len(columns.weights))
    low, high = np.inf, -np.inf
    for first in range(0, len(ct), SLICES_AT_ONCE):
        slab = normalised(slice(first, first + SLICES_AT_ONCE))
        # A spline overshoots at an edge. nnU-Net clips that to the range of what it resampled.
        lows, highs = slab.amin((1, 2), keepdim=True), slab.amax((1, 2), keepdim=True)
        low, high = min(low, float(lows.min())), max(high, float(highs.max()))
        start, stop = max(first, reads.start), min(first + len(slab), reads.stop)
        if start < stop:
            part = slice(start - first, stop - first)
            resampled = rows(columns(slab[part], 2), 1)
            if thick is not None:
                resampled.clamp_(lows[part], highs[part])
            planes[start - reads.start : stop - reads.start] = resampled
    image = across(planes, 0, reads.start)
    return (image.clamp_(low, high) if thick is None else image).movedim(0, lead)


def _normaliser(
    ct: Array, how: IntensityNormalisation, device: torch.device
) -> Callable[[slice], torch.Tensor]:
    """Gives normalised slices. Its statistics are those of the whole scan."""
    inside = scipy.ndimage.binary_fill_holes(ct != 0) if how.scheme == "masked z-score" else None
    match how.scheme:
        case "ct":
            zero, unit = how.mean, how.deviation
        case "z-score" | "masked z-score":
            zero, unit = _mean_and_deviation(ct, inside)
        case "0 to 1":
            zero, unit = float(ct.min()), float(np.ptp(ct))
        case "none":
            zero, unit = 0, 1

    def normalised(part: slice) -> torch.Tensor:
        slab = torch.from_numpy(np.array(ct[part], np.float32, order="C")).to(device)
        if how.scheme == "ct":
            slab.clamp_(how.low, how.high)
        slab.sub_(zero).div_(max(unit, LEAST_DIVISOR))
        return slab if inside is None else slab.mul_(torch.from_numpy(inside[part]).to(device))

    return normalised


def _mean_and_deviation(ct: Array, inside: Array | None) -> tuple[float, float]:
    """Slice by slice, as NumPy would copy the scan. What is not `inside` is 0, and adds nothing."""
    count = ct.size if inside is None else max(int(inside.sum()), 1)
    mean = float(ct.sum(dtype=float)) / count
    squares = sum(float(np.square(each, dtype=float).sum()) for each in ct) / count
    return mean, float(np.sqrt(max(squares - mean**2, 0)))
