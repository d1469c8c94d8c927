"""Patches cover what is needed, and a whole scan's are nnU-Net's own."""

from math import prod

import numpy as np
from nnunetv2.inference.sliding_window_prediction import compute_steps_for_sliding_window

from models.segmenter.nnunet.patches import patch_starts


def test_any_part_of_any_scan():
    random = np.random.default_rng(0)
    for _ in range(500):
        patch = random.integers(8, 64, 3)
        shape, step = patch + random.integers(0, 200, 3), random.choice([0.3, 0.5, 0.8, 1])
        whole = patch_starts(shape, list(map(range, shape)), patch, step)
        assert whole == compute_steps_for_sliding_window(shape, patch, step)

        needed = [range(*sorted(random.choice(n + 1, 2, replace=False))) for n in shape]
        starts = patch_starts(shape, needed, patch, step)
        assert prod(map(len, starts)) <= prod(map(len, whole))
        for axis, part, side, length in zip(starts, needed, patch, shape, strict=True):
            covered = {i for start in axis for i in range(start, start + side)}
            assert set(part) <= covered <= set(range(length))


def test_a_neck_that_nearly_fills_its_scan_still_halves_the_work():
    needed = [range(56, 300), range(30, 234), range(24, 230)]
    starts = patch_starts((300, 256, 256), needed, (128, 128, 128), 0.5)
    assert starts == [[56, 114, 172], [30, 106], [24, 102]]
