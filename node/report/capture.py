"""Pictures as Secondary Capture images: the pages of a result, and notices in words alone."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import highdicom as hd
import numpy as np
from PIL import Image, ImageDraw
from pydicom import Dataset

from handlers.geometry.images import Orientation
from node.analysis.result import StudyResult
from node.imaging.reading import MANUFACTURER
from node.report import wording
from node.report.drawing import BLACK, TEXT, VIEWER_OVERLAY, Column, Page, font
from node.report.header import (
    FIRST_SERIES_NUMBER,
    file_with_study,
    new_uid,
    reference_to,
    series_references,
)

ROWS_AND_COLUMNS: dict[Orientation | None, list[str]] = {
    Orientation.AXIAL: ["L", "P"],
    Orientation.CORONAL: ["L", "F"],
    Orientation.SAGITTAL: ["P", "F"],
}


def secondary_captures(assessment: StudyResult, pages: list[Page]) -> Iterator[Dataset]:
    series = groupby(pages, key=lambda page: page.series)
    for series_number, (_, members) in enumerate(series, FIRST_SERIES_NUMBER):
        series_uid = new_uid()
        for instance_number, page in enumerate(members, 1):
            capture = secondary_capture(page.image, series_uid, series_number, instance_number)
            file_with_study(capture, assessment, page.series, is_ai=page.is_ai)
            _describe(capture, assessment, page)
            yield capture


def secondary_capture(
    image: Image.Image, series_uid: str, series_number: int, instance_number: int = 1
) -> Dataset:
    """A picture that is not yet filed under a patient."""
    return hd.sc.SCImage(
        pixel_array=np.asarray(image),
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        study_instance_uid=new_uid(),
        series_instance_uid=series_uid,
        series_number=series_number,
        sop_instance_uid=new_uid(),
        instance_number=instance_number,
        manufacturer=MANUFACTURER,
        patient_orientation=("L", "P"),
    )


def _describe(capture: Dataset, assessment: StudyResult, page: Page) -> None:
    capture.BodyPartExamined = "NECK" if assessment.examined.scan else "NOSE"
    if page.has_burned_in_text is False:  # the attribute means identifying text
        capture.BurnedInAnnotation = "NO"
    capture.ImageComments = page.stamp or wording.stamp_text(assessment.state, page.is_ai)
    capture.SourceImageSequence = [reference_to(source) for source in page.sources]
    capture.PatientOrientation = ROWS_AND_COLUMNS.get(page.orientation, "")
    if page.derivation:
        capture.DerivationDescription = page.derivation
    capture.ReferencedSeriesSequence = series_references(page.sources)


WIDTH, MARGIN, BANNER_HEIGHT, GAP = 1024, 48, 170, 30


class Paragraph(NamedTuple):
    """Text for a notice, and how it is drawn."""

    text: str
    size: int = 36
    colour: str = TEXT
    bold: bool = False


def notice(title: str, colour: str, paragraphs: Sequence[Paragraph], series_number: int) -> Dataset:
    """A Secondary Capture in a series of its own, not yet filed under a patient."""
    capture = secondary_capture(_drawn(title, colour, paragraphs), new_uid(), series_number)
    capture.PatientOrientation = ""
    capture.BodyPartExamined = "HEADNECK"  # with none, Laterality is required
    capture.BurnedInAnnotation = "NO"  # the attribute means identifying text
    lines = (line for each in paragraphs for line in each.text.splitlines())
    capture.ImageComments = "\r\n".join([title, *lines])
    return capture


def _drawn(title: str, colour: str, paragraphs: Sequence[Paragraph]) -> Image.Image:
    """Square, or as much taller as the words need."""
    scrap = Image.new("RGB", (1, 1))
    height = _write(scrap, title, colour, paragraphs) + VIEWER_OVERLAY
    image = Image.new("RGB", (WIDTH, max(WIDTH, height)), BLACK)
    _write(image, title, colour, paragraphs)
    return image


def _write(image: Image.Image, title: str, colour: str, paragraphs: Sequence[Paragraph]) -> int:
    """Gives the row at which the words end."""
    draw, top = ImageDraw.Draw(image), VIEWER_OVERLAY + BANNER_HEIGHT
    draw.rectangle((0, VIEWER_OVERLAY, WIDTH, top), colour)
    draw.text((WIDTH / 2, top - BANNER_HEIGHT / 2), title, BLACK, font(96, True), "mm")
    column = Column(draw, MARGIN, WIDTH - 2 * MARGIN, top + MARGIN)
    for paragraph in paragraphs:
        for line in paragraph.text.splitlines():
            column.write(line, paragraph.size, paragraph.colour, paragraph.bold)
        column.y += GAP
    return column.y - GAP
