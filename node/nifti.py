"""A volume from a NIfTI file."""

import zlib
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.orientations import OrientationError
from nibabel.spatialimages import HeaderDataError

from handlers.contract.volume import Volume
from models.errors import HyoidError
from models.grid import AIR_HU
from node.limits import MAX_SIDE, MAX_SLICES, require_human_size


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def read_nifti(path: Path) -> Volume:
    try:
        image = nibabel.load(path)
        if not isinstance(image, nibabel.Nifti1Image):
            raise HyoidError(f"{path} is not a NIfTI file.")
        _require_one_placed_volume(image, path)
        image = nibabel.as_closest_canonical(image.slicer[..., 0] if image.ndim == 4 else image)
        values = np.nan_to_num(image.get_fdata(dtype=np.float32), nan=AIR_HU)
    except (
        OSError,
        EOFError,
        zlib.error,
        ImageFileError,
        HeaderDataError,
        OrientationError,
    ) as error:
        raise HyoidError(f"{path} cannot be read as NIfTI: {error}") from error
    to_lps = np.diag([-1.0, -1.0, 1.0]) @ image.affine[:3]
    volume = Volume(
        origins=to_lps[:, 3] + np.arange(values.shape[2])[:, None] * to_lps[:, 2],
        row_step=to_lps[:, 1],
        column_step=to_lps[:, 0],
        slice_shape=(values.shape[1], values.shape[0]),
        thickness_mm=float(np.linalg.norm(to_lps[:, 2])),
        decode=lambda k: values[:, :, k].T,
    )
    require_human_size(volume)
    return volume


def read_mask(path: Path) -> Volume:
    """1 wherever anything was drawn, and 0 elsewhere."""
    drawn = read_nifti(path)
    return replace(drawn, decode=lambda k: (drawn.decode(k) > 0).astype(np.float32))


def _require_one_placed_volume(image: nibabel.Nifti1Image, path: Path) -> None:
    shape = image.shape
    if shape[3:] not in ((), (1,)) or len(shape) < 3 or min(shape[:3]) < 2:
        raise HyoidError(f"{path} is not one 3D volume: its shape is {shape}.")
    if max(shape) > MAX_SLICES or sorted(shape)[-2] > MAX_SIDE:
        raise HyoidError(f"{path} is larger than {MAX_SIDE} x {MAX_SIDE} x {MAX_SLICES} voxels.")
    if not (image.header["sform_code"] or image.header["qform_code"]):
        raise HyoidError(f"{path} has no sform or qform, so left cannot be told from right.")
