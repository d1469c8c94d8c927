"""What the summary page and the heatmaps are drawn with."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from handlers.geometry.images import Orientation
from handlers.geometry.volume import SourceImage
from node.registry.model_info import ModelState
from node.report.wording import STAMPS

BLACK = "#000000"
PANEL = "#161b22"
RULE = "#39414b"
TEXT = "#f0f3f6"
QUIET = "#aab4bf"
ACCENT = "#6cb6ff"
WARNING = "#ffc247"
ALARM = "#ff5c52"
STAMP_COLOURS = {
    ModelState.DEMO: "#e5a8ff",
    ModelState.SHADOW: WARNING,
    ModelState.APPROVED: "#c9d1d9",
}
VIEWER_OVERLAY = 80
"""Left empty at the top and bottom, where viewers write their own text."""


@dataclass(frozen=True)
class Page:
    """One picture, and what its DICOM form must say about it."""

    name: str
    series: str
    image: Image.Image
    sources: tuple[SourceImage, ...]
    orientation: Orientation | None = None
    derivation: str = ""
    has_burned_in_text: bool | None = False
    """Text that may identify the patient. None where a source photograph does not say."""
    is_ai: bool = True
    """False if it shows only contours that came with the study, or only an approved brief."""
    stamp: str = ""
    """Its own words, if they are not those that follow from `is_ai`."""


@dataclass
class Column:
    """Writes downwards."""

    draw: ImageDraw.ImageDraw
    left: int
    width: int
    y: int

    def write(self, text: str, size: int, colour: str = TEXT, bold: bool = False) -> None:
        face = font(size, bold)
        for line in wrapped(text, face, self.width):
            self.draw.text((self.left, self.y), line, colour, face)
            self.y += round(size * 1.32)

    def rule(self) -> None:
        self.draw.line((self.left, self.y + 16, self.left + self.width, self.y + 16), RULE, 2)
        self.y += 34


@cache
def font(size: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    """matplotlib's own copy, so that every machine draws the same page."""
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", name), size)


def wrapped(text: str, face: ImageFont.FreeTypeFont, width: float) -> list[str]:
    lines = [""]
    for word in re.split(r" (?!m[mL]\b)", " ".join(text.split())):  # a unit stays by its number
        longer = f"{lines[-1]} {word}".strip()
        if face.getlength(longer) <= width or not lines[-1]:
            lines[-1] = longer
        else:
            lines.append(word)
    return [shortened(line, face, width) for line in lines]


def shortened(text: str, face: ImageFont.FreeTypeFont, width: float, keeps_last: int = 0) -> str:
    """`keeps_last` is how many characters at the end are kept after the ellipsis."""
    cut = max(0, len(text) - keeps_last)
    start, end = text[:cut], text[cut:]
    while len(start) > 1 and face.getlength(start + end) > width:
        start = start[:-2] + "…"
    return start + end


def fitted(parts: Iterable[str], face: ImageFont.FreeTypeFont, width: float) -> str:
    """On one line. The last parts are left out before any is cut short."""
    kept = [" ".join(part.split()) for part in parts if part]
    while len(kept) > 1 and face.getlength(" · ".join(kept)) > width:
        kept.pop()
    return shortened(" · ".join(kept), face, width)


def stamp(
    draw: ImageDraw.ImageDraw,
    state: ModelState,
    top: int,
    width: int,
    height: int,
    text: str = "",
) -> None:
    """With no `text`, it is stamped as a result of AI."""
    draw.rectangle((0, top, width, top + height), STAMP_COLOURS[state])
    face = font(round(height * 0.56), True)
    draw.text((width / 2, top + height / 2), text or STAMPS[state], BLACK, face, "mm")


def as_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=2)
    return buffer.getvalue()
