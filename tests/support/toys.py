"""Tiny patients whose class shows plainly, for tests of training itself."""

import numpy as np

from models.classifier.backbones import Pretrained
from models.classifier.patient import TrainingPatient
from models.classifier.recipe import Augmentation, Recipe

RECIPE = Recipe(epochs=6, batch=8, augmentation=Augmentation(degrees=5, shift=0.05))
CLASSES = ["clear", "lesion"]


class RandomStart(Pretrained):
    """For architectures whose weights the tests do without."""

    def options(self, name):
        return {}


def toy_scan(rng, has_lesion, views=2, pixels=24):
    hu = rng.normal(30, 12, (views, pixels, pixels))
    if has_lesion:
        row, column = rng.integers(4, pixels - 12, 2)
        hu[:, row : row + 8, column : column + 8] += 85
    return hu.astype(np.int16)


def toy_patients(count, every=2, seed=0):
    rng = np.random.default_rng(seed)
    has_lesion = [n % every == 0 for n in range(count)]
    return [
        TrainingPatient(f"p{n}", CLASSES[has], (toy_scan(rng, has),), row=n + 2)
        for n, has in enumerate(has_lesion)
    ]
