"""The series that holds the cancer is used, whoever names its site."""

from dataclasses import replace

import ehr
import numpy as np
import pydicom
import pytest
from driving import analyze
from PIL import ImageDraw
from samples import as_files, changed, phantom, report_text, save_dicom
from stepped_node import locate_once

from handlers.clinical.chart import ChartStatus
from handlers.clinical.sites import Site
from handlers.contract.case import NOT_READ, Case, Indication
from handlers.contract.criteria import assumptions
from handlers.errors import NotAssessedError
from handlers.kinds.locator.locating import locate
from handlers.questions import cartilage
from models.shipped import shipped_bundle
from node.analysis.exams import exam_in_study
from node.cohort.images import exam_in
from node.demo.scanner import PATIENT_ID, scan
from node.imaging.folders import open_studies
from node.imaging.series_choice import rank_series
from node.jobs.analyze_files import make_assessor
from node.training.preparing import Preparer
from node.training.scans import open_exam

UPPER, LOWER = 2, 3


@pytest.fixture(autouse=True)
def located(monkeypatch):
    volumes = []

    def counting(volume, locator):
        volumes.append(volume)
        return locate_once(volume, locator)

    monkeypatch.setattr("node.analysis.exams.locate", counting)
    return volumes


@pytest.fixture(scope="module")
def assessor():
    return replace(make_assessor(None, [], None, None), chart_only_if_needed=True)


def series(number, slices=slice(None), **attributes):
    images = scan(phantom().ct)[slices]
    return changed(images, StudyInstanceUID="1.2", SeriesNumber=number, **attributes)


def two_passes(better=UPPER):
    """One holds the mandible, and the other the larynx."""
    images = series(UPPER, slice(45)) + series(LOWER, slice(30, None))
    changed([e for e in images if e.SeriesNumber != better], LossyImageCompression="01")
    return images


@pytest.mark.parametrize("better", [UPPER, LOWER])
def test_each_site_gets_its_own_pass(better, locator):
    files = as_files(two_passes(better))
    assert {site: exam_in_study(files, locator, site).header.SeriesNumber for site in Site} == {
        **dict.fromkeys((Site.LARYNX, Site.HYPOPHARYNX), LOWER),
        **dict.fromkeys((Site.ORAL_CAVITY, Site.OROPHARYNX, Site.NASOPHARYNX), UPPER),
        Site.OTHER: better,
    }


@pytest.mark.parametrize("by", ["the sender", "the chart"])
def test_the_site_may_come_with_the_study_or_from_the_chart(by, assessor, located):
    asked = []

    def chart(identity):
        asked.append(identity)
        return ehr.read(ehr.patient(), *[ehr.condition("C32.0")] * (by == "the chart"))

    stated = (Indication(Site.LARYNX, "the AE title LARYNX"),) if by == "the sender" else ()
    assessor = replace(assessor, read_chart=chart, stated=stated)
    assessment = assessor.study("1.2", as_files(two_passes()))
    assert assessment.header.SeriesNumber == LOWER
    assert (len(asked), len(located)) == (1, 2)


def test_the_chart_of_a_skipped_study_is_not_read(assessor):
    stated = (Indication(Site.LARYNX, "the AE title LARYNX"),)
    assessor = replace(assessor, read_chart=pytest.fail, stated=stated)
    assessment = assessor.study("1.2", as_files(series(2, slice(12))))
    assert assessment.skipped and assessment.chart is NOT_READ


def test_the_series_that_the_chart_leads_to_must_agree_with_the_chart(assessor):
    images = two_passes()
    for image in images:
        image.PatientBirthDate = "19990909" if image.SeriesNumber == LOWER else ""

    def chart(identity):
        return ehr.read(ehr.patient(), ehr.condition("C32.0"), identity=identity)

    assessment = replace(assessor, read_chart=chart).study("1.2", as_files(images))
    assert assessment.held and assessment.chart.status == ChartStatus.MISMATCH


def test_a_cohort_and_training_choose_as_serving_does(locator, tmp_path):
    images = two_passes()
    assert exam_in(as_files(images), PATIENT_ID, locator, Site.LARYNX).header.SeriesNumber == LOWER
    with open_exam(save_dicom(images, tmp_path), locator, Site.LARYNX) as exam:
        assert exam.header.SeriesNumber == LOWER


