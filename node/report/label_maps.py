"""A segmenter's label map as a NIfTI file, on the grid of the scan that it was made from."""

import gzip
from pathlib import Path

import nibabel
import numpy as np
from nibabel import orientations

from handlers.geometry.lattice import Lattice
from handlers.geometry.volume import Volume
from models.grid import Array
from node.imaging.nifti import grid_of


def label_map_file(labels: Array, volume: Volume, nifti_source: Path | None) -> bytes:
    """The content of a .nii.gz file. `labels` is (slices, rows, columns) of the volume."""
    labels = labels.astype(np.uint8 if labels.max() < 256 else np.uint16, copy=False)
    if nifti_source:
        # The volume's axes were turned to RAS when it was read.
        affine = grid_of(nifti_source)
        ras = orientations.axcodes2ornt("RAS")
        back = orientations.ornt_transform(ras, orientations.io_orientation(affine))
        image = nibabel.Nifti1Image(orientations.apply_orientation(labels.T, back), affine)
    else:
        lattice = Lattice(volume)
        image = nibabel.Nifti1Image(lattice.from_the_slices(labels), lattice.affine)
        if np.linalg.det(lattice.affine) < 0:  # ITK stacks slices along their own normal
            image = image.as_reoriented(np.array([[0, 1], [1, 1], [2, -1]]))
    image.header.set_xyzt_units("mm")
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
