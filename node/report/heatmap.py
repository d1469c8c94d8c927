"""Key views with the model's attention over the CT or the photograph."""

import numpy as np
from PIL import Image, ImageDraw

from handlers.contract.classification import Attention, Classification
from handlers.contract.finding import Finding, percent
from handlers.geometry.field_of_view import field_of_view
from handlers.geometry.images import Orientation, Photo, Plane, Tile
from handlers.geometry.shading import greyscale, to_image, with_heat
from handlers.geometry.volume import SourceImage
from models.threads import in_threads
from node.analysis.result import Exam
from node.imaging.series_choice import series_name
from node.registry.model_info import ModelState
from node.report.drawing import BLACK, QUIET, TEXT, WARNING, Page, font, shortened, stamp

ATTENTION = "Model attention, not tumour extent"
MOST_VIEWS, WEAKEST_VIEW = 5, 0.2
SIZE = 800
VIEW_SIZE = 608
VIEW_LEFT, VIEW_TOP = (SIZE - VIEW_SIZE) // 2, 66
TOP_BOTTOM_LEFT_RIGHT = {
    Orientation.AXIAL: "APRL",
    Orientation.CORONAL: "SIRL",
    Orientation.SAGITTAL: "SIAP",
}


def key_views(attention: Attention) -> list[int]:
    """The indices of the views with the most attention, strongest first."""
    peaks = attention.maps.max((1, 2))
    distinct: dict[object, int] = {}
    for k in map(int, np.argsort(-peaks, kind="stable")):
        place = attention.places[k]
        if peaks[k] >= WEAKEST_VIEW:  # a thick slice may have been read twice
            where = (place.orientation, *place.centre.round(2)) if isinstance(place, Plane) else k
            distinct.setdefault(where, k)
    return list(distinct.values())[:MOST_VIEWS]


def drawable_views(exam: Exam, value: Classification) -> list[int]:
    """The key views with no burned-in text. In a CT, text in one slice rules out all views."""
    if (attention := value.attention) is None:
        return []

    def holds_text(place: object) -> bool | None:
        return place.has_burned_in_text if isinstance(place, Photo) else exam.has_burned_in_text

    return [k for k in key_views(attention) if not holds_text(attention.places[k])]


def heatmap_pages(
    exam: Exam, finding: Finding[Classification], state: ModelState, number: int
) -> list[Page]:
    """Strongest first, so that the series opens on the evidence."""
    if (attention := finding.value.attention) is None:
        return []
    views = drawable_views(exam, finding.value)

    def page(k: int) -> Page:
        rank = views.index(k) + 1
        place = attention.places[k]
        image = Image.new("RGB", (SIZE, SIZE), BLACK)
        draw = ImageDraw.Draw(image)
        hu = None
        if isinstance(place, Plane):
            assert exam.scan is not None
            level, width = attention.window
            hu = place.cut_from(exam.scan.volume, VIEW_SIZE)
            beneath, detail = greyscale(hu, level, width), f"W {width:.0f} L {level:.0f}"
        elif isinstance(place, Tile):
            beneath, detail = to_image(place.grey / 255), ""
        else:
            beneath, detail = without_margins(place, VIEW_SIZE), ""
        is_photo = isinstance(place, Photo)
        # Photographs were read one by one, so their maps share no scale.
        heat = attention.maps[k] / (attention.maps[k].max() if is_photo else 1)
        image.paste(with_heat(beneath, heat, (VIEW_SIZE,) * 2, is_photo, hu), (VIEW_LEFT, VIEW_TOP))
        stamp(draw, state, 0, SIZE, 40)
        _colour_bar(image, draw, is_photo)
        footer = "  ·  ".join(
            filter(None, (place_of(exam, place), detail, f"map {rank} of {len(views)}"))
        )
        _captions(draw, finding, footer)
        if isinstance(place, Plane):  # a tile's sides are only assumed
            _markers(draw, place.orientation)
        return Page(
            f"heatmap-{number}-{rank}",
            f"heatmap {number}, {finding.question.wording}",
            image,
            _sources(exam, place),
            orientation=place.orientation if isinstance(place, Plane) else None,
            derivation=f"Grad-CAM over {exam.modality}. {ATTENTION}.",
            has_burned_in_text=isinstance(place, Photo) and place.has_burned_in_text,
        )

    return in_threads(page, views)


