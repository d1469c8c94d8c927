"""RTSTRUCT and SEG files become the masks that were drawn, on the images they were drawn on."""

import copy
import time
import warnings
from dataclasses import replace
from functools import cache

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK
from contour_files import Egg, Frames, axes_of, item, named_masks, rtstruct, seg
from dcmrtstruct2nii.adapters.convert.rtstructcontour2mask import DcmPatientCoords2Mask
from pydicom.sr.codedict import codes
from pydicom.uid import JPEG2000Lossless, JPEGLSLossless, generate_uid
from samples import as_files, changed

from handlers.geometry.measurements import measure
from models.grid import Grid
from node.demo.scanner import scan
from node.imaging.contours.contour_file import MisplacedError
from node.imaging.contours.opening import open_contours, series_drawn_on
from node.imaging.parsing import LimitError, UnreadableError, encode
from node.imaging.reading import DicomFile
from node.imaging.series_choice import rank_series

PIXEL_MM = 0.9
LAYOUTS = ("plain", "feet first", "prone", "tilted", "uneven")
EGG = Egg((4.3, -2.1, 0.4), (17.0, 11.0, 15.0))


def ct(layout="plain"):
    """The images of a CT around the origin, and their volume."""
    return _ct(layout)


@cache
def _ct(layout):
    images = scan(Grid(np.zeros((32, 77, 83), np.int16), np.zeros(3), np.array([0.8, PIXEL_MM, 2])))
    tilt = np.radians(17 if layout == "tilted" else 0)
    across = np.array([-1.0 if layout in ("feet first", "prone") else 1.0, 0, 0])
    down = np.array([0, np.cos(tilt), np.sin(tilt)]) * (-1 if layout == "prone" else 1)
    gaps = [1.25] * 20 + [2.5] * 12 if layout == "uneven" else [2.0] * 32
    for image, z in zip(images, np.cumsum(gaps) - 30, strict=True):
        corner = np.array([0, 0, z]) - 41 * 0.8 * across - 38 * PIXEL_MM * down
        image.ImagePositionPatient = [f"{mm:.4f}" for mm in corner]
        image.ImageOrientationPatient = [f"{each:.6f}" for each in (*across, *down)]
    return images, volume_of(images)


def volume_of(images):
    return rank_series(as_files(images))[0][0].volume


def masks(contours, layout="plain", volume=None):
    images, whole = ct(layout)
    (file,) = as_files([contours])
    return dict(named_masks(file, volume or whole, images[0].FrameOfReferenceUID))


def voxels(mask):
    return np.stack([mask.on_slice(k) for k in range(len(mask.volume.origins))])


def inside(egg, layout="plain"):
    images = ct(layout)[0]
    return egg.holds(Frames.of(images).positions(), axes_of(images[0]))


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def assert_has_the_size_of(egg, mask):
    size = measure(mask)
    assert size.volume_ml == pytest.approx(egg.volume_ml, rel=0.03)
    assert size.long_axis.length_mm == pytest.approx(2 * max(egg.radii[:2]), abs=PIXEL_MM)
    assert size.short_axis.length_mm == pytest.approx(2 * min(egg.radii[:2]), abs=PIXEL_MM)
    assert size.centre == pytest.approx(egg.centre, abs=PIXEL_MM)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["RTSTRUCT", "BINARY", "FRACTIONAL", "LABELMAP"])
def test_seeded_shapes_have_their_size_within_a_pixel_and_3_percent(layout, kind):
    images, random = ct(layout)[0], np.random.default_rng([LAYOUTS.index(layout), len(kind)])
    for _ in range(3):
        radii = random.uniform((14, 8, 11), (21, 12, 16))
        eggs = {"GTVp": Egg(tuple(random.uniform(-6, 6, 3)), tuple(radii))}
        written = rtstruct(images, eggs) if kind == "RTSTRUCT" else seg(images, eggs, kind)
        mask = masks(written, layout)["GTVp"]
        assert_has_the_size_of(eggs["GTVp"], mask)
        assert dice(voxels(mask), inside(eggs["GTVp"], layout)) >= (0.995 if kind[0] == "R" else 1)


def square(half, z=0.0, at=(0.0, 0.0)):
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half + at
    return np.column_stack([corners, np.full(4, z)])


