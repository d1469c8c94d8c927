"""Reads the slices in a CT file: the position of each, and its pixels in Hounsfield units."""

import re
import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from pydicom import Dataset
from pydicom.uid import (
    CTImageStorage,
    EnhancedCTImageStorage,
    LegacyConvertedEnhancedCTImageStorage,
)
from scipy import ndimage

from handlers.geometry.volume import SourceImage, upward_normal
from models.errors import HyoidError
from models.grid import AIR_HU, HU_RANGE, Array
from node.base.limits import MAX_FILE_FRAMES, MAX_FILE_PIXELS, MAX_SIDE
from node.imaging import reading
from node.imaging.decoding import PixelData, in_stored_bits
from node.imaging.reading import DicomFile, number, source_image, text
from node.imaging.technique import Attributes, Technique, attributes_by_frame

MULTI_FRAME_CLASSES = (EnhancedCTImageStorage, LegacyConvertedEnhancedCTImageStorage)
LEAST_DENSE_TISSUE_HU = -900
FILE_BYTES = 2**28
"""The size of the cache of multi-frame files, as they are stored."""
FRAME_BYTES = 2**27
"""The size of the cache of decoded frames, which holds 256 frames of 512 x 512."""
_HOUNSFIELD = re.compile(
    r"(HU|UH|HE)(UNITS?|VALUES?)?|CT(NUMBERS?|VALUES?|UNITS?)|.*H[OU]+N[DSZ]*F[EI]+LD.*"
    r"|US|UNSPECIFIED|"
)


class PixelCache:
    """Keeps a study's most recently used pixels, so that little is read or decoded twice."""

    def __init__(self) -> None:
        self._files: dict[DicomFile, PixelData] = {}
        self._frames: OrderedDict[tuple[DicomFile, int], Array] = OrderedDict()
        self._frame_bytes = 0
        self._files_lock, self._frames_lock = threading.Lock(), threading.Lock()

    def frame(self, file: DicomFile, index: int) -> Array:
        """A frame's stored values. The array is shared, so callers must not change it."""
        if (found := self._frames.get((file, index))) is not None:
            return found
        found = self._pixel_data(file).frame(index, raw=True)
        with self._frames_lock:
            if self._frames.setdefault((file, index), found) is found:
                self._frame_bytes += found.nbytes
            while self._frame_bytes > FRAME_BYTES:
                self._frame_bytes -= self._frames.popitem(last=False)[1].nbytes
        return found

    def _pixel_data(self, file: DicomFile) -> PixelData:
        if (number(file.header, "NumberOfFrames") or 1) <= 1:
            return file.pixel_data()
        with self._files_lock:  # otherwise every thread would read the whole file
            found = self._files.pop(file, None)
            if found is None:
                while sum(each.stored_bytes for each in self._files.values()) > FILE_BYTES:
                    del self._files[next(iter(self._files))]
                found = file.pixel_data()
            self._files[file] = found
            return found


@dataclass(frozen=True)
class LeftOut:
    """An image or a stack that cannot be used, and why."""

    header: Dataset
    reason: str


@dataclass(frozen=True, eq=False)
class Frame:
    """One CT slice. Its geometry is named as in `Volume`, and its pixels are decoded on demand."""

    file: DicomFile
    cache: PixelCache
    source: SourceImage
    technique: Technique
    origin: Array
    row_step: Array
    column_step: Array
    shape: tuple[int, int]
    slope: float
    intercept: float
    padding: tuple[int, ...]
    """The stored value that marks padding, or the two ends of a range, or empty."""

    @cached_property
    def height(self) -> float:
        return float(self.origin @ _normal(tuple(self.row_step), tuple(self.column_step)))

    def decode(self) -> Array:
        stored = self.cache.frame(self.file, (self.source.frame or 1) - 1)
        hu = np.multiply(stored, self.slope, dtype=np.float32)
        hu += self.intercept
        if self.padding:
            hu[self._padded(stored)] = AIR_HU
        return hu.clip(*HU_RANGE, out=hu)

    def _padded(self, stored: Array) -> Array:
        # Scanners write the padding value signed or unsigned, whatever the pixels' type.
        ends = np.array(self.padding).astype(stored.dtype)
        if len(ends) == 1:  # the value may have bits set above Bits Stored
            ends = in_stored_bits(ends, int(number(self.file.header, "BitsStored") or 0))
        padded = (stored >= ends.min()) & (stored <= ends.max())
        ends_hu = ends.astype(float) * self.slope + self.intercept
        if ends_hu.max() < LEAST_DENSE_TISSUE_HU or ends_hu.min() > HU_RANGE[1]:
            return np.asarray(padded)
        # Tissue can have this value too (0 HU, say), so it counts only from the edge inwards.
        edge = padded.copy()
        edge[1:-1, 1:-1] = False
        return np.asarray(ndimage.binary_propagation(edge, mask=padded))


