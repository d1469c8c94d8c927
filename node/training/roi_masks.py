"""Finds a label's contour in an RTSTRUCT or a SEG, by the ROIs' names or by their roles."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset

from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from models.errors import HyoidError
from models.segmenter.settings import Label, Role
from node.base.limits import MAX_FILE_BYTES
from node.cohort.table import column_name
from node.config.contours import ContoursSection
from node.imaging.contours.contour_file import ContourFile, Roi
from node.imaging.contours.joining import joined_mask
from node.imaging.contours.opening import open_contours
from node.imaging.contours.organs import organ_title
from node.imaging.contours.roles import meaning_of
from node.imaging.reading import DicomFile, is_own_result, text

ABSENT = "absent"
"""In a table's cell, it means the same as a mask that is all zero."""


def open_reference(path: Path) -> ContourFile:
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise HyoidError("give one NIfTI, RTSTRUCT or SEG file, of at most 2 GiB")
    contours = open_contours(DicomFile(path.read_bytes))
    if is_own_result(contours.header):
        raise HyoidError("Hyoid made this file, so it cannot show what is true")
    return contours


@dataclass(frozen=True)
class RoiMatcher:
    """Matches ROIs with the labels of one model."""

    labels: Sequence[Label]
    settings: ContoursSection

    def mask(
        self, label: Label, contours: ContourFile, volume: Volume, header: Dataset | None
    ) -> Mask | None:
        """`header` is the scan's. Gives None if the matching ROIs are all empty."""
        if header is None:
            raise HyoidError("an RTSTRUCT or a SEG needs the DICOM images that it was drawn on")
        if not (rois := self._matching(label, contours.rois)):
            raise HyoidError(
                f"the file has no ROI for {label.name}. Write {ABSENT} in the cell if the patient "
                "has no such structure, or leave the cell empty if nobody contoured it"
            )
        return joined_mask(contours, rois, label.role, volume, text(header, "FrameOfReferenceUID"))

    def _matching(self, label: Label, rois: Sequence[Roi]) -> list[Roi]:
        named = [each for each in rois if column_name(each.name) == column_name(label.name)]
        if named and label.role != Role.NODE:  # nodes are often GTVn, GTVn2 and so on
            return named
        return [each for each in rois if each in named or self._means(each, label)]

    def _means(self, roi: Roi, label: Label) -> bool:
        meaning = meaning_of(roi, self.settings)
        if meaning is None or meaning.role != label.role or meaning.may_include_nodes:
            return False
        if label.role == Role.ANATOMY:
            return meaning.title == organ_title(label.name)
        return sum(each.role == label.role for each in self.labels) == 1
