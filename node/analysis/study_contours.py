"""Puts the ROIs of one RTSTRUCT or SEG on the CT series that they were drawn on."""

from collections import Counter
from collections.abc import Iterator

from handlers.contract.contours import Contoured, StudyContours
from handlers.contract.finding import counted
from handlers.contract.outlines import ContourSource
from handlers.errors import NotAssessedError
from handlers.geometry.masks import Mask
from models.segmenter.settings import Role
from node.analysis.exams import SeriesSearch
from node.imaging.contours.choice import ChosenFile, credit_for, made_at
from node.imaging.contours.contour_file import MisplacedError
from node.imaging.contours.opening import contour_modality, series_drawn_on
from node.imaging.reading import text
from node.imaging.series_choice import series_name

MOST_STRUCTURES = 100
NOUNS = {Role.PRIMARY: "tumour contour", Role.NODE: "node contour", Role.ANATOMY: "organ contour"}


def read_contours(chosen: ChosenFile, search: SeriesSearch) -> StudyContours | None:
    """None if nothing with a role was drawn. Raises NotAssessedError or UnreadableError."""
    if chosen.fault or (contours := chosen.contours) is None:
        raise NotAssessedError(chosen.fault)
    if not (rois := [each for each in chosen.meanings if each.may_have_area]):
        return None
    if len(rois) > MOST_STRUCTURES:
        raise NotAssessedError(
            f"{len(rois)} of its ROIs have a role; the limit is {MOST_STRUCTURES}"
        )
    series = [(e.volume, text(e.stack.header, "FrameOfReferenceUID")) for e in search.candidates]
    try:
        index = series_drawn_on(contours, rois, series)
    except MisplacedError as fault:
        raise NotAssessedError(str(fault)) from fault
    candidate, (volume, frame_uid) = search.candidates[index], series[index]

    structures, filled_in, left_out = [], 0, Counter[tuple[Role, str]]()
    for roi in rois:
        meaning = chosen.meanings[roi]
        try:
            if (placed := contours.place(roi, volume, frame_uid)) is None:
                continue
            if placed.mask.lacks_slices:
                raise MisplacedError("CT slices are missing through it")
        except MisplacedError as fault:
            left_out[meaning.role, str(fault)] += 1
            continue
        filled_in += placed.is_filled_in
        structures.append(
            Contoured(roi.name, meaning.role, placed.mask, meaning.title, meaning.may_include_nodes)
        )
    if not structures:
        if left_out:
            raise NotAssessedError(next(iter(left_out))[1])
        return None

    notes, unmeasured = list[str](), list[str]()
    for (role, why), count in left_out.items():
        words = f"{counted(count, NOUNS[role])} ({why})"
        if role == Role.ANATOMY:
            notes.append(f"Not measured: {words}.")
        else:
            unmeasured.append(words)
    if chosen.unread_gtvs:
        unmeasured.append(f"{counted(chosen.unread_gtvs, 'GTV')} with a name that has no role")
    notes += _notes(chosen, structures, filled_in, len(rois) - len(structures) - left_out.total())
    header, moment = chosen.header, made_at(chosen.header)
    source = ContourSource(
        modality=contour_modality(header) or "",
        series_uid=text(header, "SeriesInstanceUID"),
        sop_class_uid=text(header, "SOPClassUID"),
        sop_instance_uid=text(header, "SOPInstanceUID"),
        frame_of_reference_uid=frame_uid or rois[0].frame_of_reference_uid,
        credit=credit_for(header),
        made_on=moment.date() if moment else None,
    )
    name = series_name(candidate.stack.header)
    return StudyContours(
        source, search.scan_of(candidate), name, tuple(structures), tuple(notes), tuple(unmeasured)
    )


def _notes(
    chosen: ChosenFile, structures: list[Contoured], filled_in: int, without_voxels: int
) -> Iterator[str]:
    assert chosen.contours is not None
    if without_voxels:
        yield f"Not measured: {counted(without_voxels, 'ROI')} with nothing inside these images."
    if unmapped := len(chosen.contours.rois) - len(chosen.meanings) - chosen.unread_gtvs:
        yield f"Not measured: {counted(unmapped, 'ROI')} with a name that has no role."
    if filled_in:
        yield (
            f"Drawn on only some slices: {counted(filled_in, 'ROI')}. "
            "Each slice between was given the nearest contour."
        )
    if any(each.role != Role.ANATOMY and _skips_one_slice(each.mask) for each in structures):
        yield "A lesion's contours skip a slice, so its parts are measured apart. It may be larger."
    yield from chosen.notes


def _skips_one_slice(mask: Mask) -> bool:
    values = mask.values
    empty = (k for k in range(1, len(values) - 1) if not values[k].any())
    return any((values[k - 1] & values[k + 1]).any() for k in empty)
