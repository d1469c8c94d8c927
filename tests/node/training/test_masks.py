"""A file that is not plainly one structure's mask is refused, and never scored."""

import numpy as np
import pytest
from samples import save_nifti

from models.errors import HyoidError
from models.grid import Grid
from models.segmenter.settings import Label, Role
from node.imaging.nifti import read_nifti
from node.training.masks import nifti_mask


def voxels(folder, values, is_label_map=False):
    block = np.zeros((4, 4, 4), np.float32)
    block[1, 1, 1:3] = values
    save_nifti(Grid(block, np.zeros(3), np.ones(3)), path := folder / "mask.nii")
    label = Label(name="GTV", role=Role.NODE, numbers=(2,))
    return nifti_mask(path, read_nifti(path), label, is_label_map).values.sum()


@pytest.mark.parametrize(
    ("values", "cause"),
    [((1, 2), "several labels"), ((0.1, 1), "fractional"), ((-1000, 40), "not the CT")],
)
def test_an_ambiguous_file_is_refused(tmp_path, values, cause):
    with pytest.raises(HyoidError, match=cause):
        voxels(tmp_path, values)


def test_plain_masks_and_label_maps_are_read(tmp_path):
    assert voxels(tmp_path, (255, 255)) == 2
    assert voxels(tmp_path, (1, 2), is_label_map=True) == 1
