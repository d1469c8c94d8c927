import json
import runpy
from dataclasses import replace
from pathlib import Path

import needs
import numpy as np
import pytest
from driving import analyze, hyoid
from samples import phantom, save_nifti
from scipy.spatial.transform import Rotation

from handlers.kinds.locator.locating import locate
from models.bundle import Bundle
from models.errors import HyoidError
from models.grid import Grid
from models.shipped import shipped_bundle
from node.imaging.folders import open_studies
from node.imaging.series_choice import rank_series

write_table = runpy.run_path(Path(__file__).parents[2] / "scripts/openkbp_tables.py")["write_table"]


def test_on_the_validation_split_it_scores_what_its_card_says_and_beats_the_baseline(tmp_path):
    write_table(needs.data("openkbp/validation"), tmp_path / "validation.csv")
    printed = hyoid("evaluate", "locator", "--cohort", tmp_path / "validation.csv", "--json").stdout
    scores = json.loads(printed)
    for name, stated in shipped_bundle("locator").manifest.evaluation["test"].items():
        for figure, estimate in stated.items():
            assert scores[name][figure]["value"] == pytest.approx(estimate["value"], rel=0.02)

    # The baseline is a plain 0.5 M-parameter U-Net, trained for ten minutes.
    larynx, mandible = scores["larynx"], scores["mandible"]
    assert larynx["median_dice"]["value"] > 0.61
    assert larynx["median_centre_error_mm"]["value"] < 6.9
    assert larynx["centre_within_15_mm"]["value"] > 0.89
    assert mandible["median_dice"]["value"] >= 0.85
    assert mandible["median_centre_error_mm"]["value"] < 3.2


def test_a_thin_toothless_mandible_is_found(tmp_path):
    (study,) = analyze(needs.data("openkbp/train/pt_21/ct.nii.gz"), tmp_path)
    assert study["anatomy"]["mandible"]["volume_ml"] < 30
    assert study["anatomy"]["larynx"]


def test_it_refuses_to_be_scored_on_scans_that_it_learnt_from(tmp_path):
    patient = needs.data("openkbp/train/pt_4")
    table = tmp_path / "seen.csv"
    table.write_text(
        f"patient_id,path,mask_larynx,mask_mandible\nnew,{patient}/ct.nii.gz,{patient}/larynx.nii.gz,"
    )
    with pytest.raises(HyoidError, match="were in the locator's training table"):
        hyoid("evaluate", "locator", "--cohort", table)


def turned(volume, axis, degrees):
    rotation = Rotation.from_euler(axis, degrees, degrees=True).as_matrix()
    steps = {name: rotation @ getattr(volume, name) for name in ("row_step", "column_step")}
    return replace(volume, origins=volume.origins @ rotation.T, **steps), rotation


def with_pixels(volume, change):
    return replace(volume, decode=lambda k: change(volume.decode(k), k)), np.eye(3)


def noisy(hu, k):
    return hu + np.random.default_rng(k).normal(0, 150, hu.shape).astype(np.float32)


@pytest.mark.parametrize(
    "degrade",
    [
        lambda volume: turned(volume, "x", 20),
        lambda volume: turned(volume, "x", -20),
        lambda volume: turned(volume, "z", 20),
        lambda volume: with_pixels(volume, noisy),
        lambda volume: with_pixels(volume, lambda hu, _: np.where(hu > 60, hu * 1.4, hu)),
    ],
    ids=["tilted up", "tilted down", "turned", "noisy", "enhanced"],
)
def test_a_real_neck_is_found_in_the_same_place_under_another_protocol(locator, real_ct, degrade):
    with open_studies(real_ct("neck-picker")) as studies:
        volume = rank_series(*studies.values())[0][0].volume
    degraded, rotation = degrade(volume)
    before, after = locate(volume, locator).whole, locate(degraded, locator).whole
    for name in ("larynx", "mandible"):
        assert np.linalg.norm(after[name].centre - rotation @ before[name].centre) < 7


def test_a_long_scan_gives_the_same_answer_as_a_short_one(locator):
    ct = phantom().ct
    body = np.concatenate([ct.values[:1].repeat(100, 0), ct.values])
    long = replace(phantom(), ct=Grid(body, ct.origin - (0, 0, 300), ct.spacing))
    centres = [locate(each.volume(), locator).whole["larynx"].centre for each in (phantom(), long)]
    assert np.linalg.norm(centres[0] - centres[1]) < 4
    assert np.linalg.norm(centres[0]) < 10


def cylinder_with_airway():
    _, y, x = np.indices((70, 80, 80)) * 3.0 - 120
    return np.where((np.hypot(x, y) < 60) & (np.hypot(x, y + 25) > 9), 40, -1000)


@pytest.mark.parametrize(
    "values",
    [
        cylinder_with_airway(),
        np.full((40, 60, 60), -1000),
        np.zeros((40, 60, 60)),
        np.random.default_rng(0).normal(0, 500, (40, 60, 60)),
    ],
    ids=["cylinder with an airway", "air", "water", "noise"],
)
def test_nothing_is_found_where_there_is_no_neck(tmp_path, values):
    scan = save_nifti(
        Grid(values.astype(np.int16), np.zeros(3), np.full(3, 3.0)), tmp_path / "a.nii"
    )
    (study,) = analyze(scan, tmp_path / "out")
    assert study["anatomy"] == {"larynx": None, "mandible": None}


def test_a_barely_trained_one_finds_nothing_and_knows_its_training_scans(tmp_path):
    write_table(needs.data("openkbp/train"), tmp_path / "all.csv")
    header, *rows = (tmp_path / "all.csv").read_text().splitlines()
    small = [row for row in rows if row.split(",")[0] in ("pt_4", "pt_17", "pt_82")]
    (table := tmp_path / "small.csv").write_text("\n".join([header, *small]))
    hyoid("train", "locator", "--cohort", table, "--out", tmp_path / "mine", "--steps", 2)
    manifest = Bundle.read(tmp_path / "mine").manifest
    assert manifest.evaluation["tuning"]["larynx"]["found"]["n"] == 1
    assert "parotid_left" in manifest.settings["recipe"]["further_structures"]

    scan = save_nifti(phantom().ct, tmp_path / "neck.nii")
    (study,) = analyze(scan, tmp_path / "out", "--model", tmp_path / "mine")
    assert (study["locator"]["model"], study["anatomy"]["larynx"]) == ("mine", None)
    with pytest.raises(HyoidError, match="3 of these scans were in the locator's training table"):
        hyoid("evaluate", tmp_path / "mine", "--cohort", table)
    with pytest.raises(HyoidError, match="3 patients are in both tables"):
        hyoid("train", "locator", "--cohort", table, "--test", table, "--out", tmp_path / "again")
