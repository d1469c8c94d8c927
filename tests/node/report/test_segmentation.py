"""The segmentation, read back with pydicom alone and laid over the images that it names."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from pydicom import Dataset
from pydicom.uid import EnhancedCTImageStorage
from samples import as_files, assert_conforms, changed, phantom, save_dicom
from scipy.spatial.transform import Rotation

from models.grid import AIR_HU, Grid
from models.locator.anatomy import Anatomy
from node.analysis.assessor import Assessor
from node.analysis.loading import ModelSet
from node.demo.scanner import scan
from node.fhir.chart import NO_SOURCE
from node.imaging.parsing import encode, parse
from node.imaging.reading import is_own_result
from node.registry.installed import SHIPPED_LOCATOR
from node.report.renderers import Wanted
from node.report.result_set import render_dicom
from node.report.segmentation import anatomy_segmentation

EVEN = np.arange(-72.0, 150, 3)
UNEVEN = np.r_[-72:0:4.0, 0:60:2.0, 60:150:5.0]
BONE_HU = 200
ROUGH = Wanted(rough_anatomy=True)


@pytest.fixture(scope="module")
def assess(locator):
    assessor = Assessor(ModelSet.of([(SHIPPED_LOCATOR, locator)]), lambda _: NO_SOURCE, ())
    return lambda images: assessor.study(images[0].StudyInstanceUID, as_files(images))


@pytest.fixture(scope="module")
def assessment(assess):
    return assess(scan(phantom().ct))


def rescanned(heights=EVEN, degrees=(0, 0, 0), shape=(141, 161), spacing=(1.7, 1.4), decimals=6):
    """The phantom in other planes. It is off centre, so that a mirrored mask would miss."""
    across, down, _ = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix().T
    across, down = across.round(decimals), down.round(decimals)
    rows, columns = np.indices(shape)[..., None]
    offsets = rows * spacing[0] * down + columns * spacing[1] * across
    centres = np.array([18.0, 9.0, 0.0]) + heights[:, None] * (0, 0, 1)
    origins = (centres - offsets[-1, -1] / 2).round(4)
    hu = np.stack([phantom().ct.sample(origin + offsets, AIR_HU) for origin in origins])
    images = scan(Grid(hu, np.zeros(3), np.array([*spacing[::-1], 3.0])))
    for image, origin in zip(reversed(images), origins, strict=True):
        image.ImagePositionPatient = origin.tolist()
        image.ImageOrientationPatient = [*across.tolist(), *down.tolist()]
    return images


def multi_frame(images):
    def group(**macros):
        items = {f"{name}Sequence": changed([Dataset()], **each) for name, each in macros.items()}
        return changed([Dataset()], **items)[0]

    whole = copy.deepcopy(images[0])
    whole.SOPClassUID, whole.NumberOfFrames = EnhancedCTImageStorage, len(images)
    whole.PixelData = b"".join(image.PixelData for image in images)
    shared = group(
        PlaneOrientation={"ImageOrientationPatient": whole.ImageOrientationPatient},
        PixelMeasures={"PixelSpacing": whole.PixelSpacing},
        PixelValueTransformation={"RescaleSlope": 1, "RescaleIntercept": -1024},
    )
    whole.SharedFunctionalGroupsSequence = [shared]
    whole.PerFrameFunctionalGroupsSequence = [
        group(PlanePosition={"ImagePositionPatient": each.ImagePositionPatient}) for each in images
    ]
    del whole.ImagePositionPatient, whole.ImageOrientationPatient, whole.SliceThickness
    return whole


def segmentation_of(assessment):
    return parse(encode(anatomy_segmentation(assessment)))


def beneath(segmentation, slices):
    """For each structure, the positions of its pixels, and their HU in the source."""
    (shared,) = segmentation.SharedFunctionalGroupsSequence
    cosines = np.array(shared.PlaneOrientationSequence[0].ImageOrientationPatient)
    spacing = np.array(shared.PixelMeasuresSequence[0].PixelSpacing)
    steps = cosines.reshape(2, 3)[::-1] * spacing[:, None]
    shape = segmentation.NumberOfFrames, segmentation.Rows, segmentation.Columns
    bits = np.frombuffer(segmentation.PixelData, np.uint8)
    assert (segmentation.SegmentationType == "BINARY") == (segmentation.Columns % 8 == 0)
    if segmentation.SegmentationType == "BINARY":
        bits = np.unpackbits(bits, bitorder="little")
    masks = bits[: np.prod(shape)].reshape(shape) > 0
    names = {
        each.SegmentNumber: each.SegmentedPropertyTypeCodeSequence[0].CodeMeaning.lower()
        for each in segmentation.SegmentSequence
    }
    found = {name: [] for name in names.values()}
    for mask, groups in zip(masks, segmentation.PerFrameFunctionalGroupsSequence, strict=True):
        (reference,) = groups.DerivationImageSequence[0].SourceImageSequence
        source = slices[reference.ReferencedSOPInstanceUID, reference.get("ReferencedFrameNumber")]
        origin = np.array(groups.PlanePositionSequence[0].ImagePositionPatient)
        assert origin == pytest.approx(source.ImagePositionPatient, abs=1e-6)
        assert cosines == pytest.approx(source.ImageOrientationPatient, abs=1e-8)
        assert spacing == pytest.approx(source.PixelSpacing, abs=1e-8)
        assert segmentation.FrameOfReferenceUID == source.FrameOfReferenceUID
        hu = source.pixel_array[mask] * float(source.RescaleSlope) + source.RescaleIntercept
        name = names[groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber]
        found[name].append(np.column_stack([origin + np.argwhere(mask) @ steps, hu]))
    return {name: np.concatenate(rows) for name, rows in found.items()}


def assert_on_the_anatomy(assessment, slices, folder):
    segmentation = segmentation_of(assessment)
    found, located = beneath(segmentation, slices), assessment.exam.scan.anatomy.whole
    assert found.keys() == {"larynx", "mandible"}
    for name, pixels in found.items():
        assert pixels[:, :3].min(0) == pytest.approx(located[name].low, abs=5)
        assert pixels[:, :3].max(0) == pytest.approx(located[name].high, abs=5)
    assert np.mean(found["mandible"][:, 3] > BONE_HU) > 0.8
    assert np.mean(found["larynx"][:, 3] < -500) > 0.03  # its airway
    (series,) = segmentation.ReferencedSeriesSequence
    listed = [each.ReferencedSOPInstanceUID for each in series.ReferencedInstanceSequence]
    assert len(set(listed)) == len(listed) and set(listed) <= {uid for uid, _ in slices}
    assert_conforms(next(save_dicom([segmentation], folder).iterdir()))
    return found


def by_uid(images):
    return {(image.SOPInstanceUID, None): image for image in images}


@pytest.mark.parametrize(
    "protocol",
    [
        {"degrees": (0, 180, 0)},
        {"degrees": (18.5, 0, 0), "heights": UNEVEN},
        {"degrees": (-9, 4, 7), "decimals": 4},
        {"shape": (511, 152), "spacing": (0.45, 1.5)},
    ],
    ids=["feet first", "tilted and uneven", "oblique with rounded cosines", "511 rows"],
)
def test_the_masks_lie_on_the_phantoms_anatomy(assess, protocol, tmp_path):
    images = rescanned(**protocol)
    found = assert_on_the_anatomy(assess(images), by_uid(images), tmp_path)
    assert np.linalg.norm(found["larynx"][:, :3].mean(0)) < 10


def test_a_multi_frame_source_is_referred_to_by_frame(assess, tmp_path):
    images = rescanned()
    whole = multi_frame(images)
    frames = {(whole.SOPInstanceUID, number): each for number, each in enumerate(images, 1)}
    assessment = assess([whole])
    assert_on_the_anatomy(assessment, frames, tmp_path)
    references = segmentation_of(assessment).iterall()
    classes = {each.value for each in references if each.keyword == "ReferencedSOPClassUID"}
    assert classes == {EnhancedCTImageStorage}


@pytest.mark.filterwarnings("ignore")
def test_the_masks_lie_on_a_real_necks_anatomy(assess, real_ct, tmp_path):
    images = [parse(path.read_bytes()) for path in real_ct("neck-picker").rglob("*.dcm")]
    assert_on_the_anatomy(assess(images), by_uid(images), tmp_path)


def test_it_comes_last_when_asked_for_and_says_what_it_is(assessment):
    plain = [parse(each.content).Modality for each in render_dicom(assessment, None)]
    *others, made = (parse(each.content) for each in render_dicom(assessment, None, ROUGH))
    assert [each.Modality for each in others] == plain == ["SR", "OT"]
    assert made.SeriesNumber == 9200 and is_own_result(made)
    assert made.SeriesDescription == "AI research rough anatomy, not for planning"
    assert others[1].ImageComments in made.ImageComments
    assert made.ContributingEquipmentSequence == others[0].ContributingEquipmentSequence
    for segment in made.SegmentSequence:
        (algorithm,) = segment.SegmentationAlgorithmIdentificationSequence
        assert segment.SegmentAlgorithmType == "AUTOMATIC"
        assert algorithm.AlgorithmName == SHIPPED_LOCATOR.name
        assert algorithm.AlgorithmVersion == SHIPPED_LOCATOR.version
        assert "not for planning" in segment.SegmentLabel


def test_only_whole_structures_are_outlined(assessment):
    def with_whole(*names):
        images = assessment.exam.scan
        anatomy = Anatomy({name: images.anatomy.whole[name] for name in names}, {})
        exam = replace(assessment.exam, images=replace(images, anatomy=anatomy))
        return replace(assessment, exam=exam)

    (segment,) = segmentation_of(with_whole("mandible")).SegmentSequence
    assert (segment.SegmentNumber, "mandible" in segment.SegmentLabel) == (1, True)
    assert anatomy_segmentation(with_whole()) is None


def with_header(assessment, **attributes):
    (header,) = changed([copy.deepcopy(assessment.header)], **attributes)
    return replace(assessment, exam=replace(assessment.exam, header=header))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("uid", ["", "not a UID"])
def test_with_no_frame_of_reference_the_other_results_go_alone(assessment, uid):
    files = render_dicom(with_header(assessment, FrameOfReferenceUID=uid), None, ROUGH)
    assert [parse(each.content).Modality for each in files] == ["SR", "OT"]


def test_a_lossy_source_is_declared(assessment):
    lossy = with_header(assessment, LossyImageCompression="01")
    declared = [segmentation_of(each).LossyImageCompression for each in (assessment, lossy)]
    assert declared == ["00", "01"]