def within(half, at=(0.0, 0.0)):
    positions = Frames.of(ct()[0][:1]).positions()[0, ..., :2]
    return np.abs(positions - at).max(-1) < half


OUTER, HOLE, ISLAND, BESIDE = 20.1, 10.1, 4.1, (15.0, 0.0)
KEYHOLE = np.vstack([square(OUTER), square(OUTER)[:1], square(HOLE)[[0, 3, 2, 1, 0]]])


@pytest.mark.parametrize(
    ("polygons", "kind", "expected"),
    [
        ([square(HOLE), square(OUTER)], "CLOSED_PLANAR", lambda: within(OUTER) & ~within(HOLE)),
        ([KEYHOLE], "CLOSED_PLANAR", lambda: within(OUTER) & ~within(HOLE)),
        (
            [square(ISLAND), square(OUTER, 0.3), square(HOLE, -0.3)],
            "CLOSED_PLANAR",
            lambda: within(OUTER) & ~within(HOLE) | within(ISLAND),
        ),
        ([square(HOLE), square(HOLE)[::-1]], "CLOSED_PLANAR", lambda: within(HOLE)),
        (
            [square(HOLE), square(HOLE, at=BESIDE)],
            "CLOSED_PLANAR",
            lambda: within(HOLE) | within(HOLE, BESIDE),
        ),
        (
            [square(HOLE), square(HOLE, at=BESIDE)],
            "CLOSEDPLANAR_XOR",
            lambda: within(HOLE) ^ within(HOLE, BESIDE),
        ),
        ([square(500)], "CLOSED_PLANAR", lambda: within(500)),
    ],
    ids=["nested", "keyhole", "island in a hole", "copy", "overlap", "xor", "past the edges"],
)
def test_contours_on_one_slice(polygons, kind, expected):
    images = ct()[0]
    mask = masks(rtstruct(images, {"a": [(each, images[14]) for each in polygons]}, kind))["a"]
    assert list(mask.slices) == [14]
    assert np.array_equal(mask.on_slice(14), expected())


def test_corners_on_pixel_centres_keep_the_area():
    images = ct()[0]
    corners = Frames.of(images).positions()[14][[10, 10, 20, 20], [10, 30, 30, 10]]
    assert masks(rtstruct(images, {"a": [(corners, images[14])]}))["a"].values.sum() == 10 * 20


@pytest.mark.parametrize("kind", ["POINT", "OPEN_PLANAR", "OPEN_NONPLANAR"])
def test_points_and_lines_enclose_nothing(kind):
    assert masks(rtstruct(ct()[0], {"a": EGG, "empty": []}, kind)) == {}


@pytest.mark.parametrize("off_mm", [-0.7, 0.02, 0.4, 1.0])
def test_contours_off_their_planes_lose_no_slice(off_mm):
    images = ct()[0]
    moved = [(points + np.array([0, 0, off_mm]), image) for points, image in EGG.contours(images)]
    mask = masks(rtstruct(images, {"a": moved}, names_images=False))["a"]
    assert np.array_equal(mask.values, masks(rtstruct(images, {"a": EGG}))["a"].values)


@pytest.mark.parametrize("every", [2, 3])
def test_slices_that_were_skipped_throughout_are_filled_in(every):
    images, volume = ct()
    (file,) = as_files([rtstruct(images, {"a": list(EGG.contours(images[::every]))})])
    contours = open_contours(file)
    placed = contours.place(contours.rois[0], volume, images[0].FrameOfReferenceUID)
    assert placed.is_filled_in and placed.mask.values.any(axis=(1, 2)).all()
    assert measure(placed.mask).volume_ml == pytest.approx(EGG.volume_ml, rel=0.03)


def test_nodes_above_one_another_stay_apart():
    images, eggs = ct()[0], [Egg((0, 0, z), (8, 6, 5.5)) for z in (-12, 0, 12)]
    drawn = [each for egg in eggs for each in egg.contours(images)]
    mask = masks(rtstruct(images, {"a": drawn}))["a"]
    assert mask.values.any(axis=(1, 2)).tolist() == ([True] * 5 + [False]) * 2 + [True] * 5


def test_contours_of_slices_that_did_not_arrive_are_not_piled_on_others():
    images = ct()[0]
    written = rtstruct(images, {"a": EGG})
    for kept in (slice(None, None, 2), slice(0, 15)):
        mask = masks(written, volume=volume_of(images[kept]))["a"]
        assert np.array_equal(voxels(mask), voxels(masks(written)["a"])[kept])


