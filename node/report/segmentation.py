"""The located anatomy as a DICOM Segmentation, on the slices of its source."""

import itertools
from collections.abc import Sequence
from importlib.metadata import version

import highdicom as hd
import numpy as np
from PIL import ImageColor
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import CTImageStorage
from pydicom.valuerep import format_number_as_ds

from handlers.geometry.volume import SourceImage, Volume
from models.grid import Array
from models.locator.anatomy import Structure
from node.analysis.result import StudyResult
from node.imaging import reading
from node.imaging.parsing import UnreadableError
from node.registry.model_info import ModelInfo
from node.report import wording
from node.report.codes import STRUCTURE_CODES
from node.report.header import (
    FIRST_SERIES_NUMBER,
    file_with_study,
    new_uid,
    reference_to,
    series_references,
    stub,
)
from node.report.sagittal import COLOURS

SEGMENTATION_SERIES_NUMBER = FIRST_SERIES_NUMBER + 199
ROUGH = "Rough AI outline, not for treatment planning"


def anatomy_segmentation(assessment: StudyResult) -> Dataset | None:
    """None with no whole structure, or no frame of reference in which to place it."""
    scan = assessment.examined.scan
    try:
        reading.uid(assessment.header, "FrameOfReferenceUID")
    except UnreadableError:
        return None
    if scan is None or not (structures := scan.anatomy.whole):
        return None
    volume = scan.volume
    slices, masks = _masks(volume, list(structures.values()))
    if not masks.any(axis=(0, 1, 2)).all():
        return None
    planes = [_plane(volume, k, assessment.header) for k in slices]
    segments = [_segment(n, name, assessment.locator) for n, name in enumerate(structures, 1)]
    made = binary_segmentation(planes, masks, segments)
    sources = (volume.sources[k] for k in slices)
    _refer_to(made, {p.SOPInstanceUID: each for p, each in zip(planes, sources, strict=True)})
    made.BodyPartExamined = "NECK"
    if reading.text(assessment.header, "LossyImageCompression") == "01":
        made.LossyImageCompression = "01"
    made.PositionReferenceIndicator = reading.text(assessment.header, "PositionReferenceIndicator")
    made.ContentLabel, made.ContentDescription = "NOT_FOR_PLANNING", ROUGH
    made.ImageComments = f"{wording.STAMPS[assessment.state]}\r\n{ROUGH}"
    file_with_study(made, assessment, "rough anatomy, not for planning")
    return made


def binary_segmentation(
    sources: Sequence[Dataset], masks: Array, segments: Sequence[hd.seg.SegmentDescription]
) -> Dataset:
    """Not yet filed under a patient. `masks` is (sources, rows, columns, segments)."""
    # Orthanc cannot serve one-bit frames whose rows end in mid-byte, so those get a byte a pixel.
    kinds, is_packed = hd.seg.SegmentationTypeValues, masks.shape[2] % 8 == 0
    return hd.seg.Segmentation(
        source_images=sources,
        pixel_array=masks,
        segmentation_type=kinds.BINARY if is_packed else kinds.FRACTIONAL,
        fractional_type=hd.seg.SegmentationFractionalTypeValues.OCCUPANCY,
        segment_descriptions=segments,
        series_instance_uid=new_uid(),
        series_number=SEGMENTATION_SERIES_NUMBER,
        sop_instance_uid=new_uid(),
        instance_number=1,
        manufacturer=reading.MANUFACTURER,
        manufacturer_model_name=reading.MANUFACTURER,
        software_versions=version("hyoid"),
        device_serial_number="none",
    )


def automatic_segment(
    number: int, label: str, what: tuple[Code, Code], algorithm: tuple[str, str], colour: str
) -> hd.seg.SegmentDescription:
    """`what` is a category and a type; `algorithm`, a name and a version."""
    (category, kind), (name, release) = what, algorithm
    return hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=label,
        segmented_property_category=category,
        segmented_property_type=kind,
        algorithm_type=hd.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            name, codes.DCM.ArtificialIntelligence, release
        ),
        display_color=hd.color.CIELabColor.from_rgb(*ImageColor.getrgb(colour)[:3]),
    )


