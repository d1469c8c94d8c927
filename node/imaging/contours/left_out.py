"""Finds a lesion that is contoured under a name that a training set does not take.

A name cannot show whether an ROI is a copy or a further lesion, but its place can. If it were
left out, a model would learn that such a lesion is normal tissue.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from handlers.geometry.agreement import union
from handlers.geometry.lesions import split_lesions
from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from models.errors import HyoidError
from models.segmenter.settings import Role
from node.config.contours import ContoursSection
from node.imaging.contours.contour_file import ContourFile, Roi
from node.imaging.contours.roles import is_an_unread_gtv, meaning_of

LEAST_SHARED = 0.1
"""A copy, a margin or an earlier version has more of its volume in the lesion that it is of."""
_SIZE = re.compile(r"(?<![+\d])(?<!\+ )\d+\s*[mc]m\b", re.IGNORECASE)
"""As in "GTVn 2cm", which may be a node's size and not a margin."""
_STARTS = {
    Role.PRIMARY: re.compile(r"gtv[\s_.-]*(p(?!et|t|re|ost|n)|nx)(?!.*(\+|&|and))", re.IGNORECASE),
    Role.NODE: re.compile(r"gtv[\s_.-]*l?n(?!x|ew|eck)", re.IGNORECASE),
}
"""A name that starts so says which role it has, whatever follows."""


def may_be(roi: Roi, role: Role, settings: ContoursSection) -> bool:
    """Whether, by its name, an ROI may hold a lesion of this role."""
    if meaning := meaning_of(roi, settings):
        return meaning.role == role or meaning.may_include_nodes
    if _STARTS[role].match(roi.name) is None and any(e.match(roi.name) for e in _STARTS.values()):
        return False
    return is_an_unread_gtv(replace(roi, name=_SIZE.sub("", roi.name)), settings)


def roi_left_out(
    contours: ContourFile,
    role: Role,
    known: Sequence[Roi],
    volume: Volume,
    frame_uid: str,
    settings: ContoursSection,
) -> Roi | None:
    """An ROI that may have this role, with a part that lies apart from every known lesion."""

    def placed(rois: Iterable[Roi]) -> Iterator[tuple[Roi, Mask]]:
        for roi in rois:
            with suppress(HyoidError):  # it was drawn on other images
                if found := contours.place(roi, volume, frame_uid):
                    yield roi, found.mask

    if role == Role.ANATOMY:
        return None
    others = [each for each in contours.rois if each not in known]
    suspects = [each for each in others if may_be(each, role, settings)]
    if not suspects:
        return None
    named = [e for e in others if e not in suspects and _is_a_lesion(e, settings)]
    explained = union([mask for _, mask in placed((*known, *named))])
    for roi, mask in placed(suspects):
        for part in split_lesions(mask).lesions:
            shared = part.shared_with(explained).sum() if explained else 0
            if shared < LEAST_SHARED * part.values.sum():
                return roi
    return None


def _is_a_lesion(roi: Roi, settings: ContoursSection) -> bool:
    meaning = meaning_of(roi, settings)
    return meaning is not None and meaning.role != Role.ANATOMY
