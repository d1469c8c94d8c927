"""Outlines on the summary page: the key image, the sizes, and a table of the lesions."""

from itertools import accumulate

from PIL import Image

from handlers.contract.outlines import Outlines
from handlers.geometry.volume import SourceImage
from models.segmenter.settings import Role
from node.analysis.result import Exam
from node.report import outline_wording as words
from node.report.drawing import (
    BLACK,
    PANEL,
    QUIET,
    RULE,
    TEXT,
    WARNING,
    Column,
    fitted,
    font,
    shortened,
    wrapped,
)
from node.report.key_images import key_image, may_be_drawn, place_of
from node.report.outline_colours import LESION_COLOURS
from node.report.outline_entry import OutlinesEntry, StructureEntry, outlines_entry, structure_entry
from node.report.outline_views import LEVEL, WIDTH

PICTURE, GAP = 600, 32
ROW_HEIGHT, INSET = 38, 10.0


def draw_leading(
    value: Outlines, exam: Exam, image: Image.Image, page: Column
) -> tuple[SourceImage, ...]:
    """The first lesion's key image beside its sizes. Gives the source image that was drawn."""
    entry, lesion = outlines_entry(value), min(value.lesions, key=lambda each: each.is_implausible)
    first = structure_entry(lesion)
    if not may_be_drawn(value, exam):
        _sizes(entry, first, page)
        _rest(entry, page)
        return ()
    top = page.y + 6
    image.paste(key_image(value, lesion, PICTURE), (page.left, top))
    caption = Column(page.draw, page.left, PICTURE, top + PICTURE + 8)
    place = place_of(first.key_image, exam)
    caption.write(f"{place} · W {WIDTH} L {LEVEL}", 20, QUIET)
    beside = Column(page.draw, page.left + PICTURE + GAP, page.width - PICTURE - GAP, top)
    _sizes(entry, first, beside)
    page.y = max(caption.y, beside.y) + 12
    _rest(entry, page)
    return value.volume.sources[lesion.size.key_slice : lesion.size.key_slice + 1]


def draw_briefly(value: Outlines, page: Column) -> None:
    entry = outlines_entry(value)
    if not entry.lesions:
        page.write(words.headline(entry), 26, bold=True)
    elif len(entry.counted(Role.NODE)) > 1:
        page.write(words.node_count(entry), 24, LESION_COLOURS[Role.NODE], bold=True)
    page.y += 6
    _conclusions(entry, page)
    _rest(entry, page)


def _sizes(entry: OutlinesEntry, first: StructureEntry, column: Column) -> None:
    column.write(words.heading(first), 32, LESION_COLOURS[first.role], bold=True)
    column.write(words.axes(first), 52, bold=True)
    column.write(f"Craniocaudal {words.craniocaudal(first)} · {words.volume(first)}", 26)
    column.y += 6
    if first.crosses_midline:
        column.write("Crosses the midline", 24, bold=True)
    for line in filter(
        None, ("" if entry.prompts else words.greatest(first), *words.neighbours(first))
    ):
        column.write(
            shortened(line[0].upper() + line[1:], font(22), column.width, words.NAME_ENDING), 22
        )
    if nodes := words.node_count(entry):
        column.y += 18
        column.write(nodes, 26, LESION_COLOURS[Role.NODE], bold=True)
    column.y += 18
    _conclusions(entry, column)


def _conclusions(entry: OutlinesEntry, column: Column) -> None:
    if credit := words.credit(entry):
        column.write(credit, 22)
        column.y += 10
    if absence := words.absence(entry):
        column.write(absence, 24, WARNING)
        column.y += 10
    for prompt in entry.prompts:
        column.write(prompt, 23)
        column.y += 8
    if entry.disagrees:
        _banner(column, entry.comparison)
    elif entry.comparison:
        column.write(entry.comparison, 24)
        column.y += 8


def _banner(column: Column, text: str) -> None:
    inner = Column(column.draw, column.left + 14, column.width - 28, column.y + 16)
    lines = len(wrapped(text, font(24, True), inner.width))
    bottom = inner.y + lines * round(24 * 1.32) + 8
    box = (column.left, column.y + 6, column.left + column.width, bottom)
    column.draw.rounded_rectangle(box, 8, WARNING)
    inner.write(text, 24, BLACK, bold=True)
    column.y = bottom + 14


def _rest(entry: OutlinesEntry, page: Column) -> None:
    if lesions := words.shown_lesions(entry):
        _table(lesions, page)
    for line in (
        words.lesions_left_out(entry),
        words.anatomy_outlined(entry),
        words.anatomy_not_outlined(entry),
    ):
        if line:
            page.write(line, 22)


def _table(lesions: list[StructureEntry], page: Column) -> None:
    """The nearest structures have a line of their own, as their names can be long."""
    rows, draw, right = list(map(words.cells, lesions)), page.draw, page.left + page.width
    headings = [each for each in rows[0] if each != words.NEAREST]
    for size in range(22, 12, -1):  # smaller type, until the columns stand apart
        faces = [font(size, each in (headings[0], words.AXES)) for each in headings]
        widths = [
            max(font(size - 2).getlength(heading), *(face.getlength(row[heading]) for row in rows))
            for heading, face in zip(headings, faces, strict=True)
        ]
        if (spare := (page.width - 2 * INSET - sum(widths)) / len(widths)) >= INSET:
            break
    lefts = list(accumulate((each + spare for each in widths[:-1]), initial=page.left + INSET))
    draw.rectangle((page.left, page.y, right, page.y + ROW_HEIGHT), PANEL)
    for x, heading in zip(lefts, headings, strict=True):
        draw.text((x, page.y + ROW_HEIGHT / 2), heading, QUIET, font(size - 2), "lm")
    page.y += ROW_HEIGHT
    for lesion, row in zip(lesions, rows, strict=True):
        for x, heading, face in zip(lefts, headings, faces, strict=True):
            colour = LESION_COLOURS[lesion.role] if heading == headings[0] else TEXT
            draw.text((x, page.y + ROW_HEIGHT / 2), row[heading], colour, face, "lm")
        page.y += ROW_HEIGHT
        if nearest := fitted(words.neighbours(lesion), font(18), right - lefts[1]):
            draw.text((lefts[1], page.y + 6), nearest, QUIET, font(18), "lm")
            page.y += 22
        draw.line((page.left, page.y, right, page.y), RULE)
    page.y += 14
