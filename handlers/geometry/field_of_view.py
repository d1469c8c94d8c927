"""Finds the endoscope's picture in a frame, and leaves out the margins, where names are written."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage, spatial

from models.grid import Array

SEARCH_PIXELS = 128
LEAST_FIELD_PIXELS = 100
"""A narrower field loses a tumour's texture when it is enlarged, so the tumour looks normal."""
LEAST_FIELD_SHARE = 0.1
LEAST_REDNESS = 0.1
"""Mucosa under white light is far redder than this; narrow-band and grey pictures are not."""


def field_of_view(rgb: Array, pixels: int) -> Array | None:
    """Crops to a square that is black outside the field. None without enough white-light mucosa."""
    frame = Image.fromarray(rgb)
    outline = _outline(np.asarray(frame.resize((SEARCH_PIXELS,) * 2, Image.Resampling.BOX), float))
    if outline is None:
        return None
    low, high = outline.min(0), outline.max(0)
    if ((high - low) * frame.size).max() < LEAST_FIELD_PIXELS:
        return None
    box = (*(low * frame.size), *(high * frame.size))
    inside = Image.new("1", (pixels, pixels))
    ImageDraw.Draw(inside).polygon(((outline - low) / (high - low) * pixels).ravel().tolist(), 1)
    field = frame.resize((pixels, pixels), Image.Resampling.BILINEAR, box)
    return np.asarray(field) * np.asarray(inside)[..., None]


def _outline(rgb: Array) -> Array | None:
    """The corners of the convex hull of the mucosa, as (x, y) shares of the frame."""
    red, rest = rgb[..., 0], rgb[..., 1:].max(-1)
    redness = (red - rest) / red.clip(1)
    # A morphological opening removes lettering, even red lettering.
    opened = ndimage.binary_opening((redness > 0.04) & (red > 24), iterations=2)
    parts, count = ndimage.label(opened)
    if not count:
        return None
    sizes = np.bincount(parts.ravel())[1:]
    # A glare or a dark passage can divide the picture.
    mucosa = np.isin(parts, 1 + np.flatnonzero(sizes > sizes.max() / 5))
    if mucosa.mean() < LEAST_FIELD_SHARE or np.median(redness[mucosa]) < LEAST_REDNESS:
        return None
    points = (np.argwhere(mucosa)[:, ::-1] + 0.5) / SEARCH_PIXELS
    return np.asarray(points[spatial.ConvexHull(points).vertices])
