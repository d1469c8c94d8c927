"""Prepares a CT with MONAI's transforms, and records how to get back to the CT's grid.

MONAI resamples through a grid of coordinates, which takes gigabytes for a thin-slice CT. The axes
of our CTs are at right angles, so each can be resampled on its own, by a matrix. MONAI's resampler
makes these matrices, so that the result is the same as its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import SpatialResample
from torch.nn import functional

from models.grid import Array
from models.segmenter.monai.steps import (
    MAX_SIDE,
    CropForeground,
    IntensityStep,
    PreparingStep,
    Resize,
    Spacing,
)
from models.segmenter.segmenter import TooLargeError

MAX_VOXELS = 500_000_000
ROUNDING = 1e-6

Shape = tuple[int, ...]


@dataclass(frozen=True)
class PreparedScan:
    """A CT as the network takes it."""

    image: torch.Tensor
    back: list[torch.Tensor]
    """For each axis, a matrix of (CT voxels, prepared voxels). A cropped voxel's row is zero."""


def largest_shape(
    steps: Sequence[PreparingStep], shape: Shape, affine: Array, slack: int = 0
) -> Shape:
    """At most how large the prepared scan is. `slack` voxels are added at each resampling."""
    _require_modest(shape)
    affine = _unrotated(affine)
    for step in steps:
        if isinstance(step, CropForeground):
            multiple = np.maximum(step.k_divisible, 1)
            shape = tuple(-(-(shape + 2 * np.array(step.margin)) // multiple) * multiple)
        elif not isinstance(step, IntensityStep):
            shape, affine = _grid_after(step, shape, affine)
            if isinstance(step, Spacing):
                shape = tuple(size + slack for size in shape)
        shape = tuple(map(int, shape))
        _require_modest(shape)
    return shape


def prepare(
    steps: Sequence[PreparingStep], ct: Array, affine: Array, is_nearest: bool
) -> PreparedScan:
    """With `is_nearest`, the way back is for labels, and takes the nearest voxel."""
    image = torch.from_numpy(np.array(ct, np.float32, order="C"))  # some steps work in place
    back, affine = [torch.eye(size) for size in ct.shape], _unrotated(affine)
    for step in steps:
        shape, before = tuple(image.shape), affine
        if isinstance(step, Spacing):
            resampled, affine = _grid_after(step, shape, affine)
            image = _resample(image, _spacing_matrices(step, shape, before, resampled, affine))
        else:
            result = step.build()(MetaTensor(image[None], torch.as_tensor(affine)))
            image, affine = result.as_tensor()[0], result.affine.numpy()
        if not image.numel():
            raise TooLargeError("the model's own cropping leaves nothing of this scan")
        if not isinstance(step, IntensityStep):
            undo = _undoing(step, tuple(image.shape), affine, shape, before, is_nearest)
            back = [earlier @ later for earlier, later in zip(back, undo, strict=True)]
    return PreparedScan(image, back)


def _unrotated(affine: Array) -> Array:
    """For an oblique scan, a rounding error decides whether MONAI centres its new grid."""
    return np.diag([*np.linalg.norm(affine[:3, :3], axis=0), 1.0])


def _require_modest(shape: Shape) -> None:
    if math.prod(shape) > MAX_VOXELS or max(shape) > MAX_SIDE:
        raise TooLargeError(
            f"the scan is too large for this model: it would have {' x '.join(map(str, shape))} "
            f"voxels, and the limit is {MAX_VOXELS:,}, or {MAX_SIDE} along one side"
        )


def _grid_after(step: PreparingStep, shape: Shape, affine: Array) -> tuple[Shape, Array]:
    """A lazy transform only works out its grid, and an image with no channel takes no memory."""
    nothing = MetaTensor(torch.empty(0, *shape), torch.as_tensor(affine))
    result = step.build()(nothing, lazy=True)
    return tuple(map(int, result.peek_pending_shape())), np.asarray(result.peek_pending_affine())


def _undoing(
    step: PreparingStep,
    shape: Shape,
    affine: Array,
    to_shape: Shape,
    to_affine: Array,
    is_nearest: bool,
) -> list[torch.Tensor]:
    if isinstance(step, Spacing):
        if is_nearest:
            step = Spacing(pixdim=step.pixdim, mode="nearest", padding_mode=step.padding_mode)
        return _spacing_matrices(step, shape, affine, to_shape, to_affine)
    sizes = list(zip(shape, to_shape, strict=True))
    if isinstance(step, Resize):
        mode = "nearest" if is_nearest else step.mode.replace("trilinear", "linear")
        mode = mode.replace("bilinear", "linear")
        corners = step.align_corners if mode == "linear" else None
        return [
            functional.interpolate(torch.eye(size)[None], to, mode=mode, align_corners=corners)[0].T
            for size, to in sizes
        ]
    shifts = np.rint(np.linalg.solve(affine, to_affine)[:3, 3]).astype(int)  # a crop or a pad
    return [
        torch.from_numpy(np.eye(to, size, shift, np.float32))
        for (size, to), shift in zip(sizes, shifts, strict=True)
    ]


def _spacing_matrices(
    step: Spacing, shape: Shape, affine: Array, to_shape: Shape, to_affine: Array
) -> list[torch.Tensor]:
    """Resamples a thin image that has one channel for each voxel along the axis."""
    resampler = SpatialResample(step.mode, step.padding_mode, step.align_corners)
    between = np.linalg.solve(affine, to_affine)
    matrices = []
    for axis, (size, to) in enumerate(zip(shape, to_shape, strict=True)):
        along = np.eye(4)
        along[axis, [axis, 3]] = between[axis, [axis, 3]]
        thin = torch.eye(size)[..., None, None].expand(-1, -1, 2, 2).movedim(1, axis + 1)
        wanted = [to if each == axis else 2 for each in range(3)]
        result = resampler(MetaTensor(thin), torch.from_numpy(along), wanted)
        matrix = result.as_subclass(torch.Tensor).movedim(axis + 1, 0)[..., 0, 0]
        # Rounding would otherwise carry labels one voxel past a crop.
        matrices.append(matrix.where(matrix > ROUNDING, 0))
    return matrices


def _resample(image: torch.Tensor, matrices: Sequence[torch.Tensor]) -> torch.Tensor:
    # The axes that shrink go first, so that no stage is larger than the first or the last.
    for axis in sorted(range(3), key=lambda each: len(matrices[each]) / image.shape[each]):
        if axis == 0:
            image = torch.tensordot(matrices[0], image, 1)
        else:
            image = matrices[1] @ image if axis == 1 else image @ matrices[2].T
    return image
