"""A flat view of a CT, with outlines, calipers, side letters and a scale bar drawn over it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from PIL import Image, ImageColor, ImageDraw
from scipy import ndimage
from skimage.measure import find_contours

from handlers.geometry.images import ACROSS_AND_DOWN, Orientation
from handlers.geometry.masks import Mask
from handlers.geometry.shading import greyscale
from handlers.geometry.volume import Volume
from models.grid import Array
from node.report.drawing import RULE, TEXT, font
from node.report.heatmap import TOP_BOTTOM_LEFT_RIGHT

SOFT_TISSUE = LEVEL, WIDTH = 50, 400
SHADOW = "#00000090"
"""Beside each line, so that it shows on muscle as well as on bone."""
STEP = 2
"""The CT and the masks are sampled at every second pixel, which is still finer than a scan."""
FINE = 2
"""Lines are drawn this much larger and then reduced, as Pillow does not smooth them."""
SMOOTHED_OVER = 0.6
"""In voxels. It rounds off an outline's steps, and moves it by much less than a voxel."""
SCALE_BARS_MM = (100, 50, 20, 10, 5)


@dataclass(frozen=True, eq=False)
class View:
    """A square in the patient. `across` and `down` are unit vectors."""

    volume: Volume
    orientation: Orientation
    centre: Array
    across: Array
    down: Array
    field_mm: float
    pixels: int
    window: tuple[float, float] = SOFT_TISSUE
    """Its level and width."""

    @classmethod
    def of_slice(cls, volume: Volume, k: int, near: Array, field_mm: float, pixels: int) -> Self:
        """An acquired slice, however it is tilted, with the patient's left on the right."""
        normal = volume.normal
        across = np.array([1.0, 0, 0]) - normal[0] * normal
        across /= np.linalg.norm(across)
        centre = near + (volume.heights[k] - near @ normal) * normal
        down = np.cross(normal, across)
        return cls(volume, Orientation.AXIAL, centre, across, down, field_mm, pixels)

    @classmethod
    def upright(
        cls, volume: Volume, orientation: Orientation, centre: Array, field_mm: float, pixels: int
    ) -> Self:
        across, down = np.array(ACROSS_AND_DOWN[orientation], float)
        return cls(volume, orientation, centre, across, down, field_mm, pixels)

    @property
    def pixels_per_mm(self) -> float:
        return self.pixels / self.field_mm

    def place_of(self, positions: Array) -> Array:
        """The x and y at which patient positions are drawn."""
        offsets = (positions - self.centre) @ np.stack([self.across, self.down], -1)
        return np.asarray(offsets * self.pixels_per_mm + self.pixels / 2)

    def ct(self) -> Image.Image:
        coarse = greyscale(self.volume.sample(self._positions), *self.window)
        return coarse.resize((self.pixels, self.pixels), Image.Resampling.BICUBIC)

    def deepest_in(self, mask: Mask) -> tuple[Array, float]:
        """The x and y that are farthest inside the mask, and how many pixels inside."""
        depths = ndimage.distance_transform_edt(self._share_of(mask) > 0.5)
        row, column = np.unravel_index(depths.argmax(), depths.shape)
        return (np.array([column, row]) + 0.5) * self._step, depths.max() * self._step

    def borders_of(self, mask: Mask) -> list[Array]:
        """The lines between the mask's voxels and the others, each as x and y."""
        if (inside := self._share_of(mask)).max() <= 0.5:
            return []
        steps = np.linalg.norm([self.volume.row_step, self.volume.column_step], axis=1)
        sigma = SMOOTHED_OVER * steps.min() * self.pixels_per_mm / self._step
        lines = (_smoothed(line, sigma) for line in find_contours(inside, 0.5))
        return [(line[:, ::-1] + 0.5) * self._step for line in lines]

    def _share_of(self, mask: Mask) -> Array:
        index = self._index - np.array(mask.start, np.float32)
        is_near = ((index > -1) & (index < mask.values.shape)).all(-1)
        inside = np.zeros(is_near.shape, np.float32)
        inside[is_near] = ndimage.map_coordinates(
            mask.values, index[is_near].T, np.float32, order=1, mode="grid-constant"
        )
        return inside

    @property
    def _step(self) -> float:
        return self.pixels / (self.pixels // STEP)

    @cached_property
    def _positions(self) -> Array:
        places = (np.arange(self.pixels // STEP) + 0.5) * self._step
        mm = (places - self.pixels / 2) / self.pixels_per_mm
        return self.centre + mm[None, :, None] * self.across + mm[:, None, None] * self.down

    @cached_property
    def _index(self) -> Array:
        return self.volume.index(self._positions).astype(np.float32)


class Overlay:
    """Collects what is drawn over a view. No label is put on top of another."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._lines = Image.new("RGBA", (view.pixels * FINE,) * 2)
        self._draw = ImageDraw.Draw(self._lines)
        self._taken: list[Array] = []
        self._outlined = np.empty((0, 2))
        self._labels: list[tuple[Array, str, int, str]] = []
        self._size = 30 if view.pixels > 500 else 22
        self._side_letters()
        self._scale_bar()

    def outline(self, mask: Mask, colour: str, width: float) -> Array | None:
        """Gives the points of its longest border, or None if the view does not cut the mask."""
        borders = self.view.borders_of(mask)
        for border in borders:
            self._line(border, SHADOW, width + 2)
            self._line(border, colour, width)
        self._outlined = np.concatenate([self._outlined, *borders])
        return max(borders, key=len, default=None)

    def caliper(self, ends: Array) -> None:
        """A line with a short bar at each end. `ends` are x and y."""
        bar = _direction(*ends)[::-1] * (-6, 6)
        strokes = [ends, *(np.array([end - bar, end + bar]) for end in ends)]
        for colour, width in ((SHADOW, 4.5), (TEXT, 2.5)):
            for stroke in strokes:
                self._line(stroke, colour, width)

    def dotted(self, ends: Array) -> None:
        dots = np.linspace(ends[0], ends[1], max(2, int(np.linalg.norm(ends[1] - ends[0]) / 5)))
        for first in range(0, len(dots) - 1, 2):
            self._line(dots[first : first + 2], TEXT, 1.0)

    def label_beyond(self, ends: Array, text: str, size: int) -> None:
        """Writes a caliper's length past one of its ends, where it hides the least."""
        left, right = sorted(ends, key=lambda end: end[0])
        way, half = _direction(left, right), _half_box(text, size)
        reach = 14 + (half / np.abs(way).clip(0.01)).min() / 2 + np.abs(way) @ half / 2
        places = [right + way * reach, left - way * reach]
        if not self.label(places, text, size):
            self._keep(places[0].clip(half, self.view.pixels - half), text, size, TEXT)

    def label_beside(self, border: Array, text: str, size: int, colour: str) -> None:
        """Names an outline from just outside it, if there is room."""
        half = _half_box(text, size) + 3
        places = [
            border[pick(border[:, axis])] + sign * half * np.eye(2)[axis]
            for axis in (1, 0)
            for pick, sign in ((np.argmax, 1), (np.argmin, -1))
        ]
        along = border[np.linspace(0, len(border) - 1, 16).astype(int)]
        places += [point + half * side for point in along for side in ((1, 1), (-1, -1))]
        self.label(places, text, size, _paler(colour))

    def label_inside(self, mask: Mask, text: str, size: int, colour: str) -> bool:
        """False if the label would hide the structure, or another label."""
        place, depth = self.view.deepest_in(mask)
        return depth > _half_box(text, size).max() and self.label(
            [place], text, size, _paler(colour)
        )

    def label(self, places: Iterable[Array], text: str, size: int, colour: str = TEXT) -> bool:
        """Writes at the free centre that hides the least of the outlines. False if none is."""
        half = _half_box(text, size)

        def hidden(place: Array) -> int:
            return int((np.abs(self._outlined - place) < half).all(1).sum())

        for place in sorted(places, key=hidden):
            low, high = place - half, place + half
            is_taken = any(((low < box[1]) & (high > box[0])).all() for box in self._taken)
            if not is_taken and low.min() >= 0 and high.max() <= self.view.pixels:
                self._keep(place, text, size, colour)
                return True
        return False

    def reserve(self, points: Array) -> None:
        """Keeps later labels off the box around these points."""
        self._taken.append(np.array([points.min(0), points.max(0)]))

    def picture(self) -> Image.Image:
        image, lines = self.view.ct(), self._lines.reduce(FINE)
        image.paste(lines, mask=lines)
        draw = ImageDraw.Draw(image, "RGBA")
        for place, text, size, colour in self._labels:
            half = _half_box(text, size)
            draw.rounded_rectangle((*(place - half), *(place + half)), 6, "#000000b8")
            draw.text(tuple(place), text, colour, font(size, True), "mm")
        draw.rectangle((0, 0, image.width - 1, image.height - 1), outline=RULE)
        return image

    def _keep(self, place: Array, text: str, size: int, colour: str) -> None:
        half = _half_box(text, size)
        self._taken.append(np.array([place - half, place + half]))
        self._labels.append((place, text, size, colour))

    def _line(self, points: Array | Sequence[Array], colour: str, width: float) -> None:
        fine = (np.asarray(points) * FINE - 0.5).ravel().tolist()
        self._draw.line(fine, colour, round(width * FINE), "curve")

    def _side_letters(self) -> None:
        near, middle = self._size * 0.85, self.view.pixels / 2
        far = self.view.pixels - near
        places = np.array([(middle, near), (middle, far), (near, middle), (far, middle)])
        for letter, place in zip(TOP_BOTTOM_LEFT_RIGHT[self.view.orientation], places, strict=True):
            self._keep(place, letter, self._size, TEXT)

    def _scale_bar(self) -> None:
        view, size = self.view, round(self._size * 0.62)
        mm = next((mm for mm in SCALE_BARS_MM if mm <= view.field_mm / 4), SCALE_BARS_MM[-1])
        right, y = view.pixels - 22, view.pixels - 16
        ends = np.array([(right - mm * view.pixels_per_mm, y), (right, y)])
        self.caliper(ends)
        self.reserve(ends)
        self._keep(ends.mean(0) - (0, size + 4), f"{mm} mm", size, TEXT)


def _smoothed(line: Array, sigma: float) -> Array:
    is_closed = np.array_equal(line[0], line[-1])
    mode = "wrap" if is_closed else "nearest"
    smooth = ndimage.gaussian_filter1d(line, min(sigma, len(line) / 16), axis=0, mode=mode)
    return np.concatenate([smooth, smooth[:1]]) if is_closed else smooth


def _paler(colour: str) -> str:
    return "#" + "".join(f"{(part * 2 + 255) // 3:02x}" for part in ImageColor.getrgb(colour))


def _half_box(text: str, size: int) -> Array:
    return np.array([font(size, True).getlength(text) / 2 + size * 0.25, size * 0.66])


def _direction(start: Array, end: Array) -> Array:
    length = np.linalg.norm(end - start)
    return np.asarray((end - start) / length) if length else np.array([1.0, 0.0])
