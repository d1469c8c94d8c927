"""Markers are drawn into slices by the standard's own equation, with none of Hyoid's geometry."""

import copy
from dataclasses import dataclass
from datetime import datetime

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from ct_forms import by_pydicom, files_of, multi_frame, saved
from pydicom import uid
from samples import tiny_scan
from scipy.spatial.transform import Rotation

from handlers.contract.case import NOT_READ
from handlers.contract.classification import Attention, Classification
from handlers.contract.finding import Finding, Question
from handlers.geometry import cutting
from handlers.geometry.images import Orientation, Plane, Scan, ViewPlan
from models.errors import HyoidError
from models.locator.anatomy import Anatomy
from node.analysis.result import Exam, StudyResult
from node.imaging.folders import open_studies
from node.imaging.nifti import read_nifti
from node.imaging.parsing import parse
from node.imaging.series_choice import rank_series
from node.registry.installed import SHIPPED_LOCATOR
from node.registry.model_info import ModelState
from node.report.capture import secondary_captures
from node.report.heatmap import VIEW_LEFT, VIEW_SIZE, VIEW_TOP, heatmap_pages

POSES = {
    "head first supine": ((1, 0, 0), (0, 1, 0)),
    "feet first supine": ((-1, 0, 0), (0, 1, 0)),
    "head first prone": ((-1, 0, 0), (0, -1, 0)),
    "feet first prone": ((1, 0, 0), (0, -1, 0)),
    "decubitus left": ((0, -1, 0), (1, 0, 0)),
    "decubitus right, feet first": ((0, -1, 0), (-1, 0, 0)),
}
SYNTAXES = (
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
)
FORMS = ("single frames", "enhanced", "enhanced, nothing shared", "legacy", "two stacks")
AS_VIEWED = {
    Orientation.AXIAL: ((1, 0, 0), (0, 1, 0), ["L", "P"]),
    Orientation.CORONAL: ((1, 0, 0), (0, 0, -1), ["L", "F"]),
    Orientation.SAGITTAL: ((0, 1, 0), (0, 0, -1), ["P", "F"]),
}
TISSUE_HU, MARKER_HU, MARKER_MM, FIELD_MM = 40, 800, 2.5, 44.0


@dataclass
class Marked:
    """A bright and a dark marker, both in one plane of the patient."""

    contents: list[bytes]
    plane: Plane
    bright: np.ndarray
    dark: np.ndarray
    slices: dict
    """By (SOP instance, frame): each pixel's position, and its HU."""
    pixel_mm: float


