"""Draws the clinical brief on the summary page: in full where it leads, and else in a few lines."""

import re
from dataclasses import replace

import numpy as np
from PIL import Image, ImageFont

from handlers.clinical.facts import FactName
from handlers.clinical.sites import Site
from handlers.contract.brief import Brief
from handlers.geometry.images import Orientation, Plane, Scan
from handlers.kinds.brief.key_levels import KeyLevel, key_levels
from node.analysis.result import Exam
from node.imaging.parsing import UnreadableError
from node.report import brief_wording as words
from node.report.drawing import ACCENT, PANEL, QUIET, TEXT, WARNING, Column, font, wrapped
from node.report.heatmap import place_of
from node.report.outline_views import SOFT_TISSUE, Overlay, View

HEADINGS, ORIGINS, GAP, INSET = 190, 250, 16, 10
"""The widths of the first and last columns, between pictures, and at the ends of a row."""
A4, AFTER_THE_PICTURES, SMALLEST_PICTURE = 297 / 210, 340, 240
"""On a full page the pictures shrink, so that paper shows the words at their usual size."""
BONE_WINDOW = (450, 2000)
SAGITTAL_FIELD_MM, SAGITTAL_SLICE_MM = 170.0, 2.0
BY_ANATOMY = "Key images: levels chosen by anatomy. They may not show a tumour."
NOT_REACHED = "No key images, as the scan does not reach the site."
NOT_DECODED = "No key images, as a slice could not be decoded."


def draw_leading(brief: Brief, exam: Exam, image: Image.Image, page: Column) -> None:
    headline = words.headline(brief)
    page.write(headline, 44 if font(44, True).getlength(headline) < page.width else 34, bold=True)
    page.write(words.phase_words(brief), 30, ACCENT, bold=True)
    if alert := words.alert(brief):
        page.write(alert, 30, WARNING, bold=True)
    page.y += 14
    heading, is_shaded = "", False
    for line in words.lines(brief):
        is_new = line.heading != heading
        heading, is_shaded = line.heading, is_shaded != is_new
        _row(page, line if is_new else replace(line, heading=""), is_shaded)
    if brief.t_criteria:
        page.y += 18
        page.write(words.criteria_heading(brief), 24, ACCENT, bold=True)
        for category, findings in brief.t_criteria.items():
            colour = QUIET if _is_below_the_stated_t(category, brief) else TEXT
            page.draw.text((page.left + INSET, page.y), category, colour, font(22, True))
            beside = Column(page.draw, page.left + 80, page.width - 80, page.y)
            beside.write(findings, 22, colour)
            page.y = beside.y + 2
    page.y += 18
    if exam.scan and not exam.has_burned_in_text:  # else the page's last lines say why not
        _key_images(brief, exam, exam.scan, image, page)


def _is_below_the_stated_t(category: str, brief: Brief) -> bool:
    stated = brief.fact(FactName.T)
    number = str(stated.value)[1] if stated else ""
    return number.isdigit() and category[1] < number


def draw_briefly(brief: Brief, column: Column) -> None:
    """The page's last lines already have the timing and the spread."""
    column.write(words.headline(brief), 28, bold=True)
    skipped = (words.METASTASIS, words.NOT_FOUND)
    told = [each for each in words.lines(brief) if each.heading not in skipped]
    for is_warning, colour in ((True, WARNING), (False, TEXT)):
        parts = [
            f"{each.heading}: {each.text.rstrip('.')}"
            + (
                f" [{each.origin}]"
                if words.FROM_TEXT in each.origin or words.CONFIRMED in each.origin
                else ""
            )
            for each in told
            if each.is_warning == is_warning
        ]
        if parts:
            for text in _by_clause(". ".join(parts) + ".", font(22), column.width):
                column.write(text, 22, colour)
    column.y += 6


