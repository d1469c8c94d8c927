"""Reads an RT Structure Set."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from handlers.geometry.volume import Volume
from models.grid import Array
from node.base.limits import MAX_CONTOUR_POINTS, MAX_CONTOURS, MAX_MASK_VOXELS, MAX_PLANE_PIXELS
from node.imaging.contours import planes, polygons
from node.imaging.contours.contour_file import (
    ContourFile,
    MisplacedError,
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
from node.imaging.parsing import UnreadableError
from node.imaging.reading import items, number, text

XOR = "CLOSEDPLANAR_XOR"
CLOSED = ("CLOSED_PLANAR", XOR, "INTERPOLATED_PLANAR")
"""The last is not in the standard, but some planning systems write it."""
NO_AREA = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")
FURTHEST_MM = 1e5
WIDEST_SKIP_MM = 10.5
"""Contours that are further apart than this are never joined across the slices between them."""


@dataclass(frozen=True, eq=False)
class _Contour:
    points: Array
    is_xor: bool


class StructureSet(ContourFile):
    """An RTSTRUCT, whose ROIs are polygons in patient coordinates."""

    def __init__(self, header: Dataset) -> None:
        super().__init__(header)
        self._points = WorkLimit(MAX_CONTOUR_POINTS, "contour points")
        self._read: dict[int, list[_Contour]] = {}
        self._contours: dict[float | None, list[Dataset]] = defaultdict(list)
        contours = WorkLimit(MAX_CONTOURS, "contours")
        for each in listed_rois(header, "ROIContourSequence"):
            contours.spend(len(own := items(each, "ContourSequence")))
            self._contours[number(each, "ReferencedROINumber")] += own
        self.rois = tuple(self._rois())
        if not self.rois or not self._contours:
            raise UnreadableError("its list of ROIs or of their contours is missing")
        series = nested(
            header,
            "ReferencedFrameOfReferenceSequence",
            "RTReferencedStudySequence",
            "RTReferencedSeriesSequence",
        )
        self.series_uids = uids_in(series, "SeriesInstanceUID")
        self.image_uids = _images_in(series).union(*(each.image_uids for each in self.rois))

    def _rois(self) -> Iterator[Roi]:
        header, seen = self.header, set()
        observations = listed_rois(header, "RTROIObservationsSequence")
        observed = {number(each, "ReferencedROINumber"): each for each in observations}
        frames = uids_in(items(header, "ReferencedFrameOfReferenceSequence"), "FrameOfReferenceUID")
        usual = min(frames) if len(frames) == 1 else text(header, "FrameOfReferenceUID")
        for each in listed_rois(header, "StructureSetROISequence"):
            if (own := number(each, "ROINumber")) is None or int(own) in seen:
                raise UnreadableError("its ROIs do not each have a number of their own")
            seen.add(int(own))
            observation = observed.get(own, Dataset())
            yield Roi(
                number=int(own),
                name=name_in(each, "ROIName"),
                frame_of_reference_uid=text(each, "ReferencedFrameOfReferenceUID") or usual,
                image_uids=_images_in(self._contours.get(own, ())),
                interpreted_type=text(observation, "RTROIInterpretedType").upper(),
                codes=codes_in(
                    observation,
                    "SegmentedPropertyCategoryCodeSequence",
                    "RTROIIdentificationCodeSequence",
                ),
                may_have_area=any(_kind(e) not in NO_AREA for e in self._contours.get(own, ())),
            )

    def lies_on_slices(self, roi: Roi, volume: Volume) -> bool:
        heights = (each.points @ volume.normal for each in self._closed(roi))
        return all(planes.are_on_slices(volume.heights, each).all() for each in heights)

    def _place(self, roi: Roi, volume: Volume) -> Placed | None:
        if not (contours := self._closed(roi)):
            return None
        heights, plane_of = planes.grouped(_heights_of(contours, volume))
        on_plane = defaultdict(list)
        for contour, plane in zip(contours, plane_of.tolist(), strict=True):
            on_plane[plane].append(contour)
        shapes, held = [], WorkLimit(MAX_MASK_VOXELS, "voxels in the planes of one region")
        for plane, height in enumerate(heights):
            shapes.append(shape := self._filled(on_plane[plane], height, volume))
            held.spend(shape.values.size if shape else 0)

        thickness = planes.least_spacing_at(volume.heights, heights)
        skip = _usual_skip(heights, shapes, volume, self._pixels)
        if skip:
            thickness = np.full(len(heights), skip)
        elif len(heights) > 1:  # the planes may be closer together than the slices
            thickness = thickness.clip(max=np.median(np.diff(heights)))
        chosen = enumerate(planes.plane_at(heights, thickness, volume.heights).tolist())
        patches = {k: shape for k, plane in chosen if plane >= 0 and (shape := shapes[plane])}
        mask = self._stacked(volume, patches)
        return Placed(mask, is_filled_in=bool(skip)) if mask else None

    def _filled(self, contours: Sequence[_Contour], height: float, volume: Volume) -> Patch | None:
        patches, held = [], WorkLimit(MAX_PLANE_PIXELS, "pixels in the contours of one slice")
        for contour in contours:
            # With gantry tilt, each slice has its own origin.
            points = contour.points + np.outer(
                height - contour.points @ volume.normal, volume.normal
            )
            corners = volume.index(points)[:, 1:].round(6)
            if patch := polygons.filled(corners, volume.slice_shape, self._pixels):
                held.spend(patch.values.size)
                patches.append(patch)
        is_xor = any(each.is_xor for each in contours)
        return polygons.combined(patches, is_xor, self._pixels) if patches else None

    def _closed(self, roi: Roi) -> list[_Contour]:
        if roi.number not in self._read:
            found = []
            for item in self._contours.get(roi.number, ()):
                kind = _kind(item)
                if kind not in CLOSED + NO_AREA:
                    raise UnreadableError("a contour does not say whether it is closed")
                if kind in CLOSED and len(points := self._points_in(item)) > 2:
                    found.append(_Contour(points, kind == XOR))
            self._read[roi.number] = found
        return self._read[roi.number]

    def _points_in(self, item: Dataset) -> Array:
        # From the bytes, because pydicom makes an object of each number.
        element = item.get_item("ContourData")
        written = element.value if element is not None and element.value is not None else b""
        try:
            if isinstance(written, bytes):
                self._points.spend(max(written.count(b"\\") // 3, len(written) // 100) + 1)
                written = written.strip(b"\0 ").replace(b",", b".")
                written = written.split(b"\\") if written else []
            points = np.fromiter(map(float, written), float).reshape(-1, 3)
        except (ValueError, TypeError):
            raise UnreadableError("a contour's points are not in threes of numbers") from None
        # Some writers repeat the first point at the end, and count it or not.
        stated = number(item, "NumberOfContourPoints")
        if stated is not None and abs(stated - len(points)) > 1:
            raise UnreadableError("a contour does not have as many points as it states")
        if not (np.abs(points) < FURTHEST_MM).all():
            raise UnreadableError("a contour has a point at an impossible position")
        return points


def _kind(contour: Dataset) -> str:
    return text(contour, "ContourGeometricType").upper()


def _images_in(holders: Sequence[Dataset]) -> frozenset[str]:
    references = (item for each in holders for item in items(each, "ContourImageSequence"))
    return uids_in(references, "ReferencedSOPInstanceUID")


def _heights_of(contours: Sequence[_Contour], volume: Volume) -> Array:
    """Contours that are all near slices are put on them, as coordinates are often rounded."""
    along = [each.points @ volume.normal for each in contours]
    heights, slices = np.array([each.mean() for each in along]), volume.heights
    if (np.array([np.ptp(each) for each in along]) > planes.spacing_at(slices, heights)).any():
        raise MisplacedError("its contours are not parallel to the slices")
    is_scanned = (heights > slices[0]) & (heights < slices[-1])
    is_on = planes.are_on_slices(slices, heights)
    if (is_on | ~is_scanned).all():
        return np.where(is_on, slices[planes.nearest(slices, heights)], heights)
    return heights


def _usual_skip(
    heights: Array, shapes: Sequence[Patch | None], volume: Volume, pixels: WorkLimit
) -> float | None:
    """The spacing of an ROI that was drawn on only every second or third slice, say.

    Most of its planes must skip slices. One gap in a run of slices may lie between two nodes.
    """
    gaps, middles = np.diff(heights), (heights[1:] + heights[:-1]) / 2
    is_wide = gaps > 1.1 * planes.spacing_at(volume.heights, middles) + planes.SAME_PLANE_MM
    between = np.diff(planes.nearest(volume.heights, heights)) > 1
    skips = [
        gaps[n]
        for n in np.flatnonzero(is_wide & (gaps <= WIDEST_SKIP_MM)).tolist()
        if (one := shapes[n]) and (other := shapes[n + 1]) and polygons.overlap(one, other, pixels)
    ]
    is_usual = len(skips) >= 2 and len(skips) > len(gaps) / 2 and between.any()
    return float(np.median(skips)) if is_usual else None
