"""Draws the patients in whom a segmenter did worst, while their scans are open."""

import io
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from handlers.geometry.images import Plane
from handlers.geometry.masks import Mask
from handlers.geometry.shading import greyscale, to_image
from handlers.kinds.segmenter.scoring import PatientScore

MOST_CASES, PIXELS = 4, 384
LEAST_FIELD_MM, MARGIN_MM = 120.0, 20.0
WINDOW = (50.0, 380.0)
CONTOUR_COLOUR, MODEL_COLOUR = "#4de1ff", "#ffb000"


@dataclass
class WorstCases:
    """Those of one structure, each with a PNG. The lowest Dice comes first."""

    cases: list[tuple[PatientScore, bytes]] = field(default_factory=list)

    def consider(self, score: PatientScore, truth: Mask | None, drawn: Mask | None) -> None:
        if score.dice is None:
            return
        place = sum((each.dice or 0) <= score.dice for each, _ in self.cases)
        if place < MOST_CASES:
            self.cases.insert(place, (score, _picture(truth, drawn)))
            del self.cases[MOST_CASES:]


def _picture(truth: Mask | None, drawn: Mask | None) -> bytes:
    coloured = ((truth, CONTOUR_COLOUR, 4), (drawn, MODEL_COLOUR, 2))
    masks = [mask for mask in (truth, drawn) if mask]
    volume, plane = masks[0].volume, _where_they_differ(masks)
    picture = greyscale(plane.cut_from(volume, PIXELS), *WINDOW)
    # The contour's line is the wider, so that both show where they coincide.
    for mask, colour, width in coloured:
        if mask:
            as_volume = replace(volume, decode=mask.on_slice)
            inside = as_volume.sample(plane.positions(PIXELS), outside=0) > 0.5
            line = inside & ~scipy.ndimage.binary_erosion(inside, iterations=width)
            picture.paste(colour, mask=to_image(line))
    png = io.BytesIO()
    picture.save(png, "png")
    return png.getvalue()


def _where_they_differ(masks: list[Mask]) -> Plane:
    """The axial plane through the slice with the most disagreement."""

    def disagreement(k: int) -> tuple[int, int]:
        planes = np.array([each.on_slice(k) for each in masks])
        return int(np.logical_xor.reduce(planes).sum()), int(planes.sum())

    k = max(sorted({k for each in masks for k in each.slices}), key=disagreement)
    pixels = np.argwhere(np.any([each.on_slice(k) for each in masks], axis=0))
    points = masks[0].positions(np.insert(pixels, 0, k, axis=1) - masks[0].start)
    low, high = points.min(axis=0), points.max(axis=0)
    return Plane((low + high) / 2, max(LEAST_FIELD_MM, (high - low).max() + 2 * MARGIN_MM))
