"""Chooses, among the RTSTRUCTs and SEGs of one CT, the ROIs that stand for each structure."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from models.segmenter.settings import Role
from node.cohort.outcomes import Exclusion, LeftOutError
from node.cohort.roi_patterns import RoiPatterns, role_of
from node.config.contours import ContoursSection
from node.imaging.contours.choice import ChosenFile, newest_first, replaces
from node.imaging.contours.contour_file import ContourFile, Roi
from node.imaging.contours.left_out import may_be
from node.imaging.contours.organs import organ_title
from node.imaging.reading import text

NO_MATCH = "no ROI with contours matches --roi"
NONE_APPROVED = "no structure set with a matching ROI is approved"
WITHDRAWN = "the contours were rejected, or replaced by a version that has no matching ROI"
A_NODE = re.compile(r"(ln|(lymph[ _]?)?node)s?(?![a-z])(?!.*(neck|level))", re.IGNORECASE)
"""TG-263 calls the elective levels LN_Neck. Another such name may be one involved node."""


class AmbiguousRoiError(LeftOutError):
    """It is a fault of --roi, so it must not lead to a later plan in place of the first."""

    def __init__(self, structures: Sequence[str]) -> None:
        super().__init__(Exclusion.LABEL, f"an ROI matches {' and '.join(structures)}")


@dataclass(frozen=True)
class StructureRois:
    """The ROIs of one file that together are one structure."""

    contours: ContourFile
    rois: list[Roi]


@dataclass(frozen=True)
class ContourChoice:
    """What a CT's files say of each structure."""

    drawn: dict[str, StructureRois]
    others: list[Roi]
    """The ROIs with contours that are no structure's."""
    is_approved: bool

    @classmethod
    def among(
        cls, files: Sequence[ContourFile], patterns: RoiPatterns, approved_only: bool
    ) -> Self:
        """Approved files overrule all others. Each structure is from the newest that has it."""
        matching = [each for each in files if _has_a_match(each, patterns)]
        if not matching:
            raise LeftOutError(Exclusion.LABEL, NO_MATCH)
        is_approved = any(_status(each) == "APPROVED" for each in matching)
        if approved_only and not is_approved:
            raise LeftOutError(Exclusion.LABEL, NONE_APPROVED)
        drawn: dict[str, StructureRois] = {}
        others: list[Roi] = []
        for file in _current([e for e in files if not is_approved or _status(e) == "APPROVED"]):
            own: dict[str, list[Roi]] = defaultdict(list)
            for roi in (each for each in file.rois if each.may_have_area):
                if len(names := patterns.structures_of(roi)) > 1:
                    raise AmbiguousRoiError(names)
                (own[names[0]] if names else others).append(roi)
            drawn = {name: StructureRois(file, rois) for name, rois in own.items()} | drawn
        if not drawn:
            raise LeftOutError(Exclusion.LABEL, WITHDRAWN)
        ordered = {name: drawn[name] for name in patterns.patterns if name in drawn}
        return cls(ordered, others, is_approved)

    def lacks(self, structure: str, roi_names: ContoursSection) -> bool:
        """Whether no ROI is the structure, and none may be it under another name."""
        return structure not in self.drawn and not any(
            _may_be(roi, structure, roi_names) for roi in self.others
        )


def _has_a_match(file: ContourFile, patterns: RoiPatterns) -> bool:
    return any(each.may_have_area and patterns.structures_of(each) for each in file.rois)


def _status(file: ContourFile) -> str:
    return text(file.header, "ApprovalStatus").upper()


def _current(files: Sequence[ContourFile]) -> list[ContourFile]:
    """Newest first, without those that are rejected or that have a later version."""
    versions = [ChosenFile(each.header, each) for each in files]
    kept = [
        file
        for file, own in zip(files, versions, strict=True)
        if not any(replaces(other, own) and not replaces(own, other) for other in versions)
    ]
    return newest_first(each for each in kept if _status(each) != "REJECTED")


def _may_be(roi: Roi, structure: str, roi_names: ContoursSection) -> bool:
    if (role := role_of(structure)) == Role.ANATOMY:
        return (title := organ_title(structure)) is not None and title == organ_title(roi.name)
    return may_be(roi, role, roi_names) or (role == Role.NODE and bool(A_NODE.match(roi.name)))
