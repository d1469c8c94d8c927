import copy
import cProfile
import pstats
import random
from functools import partial

import numpy as np
import pytest
from ct_forms import files_of, multi_frame, saved, slices_in, stored_as
from pydicom import Dataset
from pydicom.uid import generate_uid
from samples import as_files, changed, phantom, tiny_scan

from handlers.contract.case import NOT_READ, Case
from handlers.errors import NotAssessedError
from handlers.geometry.images import ViewPlan
from handlers.questions import staging
from node.analysis.exams import exam_in_study
from node.demo.scanner import scan
from node.imaging import frames
from node.imaging.reading import DicomFile
from node.imaging.series_choice import rank_series

SPACING = np.array([1.0, 1.5, 2.0])


def values_of(images):
    (candidate,), _ = rank_series(as_files(images))
    return candidate.volume.resample(SPACING).values


@pytest.fixture(scope="module")
def expected():
    return np.stack([image.pixel_array for image in reversed(tiny_scan())]) - 1024.0


def test_order_and_instance_numbers_do_not_matter(expected):
    images = tiny_scan()
    random.Random(0).shuffle(images)
    for number, image in enumerate(images):
        image.InstanceNumber = number
    np.testing.assert_array_equal(values_of(images), expected)


def test_prone_keeps_left_left(expected):
    images = tiny_scan()
    for image in images:
        x, y, z = image.ImagePositionPatient
        image.ImagePositionPatient = [x + 19, y + 15 * 1.5, z]
        image.ImageOrientationPatient = [-1, 0, 0, 0, -1, 0]
        image.PixelData = image.pixel_array[::-1, ::-1].tobytes()
    np.testing.assert_array_equal(values_of(images), expected)


def test_each_slice_has_its_own_rescale_and_padding_is_air(expected):
    images = tiny_scan()
    for k, image in enumerate(images):
        stored = image.pixel_array * 2 + 10 * k
        stored[0, 0] = image.PixelPaddingValue = 9999
        image["PixelPaddingValue"].VR = "US"
        image.PixelData = stored.tobytes()
        image.RescaleSlope, image.RescaleIntercept = 0.5, -1024 - 5 * k
    padded = expected.copy()
    padded[:, 0, 0] = -1000
    np.testing.assert_array_equal(values_of(images), padded)


def test_a_localiser_and_an_image_with_no_position_are_left_out_alone(expected):
    images = tiny_scan()
    scout, adrift = changed(tiny_scan(2), SeriesInstanceUID=images[0].SeriesInstanceUID)
    scout.ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    del adrift.ImagePositionPatient
    np.testing.assert_array_equal(values_of([scout, *images, adrift]), expected)


def test_series_are_ranked_by_headers_and_not_by_order_or_description():
    coronal = tiny_scan(SeriesNumber=5, ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    for k, image in enumerate(coronal):
        image.ImagePositionPatient = [0, k, 0]
    study = [
        *tiny_scan(SeriesNumber=1, ConvolutionKernel="B70f", SeriesDescription="soft tissue"),
        *tiny_scan(SeriesNumber=2, ImageType=["DERIVED", "SECONDARY", "MIP"]),
        *tiny_scan(SeriesNumber=3, ContrastBolusAgent=""),
        *tiny_scan(SeriesNumber=4, ConvolutionKernel="FC64", SeriesDescription="bone"),
        *coronal,
    ]
    usable, unusable = rank_series(as_files(study))
    assert [each.stack.header.SeriesNumber for each in usable] == [4, 3, 1]
    assert unusable == ["series 2: a projection", "series 5: not axial"]


def test_a_lesser_series_serves_when_the_better_ones_lack_the_anatomy(locator):
    partial = changed(scan(phantom().ct)[:45], SeriesNumber=1)
    broken = changed(scan(phantom().ct), SeriesNumber=2, PixelData=b"\0\0")
    whole = changed(scan(phantom().ct), SeriesNumber=3, ContrastBolusAgent="")
    exam = exam_in_study(as_files([*partial, *broken, *whole]), locator)
    assert exam.description == "series 3: 78 slices 3 mm apart, no contrast recorded"


def test_a_padding_value_that_tissue_has_too_makes_no_holes_in_it():
    images = stored_as(tiny_scan(), 16, is_signed=True)
    for image in images:
        stored = np.full((16, 20), 50, np.int16)
        stored[:2] = stored[8, 8] = 0
        image.PixelData = stored.tobytes()
        image.add_new("PixelPaddingValue", "SS", 0)
    assert slices_in(as_files(images))[0, (0, 1, 2, 8), 8].tolist() == [-1000, -1000, 50, 0]


def passes(*table_positions):
    """One series, numbered in this order. Every pixel of pass n is n HU."""
    images = tiny_scan(sum(map(len, table_positions)))
    remaining, result = iter(images), []
    for n, positions in enumerate(table_positions):
        result.append([next(remaining) for _ in positions])
        for image, z in zip(result[-1], positions, strict=True):
            image.ImagePositionPatient = [0, 0, float(z)]
            image.PixelData = np.full((16, 20), 1024 + n, np.uint16).tobytes()
    return result


def stacks_of(images):
    """For each usable stack, the passes that it draws on and its number of slices."""
    random.Random(0).shuffle(images)
    usable, _ = rank_series(as_files(images))
    found = [[int(frame.decode()[0, 0]) for frame in each.stack.frames] for each in usable]
    return sorted((sorted(set(each)), len(each)) for each in found)


def number_each(count, images):
    for k, image in enumerate(images):
        image.AcquisitionNumber = k // count + 1
    return images


PLACES = range(0, 32, 2)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (PLACES, PLACES),
        (PLACES, PLACES[::-1]),
        ([z for z in PLACES if z != 10], PLACES),
        (PLACES, range(-8, 40, 2)),
    ],
    ids=["alike", "there and back", "the first lacks a slice", "the second is longer"],
)
@pytest.mark.parametrize("rotation", [None, 1, 4], ids="numbered every {}".format)
def test_two_passes_over_the_same_places_are_never_mixed(first, second, rotation):
    one, other = passes(first, second)
    if rotation:
        number_each(rotation, one)
        for k, image in enumerate(other):
            image.AcquisitionNumber = one[-1].AcquisitionNumber + 1 + k // rotation
    assert stacks_of(one + other) == [([0], len(first)), ([1], len(second))]


