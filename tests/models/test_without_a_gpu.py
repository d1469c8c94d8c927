"""The CUDA paths, on tensors that have a device and no values. A tensor left on the CPU fails."""

import numpy as np
import pytest
import torch
from balls import PLAN, balls
from torch._subclasses import FakeTensorMode
from toys import toy_scan

from models.classifier.channels import as_input
from models.classifier.reading import build_network
from models.classifier.recipe import Augmentation, Head, Recipe
from models.device import IMAGES_A_BATCH
from models.segmenter.unet.fitting import crops_of_structures, partial_label_loss
from models.segmenter.unet.network import OutlineNetwork
from models.segmenter.unet.pool import ScanPool
from models.segmenter.unet.scans import ScanSummary

META = torch.device("meta")
RECIPES = [
    Recipe(),
    Recipe(head=Head.SIDES),
    Recipe(head=Head.PER_IMAGE, backbones=("resnet18",)),
    Recipe(head=Head.ANATOMY, backbones=(), encoder_pixels=32),
]


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda each: each.head.name)
def test_a_classifier_learns_and_answers_on_its_device(recipe, monkeypatch):
    monkeypatch.setitem(IMAGES_A_BATCH, "meta", 2)
    network = build_network(recipe, 2, 64, views=4).to(META)
    stacks = toy_scan(np.random.default_rng(0), True, views=4, pixels=64)[None]
    with FakeTensorMode(allow_non_fake_inputs=True):
        images = as_input(stacks, recipe.channels, META, Augmentation(mirror=True))
        if recipe.head != Head.ANATOMY:  # it is fitted on the CPU
            truth, weights = torch.zeros(1, dtype=int, device=META), torch.ones(1, device=META)
            assert network.loss(images, truth, weights).device == META
        done = network.eval().read(images)
        assert {each.device for each in (done.logits, done.features, done.grad_cam(1))} == {META}


def test_a_segmenter_cuts_its_crops_on_its_device():
    scans = [balls()]
    pool = ScanPool(scans, list(map(ScanSummary.of, scans)), 0)
    network = OutlineNetwork(PLAN.channels, PLAN.features, len(PLAN.structures)).to(META)
    for step in range(12):  # enough to meet each kind of augmentation
        with META:
            crops = crops_of_structures(pool, PLAN, step, np.random.default_rng(step))
        logits = network(torch.stack([crop.hu for crop in crops])[:, None])
        assert partial_label_loss(logits, crops).device == META