def _segment(number: int, name: str, locator: ModelInfo) -> hd.seg.SegmentDescription:
    # A planning system that imports a segment may keep nothing but its label.
    label = f"AI rough {name}, not for planning"
    what = codes.SCT.AnatomicalStructure, STRUCTURE_CODES[name]
    segment = automatic_segment(number, label, what, (locator.name, locator.version), COLOURS[name])
    segment.SegmentDescription = ROUGH
    return segment


def _masks(volume: Volume, structures: Sequence[Structure]) -> tuple[range, Array]:
    """The slices that span the structures, and a mask of each structure on each of them."""
    boxes = [_corners_around(each) for each in structures]
    spanned = volume.index(np.concatenate(boxes))[:, 0]
    slices = range(max(0, int(spanned.min())), min(len(volume.origins), int(spanned.max()) + 1))
    steps = np.array([volume.row_step, volume.column_step])
    to_pixels = np.linalg.pinv(steps)
    masks = np.zeros((len(slices), *volume.slice_shape, len(structures)), np.uint8)
    for channel, (structure, box) in enumerate(zip(structures, boxes, strict=True)):
        for mask, origin in zip(masks[..., channel], volume.origins[slices], strict=True):
            reach = ((box - origin) @ to_pixels).astype(int)
            low, high = np.clip([reach.min(0), reach.max(0) + 1], 0, volume.slice_shape)
            window = tuple(map(slice, low, high))
            positions = origin + np.moveaxis(np.mgrid[window], 0, -1) @ steps
            mask[window] = structure.probability.sample(positions) > 0.5
    return slices, masks


def _corners_around(structure: Structure) -> Array:
    margin = structure.probability.spacing
    ends = zip(structure.low - margin, structure.high + margin, strict=True)
    return np.array(list(itertools.product(*ends)))


def _plane(volume: Volume, k: int, header: Dataset) -> Dataset:
    """Stands in for a slice: highdicom refuses many real headers, and a choice of frames."""
    source = volume.sources[k]
    plane = stub(header.StudyInstanceUID, source.series_uid, CTImageStorage, new_uid())
    plane.Modality, plane.FrameOfReferenceUID = "CT", reading.uid(header, "FrameOfReferenceUID")
    plane.Rows, plane.Columns = volume.slice_shape
    steps = np.array([volume.row_step, volume.column_step])
    spacing = np.linalg.norm(steps, axis=1)
    stated = np.array(reading.numbers(header, "PixelSpacing"))
    if len(stated) == 2 and np.allclose(stated, spacing, rtol=0.01):
        spacing = stated  # the source's own digits, for a viewer that compares them exactly
    plane.PixelSpacing = _decimals(spacing)
    plane.ImageOrientationPatient = _decimals((steps / spacing[:, None])[::-1].ravel())
    plane.ImagePositionPatient = _decimals(volume.origins[k])
    thickness = volume.thickness_mm or np.median(np.diff(volume.heights))
    (plane.SliceThickness,) = _decimals(np.array([thickness]))
    return plane


def _decimals(values: Array) -> list[str]:
    return [format_number_as_ds(round(float(each), 9)) for each in values]


def _refer_to(segmentation: Dataset, sources: dict[str, SourceImage]) -> None:
    """Puts the source images in the place of their stand-ins."""
    for groups in segmentation.PerFrameFunctionalGroupsSequence:
        (reference,) = groups.DerivationImageSequence[0].SourceImageSequence
        reference.update(reference_to(sources[reference.ReferencedSOPInstanceUID]))
    segmentation.SourceImageSequence = [reference_to(each) for each in sources.values()]
    segmentation.ReferencedSeriesSequence = series_references(list(sources.values()))