def without_margins(photo: Photo, pixels: int) -> Image.Image:
    """Crops a photograph to the endoscope's picture, as names are written in the margins."""
    field = field_of_view(photo.decode(), pixels)
    return to_image(np.zeros((pixels, pixels, 3)) if field is None else field / 255)


def place_of(exam: Exam, place: Plane | Photo | Tile) -> str:
    """How to find a view among the source images."""
    if isinstance(place, Tile):
        return place.description
    if isinstance(place, Photo):
        number = place.source and place.source.instance_number
        return "The photograph" if number is None else f"Endoscopic image {number}"
    assert exam.scan is not None
    volume, (x, y, z) = exam.scan.volume, place.centre
    series = series_name(exam.header).capitalize() if exam.header else "The scan"
    if place.orientation == Orientation.CORONAL:
        return f"{series}, coronal at y = {y:.0f} mm"
    if place.orientation == Orientation.SAGITTAL:
        side = "LEFT" if x > exam.scan.anatomy.midline else "RIGHT"
        return f"{series}, sagittal on the {side}"
    if exam.header is None:
        return f"Slice at z = {z:.0f} mm"
    source = volume.source_of(place.centre)[0]
    image = f"z = {z:.0f} mm"
    if source.frame is not None:
        image = f"frame {source.frame}"
    elif source.instance_number is not None and volume.has_its_own_number(source):
        image = f"image {source.instance_number}"
    return f"{series}, near {image}" if volume.tilt_degrees > 1 else f"{series}, {image}"


def _sources(exam: Exam, place: Plane | Photo | Tile) -> tuple[SourceImage, ...]:
    if isinstance(place, Photo):
        return (place.source,) if place.source else ()
    if isinstance(place, Tile):
        return ()
    if exam.scan and exam.sources and place.orientation == Orientation.AXIAL:
        return (exam.scan.volume.source_of(place.centre)[0],)
    return exam.sources


def _captions(draw: ImageDraw.ImageDraw, finding: Finding[Classification], footer: str) -> None:
    value = finding.value
    leaning = f"{value.label} ({percent(value.probabilities[value.label])})"
    title = (
        f"Indeterminate; map for {leaning}"
        if value.is_indeterminate
        else f"For the study: {leaning}"
    )
    for text, y, face, colour in (
        (finding.question.wording, 53, font(19), QUIET),
        (title, 702, font(28 if len(title) < 44 else 24 if len(title) < 54 else 21, True), TEXT),
        (footer, 738, font(22 if len(footer) < 64 else 19), QUIET),
        (ATTENTION, 774, font(26, True), WARNING),
    ):
        draw.text((SIZE / 2, y), shortened(text, face, SIZE - 16), colour, face, "mm")


def _markers(draw: ImageDraw.ImageDraw, orientation: Orientation) -> None:
    inset, middle = 26, VIEW_SIZE / 2
    places = (
        (middle, inset),
        (middle, VIEW_SIZE - inset),
        (-inset, middle),
        (VIEW_SIZE + inset, middle),
    )
    for letter, (x, y) in zip(TOP_BOTTOM_LEFT_RIGHT[orientation], places, strict=True):
        place = (VIEW_LEFT + x, VIEW_TOP + y)
        draw.text(place, letter, TEXT, font(32, True), "mm", stroke_width=3, stroke_fill=BLACK)


def _colour_bar(image: Image.Image, draw: ImageDraw.ImageDraw, is_photo: bool) -> None:
    left, top, width, height = VIEW_LEFT + VIEW_SIZE + 38, VIEW_TOP + 36, 20, 200
    heat = np.linspace(1, 0, height, dtype=np.float32)[:, None]
    beneath = Image.new("RGB", (1, 1), "#d97373" if is_photo else "#808080")
    image.paste(with_heat(beneath, heat, (width, height), is_photo), (left, top))
    draw.text((left + width / 2, top - 18), "most", QUIET, font(21), "mm")
    draw.text((left + width / 2, top + height + 18), "none", QUIET, font(21), "mm")
