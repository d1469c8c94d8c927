"""Joins the image model's and the record model's probabilities."""

import numpy as np

from models.estimates import log_loss
from models.grid import Array


def fuse(image: Array, record: Array, image_weight: float) -> Array:
    return image_weight * image + (1 - image_weight) * record


def best_image_weight(image: Array, record: Array, classes: Array) -> float:
    """By log loss on validation patients. Neither model is silenced on so little evidence."""
    weights = np.arange(1, 10) / 10
    return float(min(weights, key=lambda weight: log_loss(fuse(image, record, weight), classes)))