@pytest.mark.parametrize(
    ("whole_neck", "used"),
    [({"XRayTubeCurrent": 30}, LOWER), ({"ImageComments": "190 keV"}, LOWER), ({}, 9)],
    ids=str,
)
def test_more_anatomy_wins_only_in_a_diagnostic_series(whole_neck, used, locator):
    images = series(LOWER, slice(30, None)) + series(9, LossyImageCompression="01", **whole_neck)
    assert exam_in_study(as_files(images), locator, Site.LARYNX).header.SeriesNumber == used


def test_a_question_that_needs_contrast_is_not_put_to_a_high_energy(locator):
    exam = exam_in_study(as_files(series(2, ImageComments="190 keV")), locator)
    assert exam.scan.hides_iodine
    with pytest.raises(NotAssessedError, match="energy too high"):
        assumptions(Case(exam.images), cartilage.TASK.criteria)


def test_training_takes_the_site_from_the_row_or_else_from_the_question(tmp_path):
    task, folder = cartilage.TASK, save_dicom(two_passes(), tmp_path / "in")
    plan = task.presets["default"].plan
    preparer = Preparer(task, plan, shipped_bundle("locator"), tmp_path / "cache")
    assert preparer.prepared(folder, None).pixels is not None
    assert "larynx" in preparer.prepared(folder, None, Site.ORAL_CAVITY).facts.not_assessed


def test_a_cancer_of_the_mouth_gets_the_series_that_reaches_above_the_jaw(locator, neck):
    top = neck.anatomy.whole["mandible"].high[2] + 12
    short = [image for image in series(2) if image.ImagePositionPatient[2] < top]
    files = as_files(short + series(3, LossyImageCompression="01"))
    used = [exam_in_study(files, locator, site) for site in (Site.LARYNX, Site.ORAL_CAVITY)]
    assert [each.header.SeriesNumber for each in used] == [2, 3]


def test_the_energy_is_in_the_report_the_picture_and_the_json(tmp_path, monkeypatch):
    drawn, draw = [], ImageDraw.ImageDraw.text

    def noting(self, place, words, *more, **options):
        drawn.append(words)
        draw(self, place, words, *more, **options)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", noting)
    folder = save_dicom(series(4, SeriesDescription="MonoE 190keV[HU]"), tmp_path / "in")
    (entry,) = analyze(folder, tmp_path / "out", "--site", "larynx")
    named = "series 4: 78 slices 3 mm apart, 190 keV, too high to show iodine"
    assert entry["series"] == named and named in " ".join(drawn)
    assert named in report_text(pydicom.dcmread(tmp_path / "out/1.2-report.dcm"))


@pytest.mark.parametrize(
    ("under_jaw_mm", "is_found"), [(0, True), (3, True), (15, True), (60, False)]
)
def test_a_real_larynx_is_found_with_the_jaw_out_of_view_unless_it_is_cut(
    under_jaw_mm, is_found, locator, real_ct
):
    with open_studies(real_ct("neck-picker")) as studies:
        volume = rank_series(*studies.values())[0][0].volume
    whole = locate_once(volume, locator).whole
    kept = np.flatnonzero(volume.heights < whole["mandible"].low[2] - under_jaw_mm)
    found = locate(replace(volume, origins=volume.origins[kept]), locator).whole
    assert list(found) == ["larynx"] * is_found
    for larynx in found.values():
        assert np.linalg.norm(larynx.centre - whole["larynx"].centre) < 5


def test_a_larynx_under_a_long_neck_needs_no_jaw_until_one_must_be_in_view(locator):
    ct = phantom().ct
    just_under_the_jaw = round((30 - ct.origin[2]) / ct.spacing[2])

    def found(above_mm):
        lower = ct.values[:just_under_the_jaw]
        values = np.concatenate([lower, lower[-1:].repeat((above_mm - 30) // 3, 0)])
        return list(locate(replace(phantom(), ct=ct.with_values(values)).volume(), locator).whole)

    assert (found(75), found(150)) == (["larynx"], [])
