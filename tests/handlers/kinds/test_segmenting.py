"""A segmenter gets the CT as it learnt it, and its labels return to the scan's own voxels."""

import gzip
import itertools
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from nibabel import orientations
from samples import as_files, phantom, save_dicom

from handlers.clinical.sites import Site
from handlers.contract.case import Case, Indication
from handlers.contract.task import Target
from handlers.errors import NotAssessedError, OutOfScopeError
from handlers.geometry.images import Scan
from handlers.geometry.lattice import Lattice
from handlers.geometry.volume import Volume
from handlers.kinds.segmenter import TASK
from handlers.kinds.segmenter.handler import SegmentingHandler
from handlers.kinds.segmenter.segmenting import Segmenting
from models.locator.anatomy import Anatomy
from models.segmenter.segmenter import Segmenter
from models.segmenter.settings import Label, Role, SegmenterSettings
from node.demo.scanner import scan
from node.imaging.nifti import read_nifti
from node.imaging.series_choice import rank_series
from node.report.label_maps import label_map_file

NOWHERE = Anatomy({}, {"larynx": "was not found"})
LETTERS = [
    "".join(each)
    for axes in itertools.permutations(("RL", "AP", "SI"))
    for each in itertools.product(*axes)
]
OROPHARYNX = (Indication(Site.OROPHARYNX, "the test"),)


class Threshold:
    """Labels what is bright, and keeps what it was given."""

    def __init__(self, low=500, high=np.inf):
        self.low, self.high = low, high

    def patches(self, shape, affine):
        return 1

    def segment(self, ct, affine, box, on_progress):
        self.given = nibabel.Nifti1Image(ct, affine)
        labels = np.zeros(ct.shape, np.uint8)
        labels[box] = 7 * ((ct[box] > self.low) & (ct[box] < self.high))
        return labels


def segmenter(orientation="RAS", role=Role.ANATOMY, pipeline=None, **more):
    settings = {"title": "Bright things", "sites": (), "pipeline": "monai", "plan": {}} | more
    labels = (Label(name="bright", role=role, numbers=(7,)),)
    made = SegmenterSettings(labels=labels, orientation=orientation, **settings)
    return Segmenter(made, pipeline or Threshold())


def turned(image, letters):
    now = orientations.io_orientation(image.affine)
    return image.as_reoriented(orientations.ornt_transform(now, orientations.axcodes2ornt(letters)))


def label_image(segmented, source=None):
    content = label_map_file(segmented.label_map, segmented.volume, source)
    return nibabel.Nifti1Image.from_bytes(gzip.decompress(content))


@pytest.mark.parametrize("stored", LETTERS)
def test_any_order_of_axes_in_the_file_and_in_the_model(stored, tmp_path):
    rng = np.random.default_rng(LETTERS.index(stored))
    affine = np.diag([0.7, 1.1, 2.5, 1])
    affine[:3, 3] = (-20, 13, 400)
    original = nibabel.Nifti1Image(rng.uniform(0, 1000, (5, 6, 7)).astype(np.float32), affine)
    (file := turned(original, stored)).to_filename(path := tmp_path / "ct.nii")
    model = segmenter(learnt := str(rng.choice(LETTERS)))
    segmented = Segmenting(model, Scan(read_nifti(path), NOWHERE)).run()

    given, expected = model.pipeline.given, turned(original, learnt)
    assert np.array_equal(given.dataobj, expected.dataobj)
    assert np.allclose(given.affine, expected.affine, atol=1e-4)
    written = label_image(segmented, path)
    assert np.array_equal(written.dataobj, 7 * (file.get_fdata() > 500))
    assert np.allclose(written.affine, file.affine, atol=1e-4)


@pytest.mark.parametrize("feet_first", [False, True])
def test_a_label_map_of_dicom_lies_on_the_grid_that_itk_reads(feet_first, tmp_path):
    save_dicom(images := scan(phantom().ct, feet_first), tmp_path / "ct")
    (candidate,), _ = rank_series(as_files(images))
    segmented = Segmenting(segmenter("LPS"), Scan(candidate.volume, NOWHERE)).run()
    label_image(segmented).to_filename(tmp_path / "labels.nii")
    labels = sitk.ReadImage(tmp_path / "labels.nii")
    ct = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "ct")))
    for read in ("GetOrigin", "GetSpacing", "GetDirection"):
        assert np.allclose(getattr(labels, read)(), getattr(ct, read)(), atol=1e-3)
    assert np.array_equal(sitk.GetArrayFromImage(labels), 7 * (sitk.GetArrayFromImage(ct) > 500))