def marked_scan(seed):
    """30 seeds give every pose in every form; the rest is drawn by lot."""
    rng = np.random.default_rng(seed)
    pose, form = list(POSES.values())[seed % 6], FORMS[seed % 5]
    tilt, turn = rng.choice([0, 0, 18.5, -25]), rng.choice([0, rng.uniform(-40, 40)])
    across, down = Rotation.from_euler("zx", [turn, tilt], degrees=True).apply(pose)
    rows, columns = (511, 60) if seed % 8 == 0 else rng.integers(56, 66, 2)
    row_mm, column_mm = (0.15 if rows == 511 else rng.uniform(1.2, 1.5)), rng.uniform(1.0, 1.2)
    gaps = [np.full(27, 2.0), np.repeat([1.25, 2.5], [20, 12]), rng.uniform(1.5, 2.5, 27)]
    table = np.cumsum(gaps[rng.integers(3)])

    centre, orientation = rng.uniform(-300, 300, 3), list(AS_VIEWED)[max(0, seed % 4 - 1)]
    right, below, _ = AS_VIEWED[orientation]
    offset = np.array([right, below]).T @ (rng.uniform(6, 10, 2) * rng.choice([-1, 1], 2))
    bright, dark = centre + offset, centre - 0.8 * offset
    row, column = np.indices((rows, columns))
    in_slice = column[..., None] * column_mm * across + row[..., None] * row_mm * down
    in_slice -= in_slice[rows // 2, columns // 2]

    images, truths, is_signed = tiny_scan(len(table)), [], rng.random() < 0.5
    tilt_tag = float(tilt * rng.choice([-1, 1]))
    for image, z in zip(images, rng.permutation(table - table.max() / 2 + 0.3), strict=True):
        positions = in_slice + centre + (0, 0, z)
        hu = TISSUE_HU + MARKER_HU * (_blob(positions, bright) - _blob(positions, dark))
        slope, intercept = (
            rng.choice([0.5, 1, 2]),
            int(rng.integers(-50, 50)) - 1024 * (not is_signed),
        )
        stored = np.rint((hu - intercept) / slope).astype(np.int16 if is_signed else np.uint16)
        padding = -3000 if is_signed else 30000
        stored[:2], hu[:2] = padding, -1000
        image.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
        image.add_new("PixelPaddingValue", "SS" if is_signed else "US", padding)
        image.RescaleSlope, image.RescaleIntercept = float(slope), intercept
        image.ImagePositionPatient = positions[0, 0].round(4).tolist()
        image.ImageOrientationPatient = np.round([*across, *down], 6).tolist()
        image.PixelSpacing = np.round([row_mm, column_mm], 6).tolist()
        image.GantryDetectorTilt, image.StackID = tilt_tag, "1"
        truths.append((positions, hu))

    names = [(image.SOPInstanceUID, None) for image in images]
    if form != "single frames":
        frames = images + (_blank_bone_stack(images) if form == "two stacks" else [])
        order = rng.permutation(len(frames))
        file = multi_frame([frames[k] for k in order], form == "legacy", "nothing" not in form)
        names = [(file.SOPInstanceUID, int(n) + 1) for n in np.argsort(order)[: len(images)]]
        images = [file]
    contents = [by_pydicom(image, SYNTAXES[seed % 7]) for image in images]
    slices, plane = dict(zip(names, truths, strict=True)), Plane(centre, FIELD_MM, orientation)
    return Marked(contents, plane, bright, dark, slices, max(row_mm, column_mm))


def _blob(positions, centre):
    return np.exp(-((positions - centre) ** 2).sum(-1) / (2 * MARKER_MM**2))


def _blank_bone_stack(images):
    twins = copy.deepcopy(images)
    for twin in twins:
        twin.StackID, twin.ConvolutionKernel = "2", "BONE"
        twin.PixelData = bytes(len(twin.PixelData))
    return twins


def centre_of(weights):
    return np.array([np.average(index, weights=weights) for index in np.indices(weights.shape)])


def marker_in(volume):
    grid = volume.resample(np.full(3, 1.5))
    excess = np.maximum(grid.values - TISSUE_HU - MARKER_HU / 5, 0)
    return grid.origin + 1.5 * centre_of(excess)[::-1]


@pytest.fixture(scope="module", params=range(30))
def marked(request):
    scan = marked_scan(request.param)
    return scan, rank_series(files_of(scan.contents))[0][0]


def test_a_marker_is_found_where_it_was_put(marked):
    scan, candidate = marked
    assert np.linalg.norm(marker_in(candidate.volume) - scan.bright) < 0.4 * scan.pixel_mm


def test_every_slice_has_its_own_hounsfield_units_and_source(marked):
    scan, candidate = marked
    volume = candidate.volume
    assert len(volume.sources) == len(scan.slices)
    for k, source in enumerate(volume.sources):
        positions, hu = scan.slices[source.sop_instance_uid, source.frame]
        assert np.abs(volume.decode(k) - hu).max() < 1.001  # half of the widest step
        assert volume.source_of(positions[41, 17]) == (source, 41, 17)


def test_the_secondary_capture_shows_each_marker_on_its_pixel(marked):
    """The attention is on what a model would be shown of the dark marker."""
    scan, candidate = marked
    plane = scan.plane
    seen = cutting.cut(candidate.volume, [plane], ViewPlan(pixels=20, field_mm=FIELD_MM))
    heat = (np.maximum(TISSUE_HU - 100 - seen, 0) * (seen > -900)).astype(np.float32)
    capture = heatmap_capture(candidate, Attention(heat / heat.max(), (plane,), (500, 600)))

    view = capture.pixel_array[VIEW_TOP:, VIEW_LEFT:][:VIEW_SIZE, :VIEW_SIZE].astype(int)
    view[:60] = view[-60:] = 0  # the letters
    colour = np.ptp(view, axis=-1)
    right, below, letters = AS_VIEWED[plane.orientation]
    assert capture.PatientOrientation == letters
    for marker, drawn in ((scan.bright, view[..., 0] * (colour == 0)), (scan.dark, colour)):
        from_middle_mm = (centre_of(drawn) - (VIEW_SIZE - 1) / 2) * FIELD_MM / VIEW_SIZE
        expected = np.array([below, right]) @ (marker - plane.centre)
        assert np.linalg.norm(from_middle_mm - expected) < 0.5 * scan.pixel_mm

    referenced = {
        (each.ReferencedSOPInstanceUID, each.get("ReferencedFrameNumber"))
        for each in capture.SourceImageSequence
    }
    nearest = min(scan.slices, key=lambda name: _distance(scan.slices[name][0], plane.centre))
    assert referenced == ({nearest} if plane.orientation == Orientation.AXIAL else set(scan.slices))


def _distance(positions, point):
    corner = positions[0, 0]
    return abs(np.linalg.det([positions[0, 1] - corner, positions[1, 0] - corner, point - corner]))


def heatmap_capture(candidate, attention):
    exam = Exam(Scan(candidate.volume, Anatomy({}, {})), "markers", candidate.stack.header)
    finding = Finding(
        question=Question("TEST", "Marker"),
        site=None,
        value=Classification("dark", ("dark",), {"dark": 1.0}, attention),
        inputs="",
        assumptions=(),
        performance="",
    )
    study_uid, now = exam.header.StudyInstanceUID, datetime.now().astimezone()
    assessment = StudyResult(study_uid, now, SHIPPED_LOCATOR, NOT_READ, (), exam=exam)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Anatomy, "midline", 0.0)
        pages = heatmap_pages(exam, finding, ModelState.SHADOW, 1)
    (capture,) = secondary_captures(assessment, pages)
    return parse(saved(capture))


