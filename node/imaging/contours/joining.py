"""Makes one mask of the ROIs that stand for one structure."""

from collections.abc import Sequence

from handlers.contract.contours import Contoured
from handlers.errors import NotAssessedError
from handlers.geometry.agreement import union
from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from handlers.kinds.contours.duplicates import distinct_lesions
from models.errors import HyoidError
from models.segmenter.settings import Role
from node.imaging.contours.contour_file import ContourFile, Roi


def joined_mask(
    contours: ContourFile, rois: Sequence[Roi], role: Role, volume: Volume, frame_uid: str
) -> Mask | None:
    """A lesion that was drawn twice, as on CT and on PET, counts once. None if all are empty."""
    drawn = [
        Contoured(roi.name, role, placed.mask)
        for roi in rois
        if (placed := contours.place(roi, volume, frame_uid))
    ]
    if role != Role.ANATOMY and len(drawn) > 1:
        try:
            drawn, *_ = distinct_lesions(drawn)
        except NotAssessedError as fault:
            raise HyoidError(str(fault)) from fault
    return union([each.mask for each in drawn])
