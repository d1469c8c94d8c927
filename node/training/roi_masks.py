"""Finds a label's contour in an RTSTRUCT or a SEG, by the ROIs' names or by their roles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset

from handlers.geometry.masks import Mask
from handlers.geometry.midline import LEFT, RIGHT
from handlers.geometry.volume import Volume
from handlers.kinds.common.sides import side_named_in
from models.errors import HyoidError
from models.segmenter.settings import Label, Role
from node.base.limits import MAX_FILE_BYTES
from node.cohort.table import column_name
from node.config.contours import ContoursSection
from node.imaging.contours.contour_file import ContourFile, Roi
from node.imaging.contours.joining import joined_mask
from node.imaging.contours.left_out import may_be, roi_left_out
from node.imaging.contours.opening import open_contours
from node.imaging.contours.organs import organ_title
from node.imaging.contours.roles import ANOTHER_VERSION, DEFAULTS, meaning_of
from node.imaging.reading import DicomFile, is_own_result, text

ABSENT = "absent"
"""In a table's cell, it means the same as a mask that is all zero."""
QUALIFIED = re.compile(r"\d|(ct|pt|pet|mri?|i|v)$")
"""A column such as mask_GTVp_PET or mask_GTVn2 is for that one ROI."""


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
        if rois and role != Role.ANATOMY:
            known = [e for e in contours.rois if e in rois or self._is_anothers(e, label)]
            if roi := roi_left_out(contours, role, known, volume, frame, self.settings):
                raise HyoidError(
                    f"the ROI {roi.name!r} may be a further lesion. List its name under primary, "
                    "node or ignore in [contours] and give --config, or leave the cell empty"
                )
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
        if named and _role_of(label) == Role.ANATOMY:  # lesions are often GTVn, GTVn2 and so on
            return named
        return [each for each in rois if each in named or self._means(each, label)]

    def _means(self, roi: Roi, label: Label) -> bool:
        meaning, role = meaning_of(roi, self.settings), _role_of(label)
        if meaning is None or meaning.role != role or meaning.may_include_nodes:
            return False
        if role == Role.ANATOMY:
            return meaning.title == organ_title(label.name)
        if ANOTHER_VERSION.search(roi.name.casefold()):
            return False
        side = side_named_in(label.name)[1]
        alike = (e for e in self.labels if (_role_of(e), side_named_in(e.name)[1]) == (role, side))
        return len(list(alike)) == 1 and side in (None, side_named_in(roi.name)[1])

    def _is_anothers(self, roi: Roi, label: Label) -> bool:
        """Whether it is another label's lesion, or one that is named for the other side."""
        others = (e for e in self.labels if e != label and _role_of(e) != Role.ANATOMY)
        sides = {side_named_in(each.name)[1] for each in (roi, label)}
        is_opposite = sides == {LEFT, RIGHT} and may_be(roi, _role_of(label), self.settings)
        return is_opposite or any(self._matching(each, [roi]) for each in others)


def _role_of(label: Label) -> Role:
    """A column such as mask_GTVn holds all the nodes, even if it is reported as anatomy."""
    plain = side_named_in(label.name)[0]
    found = ((role, spelt.fullmatch(plain)) for role, spelt in DEFAULTS.items())
    named = (role for role, match in found if match and not QUALIFIED.search(plain))
    return next(named, label.role) if label.role == Role.ANATOMY else label.role
