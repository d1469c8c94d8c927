"""The series of pictures for outlines: a page for each lesion, and an overview of the anatomy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageDraw

from handlers.contract.finding import Finding, counted
from handlers.contract.outlines import Outline, Outlines
from handlers.geometry.images import Orientation
from handlers.geometry.volume import SourceImage
from node.analysis.result import Exam
from node.registry.model_info import ModelState
from node.report import outline_wording as words
from node.report.drawing import BLACK, QUIET, TEXT, WARNING, Page, fitted, font, shortened, stamp
from node.report.key_images import key_image, place_of, upright_view
from node.report.outline_colours import colour_of
from node.report.outline_entry import key_image as slice_entry
from node.report.outline_entry import outlines_entry, structure_entry
from node.report.outline_views import LEVEL, WIDTH, Overlay, View
from node.report.wording import stamp_text

PAGE_WIDTH, PAGE_HEIGHT = 1200, 1080
LEFT, TOP, LARGE, SMALL, GAP = 18, 132, 772, 382, 8
RIGHT = LEFT + LARGE + GAP
MOST_LEVELS = 6
"""The axial pages of the anatomy. One coronal page comes before them."""
MOST_IN_LEGEND = 29
WINDOW = f"W {WIDTH} L {LEVEL}"


@dataclass(frozen=True)
class OutlinePages:
    """One finding's pictures. Captions are centred, as viewers write in the corners."""

    finding: Finding[Outlines]
    exam: Exam
    state: ModelState
    number: int

    def all(self) -> list[Page]:
        """The primary tumour first, so that the series opens on it."""
        value = self.finding.value
        shown = {each.title for each in words.shown_lesions(outlines_entry(value))}
        lesions = [each for each in value.lesions if each.title in shown]
        return [
            *(self._lesion(each, rank) for rank, each in enumerate(lesions, 1)),
            *self._anatomy(),
        ]

    def _lesion(self, lesion: Outline, rank: int) -> Page:
        value, told = self.finding.value, structure_entry(lesion)
        image = Image.new("RGB", (PAGE_WIDTH, PAGE_HEIGHT), BLACK)
        image.paste(key_image(value, lesion, LARGE), (LEFT, TOP))
        for row, orientation in enumerate((Orientation.CORONAL, Orientation.SAGITTAL)):
            view = upright_view(value, lesion, orientation, SMALL)
            image.paste(view, (RIGHT, TOP + row * (SMALL + GAP)))
        sizes = (words.axes(told), f"craniocaudal {words.craniocaudal(told)}", words.volume(told))
        facts = (
            "reaches the edge, so it may be larger" if told.is_cut_off else "",
            "crosses the midline" if told.crosses_midline else "",
            *words.neighbours(told),
        )
        rank_of = f"lesion {value.lesions.index(lesion) + 1} of {len(value.lesions)}"
        footer = (place_of(told.key_image, self.exam), WINDOW, rank_of)
        self._captions(image, words.heading(told), colour_of(lesion), sizes, facts, footer)
        # The slice with the calipers comes first. The upright views are made from the others.
        key = value.volume.sources[lesion.size.key_slice : lesion.size.key_slice + 1]
        sources = tuple(dict.fromkeys((*key, *value.volume.sources)))
        return self._page(f"lesion-{rank}", image, sources)

    def _anatomy(self) -> Iterator[Page]:
        value = self.finding.value
        if not value.anatomy:
            return
        rims = np.concatenate([each.mask.rim.reshape(-1, 3) for each in value.anatomy])
        volume, low, high = value.volume, rims.min(0), rims.max(0)
        # The median keeps the plane on the neck, even if a few structures lie far from it.
        middle = (low + high) / 2
        through = np.array(
            [middle[0], np.median([each.size.centre[1] for each in value.anatomy]), middle[2]]
        )
        spans = (high - low) * 1.1 + 40
        coronal = View.upright(volume, Orientation.CORONAL, through, max(spans[[0, 2]]), LARGE)
        views = [(coronal, f"Coronal at y = {through[1]:.0f} mm", volume.sources)]
        for k in levels_of(value.anatomy):
            view = View.of_slice(volume, k, middle, max(*spans[:2], 150), LARGE)
            place = place_of(slice_entry(volume, k, view.centre[2]), self.exam)
            views.append((view, place, volume.sources[k : k + 1]))
        drawn = [self._overview(view) for view, _, _ in views]
        unseen = len(value.anatomy) - len({each for _, seen in drawn for each in seen})
        facts = (
            [f"{counted(unseen, 'structure')} could not be shown on these pages"] if unseen else []
        )
        for rank, ((image, seen), (view, place, sources)) in enumerate(
            zip(drawn, views, strict=True), 1
        ):
            count = [f"{len(seen)} of {counted(len(value.anatomy), 'structure')} in this plane"]
            footer = (place, WINDOW, f"overview {rank} of {len(views)}")
            self._captions(image, "Anatomy", TEXT, count, facts, footer)
            yield self._page(f"anatomy-{rank}", image, sources, view.orientation)

    def _overview(self, view: View) -> tuple[Image.Image, list[Outline]]:
        """Numbers tie the outlines to the legend, so that no reader depends on their colours."""
        value, overlay = self.finding.value, Overlay(view)
        seen = {}
        for number, each in enumerate(value.anatomy, 1):
            if (border := overlay.outline(each.mask, colour_of(each), 2)) is not None:
                seen[number] = each
                if not overlay.label_inside(each.mask, str(number), 17, colour_of(each)):
                    overlay.label_beside(border, str(number), 17, colour_of(each))
        for each in value.lesions:
            if (border := overlay.outline(each.mask, colour_of(each), 2)) is not None:
                overlay.label_beside(border, words.plain(each.title), 17, colour_of(each))
        image = Image.new("RGB", (PAGE_WIDTH, PAGE_HEIGHT), BLACK)
        image.paste(overlay.picture(), (LEFT, TOP))
        _legend(ImageDraw.Draw(image), seen)
        return image, list(seen.values())

    def _captions(
        self,
        image: Image.Image,
        title: str,
        colour: str,
        sizes: Sequence[str],
        facts: Sequence[str],
        footer: Sequence[str],
    ) -> None:
        draw, below = ImageDraw.Draw(image), TOP + LARGE
        stamp(draw, self.state, 0, PAGE_WIDTH, 44, stamp_text(self.state, self._is_ai))
        caution = self._credit or "Automatic outlines. Check them on the images."
        for parts, y, face, fill in (
            ([self.finding.question.wording], 64, font(20), QUIET),
            ([title], 102, font(36, True), colour),
            (sizes, below + 34, font(32, True), TEXT),
            (facts, below + 76, font(22), TEXT),
            (footer, below + 112, font(22), QUIET),
            ([caution], below + 150, font(22, True), WARNING),
        ):
            draw.text(
                (PAGE_WIDTH / 2, y), fitted(parts, face, PAGE_WIDTH - 2 * LEFT), fill, face, "mm"
            )

    def _page(
        self,
        name: str,
        image: Image.Image,
        sources: tuple[SourceImage, ...],
        orientation: Orientation | None = None,
    ) -> Page:
        return Page(
            f"outlines-{self.number}-{name}",
            f"outlines {self.number}, {self.finding.question.wording}",
            image,
            sources,
            orientation,
            f"Outlines over CT. {self._credit}".strip(),
            is_ai=self._is_ai,
        )

    @cached_property
    def _credit(self) -> str:
        return words.credit(outlines_entry(self.finding.value))

    @property
    def _is_ai(self) -> bool:
        return self.finding.value.source is None


