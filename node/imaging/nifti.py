"""Reads a volume from a NIfTI file."""

import math
import zlib
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.openers import ImageOpener
from nibabel.orientations import OrientationError
from nibabel.spatialimages import HeaderDataError

from handlers.geometry.volume import Volume
from models.errors import HyoidError
from models.grid import AIR_HU, Array
from node.base.limits import (
    MAX_NIFTI_BYTES,
    MAX_NIFTI_VOXELS,
    MAX_SIDE,
    MAX_SLICES,
    require_human_size,
)

BEST_GZIP_RATIO = 1032
_FILE_ERRORS = (OSError, EOFError, ValueError, OverflowError, zlib.error)


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def read_nifti(path: Path) -> Volume:
    try:
        image = _unread_image(path)
        image = nibabel.as_closest_canonical(image.slicer[..., 0] if image.ndim == 4 else image)
        values = np.nan_to_num(image.get_fdata(dtype=np.float32), copy=False, nan=AIR_HU)
    except (*_FILE_ERRORS, HeaderDataError, OrientationError) as error:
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


def grid_of(path: Path) -> Array:
    """The affine of a file that `read_nifti` has read, for the file's own order of axes."""
    return np.asarray(_unread_image(path).affine)


def read_mask(path: Path) -> Volume:
    """A volume that is 1 wherever anything was drawn, and 0 elsewhere."""
    drawn = read_nifti(path)
    return replace(drawn, decode=lambda k: (drawn.decode(k) > 0).astype(np.float32))


def _unread_image(path: Path) -> nibabel.Nifti1Image:
    """Avoids nibabel.load, which reads a header's extensions however large they are."""
    with ImageOpener(str(path)) as file:
        block = file.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in (nibabel.Nifti1Image, nibabel.Nifti2Image):
        if kind.header_class.may_contain_header(block):
            header = kind.header_class(block[: kind.header_class.sizeof_hdr])
            _require_one_placed_volume(header, path)
            _require_sane_size(header, path)
            return kind(ArrayProxy(str(path), header), header.get_best_affine())
    raise ValueError("it has no NIfTI header")


def _require_one_placed_volume(header: nibabel.Nifti1Header, path: Path) -> None:
    shape = header.get_data_shape()
    if shape[3:] not in ((), (1,)) or len(shape) < 3 or min(shape[:3]) < 2:
        raise HyoidError(f"{path} is not one 3D volume: its shape is {shape}.")
    if header.get_data_dtype().kind not in "iuf":
        raise HyoidError(f"{path} holds colours or complex numbers, not Hounsfield units.")
    if not (header["sform_code"] or header["qform_code"]):
        raise HyoidError(f"{path} has no sform or qform, so left cannot be told from right.")
    has_both = header["sform_code"] and header["qform_code"]
    if has_both and np.linalg.det(header.get_sform() @ header.get_qform()) < 0:
        raise HyoidError(f"{path} has an sform and a qform that disagree about left and right.")


def _require_sane_size(header: nibabel.Nifti1Header, path: Path) -> None:
    """nibabel allocates what the header asks for before it reads any of it."""
    shape = header.get_data_shape()
    if max(shape) > MAX_SLICES or sorted(shape)[-2] > MAX_SIDE:
        raise HyoidError(
            f"{path} is larger than {MAX_SIDE} x {MAX_SIDE} x {MAX_SLICES} voxels, the limit."
        )
    if (voxels := math.prod(shape)) > MAX_NIFTI_VOXELS:
        raise HyoidError(f"{path} has {voxels:,} voxels, and the limit is {MAX_NIFTI_VOXELS:,}.")
    size = header.get_data_offset() + voxels * header.get_data_dtype().itemsize
    if size > MAX_NIFTI_BYTES:
        raise HyoidError(f"{path} expands to over {MAX_NIFTI_BYTES >> 30} GiB, the limit.")
    if size > path.stat().st_size * (BEST_GZIP_RATIO if path.suffix.lower() == ".gz" else 1):
        raise ValueError("it is shorter than its header says")
