"""A lesion as a radiologist would show it: zoomed, outlined, and with calipers."""

import numpy as np
from PIL import Image

from handlers.contract.outlines import Outline, Outlines
from handlers.geometry.images import Orientation
from models.grid import Array
from node.analysis.result import Exam
from node.imaging.series_choice import series_name
from node.report import outline_wording as words
from node.report.outline_colours import colour_of
from node.report.outline_entry import KeyImage, structure_entry
from node.report.outline_views import Overlay, View

AROUND_MM, TIMES_THE_LESION = 60, 1.5
"""The field of view keeps enough around a lesion to show where in the neck it is."""


def may_be_drawn(value: Outlines, exam: Exam) -> bool:
    """Text in one slice rules out all views. Contours may lie on another series than the exam's."""
    return not any(each.has_burned_in_text for each in (*exam.sources, *value.volume.sources))


def place_of(key: KeyImage, exam: Exam) -> str:
    """How to find a slice among the source images."""
    if exam.header is None:
        return f"Slice at {words.image_of(key)}"
    is_the_exam = key.series_uid == exam.sources[0].series_uid
    series = series_name(exam.header).capitalize() if is_the_exam else "The contoured series"
    return f"{series}, {words.image_of(key)}"


def key_image(value: Outlines, lesion: Outline, pixels: int) -> Image.Image:
    """The acquired slice that has the lesion's longest diameter."""
    size, told = lesion.size, structure_entry(lesion)
    field_mm = AROUND_MM + TIMES_THE_LESION * size.long_axis.length_mm
    middle = size.long_axis.ends.mean(0)
    view = View.of_slice(value.volume, size.key_slice, middle, field_mm, pixels)
    overlay = Overlay(view)
    others = _outline_all(overlay, value, lesion)
    long, short = (view.place_of(each.ends) for each in (size.long_axis, size.short_axis))
    overlay.caliper(long)
    overlay.caliper(short)
    overlay.label_beyond(long, words.mm(told.long_axis_mm), 26)
    overlay.label_beyond(short, words.mm(told.short_axis_mm), 26)
    overlay.reserve(np.concatenate([long, short]))
    for other, border in others:
        overlay.label_beside(border, words.plain(other.title), 18, colour_of(other))
    return overlay.picture()


def upright_view(
    value: Outlines, lesion: Outline, orientation: Orientation, pixels: int
) -> Image.Image:
    """A coronal or sagittal plane through the lesion, with its whole craniocaudal length."""
    size, voxels = lesion.size, lesion.mask.positions(np.argwhere(lesion.mask.values))
    low, high = voxels.min(0), voxels.max(0)
    # The centre of a curved or hollow lesion is not in it.
    inside = voxels[np.linalg.norm(voxels - size.centre, axis=1).argmin()]
    depth = 1 if orientation == Orientation.CORONAL else 0
    centre = (low + high) / 2
    centre[depth] = inside[depth]
    field_mm = AROUND_MM + TIMES_THE_LESION * max(size.craniocaudal_mm, *(high - low))
    view = View.upright(value.volume, orientation, centre, field_mm, pixels)
    overlay = Overlay(view)
    _outline_all(overlay, value, lesion)

    # Its top and bottom need not lie in this plane, so the caliper stands beside it.
    ends = view.place_of(centre + np.outer((0.5, -0.5), (0, 0, size.craniocaudal_mm)))
    beside = ends + np.array([view.place_of(high)[0] - pixels / 2 + 16, 0])
    for pair in zip(ends, beside, strict=True):
        overlay.dotted(np.array(pair))
    overlay.caliper(beside)
    overlay.label_beyond(beside[::-1], words.mm(structure_entry(lesion).craniocaudal_mm), 20)
    overlay.label([np.array([62.0, 20.0])], orientation.capitalize(), 18)
    return overlay.picture()


def _outline_all(overlay: Overlay, value: Outlines, lesion: Outline) -> list[tuple[Outline, Array]]:
    """Draws the lesion, the others and its nearest anatomy. Gives the others that are in view."""
    near = list(lesion.distances_mm)[: words.MOST_NEIGHBOURS]
    others = [each for each in value.anatomy if each.title in near]
    others += [each for each in value.lesions if each is not lesion]
    borders = [(each, overlay.outline(each.mask, colour_of(each), 2)) for each in others]
    overlay.outline(lesion.mask, colour_of(lesion), 3 if overlay.view.pixels > 500 else 2.5)
    return [(each, border) for each, border in borders if border is not None]