@pytest.mark.parametrize("seed", range(8))
def test_a_marker_in_nifti_is_found_under_any_order_of_axes(seed, tmp_path):
    rng = np.random.default_rng(seed)
    steps = Rotation.from_euler("xz", rng.uniform(-20, 20, 2), degrees=True).as_matrix()
    steps = steps[:, rng.permutation(3)] * rng.choice([-1, 1], 3) * rng.uniform(1, 2, 3)
    affine = nibabel.affines.from_matvec(steps, rng.uniform(-200, 200, 3))
    ras = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices((30, 34, 38)), 0, -1))
    marker = ras[10, 20, 12] + 0.4
    kind = (nibabel.Nifti1Image, nibabel.Nifti2Image)[seed % 2]
    image = kind(TISSUE_HU + MARKER_HU * _blob(ras, marker), affine, dtype=np.int16)  # so, scaled
    path = tmp_path / ("ct.nii", "ct.nii.gz")[seed // 2 % 2]
    nibabel.save(image, path)
    volume = read_nifti(path)
    assert np.linalg.norm(marker_in(volume) - marker * (-1, -1, 1)) < 0.4
    assert volume.decode(0)[0, 0] == pytest.approx(TISSUE_HU, abs=0.1)


def test_nifti_that_says_two_things_about_left_and_right_is_refused(tmp_path):
    image = nibabel.Nifti1Image(np.zeros((4, 4, 4), np.int16), np.eye(4))
    image.set_qform(np.diag([-1, 1, 1, 1]), code=1, update_affine=False)
    nibabel.save(image, tmp_path / "ct.nii")
    with pytest.raises(HyoidError, match="disagree about left and right"):
        read_nifti(tmp_path / "ct.nii")


@pytest.mark.parametrize("name", ["neck-picker", "head-1mm", "chest", "brain-tilted"])
def test_a_real_series_agrees_with_simpleitk(real_ct, name):
    """Slice by slice, as its series reader assumes even gaps and no tilt."""
    with open_studies(real_ct(name)) as studies:
        (candidate,), _ = rank_series(*studies.values())
    volume, rng = candidate.volume, np.random.default_rng(0)
    paths = [path for path in real_ct(name).rglob("*.dcm") if "rtstruct" not in path.parts]
    assert len(volume.sources) == len(paths)
    for path in paths:
        theirs = sitk.ReadImage(path)
        expected = sitk.GetArrayFromImage(theirs)[0].astype(float)
        if theirs.HasMetaDataKey("0028|0120"):
            expected[expected == int(theirs.GetMetaData("0028|0120"))] = -1000
        expected = expected.clip(-1024, 3071)
        pixels = rng.integers(0, expected.shape, (50, 2))
        positions = np.array(
            [theirs.TransformIndexToPhysicalPoint((c, r, 0)) for r, c in pixels.tolist()]
        )
        assert volume.sample(positions) == pytest.approx(expected[tuple(pixels.T)], abs=1)
        source, *pixel = volume.source_of(positions[0])
        assert source.sop_instance_uid == theirs.GetMetaData("0008|0018").strip(" \0")
        assert pixel == pixels[0].tolist()
