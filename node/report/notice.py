"""A page of words alone, under a banner that can be read on a thumbnail."""

from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw
from pydicom import Dataset

from node.report.capture import secondary_capture
from node.report.drawing import BLACK, TEXT, VIEWER_OVERLAY, Column, font
from node.report.header import new_uid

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
