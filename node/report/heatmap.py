"""Key slices with the model's attention over the CT."""

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw

from handlers.contract.finding import Attention, Finding
from handlers.contract.volume import Volume, axial_plane
from models.grid import Array
from node.assessment import Located, ModelState
from node.dicom.series_choice import series_name
from node.report import wording
from node.report.drawing import (
    BLACK,
    QUIET,
    TEXT,
    WARNING,
    Page,
    font,
    greyscale,
    shortened,
    stamp,
    to_image,
)

SIZE = 800
CT_SIZE = 608
CT_LEFT, CT_TOP = (SIZE - CT_SIZE) // 2, 66
MOST_SLICES = 5
WEAKEST_SLICE = 0.2


def heatmap_pages(located: Located, finding: Finding, state: ModelState, number: int) -> list[Page]:
    """Strongest first, so that the series opens on the evidence."""
    attention, volume = finding.attention, located.volume
    if attention is None:
        return []
    slices = key_slices(attention)
    pages = []
    for rank, k in enumerate(slices, 1):
        image = Image.new("RGB", (SIZE, SIZE), BLACK)
        image.paste(_overlay(volume, attention, k), (CT_LEFT, CT_TOP))
        draw = ImageDraw.Draw(image)
        stamp(draw, state, 0, SIZE, 40)
        probability = wording.percent(finding.probabilities[finding.label])
        title = f"{finding.question.wording}: {finding.label} ({probability})"
        face = font(28, True)
        draw.text((SIZE / 2, 702), shortened(title, face, SIZE - 32), TEXT, face, "mm")
        _markers(draw)
        _colour_bar(image, draw)
        level, width = attention.window
        place = place_of(located, attention.centres[k])
        footer = f"{place}  ·  W {width:.0f} L {level:.0f}  ·  {rank} of {len(slices)}"
        draw.text((SIZE / 2, 738), footer, QUIET, font(22), "mm")
        draw.text((SIZE / 2, 774), wording.ATTENTION, WARNING, font(26, True), "mm")
        sources = (volume.source_of(attention.centres[k])[0],) if volume.sources else ()
        series = f"heatmap {number}, {finding.question.wording}"
        pages.append(Page(f"heatmap-{number}-{rank}", series, image, sources, is_axial=True))
    return pages


def key_slices(attention: Attention) -> list[int]:
    peaks = attention.maps.max((1, 2))
    by_height: dict[float, int] = {}
    for k in np.argsort(-peaks, kind="stable"):
        if peaks[k] >= WEAKEST_SLICE:  # a thick slice may have been read twice
            by_height.setdefault(round(attention.centres[k][2], 2), int(k))
    return list(by_height.values())[:MOST_SLICES]


def _overlay(volume: Volume, attention: Attention, k: int) -> Image.Image:
    hu = volume.sample(axial_plane(attention.centres[k], attention.field_mm, CT_SIZE))
    heat = Image.fromarray(attention.maps[k]).resize((CT_SIZE, CT_SIZE), Image.Resampling.BILINEAR)
    return to_image(_blend(greyscale(hu, *attention.window), np.asarray(heat)))


def _blend(ct: Array, heat: Array) -> Array:
    """Weak attention is clear, and the strongest still shows the anatomy beneath."""
    opacity = np.interp(heat, (0.08, 0.35, 1), (0, 0.42, 0.6))[..., None]
    return ct * (1 - opacity) + colormaps["plasma"](heat)[..., :3] * opacity


def _markers(draw: ImageDraw.ImageDraw) -> None:
    inset, middle = 26, CT_SIZE / 2
    for letter, x, y in (
        ("A", middle, inset),
        ("P", middle, CT_SIZE - inset),
        ("R", -inset, middle),
        ("L", CT_SIZE + inset, middle),
    ):
        place = (CT_LEFT + x, CT_TOP + y)
        draw.text(place, letter, TEXT, font(32, True), "mm", stroke_width=3, stroke_fill=BLACK)


def _colour_bar(image: Image.Image, draw: ImageDraw.ImageDraw) -> None:
    left, top, width, height = CT_LEFT + CT_SIZE + 38, CT_TOP + 36, 20, 200
    heat = np.linspace(1, 0, height)[:, None].repeat(width, 1)
    image.paste(to_image(_blend(np.full((height, width, 3), 0.5), heat)), (left, top))
    draw.text((left + width / 2, top - 18), "most", QUIET, font(21), "mm")
    draw.text((left + width / 2, top + height + 18), "none", QUIET, font(21), "mm")


def place_of(located: Located, centre: Array) -> str:
    """How to find a slice among the source images."""
    volume, height = located.volume, f"z = {centre[2]:.0f} mm"
    if located.header is None:
        return f"Slice at {height}"
    source = volume.source_of(centre)[0]
    place = height
    if source.frame is not None:
        place = f"frame {source.frame}"
    elif source.instance_number is not None:
        place = f"image {source.instance_number}"
    reformatted = "near " if volume.tilt_degrees > 1 else ""
    return f"{series_name(located.header).capitalize()}, {reformatted}{place}"