@pytest.mark.parametrize("shift_mm", [0, 0.7])
@pytest.mark.parametrize(
    "label",
    [
        {"AcquisitionNumber": 2},
        {"ConvolutionKernel": "BONE"},
        {"KVP": 80},
        {"ContrastBolusAgent": ""},
        {"TemporalPositionIdentifier": 2},
        {"StackID": "2"},
    ],
    ids=lambda label: next(iter(label)),
)
def test_a_label_parts_two_passes_even_if_they_share_no_place(label, shift_mm):
    one, other = passes(PLACES, np.add(PLACES, shift_mm))
    images = changed(one + changed(other, **label), InstanceNumber=1)
    assert stacks_of(images) == [([0], 16), ([1], 16)]


def test_passes_are_parted_by_time_or_by_their_turn_at_each_place():
    one, other = passes(PLACES, PLACES)
    for k, image in enumerate(one + other):
        image.InstanceNumber, image.AcquisitionTime = k % 16, f"1200{k:02}"
    assert stacks_of(one + other) == [([0], 16), ([1], 16)]
    for k, image in enumerate(one + other):
        image.InstanceNumber, image.AcquisitionTime = 2 * (k % 16) + k // 16, ""
    assert stacks_of(one + other) == [([0], 16), ([1], 16)]


def test_passes_that_nothing_tells_apart_are_refused():
    one, other = passes(PLACES, PLACES)
    for image, number in zip(one + other, random.Random(0).sample(range(32), 32), strict=True):
        image.InstanceNumber = number
    assert rank_series(as_files(one + other)) == (
        [],
        ["series 2: different images at the same positions, with nothing to tell them apart"],
    )


def test_one_pass_stays_whole_whatever_changes_along_it():
    (seamed,) = passes([*range(0, 16, 2), *range(14, 32, 2)])
    seamed[8].PixelData = bytes(len(seamed[8].PixelData))
    assert stacks_of(number_each(4, seamed)) == [([0], 16)]

    (thinner_midway,) = passes([*range(0, 20, 4), *range(20, 30), *range(30, 50, 4)])
    changed(thinner_midway[5:15], SliceThickness=1, AcquisitionNumber=2)
    assert stacks_of(thinner_midway) == [([0], 20)]

    (imported_twice,) = passes(PLACES)
    copies = copy.deepcopy(imported_twice[3:])
    for image in copies:
        image.SOPInstanceUID = generate_uid()
    assert stacks_of(imported_twice + copies) == [([0], 16)]


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "a localiser"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]}, "a projection"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_REMOVED"]}, "material map"),
        ({"RescaleType": "MGML"}, "not in Hounsfield units"),
        ({"RescaleIntercept": None}, "not in Hounsfield units"),
        ({"BitsStored": 8}, "not in Hounsfield units"),
        ({"ImagePositionPatient": None}, "no position"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "impossible orientation"),
        ({"SliceThickness": 20}, "over 10 mm thick"),
        ({"NumberOfFrames": 2}, "has 2 frames and describes 1"),
    ],
)
def test_what_is_no_axial_ct_is_left_out_with_its_reason(attributes, reason):
    usable, (why,) = rank_series(as_files(tiny_scan(**attributes)))
    assert not usable and reason in why


