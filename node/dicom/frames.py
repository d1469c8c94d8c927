"""The slices in a CT file: where each lies, and its pixels in Hounsfield units."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset
from pydicom.uid import (
    CTImageStorage,
    EnhancedCTImageStorage,
    LegacyConvertedEnhancedCTImageStorage,
)

from handlers.contract.volume import SourceImage
from models.grid import AIR_HU, HU_RANGE, Array
from node.dicom import reading
from node.dicom.reading import DicomFile, number, numbers, source_image, text
from node.limits import MAX_SIDE

MULTI_FRAME_CLASSES = (EnhancedCTImageStorage, LegacyConvertedEnhancedCTImageStorage)


@dataclass(frozen=True, eq=False)
class Frame:
    file: DicomFile
    source: SourceImage
    origin: Array
    row_step: Array
    column_step: Array
    shape: tuple[int, int]
    thickness_mm: float
    slope: float
    intercept: float

    def decode(self) -> Array:
        dataset = reading.parse(self.file.read())
        stored = reading.pixels(dataset, index=(self.source.frame or 1) - 1, raw=True)
        hu = stored.astype(np.float32) * self.slope + self.intercept
        if (padding := number(dataset, "PixelPaddingValue")) is not None:
            limit = number(dataset, "PixelPaddingRangeLimit")
            # Scanners write it signed or unsigned whatever the pixels are.
            ends = np.array([padding, padding if limit is None else limit], int).astype(
                stored.dtype
            )
            hu[(stored >= ends.min()) & (stored <= ends.max())] = AIR_HU
        return hu.clip(*HU_RANGE)


def frames_in(file: DicomFile) -> Iterator[Frame]:
    """Nothing for a file that is not a CT slice with a place in the patient."""
    header = file.header
    sop_class = text(header, "SOPClassUID")
    if "LOCALIZER" in text(header, "ImageType").upper() or number(header, "SamplesPerPixel") != 1:
        return
    if sop_class == CTImageStorage:
        described: list[tuple[int | None, Dataset]] = [(None, header)]
    elif sop_class in MULTI_FRAME_CLASSES:
        shared = list(reading.value(header, "SharedFunctionalGroupsSequence") or [])
        per_frame = reading.value(header, "PerFrameFunctionalGroupsSequence") or []
        described = [(n, _flattened([*shared, own])) for n, own in enumerate(per_frame, 1)]
    else:
        return
    for frame_number, attributes in described:
        if frame := _frame(file, frame_number, attributes):
            yield frame


def _flattened(functional_groups: list[Dataset]) -> Dataset:
    attributes = Dataset()
    for group in functional_groups:
        for macro in (
            "PlanePosition",
            "PlaneOrientation",
            "PixelMeasures",
            "PixelValueTransformation",
        ):
            for item in reading.value(group, f"{macro}Sequence") or []:
                attributes.update(item)
    return attributes


def _frame(file: DicomFile, frame_number: int | None, attributes: Dataset) -> Frame | None:
    header = file.header
    origin, cosines, spacing = (
        np.array(numbers(attributes, keyword))
        for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
    )
    rows, columns = (int(number(header, keyword) or 0) for keyword in ("Rows", "Columns"))
    slope, intercept = number(attributes, "RescaleSlope"), number(attributes, "RescaleIntercept")
    if (len(origin), len(cosines), len(spacing)) != (3, 6, 2) or not slope or intercept is None:
        return None
    axes = cosines.reshape(2, 3)
    if (
        not np.allclose(axes @ axes.T, np.eye(2), atol=0.01)
        or spacing.min() <= 0
        or not (min(rows, columns) > 1 and max(rows, columns) <= MAX_SIDE)
        # Iodine and electron-density maps are stored as CT too.
        or text(attributes, "RescaleType").upper() not in ("", "HU", "US")
    ):
        return None
    return Frame(
        file=file,
        source=source_image(header, frame_number),
        origin=origin,
        row_step=axes[1] * spacing[0],
        column_step=axes[0] * spacing[1],
        shape=(rows, columns),
        thickness_mm=number(attributes, "SliceThickness") or 0.0,
        slope=slope,
        intercept=intercept,
    )
