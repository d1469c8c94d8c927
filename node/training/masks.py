"""Puts a NIfTI mask, whatever its grid, on the slices of its CT."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from models.errors import HyoidError
from models.grid import Array
from models.segmenter.settings import Label
from node.imaging.nifti import read_nifti

LEAST_COVERED = 0.5
"""A scan may cut a structure short, but a mask that is mostly outside it is another scan's."""


def _read(path: Path) -> tuple[Volume, Array]:
    labels = read_nifti(path)
    return labels, np.stack([labels.decode(k) for k in range(len(labels.origins))])


def nifti_mask(path: Path, volume: Volume, label: Label, is_label_map: bool) -> Mask | None:
    """A file with several values is refused where it is not clear which of them are meant."""
    if is_label_map and not label.numbers:
        raise HyoidError(
            "the file is in several cells, so Hyoid must know each structure's number in it. Give "
            "them under [numbers] in a --manifest, or save each structure alone as 0 and 1"
        )
    labels, values = _read(path)
    used = values[values != 0]
    if (used < 0).any() or (np.abs(used - np.rint(used)) > 1e-3).any():
        raise HyoidError(
            "it has negative or fractional values, so it is not a mask. Check that it is not the "
            "CT, and save a map of probabilities as 0 and 1"
        )
    if not is_label_map and len(np.unique(np.rint(used))) > 1:
        raise HyoidError(
            "it has several labels. Save this structure alone as 0 and 1, or give the file in "
            "the cell of each of its structures, with the model's own label numbers"
        )
    chosen = np.isin(np.rint(values), label.numbers) if is_label_map else values > 0.5
    if (drawn := Mask.of(labels, chosen)) is None:
        return None
    voxels = np.argwhere(drawn.values)
    some = drawn.positions(voxels[:: len(voxels) // 10_000 + 1])
    if volume.covers(some).mean() < LEAST_COVERED:
        raise HyoidError("it lies outside the scan. Save it in the scan's patient coordinates")
    if (placed := resampled(drawn, volume)) is None:
        raise HyoidError("it is too small to cover any voxel of the scan")
    return placed


def resampled(mask: Mask, volume: Volume) -> Mask | None:
    """The voxels of `volume` whose centres lie in a mask that was drawn on another grid."""
    own = replace(mask.volume, decode=mask.on_slice)
    corners = itertools.product(*((0, count - 1) for count in mask.values.shape))
    reach = max(
        np.diff(own.heights).max(), *np.linalg.norm([own.row_step, own.column_step], axis=1)
    )
    around = np.array(list(itertools.product((-reach, reach), repeat=3)))
    index = volume.index(mask.positions(np.array(list(corners)))[:, None] + around).reshape(-1, 3)
    shape = np.array([len(volume.origins), *volume.slice_shape])
    low = np.floor(index.min(axis=0)).astype(int).clip(0, shape - 1)
    high = (np.ceil(index.max(axis=0)).astype(int) + 1).clip(low + 1, shape)
    pixels = np.moveaxis(np.mgrid[low[1] : high[1], low[2] : high[2]], 0, -1)
    in_plane = pixels @ np.array([volume.row_step, volume.column_step])
    planes = [own.sample(at + in_plane, outside=0) > 0.5 for at in volume.origins[low[0] : high[0]]]
    return Mask.of(volume, np.stack(planes), tuple(low))
