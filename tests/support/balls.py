"""Balls in a block of tissue, for tests of the trainer of outlines."""

import numpy as np

from models.grid import Grid
from models.segmenter.unet.plan import UNetPlan
from models.segmenter.unet.scans import ContouredScan

NAMES = ("left", "right", "marker")
PLAN = UNetPlan(
    spacing_mm=(4, 4, 4),
    patch=(16, 24, 24),
    channels=(8, 16, 16),
    features=8,
    structures=NAMES,
    mirrored=(1, 0, None),
)
BALLS = {"left": ((26, 0, 0), 300), "right": ((-26, 0, 0), 300), "marker": ((0, 26, 0), 1200)}


def balls(seed=0, spacing=(4.0, 4.0, 4.0), without=()):
    """The two sides' balls look alike, so only their place tells them apart."""
    shape = np.rint(np.array([64, 96, 96]) / spacing[::-1]).astype(int)
    origin = -(shape[::-1] - 1) / 2 * spacing
    grid = Grid(np.full(shape, 30, np.int16), origin, np.array(spacing))
    shift, masks = np.random.default_rng(seed).uniform(-4, 4, 3), {}
    for name, (centre, hu) in BALLS.items():
        masks[name] = np.linalg.norm(grid.positions() - centre - shift, axis=-1) < 14
        grid.values[masks[name]] = hu
    return ContouredScan(grid, {name: m for name, m in masks.items() if name not in without})
