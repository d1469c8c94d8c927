"""Runs the locator on a volume."""

import numpy as np

from handlers.geometry.volume import Volume
from models.locator.anatomy import Anatomy
from models.locator.locator import Locator

WIDEST_GAP_MM = 10.0


def locate(volume: Volume, locator: Locator) -> Anatomy:
    """Finds the structures. One with slices missing through it counts as not found."""
    spacing = np.array(locator.settings.recipe.spacing_mm)
    anatomy = locator.locate(volume.resample(spacing, outside=np.nan))
    whole, missing = dict(anatomy.whole), dict(anatomy.missing)
    for name, structure in anatomy.whole.items():
        x, y, _ = structure.centre
        bottom, top = np.array([x, y, structure.low[2]]), np.array([x, y, structure.high[2]])
        if volume.gaps_between(bottom, top).max(initial=0) > WIDEST_GAP_MM:
            del whole[name]
            missing[name] = "has slices missing through it"
    return Anatomy(whole, missing)
