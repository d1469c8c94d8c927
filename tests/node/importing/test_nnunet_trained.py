"""A model that nnU-Net trained on real scans gives the same masks in Hyoid as in nnU-Net."""

import needs
import nibabel
import numpy as np
import pytest
from nnunet_model import STRUCTURES, dice, labelled, patients, predicted, trained_nnunet
from nnunet_parts import labels_of, pipeline_of, segmented, segmenter_of, turned
from samples import as_files

from models.grid import Grid
from models.runtime import CompiledNetwork, has_bfloat16
from models.segmenter.nnunet import folds
from node.demo.scanner import scan
from node.imaging.nifti import read_nifti
from node.imaging.series_choice import rank_series
from node.importing.nnunet import NnUnetOptions, convert
from scripts.benchmarks.nnunet_folder import load_predictor

pytestmark = pytest.mark.slow

LABELS = dict(enumerate(STRUCTURES, 1))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return trained_nnunet(tmp_path_factory)


@pytest.fixture(scope="module")
def segmenter(folder):
    converted = convert(folder, NnUnetOptions())
    assert converted.labels == {name: (number,) for number, name in LABELS.items()}
    return segmenter_of(converted)


@pytest.fixture(scope="module")
def ct():
    """Of a patient whom the model has not seen."""
    return turned(labelled(patients(needs.data("openkbp/validation"))[1])[0], "RAS")


@pytest.fixture(scope="module")
def expected(folder, ct, tmp_path_factory):
    nibabel.save(ct, path := tmp_path_factory.mktemp("ct") / "ct.nii")
    return np.asarray(predicted(load_predictor(folder), path).dataobj)


def assert_same(ours, ct, expected):
    np.testing.assert_allclose(ours.affine, ct.affine, atol=0.01)
    labels = np.asarray(ours.dataobj)
    for number, name in LABELS.items():
        assert np.count_nonzero(expected == number) > 50, name
        assert dice(labels, expected, number) >= 0.99, name
    left, right = (np.argwhere(labels == number)[:, 0].mean() for number in (2, 3))
    assert (right - left) * ct.affine[0, 0] > 40  # in RAS, x rises towards the patient's right


@pytest.mark.parametrize("letters", ["RAS", "LPS", "LAI", "PIR", "SLA"])
def test_through_nifti(segmenter, ct, expected, letters, tmp_path):
    nibabel.save(turned(ct, letters), tmp_path / "ct.nii")
    assert_same(segmented(segmenter, read_nifti(tmp_path / "ct.nii")), ct, expected)


def lying_prone(images):
    for image in images:
        cosines = np.array(image.ImageOrientationPatient, float).reshape(2, 3)
        extents = (np.array([image.Columns, image.Rows]) - 1) * image.PixelSpacing[::-1]
        corner = image.ImagePositionPatient + extents @ cosines
        image.ImagePositionPatient = corner.round(4).tolist()
        image.ImageOrientationPatient = (-cosines).ravel().tolist()
        image.PatientPosition = image.PatientPosition[:2] + "P"
        image.PixelData = image.pixel_array[::-1, ::-1].tobytes()


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("position", ["HFS", "FFS", "HFP", "FFP"])
def test_through_dicom(segmenter, ct, expected, position, is_reversed):
    lps = turned(ct, "LPS")
    spacing = np.abs(np.diag(lps.affine)[:3]).round(5)
    grid = Grid(np.asarray(lps.dataobj).T, lps.affine[:3, 3] * (-1, -1, 1), spacing)
    images = scan(grid, feet_first=position.startswith("FF"))
    if position.endswith("P"):
        lying_prone(images)
    if is_reversed:
        images.reverse()
        for number, image in enumerate(images, 1):
            image.InstanceNumber = number
    (candidate,), _ = rank_series(as_files(images))
    assert_same(segmented(segmenter, candidate.volume), ct, expected)


def test_a_box_costs_less_and_keeps_the_whole_scans_structures(segmenter):
    patient = patients(needs.data("openkbp/validation"))[1]
    ct, whole_runs, runs = turned(labelled(patient, margin=30)[0], "RAS"), [], []
    truth = np.asarray(turned(labelled(patient, margin=30)[1], "RAS").dataobj)
    box = tuple(slice(at.min() - 4, at.max() + 5) for at in np.isin(truth, (1, 2, 3)).nonzero())
    whole = labels_of(segmenter.pipeline, ct, on_progress=whole_runs.append)
    part = labels_of(segmenter.pipeline, ct, box, runs.append)

    assert 2 * len(runs) <= len(whole_runs)
    assert np.count_nonzero(part) == np.count_nonzero(part[box])
    assert min(dice(part[box], whole[box], number) for number in (1, 2, 3)) >= 0.95


def test_bfloat16_is_kept_for_most_patches_and_keeps_the_masks(folder, ct, expected, monkeypatch):
    if not has_bfloat16():
        pytest.skip("this processor has no bfloat16")
    monkeypatch.setattr(folds, "LEAST_WORK_FOR_BFLOAT16", 0)
    calls, call = [], CompiledNetwork.__call__
    monkeypatch.setattr(CompiledNetwork, "__call__", lambda *a: calls.append(a[0]) or call(*a))
    labels = labels_of(pipeline_of(folder), ct)

    assert 0 < calls.count(calls[0]) / 2 > len(calls) - calls.count(calls[0]) > 0
    assert min(dice(labels, expected, number) for number in LABELS) >= 0.99