def _by_clause(text: str, face: ImageFont.FreeTypeFont, width: int) -> list[str]:
    """Breaks lines between clauses. A "no" left on the line above would make a finding of one."""
    lines: list[str] = []
    for clause in re.split(r"(?<=[;.]) ", text):
        if lines and face.getlength(longer := f"{lines[-1]} {clause}") <= width:
            lines[-1] = longer
        else:
            lines += wrapped(clause, face, width)
    return lines


def _row(page: Column, line: words.Line, is_shaded: bool) -> None:
    draw, top = page.draw, page.y
    text = Column(draw, page.left + HEADINGS + GAP, page.width - HEADINGS - GAP, top + 4)
    origins = wrapped(line.origin, font(20), ORIGINS)
    text.width -= round(max(map(font(20).getlength, origins))) + GAP + INSET
    texts = _by_clause(line.text, font(24, line.is_warning), text.width)
    height = 8 + max(round(24 * 1.32) * len(texts), round(20 * 1.32) * len(origins) + 4)
    if is_shaded:
        draw.rectangle((page.left, top, page.left + page.width, top + height), PANEL)
    draw.text((page.left + INSET, top + 5), line.heading, QUIET, font(23))
    for each in texts:
        text.write(each, 24, WARNING if line.is_warning else TEXT, line.is_warning)
    for number, origin in enumerate(origins):
        corner = page.left + page.width - INSET, top + 8 + number * round(20 * 1.32)
        draw.text(corner, origin, QUIET, font(20), "ra")
    page.y = top + height


def _key_images(brief: Brief, exam: Exam, scan: Scan, image: Image.Image, page: Column) -> None:
    if (levels := key_levels(scan, brief.site, brief.subsite)) is None:
        page.write(NOT_REACHED, 22, QUIET)
        return
    (soft, bone), width = levels, (page.width - 2 * GAP) // 3
    room = round(image.width * A4) - page.y - AFTER_THE_PICTURES
    pixels = min(width, max(room, SMALLEST_PICTURE))
    try:
        pictures = [
            (_axial(scan, soft, pixels), f"{soft.title}, soft tissue", _place(exam, soft)),
            (_axial(scan, bone, pixels, BONE_WINDOW), f"{bone.title}, bone", _place(exam, bone)),
            (
                _sagittal(scan, soft, pixels),
                "Near the midline, soft tissue",
                "Dashes: the level of the first image",
            ),
        ]
    except UnreadableError:
        page.write(NOT_DECODED, 22, QUIET)
        return
    is_lost = brief.site in (Site.LARYNX, Site.HYPOPHARYNX) and "larynx" not in scan.anatomy.whole
    page.write(BY_ANATOMY + (" No whole larynx was located." if is_lost else ""), 22, QUIET)
    top = page.y + 4
    for number, (picture, *caption) in enumerate(pictures):
        under = Column(page.draw, page.left + number * (width + GAP), width, top + pixels + 6)
        image.paste(picture, (under.left, top))
        under.write(caption[0], 20)
        under.write(caption[1], 20, QUIET)
        page.y = max(page.y, under.y + 8)


def _place(exam: Exam, level: KeyLevel) -> str:
    return place_of(exam, Plane(level.centre, level.field_mm))


def _axial(
    scan: Scan, level: KeyLevel, pixels: int, window: tuple[float, float] = SOFT_TISSUE
) -> Image.Image:
    k = scan.volume.nearest_slice(level.centre)
    view = View.of_slice(scan.volume, k, level.centre, level.field_mm, pixels)
    return Overlay(replace(view, window=window)).picture()


def _sagittal(scan: Scan, level: KeyLevel, pixels: int) -> Image.Image:
    volume = scan.volume.thinned_to(SAGITTAL_SLICE_MM)
    view = View.upright(volume, Orientation.SAGITTAL, level.centre, SAGITTAL_FIELD_MM, pixels)
    overlay = Overlay(view)
    along = np.cross(volume.normal, (1, 0, 0)) * SAGITTAL_FIELD_MM * 0.38
    middle = scan.volume.on_nearest_slice(level.centre)
    overlay.dotted(view.place_of(np.array([middle - along, middle + along])))
    return overlay.picture()
