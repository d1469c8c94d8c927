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
from node.imaging.contours.roles import DEFAULTS, meaning_of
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
        """`header` is the scan's. Gives None for nodes whose ROIs are all empty."""
        if header is None:
            raise HyoidError("an RTSTRUCT or a SEG needs the DICOM images that it was drawn on")
        role, frame = _role_of(label), text(header, "FrameOfReferenceUID")
        rois = self._matching(label, contours.rois)
        mask = joined_mask(contours, rois, role, volume, frame)
        # Templates leave ROIs undrawn. Only for nodes is it usual that there was nothing to draw.
        if mask is None and not (rois and role == Role.NODE):
            raise HyoidError(
                f"the file has {'only an empty' if rois else 'no'} ROI for {label.name}. Write "
                f"{ABSENT} in the cell if the patient has no such structure, or leave the cell "
                "empty if nobody contoured it"
            )
        return mask

    def _matching(self, label: Label, rois: Sequence[Roi]) -> list[Roi]:
        named = [each for each in rois if column_name(each.name) == column_name(label.name)]
        if named and _role_of(label) != Role.NODE:  # nodes are often GTVn, GTVn2 and so on
            return named
        return [each for each in rois if each in named or self._means(each, label)]

    def _means(self, roi: Roi, label: Label) -> bool:
        meaning, role = meaning_of(roi, self.settings), _role_of(label)
        if meaning is None or meaning.role != role or meaning.may_include_nodes:
            return False
        if role == Role.ANATOMY:
            return meaning.title == organ_title(label.name)
        return sum(_role_of(each) == role for each in self.labels) == 1


def _role_of(label: Label) -> Role:
    """A column such as mask_GTVn holds all the nodes, even if it is reported as anatomy."""
    named = (role for role, spelt in DEFAULTS.items() if spelt.fullmatch(label.name.casefold()))
    return next(named, label.role) if label.role == Role.ANATOMY else label.role
