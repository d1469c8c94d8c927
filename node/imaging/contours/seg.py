"""Reads a DICOM Segmentation: binary, fractional or a label map, on any grid."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydicom import Dataset
from pydicom.uid import JPEG2000TransferSyntaxes

from handlers.geometry.volume import Volume, upward_normal
from models.grid import Array
from node.base.limits import MAX_SEG_FRAMES, MAX_SIDE
from node.imaging.contours import planes
from node.imaging.contours.contour_file import (
    ContourFile,
    Patch,
    Placed,
    Roi,
    WorkLimit,
    codes_in,
    listed_rois,
    name_in,
    nested,
    uids_in,
)
from node.imaging.decoding import PixelData
from node.imaging.parsing import LimitError, UnreadableError
from node.imaging.reading import items, number, numbers, text, value

BINARY, FRACTIONAL, LABELMAP = "BINARY", "FRACTIONAL", "LABELMAP"
PARALLEL = 1e-5
"""One minus the cosine between the normals of planes that are parallel: a quarter of a degree."""
SAMPLE_COST = 20
"""Looking up a position takes about as long as decoding this many pixels."""
FURTHEST_MM = 1e5


@dataclass(frozen=True, eq=False)
class _Layout:
    """Where the frames lie in the patient."""

    origins: Array
    steps: Array
    """From a pixel to the next row, and to the next column."""
    normal: Array
    heights: Array
    """Of each distinct plane."""
    plane_of: Array
    """For each frame."""


class Segmentation(ContourFile):
    """A SEG. `read` gives the whole file, and is called only when pixels are needed."""

    def __init__(self, header: Dataset, read: Callable[[], Dataset]) -> None:
        super().__init__(header)
        self._read, self._kind = read, text(header, "SegmentationType").upper()
        self._shape = int(number(header, "Rows") or 0), int(number(header, "Columns") or 0)
        self._shared = next(iter(items(header, "SharedFunctionalGroupsSequence")), Dataset())
        self._frames = items(header, "PerFrameFunctionalGroupsSequence")
        self.rois = tuple(self._rois())
        if not self.rois:
            raise UnreadableError("its list of segments is missing")
        WorkLimit(MAX_SEG_FRAMES, "frames").spend(len(self._frames))
        series = items(header, "ReferencedSeriesSequence")
        self.series_uids = uids_in(series, "SeriesInstanceUID")
        references = [e for each in series for e in items(each, "ReferencedInstanceSequence")]
        if not references:
            for frame in (self._shared, *self._frames):
                references += nested(frame, "DerivationImageSequence", "SourceImageSequence")
        self.image_uids = uids_in(references, "ReferencedSOPInstanceUID")

    def _rois(self) -> Iterator[Roi]:
        seen, background = set(), number(self.header, "PixelPaddingValue") or 0
        for each in listed_rois(self.header, "SegmentSequence"):
            if (own := number(each, "SegmentNumber")) is None or int(own) in seen:
                raise UnreadableError("its segments do not each have a number of their own")
            seen.add(int(own))
            if self._kind != LABELMAP or own != background:
                yield Roi(
                    number=int(own),
                    name=name_in(each, "SegmentLabel"),
                    frame_of_reference_uid=text(self.header, "FrameOfReferenceUID"),
                    codes=codes_in(
                        each,
                        "SegmentedPropertyCategoryCodeSequence",
                        "SegmentedPropertyTypeCodeSequence",
                        "AnatomicRegionSequence",
                    ),
                )

    def lies_on_slices(self, roi: Roi, volume: Volume) -> bool:
        return bool(self._on_slices(volume).all())

    def _place(self, roi: Roi, volume: Volume) -> Placed | None:
        """Each voxel of the CT takes the value of the nearest voxel of the SEG."""
        layout, drawn, corners = self._layout, defaultdict(list), []
        for frame in self._frames_by_segment.get(roi.number, ()):
            if patch := self._patch(frame, roi.number):
                drawn[int(layout.plane_of[frame])].append((layout.origins[frame], patch))
                ends = itertools.product(
                    (patch.top - 1, patch.bottom), (patch.left - 1, patch.right)
                )
                corners.append(layout.origins[frame] + np.array(list(ends)) @ layout.steps)
        if not drawn:
            return None
        thickness = self._thickness(volume)
        reach = thickness.max() * layout.normal
        around = np.concatenate([*(np.array(corners) - reach), *(np.array(corners) + reach)])
        index, size = volume.index(around), (len(volume.origins), *volume.slice_shape)
        first = np.floor(index.min(0)).clip(0, size).astype(int)
        last = (np.ceil(index.max(0)) + 1).clip(0, size).astype(int)
        rows, columns = np.arange(first[1], last[1]), np.arange(first[2], last[2])
        self._pixels.spend(SAMPLE_COST * int(np.prod(last - first)))
        offsets = rows[:, None, None] * volume.row_step + columns[:, None] * volume.column_step

        patches = {}
        for k in range(first[0], last[0]):
            inside = self._sampled(volume.origins[k] + offsets, drawn, thickness)
            if inside.any():
                patches[k] = Patch(int(first[1]), int(first[2]), inside)
        mask = self._stacked(volume, patches)
        return Placed(mask) if mask else None

    def _sampled(
        self, positions: Array, drawn: dict[int, list[tuple[Array, Patch]]], thickness: Array
    ) -> Array:
        layout, inside = self._layout, np.zeros(positions.shape[:2], bool)
        plane_at = planes.plane_at(layout.heights, thickness, positions @ layout.normal)
        to_pixels = np.linalg.pinv(layout.steps)
        for plane in drawn.keys() & set(np.unique(plane_at).tolist()):
            here = plane_at == plane
            for origin, patch in drawn[plane]:
                self._pixels.spend(here.size)
                index = (positions[here] - origin) @ to_pixels - (patch.top, patch.left)
                index = np.floor(index + 0.5 + 1e-3).astype(int)
                is_within = ((index >= 0) & (index < patch.values.shape)).all(1)
                is_within[is_within] = patch.values[tuple(index[is_within].T)]
                inside[here] |= is_within
        return inside

    def _on_slices(self, volume: Volume) -> Array:
        """For each plane, whether it is one of the volume's slices."""
        layout = self._layout
        if abs(layout.normal @ volume.normal) < 1 - PARALLEL:
            return np.zeros(len(layout.heights), bool)
        return planes.are_on_slices(volume.heights, self._heights_in(volume))

    def _heights_in(self, volume: Volume) -> Array:
        layout = self._layout
        heights = np.bincount(layout.plane_of, layout.origins @ volume.normal)
        return np.asarray(heights / np.bincount(layout.plane_of))

    def _thickness(self, volume: Volume) -> Array:
        """How far each plane reaches. Empty frames may be left out, so a gap does not tell."""
        heights = self._layout.heights
        measures = self._group(0, "PixelMeasuresSequence")
        least = float(np.diff(heights).min(initial=np.inf))
        spacing = abs(number(measures, "SpacingBetweenSlices") or 0)
        stated = spacing or abs(number(measures, "SliceThickness") or 0)
        if self._on_slices(volume).mean() > 0.5:
            own = self._heights_in(volume)
            steps = np.diff(planes.nearest(volume.heights, own))
            # A CT's slices may overlap, so their thickness alone does not show a coarser grid.
            is_coarser = (steps > 1).all() and (spacing or np.isclose(stated, least, 0.05))
            if not is_coarser:
                return planes.least_spacing_at(volume.heights, own).clip(max=least)
        thickness = least if least <= planes.NEXT_PLANE * stated or not stated else stated
        if not thickness < FURTHEST_MM:
            raise UnreadableError("it does not state how thick its frames are")
        return np.full(len(heights), thickness)

    def _group(self, frame: int, keyword: str) -> Dataset:
        found = items(self._frames[frame], keyword) or items(self._shared, keyword)
        return found[0] if found else Dataset()

    @cached_property
    def _layout(self) -> _Layout:
        if not self._frames or len(self._frames) != (number(self.header, "NumberOfFrames") or 1):
            raise UnreadableError("it does not describe each of its frames")
        found = []
        for frame in range(len(self._frames)):
            origin = numbers(self._group(frame, "PlanePositionSequence"), "ImagePositionPatient")
            axes = numbers(
                self._group(frame, "PlaneOrientationSequence"), "ImageOrientationPatient"
            )
            spacing = numbers(self._group(frame, "PixelMeasuresSequence"), "PixelSpacing")
            if (len(origin), len(axes), len(spacing)) != (3, 6, 2):
                raise UnreadableError("a frame has no position, orientation or pixel spacing")
            found.append([*origin, *axes, *spacing])
        table = np.array(found)
        origins, cosines, sizes = table[:, :3], table[0, 3:9].reshape(2, 3), table[0, 9:]
        if (
            np.abs(table).max() > FURTHEST_MM
            or np.abs(cosines @ cosines.T - np.eye(2)).max() > 0.01
            or sizes.min() < 0.001
        ):
            raise UnreadableError("a frame has an impossible position, orientation or spacing")
        if np.ptp(table[:, 3:], axis=0).max() > 1e-3:
            raise UnreadableError("its frames differ in orientation or pixel spacing")
        steps = cosines[::-1] * sizes[:, None]
        normal = upward_normal(steps[0], steps[1])
        return _Layout(origins, steps, normal, *planes.grouped(origins @ normal))

    @cached_property
    def _frames_by_segment(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for frame in range(len(self._frames)):
            if self._kind == LABELMAP:
                present = np.flatnonzero(np.bincount(self._decoded(frame).ravel())).tolist()
            else:
                group = self._group(frame, "SegmentIdentificationSequence")
                if (own := number(group, "ReferencedSegmentNumber")) is None:
                    raise UnreadableError("a frame does not say which segment it shows")
                present = [int(own)]
            for segment in {each.number for each in self.rois}.intersection(present):
                found[segment].append(frame)
        return found

    def _patch(self, frame: int, segment: int) -> Patch | None:
        stored = self._decoded(frame)
        if self._kind == LABELMAP:
            inside = stored == segment
        elif self._kind == FRACTIONAL:
            inside = stored >= (number(self.header, "MaximumFractionalValue") or 255) / 2
        else:
            inside = stored > 0
        rows, columns = np.flatnonzero(inside.any(1)), np.flatnonzero(inside.any(0))
        if not len(rows):
            return None
        box = inside[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy()
        self._voxels.spend(box.size)
        return Patch(int(rows[0]), int(columns[0]), box)

    def _decoded(self, frame: int) -> Array:
        decode = self._decoder
        self._pixels.spend(self._shape[0] * self._shape[1])
        return decode(frame)

    @cached_property
    def _decoder(self) -> Callable[[int], Array]:
        if self._kind not in (BINARY, FRACTIONAL, LABELMAP):
            raise UnreadableError("it is not a binary, fractional or label map segmentation")
        if max(self._shape) > MAX_SIDE:
            raise LimitError(f"its frames are over {MAX_SIDE} pixels across, the limit")
        is_signed = bool(number(self.header, "PixelRepresentation"))
        if min(self._shape) < 1 or number(self.header, "SamplesPerPixel") != 1 or is_signed:
            raise UnreadableError("its frames are not those of a segmentation")
        dataset = self._read()
        syntax = dataset.file_meta.TransferSyntaxUID
        is_plain = syntax.is_transfer_syntax and not syntax.is_encapsulated
        if number(dataset, "BitsAllocated") == 1 and is_plain and syntax.is_little_endian:
            return _bit_reader(value(dataset, "PixelData") or b"", self._shape, len(self._frames))
        if number(dataset, "BitsAllocated") == 1 and syntax in JPEG2000TransferSyntaxes:
            dataset.BitsAllocated = 8  # the codec gives each bit a byte
        stored = PixelData(dataset)
        return lambda frame: stored.frame(frame, raw=True)


def _bit_reader(packed: bytes, shape: tuple[int, int], count: int) -> Callable[[int], Array]:
    """Frames follow each other with no padding, so one may begin in the middle of a byte."""
    size = shape[0] * shape[1]
    # More than that means that each frame was padded, and every later frame would be shifted.
    if not 0 <= len(packed) - (size * count + 7) // 8 <= 1:
        raise UnreadableError("its pixel data does not have the length of its frames")

    def frame(index: int) -> Array:
        byte, bit = divmod(index * size, 8)
        stored = np.frombuffer(packed, np.uint8, (bit + size + 7) // 8, byte)
        return np.unpackbits(stored, bitorder="little")[bit : bit + size].reshape(shape)

    return frame
