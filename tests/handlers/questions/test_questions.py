"""Whom cartilage, resectability and endoscopy are for, and what they look at."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw
from samples import phantom

from handlers.catalogue import TASKS
from handlers.clinical.chart import Cancer, Chart, ChartStatus, DocumentedStage
from handlers.clinical.sites import Site
from handlers.contract.case import Case, Indication
from handlers.errors import NotAssessedError
from handlers.geometry.field_of_view import field_of_view
from handlers.geometry.images import Endoscopy, Orientation, Photo, Scan, ViewPlan
from handlers.kinds.locator.locating import locate
from handlers.questions.endoscopy import CARCINOMA
from node.demo.nose import LOOKS, make_frame

SITES = {"staging": Site.OROPHARYNX, "cartilage": Site.LARYNX, "resectability": Site.ORAL_CAVITY}


def case_for(task, images, **rest):
    return Case(images, (Indication(SITES[task], "the test"),), **rest)


def recorded(*, stage=None, **cancer):
    part = "m" if stage == "M1" else "stage"
    stages = (DocumentedStage(part=part, value=stage, available_at=None),) if stage else ()
    cancers = (Cancer(site=Site.ORAL_CAVITY, code="", available_at=None, **cancer),)
    return Chart(ChartStatus.MATCHED, cancers=cancers, stages=stages)


def endoscopy(*frames, is_nasal=None):
    return Case(Endoscopy(tuple(Photo(frame.copy) for frame in frames), is_nasal))


def keeping(volume, kept):
    return replace(volume, origins=volume.origins[kept], decode=lambda k: volume.decode(kept[k]))


@pytest.mark.parametrize(
    ("task", "label", "side", "caveat"),
    [
        ("cartilage", "invasion", "left", "Does not tell T3 from T4a"),
        ("cartilage", "no invasion", "right", "Uneven ossification"),
        ("resectability", "borderline", "right", "does not assess unresectability"),
        ("resectability", "resectable upfront", "left", "Assumes stage IVA or IVB"),
    ],
)
def test_an_unseen_neck_is_answered_with_its_caveats(
    demo_handlers, locator, task, label, side, caveat
):
    unseen = phantom(700 + len(label), label, side)
    volume = unseen.volume()
    finding = demo_handlers[task].assess(case_for(task, Scan(volume, locate(volume, locator))))
    assert finding.value.label == label
    assumed = " ".join(finding.assumptions)
    assert caveat in assumed and "Assumes a contrast-enhanced scan" in assumed
    if label == TASKS[task].target(None, ()).positive:
        distance = np.linalg.norm(finding.value.attention.peak - unseen.lesion.centre)
        assert distance < unseen.lesion.diameter_mm * 0.75


@pytest.mark.parametrize("task", ["cartilage", "resectability"])
def test_a_scan_without_contrast_a_child_and_another_site_are_not_assessed(
    demo_handlers, neck, task
):
    for case, reason in (
        (case_for(task, replace(neck, has_contrast=False)), "without contrast"),
        (case_for(task, neck, age_years=16), "under 18"),
        (case_for("staging", neck), "the model is not for"),
        (Case(neck), "no head-and-neck cancer is stated"),
        (case_for(task, neck, chart=recorded(treated=True)), "has been treated"),
        (
            case_for(task, replace(neck, volume=replace(neck.volume, thickness_mm=4))),
            "limit is 3 mm",
        ),
    ):
        with pytest.raises(NotAssessedError, match=reason):
            demo_handlers[task].assess(case)


@pytest.mark.parametrize(
    ("chart", "reason"),
    [
        (recorded(is_buccal=False), "not of the buccal mucosa"),
        *((recorded(stage=stage), "not IVA or IVB") for stage in ("II", "IVC", "M1")),
    ],
)
def test_resectability_is_for_locally_advanced_buccal_cancer(demo_handlers, neck, chart, reason):
    with pytest.raises(NotAssessedError, match=reason):
        demo_handlers["resectability"].assess(case_for("resectability", neck, chart=chart))


def test_each_needs_its_own_anatomy_and_no_other(neck, locator):
    def scan_of(kept):
        volume = keeping(neck.volume, list(kept))
        return Case(Scan(volume, locate(volume, locator)))

    def prepared(task, case):
        return TASKS[task].prepare(case, TASKS[task].presets["default"].plan)

    head, throat = scan_of(range(30, 78)), scan_of(range(70))
    assert prepared("resectability", head).pixels.shape == (4, 128, 128)
    assert prepared("cartilage", throat).pixels.shape == (16, 96, 96)
    with pytest.raises(NotAssessedError, match="larynx"):
        prepared("cartilage", head)
    with pytest.raises(NotAssessedError, match="zygomatic arch"):
        prepared("resectability", throat)


def test_the_collage_holds_both_notches_and_cheeks_and_the_crop_the_whole_cartilage(neck):
    views = TASKS["resectability"].prepare(Case(neck), ViewPlan(count=4, pixels=128, field_mm=176))
    axial, coronal, right, left = views.places
    assert [each.orientation for each in views.places] == [*Orientation, Orientation.SAGITTAL]
    assert 98 < axial.centre[2] < 120 and -15 < coronal.centre[1] < 10
    assert (right.centre[0], left.centre[0]) == pytest.approx((-44, 44), abs=6)
    assert (views.pixels[0][:, [0, -1]] < -900).all()

    slices = (
        TASKS["cartilage"].prepare(Case(neck), ViewPlan(count=16, pixels=96, field_mm=96)).places
    )
    assert slices[0].centre[2] > 14 and slices[-1].centre[2] < -10


@pytest.mark.parametrize("task", SITES)
@pytest.mark.parametrize(("mean", "deviation"), [(0, 600), (40, 60)], ids=["wild", "soft"])
def test_a_trained_model_abstains_on_noise_where_the_anatomy_was(
    demo_handlers, neck, task, mean, deviation
):
    def noise(k):
        return np.random.default_rng(k).normal(mean, deviation, neck.volume.slice_shape)

    noisy = replace(neck, volume=replace(neck.volume, decode=noise))
    with pytest.raises(NotAssessedError, match="unlike those that the model learnt from"):
        demo_handlers[task].assess(case_for(task, noisy))


def test_endoscopy_needs_no_cancer_and_tells_the_conditions_apart(demo_handlers):
    for seed, condition in enumerate(LOOKS, 500):
        finding = demo_handlers["endoscopy"].assess(endoscopy(make_frame(seed, condition)))
        assert finding.value.label == condition
        assert "Does not exclude carcinoma." in finding.assumptions
        assert not any("known cancer" in each for each in finding.assumptions)


def test_one_frame_of_carcinoma_among_many_decides(demo_handlers):
    handler = demo_handlers["endoscopy"]
    frames = [make_frame(600 + k, CARCINOMA if k == 3 else "normal") for k in range(20)]
    alone, among = handler.assess(endoscopy(frames[3])), handler.assess(endoscopy(*frames))
    assert among.value.probabilities[CARCINOMA] == pytest.approx(
        alone.value.probabilities[CARCINOMA], abs=1e-4
    )
    assert among.value.label == CARCINOMA
    assert among.value.attention.maps.max((1, 2)).argmax() == 3
    assert "Highest probability of nasopharyngeal carcinoma" in among.remarks[0]


def test_endoscopy_takes_only_white_light_nasal_images(demo_handlers):
    handler, rgb = demo_handlers["endoscopy"], make_frame(1, "normal")
    narrow_band, grey = rgb[..., [1, 0, 2]], rgb[..., [0, 0, 0]]
    red_noise = np.random.default_rng(0).integers(
        (128, 0, 0), (256, 128, 128), (128, 128, 3), np.uint8
    )
    for case, reason in (
        (endoscopy(narrow_band, grey), "no image shows mucosa under white light"),
        (endoscopy(rgb[::4, ::4]), "100 pixels across"),
        (endoscopy(rgb, is_nasal=False), "not of the nose"),
        (endoscopy(red_noise), "unlike those"),
        (endoscopy(*[rgb] * 201), "the limit is 200"),
    ):
        with pytest.raises(NotAssessedError, match=reason):
            handler.assess(case)
    mixed = handler.assess(endoscopy(rgb, grey, red_noise))
    assert "1 image; 1 more left out" in mixed.inputs
    assert any("1 of 3 images" in each for each in mixed.assumptions)


@pytest.mark.parametrize("colour", ["white", "red"])
def test_writing_in_the_margin_does_not_reach_the_field(colour):
    frames = [Image.fromarray(make_frame(1, "normal")) for _ in range(2)]
    ImageDraw.Draw(frames[1]).text((2, 262), "ID 4711 X", colour, font_size=18)
    clean, written = (field_of_view(np.asarray(frame), 128) for frame in frames)
    assert np.array_equal(clean, written)
    assert not written[:16, :16].any() and written[64].any(-1).mean() > 0.95