def levels_of(anatomy: Sequence[Outline]) -> list[int]:
    """Few slices that between them show the most structures well, from the top down."""
    shares = np.zeros((len(anatomy), len(anatomy[0].mask.volume.origins)))
    for row, each in zip(shares, anatomy, strict=True):
        areas = each.mask.values.sum((1, 2))
        row[each.mask.box[0]] = np.where(areas, 1 + areas / areas.max(), 0)
    levels: list[int] = []
    while shares.any() and len(levels) < MOST_LEVELS:
        levels.append(int(shares.sum(0).argmax()))
        shares[shares[:, levels[-1]] > 1.3] = 0  # a sliver of a structure does not show it
        shares[:, levels[-1]] = 0
    return sorted(levels, reverse=True)


def _legend(draw: ImageDraw.ImageDraw, seen: dict[int, Outline]) -> None:
    listed = list(seen.items())[:MOST_IN_LEGEND]
    step = min(34, LARGE // (len(listed) + 1))
    face, room = font(18), PAGE_WIDTH - LEFT - RIGHT - 66
    for row, (number, each) in enumerate(listed):
        y, title = TOP + (row + 0.5) * step, words.plain(each.title)
        draw.text((RIGHT + 36, y), str(number), TEXT, face, "rm")
        draw.rectangle((RIGHT + 44, y - 7, RIGHT + 58, y + 7), colour_of(each))
        draw.text(
            (RIGHT + 66, y), shortened(title, face, room, words.NAME_ENDING), TEXT, face, "lm"
        )
    if more := len(seen) - len(listed):
        y = TOP + (len(listed) + 0.5) * step
        draw.text((RIGHT + 66, y), f"and {more} more", QUIET, face, "lm")
