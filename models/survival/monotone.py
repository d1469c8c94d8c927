"""Keeps a model's curves in the order of the T and N categories."""

import numpy as np

from models.grid import Array


def never_rising(curves: Array, weights: Array) -> Array:
    """Weighted isotonic regression along the second axis of (patients, levels, ...) curves.

    Neighbouring levels that are out of order get their weighted mean, so a rare level moves and a
    common one hardly does. It keeps any order that holds along the other axes, such as time.
    """
    weights = weights.reshape(weights.shape + (1,) * (curves.ndim - 2))
    levels = range(curves.shape[1])
    means = {
        (first, last): (curves * weights)[:, first : last + 1].sum(axis=1)
        / weights[:, first : last + 1].sum(axis=1)
        for first in levels
        for last in levels[first:]
    }
    fitted = [
        np.min(
            [np.max([means[first, last] for last in levels[k:]], 0) for first in levels[: k + 1]], 0
        )
        for k in levels
    ]
    return np.stack(fitted, axis=1)
