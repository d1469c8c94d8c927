"""Which of the source images a report may draw, and why it leaves the others out."""

import numpy as np

from handlers.contract.finding import Attention, Finding, counted
from handlers.geometry.images import Photo, Plane
from node.analysis.result import Exam

MOST_VIEWS = 5
WEAKEST_VIEW = 0.2
HOLDS_TEXT = "No heatmap is given, as the images are marked as having burned-in text."


def key_views(attention: Attention) -> list[int]:
    """Strongest first."""
    peaks = attention.maps.max((1, 2))
    distinct: dict[object, int] = {}
    for k in map(int, np.argsort(-peaks, kind="stable")):
        place = attention.places[k]
        if peaks[k] >= WEAKEST_VIEW:  # a thick slice may have been read twice
            where = (place.orientation, *place.centre.round(2)) if isinstance(place, Plane) else k
            distinct.setdefault(where, k)
    return list(distinct.values())[:MOST_VIEWS]


def drawable_views(exam: Exam, attention: Attention) -> list[int]:
    """A view of a CT is cut across its slices, so text in one slice rules out all views."""

    def holds_text(place: object) -> bool | None:
        return place.has_burned_in_text if isinstance(place, Photo) else exam.has_burned_in_text

    return [k for k in key_views(attention) if not holds_text(attention.places[k])]


def heatmap_views(exam: Exam, finding: Finding) -> list[int]:
    return drawable_views(exam, finding.attention) if finding.attention else []


def remarks_on(exam: Exam, finding: Finding) -> tuple[str, ...]:
    """The finding's own, and why it has no heatmap."""
    if finding.attention is None or heatmap_views(exam, finding):
        return finding.remarks
    return (*finding.remarks, HOLDS_TEXT)


def pictures_left_out(exam: Exam) -> str:
    """Empty unless an image declares burned-in text."""
    if not (marked := sum(bool(source.has_burned_in_text) for source in exam.sources)):
        return ""
    total, noun = len(exam.sources), "slice" if exam.scan else "image"
    which = f"the {noun}" if total == 1 else f"{marked} of {counted(total, noun)}"
    cause = f"{which} {'is' if marked == 1 else 'are'} marked as having burned-in text"
    left_out = "the CT is" if exam.scan else "that image is" if marked == 1 else "those images are"
    return f"{cause}, which may identify the patient, so {left_out} not shown"
