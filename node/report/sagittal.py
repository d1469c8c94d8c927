"""The located anatomy on a sagittal view."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from handlers.contract.images import Scan
from models.grid import Array, Grid
from models.locator.anatomy import Structure
from node.report.drawing import BLACK, TEXT, font, greyscale, to_image

COLOURS = {"larynx": "#4dd9e8", "mandible": "#ffa657"}
WINDOW = (80.0, 700.0)
WIDTH_MM = 200.0


def sagittal_view(scan: Scan, width: int, height: int) -> Image.Image:
    """Anterior on the left. Outlines are whole silhouettes, projected onto the plane."""
    structures = scan.anatomy.whole
    low = np.min([each.low for each in structures.values()], axis=0)
    high = np.max([each.high for each in structures.values()], axis=0)
    centre = (low + high) / 2 + (0, 15, 0)
    centre[0] = next(iter(structures.values())).centre[0]
    pixel_mm = max(WIDTH_MM / width, (high[2] - low[2] + 40) / height)
    down, back = np.indices((height, width)) - np.array([height, width])[:, None, None] / 2
    positions = centre + np.stack([np.zeros_like(back), back, -down], -1) * pixel_mm

    image = to_image(greyscale(scan.volume.thinned_to(2.0).sample(positions), *WINDOW))
    for name, structure in structures.items():
        inside = _silhouette(structure, positions)
        outline = inside & ~ndimage.binary_erosion(inside, iterations=3)
        image.paste(COLOURS[name], mask=Image.fromarray(outline))
    draw = ImageDraw.Draw(image)
    for letter, place in (
        ("A", (18, height / 2)),
        ("P", (width - 18, height / 2)),
        ("S", (width / 2, 20)),
        ("I", (width / 2, height - 20)),
    ):
        draw.text(place, letter, TEXT, font(24, True), "mm", stroke_width=3, stroke_fill=BLACK)
    return image


def _silhouette(structure: Structure, positions: Array) -> Array:
    grid = structure.probability
    origin = np.array([positions[0, 0, 0], *grid.origin[1:]])
    flat = Grid(grid.values.max(2, keepdims=True), origin, grid.spacing)
    return ndimage.gaussian_filter(flat.sample(positions), 3) > 0.5
