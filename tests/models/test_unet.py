"""The trainer of outlines, from its plan to its label map, on balls in a block of tissue."""

import numpy as np
import pytest
import torch
from balls import NAMES, PLAN, balls
from monai.networks.nets import UNet

from models.checkpoint import Checkpoint
from models.device import on_the_cpu
from models.errors import HyoidError
from models.segmenter.unet import crops, fitting, pool
from models.segmenter.unet.blocks import u_net
from models.segmenter.unet.fitting import TrainingRecipe, fit_network, partial_label_loss
from models.segmenter.unet.pipeline import UNetPipeline, label_numbers
from models.segmenter.unet.planning import plan_for
from models.segmenter.unet.scans import ContouredScan, ScanSummary
from models.weights import weights_of


def fitted(scans, path, on_progress=lambda _: None, **budget):
    summaries, recipe = [ScanSummary.of(each) for each in scans], TrainingRecipe(**budget)
    with on_the_cpu():
        return fit_network(scans, summaries, PLAN, recipe, Checkpoint(path, "run"), on_progress)


def summary(spacing, **more):
    return ScanSummary(spacing_mm=spacing, extent_mm=(400, 300, 350), volume_ml={"a": 9}, **more)


def test_a_scan_comes_back_from_its_arrays_with_absent_and_unknown_kept_apart():
    scan = balls(without=["right"])
    scan.masks["marker"][:] = False
    back = ContouredScan.from_arrays(scan.to_arrays())
    assert list(back.masks) == ["left", "marker"]
    np.testing.assert_array_equal(back.masks["left"], scan.masks["left"])
    assert ScanSummary.of(back).volume_ml == pytest.approx({"left": 11.5, "marker": 0}, rel=0.1)


def test_coarse_scans_keep_their_spacing_and_fine_ones_lose_only_their_finest_axes():
    with on_the_cpu():
        coarse, fine = (
            plan_for([summary(each)], ["a"], {"a": "a"}) for each in [(3.9, 3.9, 2.5), (1, 1, 3)]
        )
    assert (coarse.spacing_mm, coarse.patch) == ((3.9, 3.9, 2.5), (64, 40, 40))
    assert 1.4 < fine.spacing_mm[0] == fine.spacing_mm[1] < 1.8 and fine.spacing_mm[2] == 3
    assert min(np.multiply(fine.patch[::-1], fine.spacing_mm)) > 135


def test_too_many_structures_are_refused():
    names = [f"s{n}" for n in range(61)]
    with pytest.raises(HyoidError, match="61 structures"):
        plan_for([summary((1, 1, 1))], names, dict(zip(names, names, strict=True)))


def test_structures_that_overlap_in_the_cohort_both_keep_their_shared_voxels():
    scan = balls()
    scan.masks["marker"] |= scan.masks["left"]
    plan = plan_for([ScanSummary.of(scan)], NAMES, dict(zip(NAMES, NAMES, strict=True)))
    assert [plan.numbers_of(name) for name in NAMES] == [(1, 4), (2,), (3, 4)]
    voxels = [(0.9, 0, 0.6), (0.6, 0.9, 0), (0, 0, 0.7), (0.4, 0.4, 0.4), (0.6, 0.9, 0.6)]
    assert label_numbers(np.transpose(voxels), [0, 1, 2], plan).tolist() == [4, 2, 3, 0, 4]


@pytest.mark.parametrize("seed", range(6))
def test_masks_stay_on_their_anatomy_in_any_pose(seed):
    rng, scan = np.random.default_rng(seed), pool.PooledScan.of(balls(spacing=(1.5, 2.0, 2.0)))
    centre = crops.place_for(scan, "marker", PLAN, PLAN.patch, rng)
    pose, warp = crops.random_pose(rng, 1), crops.random_warp(PLAN.patch, rng)
    crop = crops.cut(scan, PLAN, centre, pose, PLAN.patch, warp)
    inside, bright = crop.masks[2] > 0.5, crop.hu > 615
    assert bright.sum() > 20 and (inside != bright).sum() <= 0.03 * bright.sum()