def ball_on_awkward_slices(degrees, gaps):
    """A ball of radius 15 mm at (10, -5, 30), with soft edges."""
    tilt = np.radians(degrees)
    row_step, column_step = 0.8 * np.array([0, np.cos(tilt), -np.sin(tilt)]), np.array([0.8, 0, 0])
    origins = np.array([-30, -45, -10.0]) + np.cumsum([0, *gaps])[:, None] * (0, 0, 1)

    def decode(k):
        at = origins[k] + np.moveaxis(np.indices((100, 100)), 0, -1) @ [row_step, column_step]
        inside = 15 - np.linalg.norm(at - (10, -5, 30), axis=-1)
        return (500 + 100 * inside).astype(np.float32)

    return Volume(origins, row_step, column_step, (100, 100), 2.0, decode)


@pytest.mark.parametrize("degrees", [0, 18, -25])
def test_tilted_and_uneven_slices_reach_the_network_unsheared(degrees):
    volume = ball_on_awkward_slices(degrees, [1.0] * 40 + [2.5] * 20)
    assert not Lattice(volume).is_native
    segmented = Segmenting(model := segmenter(), Scan(volume, NOWHERE)).run()

    given = model.pipeline.given
    axes = given.affine[:3, :3]
    assert np.allclose(axes.T @ axes, np.diag(np.diag(axes.T @ axes)), atol=1e-6)
    for image in (np.asarray(given.dataobj) > 500, np.asarray(label_image(segmented).dataobj) > 0):
        assert image.sum() * abs(np.linalg.det(axes)) == pytest.approx(4.18879 * 15**3, rel=0.03)
    voxels = nibabel.affines.apply_affine(given.affine, np.argwhere(given.get_fdata() > 500))
    assert np.allclose(voxels.mean(0), (-10, 5, 30), atol=0.2)
    truth = np.stack([volume.decode(k) > 500 for k in range(len(volume.origins))])
    both = (truth & (segmented.label_map > 0)).sum()
    assert 2 * both / (truth.sum() + (segmented.label_map > 0).sum()) > 0.97


def handler(model):
    return SegmentingHandler(model, Target("model", TASK.question))


def test_a_tumour_model_needs_its_cancer_a_neck_and_every_slice(neck):
    model = handler(segmenter(role=Role.PRIMARY, sites=("oropharynx",)))
    with pytest.raises(OutOfScopeError, match="no head-and-neck cancer"):
        model.assess(Case(neck))
    with pytest.raises(OutOfScopeError, match="not for cancer of the larynx"):
        model.assess(Case(neck, (Indication(Site.LARYNX, "the test"),)))
    with pytest.raises(NotAssessedError, match="no anatomy"):
        model.assess(Case(replace(neck, anatomy=NOWHERE), OROPHARYNX))
    volume, middle = neck.volume, neck.volume.nearest_slice(neck.anatomy.whole["larynx"].centre)
    kept = [k for k in range(len(volume.origins)) if k not in (middle, middle + 1)]
    holed = replace(volume, origins=volume.origins[kept], decode=lambda k: volume.decode(kept[k]))
    with pytest.raises(NotAssessedError, match="slices are missing"):
        model.assess(Case(replace(neck, volume=holed), OROPHARYNX))


def test_normal_anatomy_needs_no_indication(neck):
    finding = handler(segmenter()).assess(Case(neck, age_years=60))
    assert [each.name for each in finding.value.structures] == ["bright"]
    assert finding.site is None and not finding.assumptions


@pytest.mark.parametrize("learnt", ["RAS", "LPS", "ILA"])
def test_only_the_neck_is_computed_and_it_is_the_same_neck_in_any_orientation(neck, learnt):
    model = segmenter(learnt, pipeline=Threshold(-2000), region="neck")
    segmented = Segmenting(model, neck).run()
    (drawn,) = segmented.drawn()
    volume, first = neck.volume, np.array(drawn.mask.start)
    corners = [
        volume.origins[k] + row * volume.row_step + column * volume.column_step
        for k, row, column in (first, first + drawn.mask.values.shape - 1)
    ]
    assert drawn.mask.values.all() and drawn.mask.values.size < 0.9 * segmented.label_map.size
    assert np.allclose(corners, np.clip(segmented.computed, *volume.bounds), atol=3)


def test_a_few_close_slices_do_not_make_a_huge_array():
    volume = ball_on_awkward_slices(0, [0.01] * 30 + [5.0] * 30)
    assert Lattice(volume).shape[2] <= 3 * len(volume.origins)
