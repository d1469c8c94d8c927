"""What a picture may not show: burned-in text, heat on the air, or a map for no class."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from ct_forms import multi_frame
from driving import analyze
from PIL import Image
from samples import (
    as_files,
    assert_conforms,
    changed,
    phantom,
    report_text,
    save_dicom,
    tiny_scan,
    with_finding,
)
from stepped_node import SteppedNode, locate_once

from handlers.clinical.sites import Site
from handlers.contract.case import Indication
from handlers.contract.classification import Attention
from handlers.geometry.collage import picture_of
from handlers.geometry.images import Plane, Tile, Views
from node.analysis.assessor import Assessor
from node.analysis.loading import ModelSet, load_model
from node.config.destinations import Destination
from node.delivery.permissions import released_to
from node.demo.nose import make_frame
from node.demo.scanner import photograph, scan
from node.fhir.chart import NO_SOURCE
from node.imaging.parsing import parse
from node.imaging.series_choice import rank_series
from node.registry.installed import SHIPPED_LOCATOR, describe, open_bundle
from node.registry.model_info import ModelState
from node.report.heatmap import VIEW_LEFT, VIEW_SIZE, VIEW_TOP
from node.report.result_set import content_of, pages_of, render_dicom
from node.report.results_json import study_entry
from node.storage import previews

TEXT_DECLARED = "marked as having burned-in text"


@pytest.fixture(scope="module")
def assess(locator, staging_bundle, nose_bundle):
    bundles = map(open_bundle, (staging_bundle, nose_bundle))
    loaded = [(describe(each, ModelState.SHADOW), load_model(each, None)) for each in bundles]
    models = ModelSet.of([(SHIPPED_LOCATOR, locator), *loaded])
    assessor = Assessor(models, lambda _: NO_SOURCE, (Indication(Site.OROPHARYNX, "the test"),))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("node.analysis.exams.locate", locate_once)
        yield lambda images: assessor.study(images[0].StudyInstanceUID, as_files(images))


@pytest.fixture(scope="module")
def assessed(assess):
    return assess(scan(phantom().ct))


def results_of(assessment):
    return [parse(file.content) for file in render_dicom(assessment, None)]


def is_declared(images):
    (candidate,), _ = rank_series(as_files(images))
    return [source.has_burned_in_text for source in candidate.volume.sources]


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize(
    ("written", "meaning"),
    [
        *((each, True) for each in ("YES", "yes", " Yes  ", "YES\0", "Y", "TRUE", ["NO", "YES"])),
        *((each, False) for each in ("NO", " no ")),
        ("", None),
    ],
)
def test_a_declaration_is_read_however_it_is_written(written, meaning):
    assert is_declared(tiny_scan(BurnedInAnnotation=written)) == [meaning] * 12


@pytest.mark.parametrize("legacy", [False, True])
def test_a_multi_frame_file_declares_for_all_its_frames(legacy):
    file = multi_frame(tiny_scan(BurnedInAnnotation="YES"), legacy)
    assert is_declared([file]) == [True] * 12


def test_a_converted_file_declares_in_its_functional_groups():
    shared = multi_frame(tiny_scan(), legacy=True)
    group = shared.SharedFunctionalGroupsSequence[0]
    group.UnassignedSharedConvertedAttributesSequence[0].BurnedInAnnotation = "YES"
    assert is_declared([shared]) == [True] * 12

    own = multi_frame(tiny_scan(BurnedInAnnotation="NO"), legacy=True, share=False)
    group = own.PerFrameFunctionalGroupsSequence[3]
    group.UnassignedPerFrameConvertedAttributesSequence[0].BurnedInAnnotation = "YES"
    assert sorted(is_declared([own])) == [False] * 11 + [True]


@pytest.mark.parametrize("form", ["one slice", "enhanced"])
def test_no_pixel_of_a_ct_that_declares_text_is_drawn(assess, images, form, tmp_path):
    if form == "enhanced":
        images = changed([multi_frame(images)], BurnedInAnnotation="YES")
    else:
        images[40].BurnedInAnnotation = "YES"
    assessment = assess(images)

    def refuse(_):
        raise AssertionError("a slice was decoded for a picture")

    exam = assessment.exam
    blind = replace(exam.images, volume=replace(exam.images.volume, decode=refuse))
    report, summary = results_of(replace(assessment, exam=replace(exam, images=blind)))
    assert "summary" in summary.SeriesDescription and summary.BurnedInAnnotation == "NO"
    text = report_text(report)
    assert "Assumes known cancer" in text and "heatmap series" not in text
    assert f"{TEXT_DECLARED}, which may identify the patient, so the CT is not shown" in text
    assert TEXT_DECLARED in study_entry(assessment).as_json()["findings"][0]["remarks"][-1]
    for path in save_dicom([report, summary], tmp_path).iterdir():
        assert_conforms(path)


def test_a_declaration_in_a_series_that_was_not_used_costs_no_picture(assess, images):
    other = tiny_scan(1, StudyInstanceUID=images[0].StudyInstanceUID, BurnedInAnnotation="YES")
    assert len(pages_of(assess([*images, *other]))) > 1


def test_a_declaration_that_comes_later_makes_a_new_result_even_with_no_finding(assess, images):
    def content():
        return content_of(replace(assess(images), answers=()))

    before = content()
    images[0].BurnedInAnnotation = "YES"
    assert content() != before


def test_only_the_photographs_that_declare_text_are_left_out(assess):
    images = photograph([make_frame(seed, "nasopharyngeal carcinoma") for seed in (900, 901)])
    assert len(pages_of(assess(images))) == 3
    for marked, other in (images, images[::-1]):
        marked.BurnedInAnnotation, other.BurnedInAnnotation = "YES", "NO"
        assessment = assess(images)
        photo = assessment.exam.images.photos[marked.InstanceNumber - 1]
        object.__setattr__(photo, "decode", None)  # so that drawing it would raise
        report, _, heatmap = results_of(assessment)
        assert heatmap.SourceImageSequence[0].ReferencedSOPInstanceUID == other.SOPInstanceUID
        assert f"1 of 2 images is {TEXT_DECLARED}" in report_text(report)


def test_analyze_and_the_console_get_no_pixels_either(tmp_path, staging_bundle, images):
    def holds_the_ct(picture):
        """The sagittal view is the only grey area: letters and bars are thin, or tinted."""
        rgb = np.asarray(picture)
        return ((np.ptp(rgb, axis=-1) == 0) & (rgb[..., 0] > 40)).sum() > 20_000

    def analysed(name):
        options = "--model", staging_bundle, "--site", "oropharynx"
        analyze(save_dicom(images, tmp_path / name), out := tmp_path / f"{name}-out", *options)
        pictures = [Image.open(path) for path in out.glob("*.png")]
        captures = (pydicom.dcmread(path) for path in out.glob("*.dcm"))
        return [*pictures, *(each.pixel_array for each in captures if "PixelData" in each)]

    with SteppedNode(tmp_path / "node", names=["clinical"]) as node:
        assert all(map(holds_the_ct, analysed("plain")))
        images[-1].BurnedInAnnotation = "YES"
        assert list(map(holds_the_ct, analysed("marked"))) == [False, False]

        node.registry.install(open_bundle(staging_bundle))
        status = node.process(images, "HYOID_OROPHARYNX")
        with node.store.database.reading() as session:
            drawn = previews.of_study(session, status["study_uid"])
    assert [each.series for each in drawn] == ["summary"] and TEXT_DECLARED in status["reason"]


@pytest.mark.parametrize(
    ("classes", "possible", "has_heatmaps"),
    [("AB", "A", True), ("AB", "AB", False), ("ABCD", "ABC", True), ("ABCD", "ABCD", False)],
)
def test_a_clinical_heatmap_needs_a_class_to_be_ruled_out(
    assessed, classes, possible, has_heatmaps
):
    probabilities = dict.fromkeys(classes, 1 / len(classes))
    assessment = with_finding(
        assessed, label="A", possible=tuple(possible), probabilities=probabilities
    )
    first, *_ = assessment.answers
    approved = replace(first, model=replace(first.model, state=ModelState.APPROVED))
    assessment = replace(assessment, answers=(approved,))
    pacs = Destination(name="pacs", ae_title="PACS", host="127.0.0.1", port=104)
    research = pacs.model_copy(update={"research": True})
    assert len(results_of(released_to(research, assessment))) > 2
    assessment = released_to(pacs, assessment)
    report, _, *heatmaps = results_of(assessment)
    text = report_text(report)
    assert bool(heatmaps) == ("heatmap series" in text) == has_heatmaps
    assert ("No heatmap is given, as no class is ruled out." in text) != has_heatmaps
    assert (
        bool(study_entry(assessment).as_json()["findings"][0]["heatmap_peak_lps_mm"])
        == has_heatmaps
    )


@pytest.mark.parametrize("window", [(50.0, 380.0), (100.0, 600.0)])
@pytest.mark.parametrize("kind", ["scan", "collage"])
def test_heat_colours_the_tissue_and_never_the_air(assessed, window, kind):
    neck = assessed.exam.scan
    place = plane = Plane(neck.anatomy.whole["larynx"].centre, 200)
    hu = plane.cut_from(neck.volume, VIEW_SIZE)
    if kind == "collage":
        grey = np.asarray(picture_of(Views(np.stack([hu] * 4), ())))[:VIEW_SIZE, :VIEW_SIZE]
        place = Tile("a tile", grey)
    attention = Attention(np.ones((1, 8, 8), np.float32), (place,), window)
    _, heatmap = pages_of(with_finding(assessed, attention=attention))
    view = np.asarray(heatmap.image)[VIEW_TOP:, VIEW_LEFT:][:VIEW_SIZE, :VIEW_SIZE]
    is_coloured = np.ptp(view, axis=-1) > 20  # the letters are nearly white
    is_air, is_tissue = hu < -250, hu > (-180 if kind == "scan" else -110)
    assert min(is_air.mean(), is_tissue.mean()) > 0.1
    assert not is_coloured[is_air].any() and is_coloured[is_tissue].mean() > 0.995