def test_an_unturned_crop_is_not_blurred():
    scan, rng = pool.PooledScan.of(balls()), np.random.default_rng(0)
    centre = crops.place_for(scan, "left", PLAN, PLAN.patch, rng)
    crop = crops.cut(scan, PLAN, centre, crops.random_pose(rng, 0), PLAN.patch)
    assert set(crop.hu.round().unique().tolist()) <= {-1000, 30, 300, 1200}


def test_mirroring_swaps_the_sides_and_forgets_a_structure_with_no_partner():
    scan = pool.PooledScan.of(balls(without=["right"]))
    crop = crops.mirrored(crops.cut(scan, PLAN, np.zeros(3), np.eye(3), PLAN.patch), PLAN)
    assert crop.known.tolist() == [False, True, False]
    assert crop.masks[1][..., :12].sum() == crop.masks[1].sum() > 100


def test_a_structure_that_was_not_contoured_teaches_nothing_and_an_absent_one_does():
    scan = balls(without=["right"])
    scan.masks["marker"][:] = False
    crop = crops.cut(pool.PooledScan.of(scan), PLAN, np.zeros(3), np.eye(3), PLAN.patch)
    logits = torch.zeros(1, 3, *PLAN.patch, requires_grad=True)
    partial_label_loss(logits, [crop]).backward()
    left, right, marker = logits.grad[0]
    assert left.any() and not right.any() and (marker > 0).all()


def test_the_pool_holds_a_few_scans_and_comes_round_to_all(monkeypatch):
    monkeypatch.setattr(pool, "POOL_BYTES", 1)
    scan, read = balls(), []

    class Cohort:
        def __len__(self):
            return 40

        def __getitem__(self, k):
            read.append(k)
            return scan

    scans, rng = pool.ScanPool(Cohort(), [ScanSummary.of(scan)] * 40, 0), np.random.default_rng(0)
    for step in range(160):
        scans.move_to(step)
        drawn = [scans.draw(rng, "left") for _ in range(4)]
        assert len(scans._held) <= pool.FEWEST_SCANS and all(drawn)
    assert set(read) == set(range(40)) and len(read) <= 40 + pool.FEWEST_SCANS


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "CHECKPOINT_SECONDS", 0)
    scans, shares = [balls(0), balls(1)], []

    def interrupt(share):
        if share == 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fitted(scans, tmp_path / "a", interrupt, steps=4)
    resumed, _ = fitted(scans, tmp_path / "a", shares.append, steps=4)
    unbroken, _ = fitted(scans, tmp_path / "b", steps=4)
    assert shares == [0.5, 0.75, 1] and weights_of(resumed) == weights_of(unbroken)


def test_a_budget_of_minutes_decides_the_steps(tmp_path, monkeypatch):
    seconds = iter(range(0, 1000, 10))
    monkeypatch.setattr(fitting, "monotonic", lambda: next(seconds))
    assert fitted([balls()], tmp_path / "run", minutes=1)[1] == 6


@pytest.mark.slow
def test_it_learns_sides_from_partial_labels_and_outlines_a_finer_scan(tmp_path):
    scans = [balls(n, without=[NAMES[n % 3]]) for n in range(9)]
    network, _ = fitted(scans, tmp_path / "run", steps=400, learning_rate=0.015)
    unseen = balls(99, spacing=(2.0, 2.0, 2.0))
    with on_the_cpu():
        pipeline = UNetPipeline(PLAN, weights_of(network))
    ct, affine = unseen.ct.values.T.astype(np.float32), np.diag([-2.0, -2, 2, 1])
    labels = pipeline.segment(ct, affine, (slice(None),) * 3, lambda _: None).T
    for number, truth in enumerate(unseen.masks.values(), 1):
        found = labels == number
        assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.8


@pytest.mark.parametrize("channels", [(4, 6), (4, 4), (4, 6, 8, 10)])
def test_the_network_is_monais(channels):
    strides = (2,) * (len(channels) - 1)
    theirs = UNet(3, 2, 5, channels, strides, num_res_units=2, norm="batch", act="leakyrelu")
    theirs.set_submodule("model.2", theirs.get_submodule("model.2.0"))
    ours, image = u_net(2, 5, channels), torch.randn(2, 2, 16, 8, 24)
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours(image), theirs(image))