@lru_cache(16)
def _normal(row_step: tuple[float, ...], column_step: tuple[float, ...]) -> Array:
    return upward_normal(np.array(row_step), np.array(column_step))


def frames_in(file: DicomFile, cache: PixelCache) -> Iterator[Frame | LeftOut]:
    """Each slice of a CT file, or the reason to leave it out. Other files yield nothing."""
    header = file.header
    sop_class = text(header, "SOPClassUID")
    if sop_class != CTImageStorage and sop_class not in MULTI_FRAME_CLASSES:
        if not sop_class and text(header, "Modality") == "CT":
            yield LeftOut(header, "SOPClassUID is missing or empty")
        return
    try:
        described = _described(header, sop_class in MULTI_FRAME_CLASSES)
    except HyoidError as fault:
        yield LeftOut(header, str(fault))
        return
    for frame_number, attributes in described:
        try:
            yield _frame(file, cache, frame_number, attributes)
        except HyoidError as fault:
            yield LeftOut(header, str(fault))


def _shape(header: Dataset) -> tuple[int, int]:
    return int(number(header, "Rows") or 0), int(number(header, "Columns") or 0)


def _described(header: Dataset, is_multi_frame: bool) -> list[tuple[int | None, Attributes]]:
    (rows, columns), count = _shape(header), int(number(header, "NumberOfFrames") or 1)
    if max(rows, columns) > MAX_SIDE:
        raise HyoidError(f"{rows} x {columns} pixels, and the limit is {MAX_SIDE} x {MAX_SIDE}")
    if count > MAX_FILE_FRAMES:
        raise HyoidError(f"{count:,} frames in a file, and the limit is {MAX_FILE_FRAMES:,}")
    if (total := rows * columns * count) > MAX_FILE_PIXELS:
        raise HyoidError(f"{total:,} pixels in a file, and the limit is {MAX_FILE_PIXELS:,}")
    if min(rows, columns) < 2 or number(header, "SamplesPerPixel") != 1:
        raise HyoidError("not greyscale slices")
    placed = len(reading.items(header, "PerFrameFunctionalGroupsSequence")) if is_multi_frame else 1
    if placed != count:
        raise HyoidError(
            f"a file has {count} frames and describes {placed}, so it may be cut short or damaged"
        )
    if is_multi_frame:
        return list(enumerate(attributes_by_frame(header), 1))
    return [(None, Attributes(header, {}))]


def _may_be_hounsfield(rescale_type: str) -> bool:
    """Accepts any spelling, but not HU_MOD or HU*, which mean that a material was removed."""
    letters = re.sub(r"[\W_]", "", rescale_type)
    return not re.search(r"MOD|[*%]", rescale_type) and bool(_HOUNSFIELD.fullmatch(letters))


def _frame(file: DicomFile, cache: PixelCache, frame: int | None, attributes: Attributes) -> Frame:
    header, technique = file.header, Technique.of(attributes)
    if "LOCALIZER" in technique.kind:
        raise HyoidError("a localiser")
    origin = np.array(attributes.numbers("ImagePositionPatient"))
    cosines = np.array(attributes.numbers("ImageOrientationPatient"))
    spacing = np.array(attributes.numbers("PixelSpacing"))
    is_borrowed = frame and attributes.holder("ImagePositionPatient") is header
    if (len(origin), len(cosines), len(spacing)) != (3, 6, 2) or is_borrowed:
        raise HyoidError("an image with no position, orientation or pixel spacing")
    axes = cosines.reshape(2, 3)
    if np.abs(axes @ axes.T - np.eye(2)).max() > 0.01 or spacing.min() < 0.001:
        raise HyoidError("an image with an impossible orientation or pixel spacing")
    slope, intercept = attributes.number("RescaleSlope"), attributes.number("RescaleIntercept")
    if (
        not slope
        or intercept is None
        # Iodine and electron-density maps are stored as CT too, and so are windowed pictures.
        or not _may_be_hounsfield(attributes.text("RescaleType"))
        or (number(header, "BitsStored") or 0) <= 8
    ):
        raise HyoidError("not in Hounsfield units")
    if re.fullmatch(r"-[1-9],\d{3}", attributes.text("RescaleIntercept")):
        raise HyoidError("a Rescale Intercept whose comma may mark either decimals or thousands")
    padding = attributes.number("PixelPaddingValue"), attributes.number("PixelPaddingRangeLimit")
    return Frame(
        file=file,
        cache=cache,
        source=source_image(header, frame),
        technique=technique,
        origin=origin,
        row_step=axes[1] * spacing[0],
        column_step=axes[0] * spacing[1],
        shape=_shape(header),
        slope=slope,
        intercept=intercept,
        padding=() if padding[0] is None else tuple(int(e) for e in padding if e is not None),
    )
