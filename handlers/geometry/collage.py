"""Converts between resectability's four views and one picture, as in the paper that it follows."""

import numpy as np
from PIL import Image

from handlers.errors import NotAssessedError
from handlers.geometry.images import Collage, Tile, ViewPlan, Views
from models.classifier.recipe import SOFT_TISSUE_WINDOW
from models.grid import Array

TILES = (
    "Top left, taken as axial",
    "Top right, taken as coronal",
    "Bottom left, taken as the RIGHT ramus",
    "Bottom right, taken as the LEFT ramus",
)
LEVEL, WIDTH = SOFT_TISSUE_WINDOW
MOST_TINT = 3.0
"""The largest mean difference between a grey pixel's channels (of 255) after compression."""
MOST_OUT_OF_SQUARE = 0.02
NEEDS_THE_CT = "this model reads densities that a picture does not hold: give it the CT"


def views_in(collage: Collage, plan: ViewPlan) -> Views:
    """Splits a collage into views. Only a model that uses the soft-tissue window can read them."""
    rgb = collage.decode()
    rows, columns, _ = rgb.shape
    if np.ptp(rgb, axis=-1).mean() > MOST_TINT:
        raise NotAssessedError("the picture is in colour, and a collage of CT slices is grey")
    if abs(rows - columns) > MOST_OUT_OF_SQUARE * rows:
        raise NotAssessedError(f"the picture is {columns} x {rows} pixels, and a collage is square")
    if min(rows, columns) < (side := 2 * plan.pixels):
        raise NotAssessedError(f"the picture is {columns} pixels across; the model needs {side}")
    grey = Image.fromarray(rgb).convert("L")
    given = np.asarray(grey.convert("F").resize((side, side), Image.Resampling.BOX))
    assumed = (
        f"Assumes four slices {plan.field_mm:.0f} mm wide, at W {WIDTH} L {LEVEL}: above, axial "
        "and coronal through both sigmoid notches; below, sagittal through the right ramus and "
        "the left. A picture cannot show that this is so.",
        "The model was tested on slices cut from the CT by rule, not on slices chosen by eye.",
    )
    return Views(
        (np.stack(_quarters(given)) / 255 - 0.5) * WIDTH + LEVEL,
        tuple(map(Tile, TILES, _quarters(np.asarray(grey)))),
        assumed,
    )


def picture_of(views: Views) -> Image.Image:
    """The collage of views that were cut from a CT."""
    grey = np.rint(((views.pixels - LEVEL) / WIDTH + 0.5).clip(0, 1) * 255).astype(np.uint8)
    return Image.fromarray(np.block([[grey[0], grey[1]], [grey[2], grey[3]]]))


def _quarters(picture: Array) -> list[Array]:
    return [tile for row in np.array_split(picture, 2) for tile in np.array_split(row, 2, 1)]
