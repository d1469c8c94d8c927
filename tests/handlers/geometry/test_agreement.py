"""Dice, surface distances and limits of agreement, against other libraries and known answers."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK
import torch
from monai.metrics import compute_average_surface_distance, compute_hausdorff_distance
from scipy import ndimage

from handlers.geometry.agreement import dice, share_inside, surface_distance
from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from models.evaluation.bland_altman import BlandAltman

SHAPE, SPACING = (20, 40, 36), (2.5, 0.9, 0.7)
VOLUME = Volume(
    origins=np.arange(SHAPE[0])[:, None] * np.array([0, 0, SPACING[0]]),
    row_step=np.array([0, SPACING[1], 0]),
    column_step=np.array([SPACING[2], 0, 0]),
    slice_shape=SHAPE[1:],
    thickness_mm=SPACING[0],
    decode=None,
)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(4))
def test_the_figures_equal_monais_and_simpleitks(seed):
    noise = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(2, *SHAPE)), (0, 2, 4, 4)
    )
    a, b = noise[0] > noise.std(), noise.sum(0) > 1.5 * noise.std()
    a[:3], b[:, :5] = False, False
    ours = Mask.of(VOLUME, a), Mask.of(VOLUME, b)

    overlap = SimpleITK.LabelOverlapMeasuresImageFilter()
    overlap.Execute(*(SimpleITK.GetImageFromArray(each.astype(np.uint8)) for each in (a, b)))
    assert 0 < dice(*ours) == pytest.approx(overlap.GetDiceCoefficient())
    pair = [torch.from_numpy(each)[None, None] for each in (a, b)]
    hd95 = compute_hausdorff_distance(*pair, True, percentile=95, spacing=SPACING)
    mean = compute_average_surface_distance(*pair, True, symmetric=True, spacing=SPACING)
    distance = surface_distance(*ours)
    assert distance.hd95_mm == pytest.approx(hd95.item(), rel=1e-4)
    assert distance.mean_mm == pytest.approx(mean.item(), rel=1e-4)


def test_thick_slices_weigh_more_and_tilt_lengthens_distances():
    heights = np.concatenate([np.arange(10), 9 + 3 * np.arange(1, 11)])
    volume = replace(VOLUME, origins=heights[:, None] * np.array([0, 0.75, 1]))
    thin, thick = (Mask(volume, (k, 4, 4), np.ones((1, 1, 1), bool)) for k in (2, 15))
    both = np.zeros(SHAPE, bool)
    both[[2, 15], 4, 4] = True
    assert share_inside(Mask.of(volume, both), thick) == pytest.approx(0.75)
    assert dice(thin, thick) == 0
    assert surface_distance(thin, thick).mean_mm == pytest.approx((27 - 2) * 1.25)


def test_limits_of_agreement_are_the_textbooks_and_their_intervals_are_by_patient():
    pairs = np.random.default_rng(0).normal((20, 22), 3, (30, 2))
    differences = pairs[:, 1] - pairs[:, 0]
    single = BlandAltman.of([each[None] for each in pairs])
    assert single.bias.value == pytest.approx(differences.mean())
    reach = 1.96 * differences.std(ddof=1)
    assert single.lower_limit.value == pytest.approx(differences.mean() - reach)
    assert single.upper_limit.value == pytest.approx(differences.mean() + reach)

    repeated = BlandAltman.of([np.tile(each, (8, 1)) for each in pairs])
    assert (repeated.pairs, repeated.bias.n) == (240, 30)
    assert repeated.bias.low == pytest.approx(single.bias.low)
    assert BlandAltman.of([pairs]) is None
