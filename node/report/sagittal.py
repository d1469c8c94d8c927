"""The located anatomy on a sagittal view."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from handlers.geometry.images import Scan
from handlers.geometry.shading import greyscale
from models.grid import Array
from models.locator.anatomy import Structure
from node.report.drawing import BLACK, TEXT, font

COLOURS = {"larynx": "#4dd9e8", "mandible": "#ffa657"}
WINDOW = (80.0, 700.0)
WIDTH_MM = 200.0


def sagittal_view(scan: Scan, width: int, height: int) -> Image.Image:
    """Anterior on the left. Outlines are silhouettes, projected onto the plane."""
    structures = scan.anatomy.whole
    low = np.min([each.low for each in structures.values()], axis=0)
    high = np.max([each.high for each in structures.values()], axis=0)
    centre = (low + high) / 2 + (0, 15, 0)
    first = next(iter(structures.values()))
    centre[0] = first.centre[0]
    pixel_mm = max(WIDTH_MM / width, (high[2] - low[2] + 40) / height)
    y = centre[1] + (np.arange(width) - width / 2) * pixel_mm
    z = centre[2] - (np.arange(height) - height / 2) * pixel_mm

    # The slices that the locator read, so that no other has to be decoded.
    located_in = scan.volume.thinned_to(first.probability.spacing[2])
    image = greyscale(located_in.sample_lattice(centre[:1], y, z)[..., 0], *WINDOW)
    for name, structure in structures.items():
        inside = _silhouette(structure, y, z)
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


def _silhouette(structure: Structure, y: Array, z: Array) -> Array:
    grid = structure.probability
    steps = np.diag([(z[1] - z[0]) / grid.spacing[2], (y[1] - y[0]) / grid.spacing[1]])
    corner = grid.index(np.array([0, y[0], z[0]]))[:2]
    flat = ndimage.affine_transform(
        grid.values.max(2), steps, corner, (len(z), len(y)), order=1, mode="grid-constant"
    )
    return ndimage.gaussian_filter(flat, 3) > 0.5
