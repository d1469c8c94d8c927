"""A cohort that is kept out of memory trains the same model, and is never on disk in clear."""

import os
from dataclasses import replace

import numpy as np
import pytest
from toys import CLASSES, RECIPE, toy_patients

from models import scratch as scratches
from models.classifier.recipe import Head, Recipe
from models.classifier.training import TrainingSpec, train_classifier
from models.device import on_the_cpu
from models.evaluation.outcomes import outcome_of
from models.scratch import Scratch, ScratchArray
from models.splits import Split
from models.weights import weights_of


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(scratches, "IN_MEMORY_BYTES", 0)
    return Scratch(tmp_path)


def test_an_array_comes_back_and_its_file_has_no_name_and_no_pixels(scratch, tmp_path):
    pixels = np.full((3, 40, 50), 0x4142, np.int16)[:, ::2]
    kept = [scratch.keep(each) for each in (pixels, pixels > 0)]
    assert isinstance(kept[0], ScratchArray) and len(kept[0]) == 3
    np.testing.assert_array_equal(np.asarray(kept[0]), pixels)
    assert np.asarray(kept[1]).dtype == bool
    assert not list(tmp_path.iterdir())
    written = os.pread(scratch._file.fileno(), 10**6, 0)
    assert len(written) > pixels.nbytes and b"BABABA" not in written


@pytest.mark.parametrize(
    "recipe",
    [
        RECIPE.model_copy(update={"epochs": 2}),
        Recipe(head=Head.ANATOMY, backbones=(), encoder_pixels=24),
    ],
    ids=["small", "default"],
)
def test_the_model_and_its_test_are_the_same(scratch, recipe):
    held = [replace(each, lesion=each.pixels > 80) for each in toy_patients(30)]
    kept = [
        replace(each, scans=(scratch.keep(each.pixels),), lesion=scratch.keep(each.lesion))
        for each in held
    ]
    ids = [each.id for each in held]
    split = Split(*map(frozenset, (ids[:18], ids[18:24], ids[24:28], ids[28:])))
    with on_the_cpu():
        plain = train_classifier(TrainingSpec(CLASSES, recipe), held, split)
        spilt = train_classifier(TrainingSpec(CLASSES, recipe, scratch=scratch), kept, split)
    assert weights_of(plain.network) == weights_of(spilt.network)
    one, other = (
        outcome_of(plain, CLASSES, held[0]),
        outcome_of(spilt, CLASSES, kept[0], True, scratch),
    )
    assert one.peak_in_lesion and one.peak_in_lesion == other.peak_in_lesion
    assert one.if_disturbed == other.if_disturbed