def test_contours_on_another_plane_are_refused():
    images = ct()[0]
    coronal = [(square(10)[:, [0, 2, 1]], images[14])]
    with pytest.raises(MisplacedError, match="not parallel"):
        masks(rtstruct(images, {"a": coronal}))


def other_grids(own):
    corner, steps = own.origins[0], np.arange(70)[:, None]
    x, y, z = np.eye(3)
    return {
        "cropped": replace(
            own, origins=own.origins + 9 * own.down + 13 * own.across, shape=(55, 59)
        ),
        "flipped": Frames(own.origins[::-1] + 82 * own.across, -own.across, own.down, own.shape),
        "transposed": Frames(own.origins, own.down, own.across, own.shape[::-1]),
        "finer": Frames(corner + 0.2 + steps * 0.7 * z, 0.5 * x, 0.5 * y, (130, 130), 0.7),
        "coarser": Frames(own.origins[::2], 1.1 * x, 1.1 * y, (60, 60), 4.0),
        "sagittal": Frames(corner + 0.3 + steps * x, 0.7 * y, 0.7 * z, (90, 90), 1.0),
    }


@pytest.mark.parametrize(
    ("grid", "least_dice"),
    [
        *((same, 1) for same in ("cropped", "flipped", "transposed")),
        *(("finer", 0.96), ("coarser", 0.9), ("sagittal", 0.96)),
    ],
)
def test_a_seg_on_another_grid(grid, least_dice):
    images = ct()[0]
    mask = masks(seg(images, {"a": EGG}, frames=other_grids(Frames.of(images))[grid]))["a"]
    assert dice(voxels(mask), inside(EGG)) >= least_dice
    assert measure(mask).volume_ml == pytest.approx(EGG.volume_ml, rel=0.03)


def test_segments_may_overlap_and_frames_that_are_left_out_stay_empty():
    eggs = {"a": EGG, "b": Egg((9, 0, 8), (8, 8, 0.9)), "c": Egg((0, 0, 26), (5, 5, 0.9))}
    for chosen in (eggs, {"b": eggs["b"]}, {"b": eggs["b"], "c": eggs["c"]}):
        found = masks(seg(ct()[0], chosen))
        assert all(np.array_equal(voxels(found[name]), inside(eggs[name])) for name in chosen)


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [("BINARY", JPEG2000Lossless), ("LABELMAP", JPEG2000Lossless), ("FRACTIONAL", JPEGLSLossless)],
)
def test_compressed_segs_from_highdicom(kind, syntax):
    images = changed(copy.deepcopy(ct()[0]), StudyID="1")
    what = hd.seg.SegmentDescription(1, "a", codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
    uids, maker = (hd.UID(), 5, hd.UID(), 1), ("maker", "model", "1", "1")
    written = hd.seg.Segmentation(
        images, inside(EGG), kind, [what], *uids, *maker, transfer_syntax_uid=syntax
    )
    found = masks(written)
    assert list(found) == ["a"] and np.array_equal(voxels(found["a"]), inside(EGG))


@pytest.mark.parametrize("write", [rtstruct, seg])
def test_other_images_are_never_measured(write):
    images = ct()[0]
    elsewhere = changed(copy.deepcopy(images), FrameOfReferenceUID=generate_uid())
    with pytest.raises(MisplacedError, match="another frame of reference"):
        masks(write(elsewhere, {"a": EGG}))
    with pytest.raises(MisplacedError, match="another series"):
        masks(write(another_series(images), {"a": EGG}))


def another_series(images, up_mm=0.0):
    images = changed(copy.deepcopy(images), SeriesInstanceUID=generate_uid())
    for image in images:
        image.SOPInstanceUID = generate_uid()
        image.ImagePositionPatient[2] = f"{image.ImagePositionPatient[2] + up_mm:.4f}"
    return images


def test_without_references_the_series_must_be_the_only_one_that_fits():
    images, volume = ct()
    frame = images[0].FrameOfReferenceUID
    twin, between = (volume_of(another_series(images, mm)) for mm in (0, 1))

    def chosen(names_images, *volumes):
        (file,) = as_files([rtstruct(images, {"a": EGG}, names_images=names_images)])
        contours = open_contours(file)
        return series_drawn_on(contours, contours.rois, [(each, frame) for each in volumes])

    assert chosen(True, twin, volume) == chosen(False, between, volume) == 1
    with pytest.raises(MisplacedError, match="does not say which"):
        chosen(False, twin, volume)


@pytest.mark.parametrize("form", ["rtstruct", "undefined lengths", "seg"])
def test_a_file_that_is_cut_short_never_gives_a_smaller_mask(form):
    images, volume = ct()
    written = (seg if form == "seg" else rtstruct)(images, {"a": EGG})
    if form == "undefined lengths":
        written["ROIContourSequence"].is_undefined_length = True
    content, whole = encode(written), masks(written)["a"].values
    ends = {*range(len(content) // 4, len(content), 499)}
    ends |= {at for at in range(len(content)) if content.startswith(b"\xfe\xff\x00\xe0", at)}
    refused = 0
    for end in sorted(ends):
        file = DicomFile(lambda end=end: content[:end])
        try:
            with warnings.catch_warnings(action="ignore"):
                ((_, mask),) = named_masks(file, volume, images[0].FrameOfReferenceUID)
            assert np.array_equal(mask.values, whole)
        except UnreadableError:
            refused += 1
    assert refused > len(ends) - 5


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"1\\2\\3\\4 ", "not in threes"),
        (b"1\\2\\SMITH ", "not in threes"),
        (b"1\\2\\3 ", "as many points"),
        (b"nan\\1\\1\\" * 47 + b"1e30\\1\\1", "impossible position"),
    ],
)
def test_a_damaged_contour_is_refused_without_quoting_it(data, cause):
    written = rtstruct(ct()[0], {"a": EGG})
    written.ROIContourSequence[0].ContourSequence[2].add_new("ContourData", "OB", data)
    with pytest.raises(UnreadableError, match=cause) as caught:
        masks(written)
    assert "SMITH" not in str(caught.value)


