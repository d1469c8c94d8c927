import copy
import random

import numpy as np
import pytest
from pydicom import Dataset
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    EnhancedCTImageStorage,
    JPEG2000Lossless,
    JPEGLSLossless,
    RLELossless,
    generate_uid,
)
from samples import as_files, changed, phantom, tiny_scan

from node.demo.scanner import scan
from node.dicom.series_choice import rank_series
from node.pipeline.exams import exam_in_study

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


@pytest.mark.parametrize(
    "syntax", [RLELossless, JPEGLSLossless, JPEG2000Lossless, DeflatedExplicitVRLittleEndian]
)
def test_compression_does_not_matter(syntax):
    images = scan(phantom().ct)[:10]
    plain = values_of(images)
    for image in images:
        if syntax.is_compressed:
            image.compress(syntax)
        else:
            image.file_meta.TransferSyntaxUID = syntax
    np.testing.assert_array_equal(values_of(images), plain)


def test_enhanced_multi_frame_is_the_same_volume(expected):
    def group(**macros):
        item = Dataset()
        for sequence, attributes in macros.items():
            setattr(item, f"{sequence}Sequence", changed([Dataset()], **attributes))
        return item

    images = tiny_scan()
    enhanced = copy.deepcopy(images[0])
    enhanced.SOPClassUID, enhanced.NumberOfFrames = EnhancedCTImageStorage, len(images)
    enhanced.PixelData = b"".join(image.PixelData for image in images)
    enhanced.SharedFunctionalGroupsSequence = [
        group(
            PlaneOrientation={"ImageOrientationPatient": enhanced.ImageOrientationPatient},
            PixelMeasures={"PixelSpacing": enhanced.PixelSpacing},
            PixelValueTransformation={"RescaleSlope": 1, "RescaleIntercept": -1024},
        )
    ]
    enhanced.PerFrameFunctionalGroupsSequence = [
        group(PlanePosition={"ImagePositionPatient": each.ImagePositionPatient}) for each in images
    ]
    del enhanced.ImagePositionPatient, enhanced.RescaleIntercept
    np.testing.assert_array_equal(values_of([enhanced]), expected)


def test_a_localiser_and_an_image_with_no_position_are_left_out_alone(expected):
    images = tiny_scan()
    scout, adrift = changed(tiny_scan(2), SeriesInstanceUID=images[0].SeriesInstanceUID)
    scout.ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    del adrift.ImagePositionPatient
    np.testing.assert_array_equal(values_of([scout, *images, adrift]), expected)


def test_two_acquisitions_at_the_same_places_are_never_mixed():
    first = tiny_scan()
    second = copy.deepcopy(first)
    for image in second:
        image.SOPInstanceUID, image.InstanceNumber = generate_uid(), image.InstanceNumber + 100
    candidates, _ = rank_series(as_files([*second[:5], *first, *second[5:]]))
    stacks = [sorted(s.instance_number for s in each.volume.sources) for each in candidates]
    assert sorted(stacks) == [list(range(1, 13)), list(range(101, 113))]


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
