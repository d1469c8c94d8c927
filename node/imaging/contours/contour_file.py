"""What an RTSTRUCT and a SEG have in common: named regions, and the images that they lie on."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from models.errors import HyoidError
from models.grid import Array
from node.base.limits import MAX_CONTOUR_PIXELS, MAX_MASK_VOXELS, MAX_ROIS
from node.base.printable import printable
from node.imaging.parsing import LimitError
from node.imaging.reading import items, text

LONGEST_NAME = 64
"""As in DICOM."""


class MisplacedError(HyoidError):
    """Contours cannot be put on these images. The message never quotes the file's values."""


@dataclass(frozen=True, repr=False)
class Roi:
    """An ROI of an RTSTRUCT, or a segment of a SEG. It has no repr, as people type its name."""

    number: int
    name: str
    frame_of_reference_uid: str
    image_uids: frozenset[str] = frozenset()
    """The images that its own contours name."""
    interpreted_type: str = ""
    """An RTSTRUCT's word for it, such as GTV, PTV or ORGAN."""
    codes: frozenset[tuple[str, str]] = frozenset()
    """The scheme and value of its coded category and type."""
    may_have_area: bool = True
    """False if its header shows that it has only points and lines, or nothing."""


@dataclass(frozen=True, eq=False)
class Placed:
    """An ROI on the slices of a CT."""

    mask: Mask
    is_filled_in: bool = False
    """It was drawn on only some slices, and those between took the nearest contour."""


@dataclass(frozen=True, eq=False)
class Patch:
    """A box of one slice."""

    top: int
    left: int
    values: Array

    @property
    def bottom(self) -> int:
        return self.top + len(self.values)

    @property
    def right(self) -> int:
        return self.left + int(self.values.shape[1])

    def within(self, top: int, left: int) -> tuple[slice, slice]:
        """Where it lies in a larger box that begins at this row and column."""
        return slice(self.top - top, self.bottom - top), slice(self.left - left, self.right - left)


def box_around(patches: Iterable[Patch]) -> tuple[int, int, tuple[int, int]]:
    """The top row, left column and shape of the box that holds them all."""
    edges = np.array([(each.top, each.left, each.bottom, each.right) for each in patches])
    (top, left), (bottom, right) = edges[:, :2].min(0).tolist(), edges[:, 2:].max(0).tolist()
    return top, left, (bottom - top, right - left)


class WorkLimit:
    """Counts something that a small file could ask for without end."""

    def __init__(self, most: int, of_what: str) -> None:
        self._left, self._message = most, f"it has over {most:,} {of_what}, the limit"

    def spend(self, count: int) -> None:
        self._left -= count
        if self._left < 0:
            raise LimitError(self._message)


class ContourFile(ABC):
    """One RTSTRUCT or SEG. An ROI's contours are read only when its mask is asked for.

    A damaged file raises UnreadableError, and one that is past a limit raises LimitError.
    """

    rois: tuple[Roi, ...]
    series_uids: frozenset[str]
    image_uids: frozenset[str]
    """The series and the images that it says it was drawn on. Either may be empty."""

    def __init__(self, header: Dataset) -> None:
        self.header = header
        self._pixels = WorkLimit(MAX_CONTOUR_PIXELS, "pixels to fill")
        self._voxels = WorkLimit(MAX_MASK_VOXELS, "voxels in the boxes around its regions")

    def place(self, roi: Roi, volume: Volume, frame_of_reference_uid: str) -> Placed | None:
        """None if the ROI encloses no voxel: it is empty, a point, a line or outside the scan.

        Raises MisplacedError if it was drawn on other images.
        """
        self.require_drawn_on(roi, volume, frame_of_reference_uid)
        return self._place(roi, volume)

    def require_drawn_on(self, roi: Roi, volume: Volume, frame_of_reference_uid: str) -> None:
        frames = {roi.frame_of_reference_uid, frame_of_reference_uid}
        if len(frames - {""}) > 1:
            raise MisplacedError("it was drawn in another frame of reference")
        own = {each.sop_instance_uid for each in volume.sources}
        if own & self.image_uids:
            is_named = not roi.image_uids or bool(own & roi.image_uids)
        elif self.series_uids or self.image_uids:
            # Some anonymisers keep the reference to the series, and spoil those to its images.
            is_named = any(each.series_uid in self.series_uids for each in volume.sources)
        elif "" in frames:
            raise MisplacedError("it names neither its images nor their frame of reference")
        else:
            is_named = True
        if not is_named:
            raise MisplacedError("it was drawn on another series")

    @abstractmethod
    def lies_on_slices(self, roi: Roi, volume: Volume) -> bool:
        """Whether each of the ROI's planes is one of the volume's slices."""

    @abstractmethod
    def _place(self, roi: Roi, volume: Volume) -> Placed | None: ...

    def _stacked(self, volume: Volume, patches: Mapping[int, Patch]) -> Mask | None:
        """`patches` are by slice."""
        if not patches:
            return None
        first, (top, left, shape) = min(patches), box_around(patches.values())
        count = max(patches) - first + 1
        self._voxels.spend(count * shape[0] * shape[1])
        values = np.zeros((count, *shape), bool)
        for k, patch in patches.items():
            values[k - first][patch.within(top, left)] = patch.values
        return Mask.of(volume, values, (first, top, left))


def listed_rois(header: Dataset, keyword: str) -> list[Dataset]:
    found = items(header, keyword)
    WorkLimit(MAX_ROIS, "regions").spend(len(found))
    return found


def name_in(item: Dataset, keyword: str) -> str:
    """One printable line."""
    return " ".join(printable(text(item, keyword)[:1024]).split())[:LONGEST_NAME]


def nested(dataset: Dataset, *keywords: str) -> list[Dataset]:
    """The items at the end of a path of sequences."""
    found = [dataset]
    for keyword in keywords:
        found = [item for each in found for item in items(each, keyword)]
    return found


def uids_in(references: Iterable[Dataset], keyword: str) -> frozenset[str]:
    return frozenset(text(each, keyword) for each in references) - {""}


def codes_in(item: Dataset, *keywords: str) -> frozenset[tuple[str, str]]:
    coded = (code for keyword in keywords for code in items(item, keyword))
    return frozenset((text(e, "CodingSchemeDesignator"), text(e, "CodeValue")) for e in coded)