def test_hostile_counts_are_refused_quickly():
    images = ct()[0]
    many_points, zigzag = rtstruct(images, {"a": EGG}), rtstruct(images, {"a": EGG})
    many_points.ROIContourSequence[0].ContourSequence[0].add_new(
        "ContourData", "OB", b"1\\" * 15_000_100
    )
    contour = zigzag.ROIContourSequence[0].ContourSequence[0]
    contour.add_new("ContourData", "OB", b"0\\-99\\0\\9\\99\\0\\" * 20_000 + b"1\\1\\0 ")
    del contour.NumberOfContourPoints
    many_rois = rtstruct(images, {}, StructureSetROISequence=[item() for _ in range(1001)])
    for written in (many_points, zigzag, many_rois, seg(images, {"a": EGG}, Rows=60_000)):
        began = time.process_time()
        with pytest.raises(LimitError, match="the limit"):
            masks(written)
        assert time.process_time() - began < 2
    with pytest.raises(UnreadableError, match="does not describe each of its frames"):
        masks(seg(images, {"a": EGG}, NumberOfFrames=2**31 - 1))


def test_a_real_rtstruct_gives_the_masks_of_an_independent_library(real_ct):
    folder = real_ct("chest")
    (path,) = (folder / "rtstruct").iterdir()
    (candidate,), _ = rank_series(DicomFile(each.read_bytes) for each in (folder / "ct").iterdir())
    frame = candidate.stack.header.FrameOfReferenceUID
    ours = dict(named_masks(DicomFile(path.read_bytes), candidate.volume, frame))

    image = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(folder / "ct"))
    written = pydicom.dcmread(path)
    names = {each.ROINumber: each.ROIName for each in written.StructureSetROISequence}
    assert len(ours) == len(names) == 4
    for roi in written.ROIContourSequence:
        contours = [
            {
                "type": each.ContourGeometricType,
                "points": dict(zip("xyz", np.reshape(each.ContourData, (-1, 3)).T, strict=True)),
            }
            for each in roi.ContourSequence
        ]
        theirs = DcmPatientCoords2Mask().convert(contours, image, 0, 1)
        own = voxels(ours[names[roi.ReferencedROINumber]])
        # One voxel has its centre exactly on an edge, where either answer is right.
        assert (own != SimpleITK.GetArrayFromImage(theirs)).sum() <= 1
