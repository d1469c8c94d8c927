"""On a real GPU, Hyoid's own segmenter trains and resumes, and segmenters give the CPU's masks."""

import numpy as np
import pytest
import torch
from balls import PLAN, balls
from monai_models import blobs, config, dice, write_bundle

from models.checkpoint import Checkpoint
from models.device import on_the_cpu
from models.segmenter.monai import pipeline
from models.segmenter.unet import fitting
from models.segmenter.unet.pipeline import UNetPipeline
from models.segmenter.unet.scans import ScanSummary
from models.weights import weights_of
from node.importing.monai_bundle import MonaiOptions, convert

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]
WHOLE = (slice(None),) * 3


def on_both(load, ct, affine):
    with on_the_cpu():
        expected = load().segment(ct, affine, WHOLE, lambda _: None)
    return load().segment(ct, affine, WHOLE, lambda _: None), expected


def test_a_segmenter_is_trained_resumed_and_served(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "CHECKPOINT_SECONDS", 0)
    scans, shares = [balls(seed) for seed in range(4)], []
    given = scans, list(map(ScanSummary.of, scans)), PLAN, fitting.TrainingRecipe(steps=300)

    def interrupt(share):
        if share >= 0.1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fitting.fit_network(*given, Checkpoint(tmp_path / "run", "a"), interrupt)
    monkeypatch.setattr(fitting, "CHECKPOINT_SECONDS", 30)
    network, steps = fitting.fit_network(*given, Checkpoint(tmp_path / "run", "a"), shares.append)
    assert (shares[0], steps) == (0.1, 300)

    unseen = balls(9)
    ct, affine = unseen.ct.values.T.astype(np.float32), np.diag([-4.0, -4, 4, 1])
    found, expected = on_both(lambda: UNetPipeline(PLAN, weights_of(network)), ct, affine)
    assert dice(found == 3, unseen.masks["marker"].T) > 0.7
    assert dice(found > 0, expected > 0) >= 0.99
    assert next(network.parameters()).is_cuda


def test_a_monai_bundle_gives_the_cpus_masks(tmp_path):
    converted, image = convert(write_bundle(tmp_path, config()), MonaiOptions()), blobs()
    ct = image.get_fdata(dtype=np.float32)
    found, expected = on_both(
        lambda: pipeline.load(converted.plan, converted.files), ct, image.affine
    )
    commonest = np.bincount(expected.ravel()).argmax()
    assert (expected != commonest).any() and (found == expected).mean() >= 0.99