@pytest.mark.parametrize("form", ["single frames", "enhanced", "legacy"])
def test_each_trait_outweighs_those_after_it_in_every_form(form):
    best_first = [
        {"SliceThickness": 2},
        {"SliceThickness": 3},
        {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED"]},
        {"LossyImageCompression": "01"},
        {"ContrastBolusAgent": ""},
        {"ContrastBolusAgent": "NONE"},
        {"ConvolutionKernel": ["Br64d", "3"]},
        {"SliceThickness": 7},
    ]
    study = []
    for number, traits in enumerate(best_first):
        images = tiny_scan(SeriesNumber=number, SeriesInstanceUID=f"1.{9 - number}", **traits)
        study[:0] = images if form == "single frames" else [multi_frame(images, form == "legacy")]
    usable, _ = rank_series(as_files(study))
    assert [each.stack.header.SeriesNumber for each in usable] == list(range(len(best_first)))


def test_frames_are_left_out_alone_and_say_whether_they_had_contrast(expected):
    scout, adrift = tiny_scan(2)
    scout.FrameType = ["ORIGINAL", "PRIMARY", "LOCALIZER", "NONE"]
    scout.ImagePositionPatient = [-10, 5, 28]
    del adrift.ImagePositionPatient
    file = multi_frame([scout, *tiny_scan(), adrift])
    file.ImagePositionPatient = [-10, 5, 26]
    file.ContrastBolusAgentSequence = [Dataset()]
    usage = changed([Dataset()], ContrastBolusAgentAdministered="NO")
    file.SharedFunctionalGroupsSequence[0].ContrastBolusUsageSequence = usage
    np.testing.assert_array_equal(values_of([file]), expected)
    assert rank_series(as_files([file]))[0][0].has_contrast is False


@pytest.mark.parametrize(("kept_bytes", "reads"), [(frames.FILE_BYTES, 2), (0, 4)])
def test_a_multi_frame_file_is_read_once_while_there_is_room(kept_bytes, reads, monkeypatch):
    def read(content):
        log.append(content)
        return content

    monkeypatch.setattr(frames, "FILE_BYTES", kept_bytes)
    monkeypatch.setattr(frames, "FRAME_BYTES", 0)
    images, log = tiny_scan(24), []
    halves = [saved(multi_frame(half)) for half in (images[:12], images[12:])]
    (candidate,), _ = rank_series([DicomFile(partial(read, each)) for each in halves])
    log.clear()
    for k in [*range(24), *range(24)]:
        candidate.volume.decode(k)
    assert len(log) == reads


@pytest.mark.parametrize(("room_for", "reads"), [(12, 12), (11, 24)])
def test_a_slice_is_decoded_once_while_there_is_room(room_for, reads, monkeypatch):
    def read(content):
        log.append(content)
        return content

    images, log = tiny_scan(12), []
    monkeypatch.setattr(frames, "FRAME_BYTES", room_for * len(images[0].PixelData))
    (candidate,), _ = rank_series([DicomFile(partial(read, saved(each))) for each in images])
    log.clear()
    first = [candidate.volume.decode(k) for k in range(12)]
    first[0][:] = 0
    again = [candidate.volume.decode(k) for k in range(12)]
    assert len(log) == reads and again[0].any()
    np.testing.assert_array_equal(again[1:], first[1:])


def test_the_work_of_sorting_does_not_grow_with_the_square_of_the_slices():
    def calls_for(count):
        turning, repeated = passes(range(count), [0] * count)
        for k, image in enumerate(turning):
            cos, sin = round(np.cos(k / 30), 6), round(np.sin(k / 30), 6)
            image.ImageOrientationPatient = [cos, sin, 0, 0, 0, -1]
        files = files_of(map(saved, turning + repeated))
        with cProfile.Profile() as profile:
            rank_series(files)
        return pstats.Stats(profile).total_calls

    assert calls_for(160) < 4.2 * calls_for(40)


def without_slices(neck, landmark, low_mm, high_mm):
    larynx, mandible = neck.anatomy.whole["larynx"], neck.anatomy.whole["mandible"]
    z = {"larynx": larynx.centre, "under it": larynx.low, "mandible": mandible.centre}[landmark][2]
    images = scan(phantom().ct)
    return as_files([i for i in images if not low_mm <= i.ImagePositionPatient[2] - z < high_mm])


@pytest.mark.parametrize(
    ("hole", "reason"),
    [
        (("larynx", 0, 3), "slices are missing"),
        (("larynx", -6, 6), "larynx has slices missing"),
        (("under it", -12, -9), "slices are missing"),
        (("larynx", -np.inf, 0), "larynx (cut off|not found)"),
        (("mandible", 0, np.inf), "mandible (cut off|not found)"),
    ],
)
def test_missing_slices_or_half_a_series_mean_not_assessed(neck, locator, hole, reason):
    case = Case(exam_in_study(without_slices(neck, *hole), locator).images, (), NOT_READ)
    with pytest.raises(NotAssessedError, match=reason):
        staging.prepare(case, ViewPlan(count=4, pixels=16, field_mm=144))


@pytest.mark.parametrize("hole", [("under it", -12, -9), ("under it", -np.inf, -3)])
def test_a_lesser_series_serves_when_the_better_one_fails_under_the_larynx(neck, locator, hole):
    alone = Case(exam_in_study(without_slices(neck, *hole), locator).images, (), NOT_READ)
    with pytest.raises(NotAssessedError):
        staging.prepare(alone, ViewPlan(count=4, pixels=16, field_mm=144))
    lesser = as_files(changed(scan(phantom().ct), SeriesNumber=3, ConvolutionKernel="BONE"))
    assert exam_in_study(without_slices(neck, *hole) + lesser, locator).header.SeriesNumber == 3
