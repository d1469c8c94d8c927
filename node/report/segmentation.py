"""Masks as a DICOM Segmentation, on the slices of their source."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version

import highdicom as hd
import numpy as np
from PIL import ImageColor
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import CTImageStorage
from pydicom.valuerep import format_number_as_ds

from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from models.grid import Array
from models.locator.anatomy import Structure
from node.analysis.result import StudyResult
from node.imaging import reading
from node.registry.model_info import ModelInfo
from node.report import wording
from node.report.codes import STRUCTURE_CODES
from node.report.header import (
    FIRST_SERIES_NUMBER,
    dataset_of,
    file_with_study,
    frame_of_reference,
    new_uid,
    reference_to,
    series_references,
    stub,
)
from node.report.sagittal import COLOURS

SEGMENTATION_SERIES_NUMBER = FIRST_SERIES_NUMBER + 199
"""The rough anatomy's. Each finding's outlines follow it."""
ROUGH = "Rough AI outline, not for treatment planning"
DERIVATION = codes.cid7203.SegmentationImageDerivation
MOST_FRACTIONAL_BYTES = 2**28


def anatomy_segmentation(assessment: StudyResult) -> Dataset | None:
    """None with no whole structure, or no frame of reference in which to place it."""
    scan = assessment.examined.scan
    if not (scan and scan.anatomy.whole and frame_of_reference(assessment.header)):
        return None
    structures = scan.anatomy.whole
    masks = [mask for each in structures.values() if (mask := _mask_of(scan.volume, each))]
    if len(masks) < len(structures):
        return None
    segments = [_segment(n, name, assessment.locator) for n, name in enumerate(structures, 1)]
    made = segmentation_of(assessment, masks, segments, ROUGH)
    made.BodyPartExamined = "NECK"
    file_with_study(made, assessment, "rough anatomy, not for planning")
    return made


def segmentation_of(
    assessment: StudyResult,
    masks: Sequence[Mask],
    segments: Sequence[hd.seg.SegmentDescription],
    warning: str,
) -> Dataset:
    """One mask for each segment, on the exam's slices. It is not yet filed under a patient.

    highdicom writes the header from one slice. The frames are added here, because it would need
    every segment on every slice as an array, which is gigabytes for a long scan.
    """
    volume, header = masks[0].volume, assessment.header
    frames = [
        (number, k)
        for number, mask in enumerate(masks, 1)
        for k, plane in zip(mask.slices, mask.values, strict=True)
        if plane.any()
    ]
    slices = sorted({k for _, k in frames})
    is_packed = packs_bits(len(frames), *volume.slice_shape)
    one = np.ones((1, *volume.slice_shape), np.uint8)
    made = binary_segmentation([_plane(volume, header)], one, segments, is_packed)
    _describe_frames(made, volume, frames, slices)
    planes = (masks[number - 1].on_slice(k) for number, k in frames)
    made.PixelData = b"".join(_pixel_data(planes, is_packed))
    made.SegmentsOverlap = "YES" if _overlap(masks) else "NO"
    sources = [volume.sources[k] for k in slices]
    made.SourceImageSequence = list(map(reference_to, sources))
    made.ReferencedSeriesSequence = series_references(sources)
    made.PositionReferenceIndicator = reading.text(header, "PositionReferenceIndicator")
    if not frame_of_reference(header):  # each frame is still placed by the image that it names
        del made.FrameOfReferenceUID, made.PositionReferenceIndicator
    if reading.text(header, "LossyImageCompression") == "01":
        made.LossyImageCompression = "01"
    made.ContentLabel, made.ContentDescription = "NOT_FOR_PLANNING", warning
    made.ImageComments = f"{wording.STAMPS[assessment.state]}\r\n{warning}"
    return made


def packs_bits(frames: int, rows: int, columns: int) -> bool:
    """Orthanc cannot serve one-bit frames whose rows end in mid-byte.

    Those get a byte for each pixel, unless the file would then be too large to send.
    """
    return columns % 8 == 0 or frames * rows * columns > MOST_FRACTIONAL_BYTES


def binary_segmentation(
    sources: Sequence[Dataset],
    labels: Array,
    segments: Sequence[hd.seg.SegmentDescription],
    is_packed: bool = True,
) -> Dataset:
    """Not yet filed under a patient. `labels` is (sources, rows, columns) of segment numbers."""
    kinds = hd.seg.SegmentationTypeValues
    return hd.seg.Segmentation(
        source_images=sources,
        pixel_array=labels,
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


def _mask_of(volume: Volume, structure: Structure) -> Mask | None:
    margin = structure.probability.spacing
    ends = zip(structure.low - margin, structure.high + margin, strict=True)
    box = np.array(list(itertools.product(*ends)))
    spanned = volume.index(box)[:, 0]
    slices = range(max(0, int(spanned.min())), min(len(volume.origins), int(spanned.max()) + 1))
    steps = np.array([volume.row_step, volume.column_step])
    to_pixels = np.linalg.pinv(steps)
    values = np.zeros((len(slices), *volume.slice_shape), bool)
    for plane, origin in zip(values, volume.origins[slices], strict=True):
        reach = ((box - origin) @ to_pixels).astype(int)
        low, high = np.clip([reach.min(0), reach.max(0) + 1], 0, volume.slice_shape)
        window = tuple(map(slice, low, high))
        positions = origin + np.moveaxis(np.mgrid[window], 0, -1) @ steps
        plane[window] = structure.probability.sample(positions) > 0.5
    return Mask.of(volume, values, (slices.start, 0, 0))


def _plane(volume: Volume, header: Dataset) -> Dataset:
    """Stands in for a slice: highdicom refuses many real headers, and a choice of frames."""
    plane = stub(header.StudyInstanceUID, new_uid(), CTImageStorage, new_uid())
    plane.Modality, plane.FrameOfReferenceUID = "CT", frame_of_reference(header) or new_uid()
    plane.Rows, plane.Columns = volume.slice_shape
    steps = np.array([volume.row_step, volume.column_step])
    spacing = np.linalg.norm(steps, axis=1)
    stated = np.array(reading.numbers(header, "PixelSpacing"))
    if len(stated) == 2 and np.allclose(stated, spacing, rtol=0.01):
        spacing = stated  # the source's own digits, for a viewer that compares them exactly
    plane.PixelSpacing = _decimals(spacing)
    plane.ImageOrientationPatient = _decimals((steps / spacing[:, None])[::-1].ravel())
    plane.ImagePositionPatient = _decimals(volume.origins[0])
    plane.SliceThickness = _decimals([volume.thickness_mm or np.median(np.diff(volume.heights))])[0]
    return plane


def _decimals(values: Iterable[float]) -> list[str]:
    return [format_number_as_ds(round(float(each), 9)) for each in values]


def _describe_frames(
    made: Dataset, volume: Volume, frames: Sequence[tuple[int, int]], slices: Sequence[int]
) -> None:
    """`frames` has a segment number and a slice for each frame."""
    (shared,) = made.SharedFunctionalGroupsSequence
    shared.pop("SegmentIdentificationSequence", None)
    shared.pop("PlanePositionSequence", None)
    (measures,), gaps = shared.PixelMeasuresSequence, np.diff(volume.heights)
    measures.pop("SpacingBetweenSlices", None)
    if np.ptp(gaps) < 0.01:
        (measures.SpacingBetweenSlices,) = _decimals([round(gaps.mean(), 6)])
    made.pop("DimensionOrganizationType", None)
    on_slice = {k: _groups_of_slice(volume, k) for k in slices}
    ranks = {k: rank for rank, k in enumerate(slices, 1)}
    made.NumberOfFrames = len(frames)
    made.PerFrameFunctionalGroupsSequence = [
        dataset_of(
            **on_slice[k],
            FrameContentSequence=[dataset_of(DimensionIndexValues=[number, ranks[k]])],
            SegmentIdentificationSequence=[dataset_of(ReferencedSegmentNumber=number)],
        )
        for number, k in frames
    ]


def _groups_of_slice(volume: Volume, k: int) -> dict[str, list[Dataset]]:
    source = reference_to(volume.sources[k])
    source.SpatialLocationsPreserved = "YES"
    purpose = codes.DCM.SourceImageForImageProcessingOperation
    source.PurposeOfReferenceCodeSequence = [hd.sr.CodedConcept.from_code(purpose)]
    derivation = dataset_of(
        SourceImageSequence=[source],
        DerivationCodeSequence=[hd.sr.CodedConcept.from_code(DERIVATION)],
    )
    position = dataset_of(ImagePositionPatient=_decimals(volume.origins[k]))
    return {"DerivationImageSequence": [derivation], "PlanePositionSequence": [position]}


def _pixel_data(planes: Iterator[Array], is_packed: bool) -> Iterator[bytes]:
    # Frames follow each other with no padding, and eight of any size fill whole bytes.
    while eight := list(itertools.islice(planes, 8)):
        block = np.stack(eight).view(np.uint8)
        yield (np.packbits(block, bitorder="little") if is_packed else block * 255).tobytes()


def _overlap(masks: Sequence[Mask]) -> bool:
    return any(one.shared_with(other).any() for one, other in itertools.combinations(masks, 2))
