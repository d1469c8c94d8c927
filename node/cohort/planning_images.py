"""Puts the chosen contours on a fetched CT, checks both, and de-identifies the CT."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from handlers.contract.criteria import ADULT, ADULT_YEARS
from handlers.errors import NotAssessedError
from handlers.geometry.images import Scan
from handlers.geometry.masks import Mask
from handlers.kinds.segmenter.handler import require_whole_neck
from handlers.kinds.segmenter.plausibility import NEAR_SITE, is_far_from, is_in_head_or_neck
from models.errors import HyoidError
from models.locator.locator import Locator
from models.segmenter.settings import Role
from node.analysis.exams import SeriesSearch, locating_with
from node.cohort import images
from node.cohort.outcomes import Exclusion, LeftOutError
from node.cohort.pseudonyms import pseudonymised
from node.cohort.roi_patterns import role_of
from node.cohort.structure_sets import StructureRois
from node.config.contours import ContoursSection
from node.imaging.contours.joining import joined_mask
from node.imaging.contours.left_out import roi_left_out
from node.imaging.contours.opening import series_drawn_on
from node.imaging.identity import Identity, age_years, disagreement
from node.imaging.parsing import UnreadableError
from node.imaging.reading import DicomFile, text
from node.imaging.series_choice import Candidate
from node.storage.keys import SiteKey

NO_NECK = "the CT shows neither the whole larynx nor the whole mandible"
LESION_ELSEWHERE = "the tumour is not in the head or neck"
LESION_LEFT_OUT = "a further lesion is contoured under a name that --roi does not take"
NO_VOXEL = "the matching ROIs cover no voxel of the CT"


class NotTheNeckError(LeftOutError):
    """The plan may be for another part of the body, so a later one may be the neck's first."""

    def __init__(self, reason: str) -> None:
        super().__init__(Exclusion.IMAGES, reason)


@dataclass(frozen=True)
class ContouredCt:
    """What a cohort keeps of a planning CT."""

    images: list[bytes]
    masks: dict[str, Mask]
    age: float | None
    fingerprint: str


def contoured_ct(
    files: Sequence[DicomFile],
    drawn: Mapping[str, StructureRois],
    locator: Locator,
    pseudonym: str,
    key: SiteKey,
    roi_names: ContoursSection,
) -> ContouredCt:
    """Raises LeftOutError if the node would not outline this CT, or the contours do not fit it."""
    search = SeriesSearch(files, locating_with(locator))
    try:
        series = _series_under(drawn, search.candidates)
        if not (scan := search.scan_of(series)).anatomy.whole:
            raise NotTheNeckError(NO_NECK)
        masks = _masks_on(series, drawn)
        if not all(_is_in_the_neck(mask, role_of(name), scan) for name, mask in masks.items()):
            raise NotTheNeckError(LESION_ELSEWHERE)
        require_whole_neck(scan)
        if not (
            masks := {n: e for n, e in masks.items() if _is_whole(n, series, drawn, roi_names)}
        ):
            raise LeftOutError(Exclusion.LABEL, LESION_LEFT_OUT)
        if (age := age_years(series.stack.header)) is not None and age < ADULT_YEARS:
            raise NotAssessedError(ADULT.if_contradicted)
        kept = [pseudonymised(file, pseudonym, key) for file in images.files_of(scan.volume, files)]
        fingerprint = images.fingerprint_of(scan.volume)
    except NotAssessedError as reason:
        raise LeftOutError(Exclusion.IMAGES, str(reason)) from None
    except UnreadableError:
        raise LeftOutError(Exclusion.IMAGES, images.UNREADABLE) from None
    # The masks are stored by slice, so the stored files must give this volume and no other.
    if images.same_volumes(kept, scan.volume) != [True]:
        raise LeftOutError(Exclusion.IMAGES, "the CT's file holds several passes")
    return ContouredCt(kept, masks, age, fingerprint)


def _series_under(drawn: Mapping[str, StructureRois], candidates: Sequence[Candidate]) -> Candidate:
    series = [(e.volume, text(e.stack.header, "FrameOfReferenceUID")) for e in candidates]
    try:
        found = {series_drawn_on(each.contours, each.rois, series) for each in drawn.values()}
    except HyoidError as fault:
        raise _unusable(fault) from None
    if len(found) > 1:
        raise LeftOutError(Exclusion.IMAGES, "the structures were drawn on different series")
    chosen = candidates[found.pop()]
    # Planning systems rewrite names, and the UIDs already tie the contours to the images.
    headers = (chosen.stack.header, *(each.contours.header for each in drawn.values()))
    if field := disagreement({replace(Identity.of(each), name="") for each in headers}):
        reason = f"the contours and the CT disagree about the patient's {field}"
        raise LeftOutError(Exclusion.IDENTITY, reason)
    return chosen


def _masks_on(series: Candidate, drawn: Mapping[str, StructureRois]) -> dict[str, Mask]:
    """A structure whose ROIs cover no voxel is left as not contoured."""
    frame = text(series.stack.header, "FrameOfReferenceUID")
    try:
        masks = {
            name: mask
            for name, each in drawn.items()
            if (mask := joined_mask(each.contours, each.rois, role_of(name), series.volume, frame))
        }
    except HyoidError as fault:
        raise _unusable(fault) from None
    if not masks:
        raise LeftOutError(Exclusion.IMAGES, NO_VOXEL)
    return masks


def _is_whole(
    name: str, series: Candidate, drawn: Mapping[str, StructureRois], roi_names: ContoursSection
) -> bool:
    """Whether no lesion of this structure was drawn under a name that --roi does not take."""
    file, frame = drawn[name].contours, text(series.stack.header, "FrameOfReferenceUID")
    lesions = (e for n, e in drawn.items() if e.contours is file and role_of(n) != Role.ANATOMY)
    taken = [roi for each in lesions for roi in each.rois]
    return roi_left_out(file, role_of(name), taken, series.volume, frame, roi_names) is None


def _unusable(fault: HyoidError) -> LeftOutError:
    return LeftOutError(Exclusion.IMAGES, f"the RTSTRUCT or SEG cannot be used: {fault}")


def _is_in_the_neck(mask: Mask, role: Role, scan: Scan) -> bool:
    """A plan for the lung or the brain may show the larynx or mandible, and has a GTV too."""
    if role == Role.PRIMARY:
        located = (site for site, structure in NEAR_SITE.items() if structure in scan.anatomy.whole)
        return not all(is_far_from(site, mask, scan) for site in located)
    return role == Role.ANATOMY or bool(is_in_head_or_neck(mask.rim.reshape(-1, 3).mean(0), scan))
