"""A collage is answered as its CT would be, or not at all."""

import io

import numpy as np
import pytest
import torch
from driving import analyze
from matplotlib.cbook import get_sample_data
from paths import STORED
from PIL import Image, ImageOps
from samples import not_a_demo, phantom

from handlers.clinical.sites import Site
from handlers.contract.case import Case, Indication
from handlers.errors import NotAssessedError
from handlers.geometry.collage import picture_of, views_in
from handlers.geometry.images import Collage, Scan, ViewPlan, Views
from handlers.questions.resectability import TASK, prepare
from models.bundle import Bundle
from models.classifier.channels import as_input
from node.analysis.loading import load_model

STATED = (Indication(Site.ORAL_CAVITY, "the test"),)


def collage(picture):
    return Collage(lambda: np.asarray(picture.convert("RGB")))


def as_screenshot(picture):
    picture.resize((1001, 1000), Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG")
    return Image.open(file)


@pytest.fixture
def handler(demo_handlers):
    return demo_handlers["resectability"]


@pytest.fixture
def picture(handler, neck):
    return picture_of(prepare(Case(neck), handler.trained.settings.plan))


@pytest.mark.parametrize("preset", TASK.presets.values(), ids=TASK.presets)
def test_a_picture_holds_all_that_either_preset_reads_of_every_density(preset):
    hu = np.arange(-1024, 3072).reshape(4, 32, 32)
    again = views_in(collage(picture_of(Views(hu, ()))), ViewPlan(pixels=32)).pixels
    inputs = [as_input(e[None], preset.recipe.channels, torch.device("cpu")) for e in (hu, again)]
    assert (inputs[0] - inputs[1]).abs().max() < 0.015


@pytest.mark.parametrize("label", ["borderline", "resectable upfront"])
def test_the_collage_of_a_ct_gets_the_answer_of_that_ct(handler, neck, label):
    case = Case(Scan(phantom(label=label).volume(), neck.anatomy), STATED)
    own, picture = handler.assess(case), picture_of(prepare(case, handler.trained.settings.plan))
    for given, within in ((picture, 0.01), (as_screenshot(picture), 0.1)):
        finding = handler.assess(Case(collage(given), STATED))
        assert finding.value.label == own.value.label == label
        assert finding.value.probabilities == pytest.approx(own.value.probabilities, abs=within)
        assert np.abs(finding.value.attention.maps - own.value.attention.maps).mean() < 0.01
        assert "176 mm wide, at W 400 L 40" in " ".join(finding.assumptions)


def test_what_is_no_collage_gets_no_answer(handler, picture):
    with get_sample_data("grace_hopper.jpg") as file:
        portrait = Image.open(file).resize((512, 512))
    for given, reason in (
        (portrait, "in colour"),
        (portrait.convert("L"), "unlike those that the model learnt from"),
        (ImageOps.invert(picture), "unlike"),
        (picture.point(lambda grey: grey // 2), "unlike"),
        (Image.new("L", (256, 256)), "unlike"),
        (picture.resize((400, 300)), "400 x 300 pixels, and a collage is square"),
        (picture.resize((100, 100)), "the model needs 128"),
    ):
        with pytest.raises(NotAssessedError, match=reason):
            handler.assess(Case(collage(given), STATED))
    with pytest.raises(NotAssessedError, match="no head-and-neck cancer is stated"):
        handler.assess(Case(collage(picture)))


def test_an_older_model_that_reads_bone_is_given_no_collage(picture):
    older = Bundle.read(STORED / "0.2.0/resectability")
    with pytest.raises(NotAssessedError, match="densities that a picture does not hold"):
        load_model(older, None).assess(Case(collage(picture), STATED))


def test_analyze_takes_a_collage_also_in_16_bits(demo_bundles, handler, picture, tmp_path):
    not_a_demo(demo_bundles["resectability"]).write(model := tmp_path / "model")
    Image.fromarray(np.asarray(picture).astype(np.uint16) * 257).save(source := tmp_path / "a.png")
    options = "--collage", "--site", "buccal mucosa", "--model", model
    (entry,) = analyze(source, tmp_path / "out", *options)
    (finding,) = entry["findings"]
    expected = handler.assess(Case(collage(picture), STATED)).value.probabilities
    assert finding["probabilities"] == pytest.approx(expected, abs=1e-5)
    assert entry["files"][:2] == ["summary.png", "heatmap-1-1.png"] and not entry["not_assessed"]
