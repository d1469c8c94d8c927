"""`hyoid train segmentation`, on small phantoms with a bright tumour and a pair of glands."""

import json
import time
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from driving import analyze, hyoid
from samples import phantom, save_nifti
from thresholds import ball, save_table

from handlers.clinical.sites import Site
from handlers.kinds.common.contoured import StatedPurpose
from handlers.kinds.segmenter import budget
from handlers.kinds.segmenter.purpose import SegmenterPurpose
from handlers.kinds.segmenter.training_set import held_out_rows
from models.bundle import CARD, WEIGHTS, Bundle
from models.errors import HyoidError
from models.grid import Grid
from models.locator.anatomy import Anatomy
from models.segmenter.settings import Label, Role
from models.segmenter.unet.pool import ScanPool
from node.training.context import NodeContext
from node.training.mask_table import MaskTable

pytestmark = pytest.mark.slow
MANIFEST = """
title = "Tumour and glands"
sites = ["oropharynx"]
[labels]
gtvp = "primary"
Gland_L = "anatomy"
Gland_R = "anatomy"
"""


def coarse(values):
    ct = phantom().ct
    return Grid(values[::2, ::4, ::4].copy(), ct.origin, ct.spacing * (4, 4, 2))


def contours(seed):
    return {
        "GTVp": ball((25 * (-1) ** seed, 0, 50 + seed), 18),
        "Gland_L": ball((50, 25, 90), 10),
        "Gland_R": ball((-50, 25, 90), 10),
        "drüse links": ball((40, 20, 0), 10),
    }


def save_patient(folder, seed):
    hu, row = phantom().ct.values + np.int16(seed), {"patient_id": f"mrn{seed}"}
    for (name, mask), value in zip(contours(seed).items(), (2000, -150, -150, 200), strict=True):
        hu[mask] = value
        path = folder / f"{seed}-{name}.nii"
        row[f"mask_{name}"] = save_nifti(coarse(mask.astype(np.uint8)), path)
    return row | {"path": save_nifti(coarse(hu), folder / f"{seed}.nii")}


@contextmanager
def located(neck):
    """Every phantom here has the same anatomy, and its midline is not in question."""
    with (
        mock.patch("node.analysis.exams.locate", lambda *_: neck.anatomy),
        mock.patch("handlers.geometry.midline.mirror_plane", lambda _: None),
    ):
        yield


@pytest.fixture(autouse=True)
def quick_anatomy(neck):
    with located(neck):
        yield


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contoured")
    return [save_patient(folder, seed) for seed in range(8)]


def train(folder, rows, *options, manifest="", name="model"):
    if manifest:
        (folder / "manifest.toml").write_text(manifest)
        options += "--manifest", folder / "manifest.toml"
    table = save_table(folder / "table.csv", rows)
    places = "--cohort", table, "--out", folder / name, "--cache", folder / "cache"
    hyoid("train", "segmentation", *places, *options)
    return Bundle.read(folder / name)


def only(rows, *names):
    columns = "patient_id", "path", *(f"mask_{name}" for name in names)
    return [{column: row[column] for column in columns} for row in rows]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, rows, neck):
    """Two patients lack a contour, one is a child, and one has its glands' names exchanged."""
    folder, rows = tmp_path_factory.mktemp("trained"), [dict(each) for each in rows[:7]]
    rows[0]["mask_GTVp"], rows[1]["mask_Gland_L"], rows[5]["age"] = "", "", 9
    rows[6] |= {"mask_Gland_L": rows[6]["mask_Gland_R"], "mask_Gland_R": rows[6]["mask_Gland_L"]}
    with located(neck):
        # In fewer steps, only some seeds learn the tumour.
        train(folder, rows, "--steps", 200, manifest=MANIFEST)
    return folder


def test_it_learns_a_tumour_and_reports_it_only_for_a_stated_cancer(trained, rows, tmp_path):
    model = "--model", trained / "model"
    (study,) = analyze(rows[7]["path"], tmp_path / "a", *model, "--site", "oropharynx")
    (finding,) = (each for each in study["findings"] if each["kind"] == "outlines")
    tumour = finding["structures"][0]
    assert (tumour["name"], tumour["role"]) == ("GTVp", "primary")
    assert tumour["centre_lps_mm"] == pytest.approx([-25, 0, 57], abs=4)
    assert tumour["volume_ml"] == pytest.approx(4 / 3 * np.pi * 1.8**3, rel=0.4)
    assert "learnt only from patients with cancer" in " ".join(finding["remarks"])
    assert finding["performance"].startswith("In a held-out test of ")

    (study,) = analyze(rows[7]["path"], tmp_path / "b", *model)
    assert not [each for each in study["findings"] if each["kind"] == "outlines"]


def test_the_bundle_says_what_was_learnt_and_from_whom(trained):
    bundle = Bundle.read(trained / "model")
    settings, card = bundle.manifest.settings, bundle.contents[CARD].decode()
    assert settings["plan"]["structures"] == ["GTVp", "Gland_L", "Gland_R", "drüse links"]
    assert settings["plan"]["mirrored"] == [0, 2, 1, None]
    assert [each["name"] for each in settings["labels"]] == ["GTVp", "Gland_L", "Gland_R"]
    assert "GTVp seems to be learnt" in card and "does not detect or exclude cancer" in card
    assert "the patient is under 18: row 7" in card
    assert "Gland_L lies to the right of Gland_R: row 8" in card
    assert not any(b"mrn" in bundle.contents[name] for name in bundle.contents if name != WEIGHTS)
    assert "held-out test" in (trained / "model-evaluation/evaluation.html").read_text()
    assert not (trained / "model.checkpoints").exists()


def test_its_training_patients_are_never_scored(trained, rows, tmp_path):
    def evaluate(rows, *options):
        table = save_table(tmp_path / "t.csv", only(rows, "GTVp"))
        arguments = "--cohort", table, "--out", tmp_path / "report", "--json", *options
        return json.loads(hyoid("evaluate", trained / "model", *arguments).stdout)

    tested = json.loads((trained / "model-evaluation/evaluation.json").read_text())["n"]
    renamed = [row | {"patient_id": f"other{k}"} for k, row in enumerate(rows[:5])]
    with pytest.raises(HyoidError, match=f"was trained on {5 - tested} of these patients"):
        evaluate(renamed)
    rescanned = [rows[7] | {"patient_id": row["patient_id"]} for row in rows[:5]]
    refused = 0
    for row in rescanned:
        with mock.patch.object(MaskTable, "open", side_effect=HyoidError("scored")):
            with pytest.raises(HyoidError) as error:
                evaluate([row])
            refused += "was trained on 1" in str(error.value)
    assert refused == 5 - tested

    figures = evaluate([*renamed, rows[7]], "--unseen-only")
    assert len(figures["left_out"]["the model was trained on this patient"]) == 5 - tested
    assert figures["structures"]["GTVp"]["n"] == tested + 1
    assert figures["structures"]["GTVp"]["median_dice"] > 0.7


def test_the_cache_holds_each_contour_where_it_was_drawn_and_no_clear_pixel(rows, tmp_path):
    first = rows[0] | {"mask_Gland_L": "", "mask_Gland_R": "absent"}
    table, context = save_table(tmp_path / "t.csv", [first]), NodeContext(cache=tmp_path / "cache")
    labels = context.purpose_of(table, None).labels
    scan = context.prepared_masks(table, labels).scan(2)
    assert "Gland_L" not in scan.masks and not scan.masks["Gland_R"].any()
    assert (scan.masks["GTVp"] == (scan.ct.values == 2000)).all()
    centre = scan.ct.position(np.argwhere(scan.masks["GTVp"]).mean(0))
    assert centre == pytest.approx([25, 0, 50], abs=1)

    stored = b"".join(each.read_bytes() for each in context.cache.iterdir())
    assert len(stored) > scan.ct.values.nbytes
    assert np.full(4, 2000, np.int16).tobytes() not in stored and b"GTVp" not in stored

    with mock.patch.object(MaskTable, "open_unlocated", side_effect=AssertionError):
        again = context.prepared_masks(table, labels)
        assert (again.scan(2).ct.values == scan.ct.values).all()
    for each in context.cache.iterdir():
        each.write_bytes(each.read_bytes()[:-9])
    assert (again.scan(2).ct.values == scan.ct.values).all()

    save_table(table, [first | {"mask_GTVp": rows[1]["mask_GTVp"]}])
    assert context.prepared_masks(table, labels).facts[2].leftward_mm["GTVp"] < 0


def test_the_same_command_resumes_and_an_untrained_structure_is_said_to_be(
    rows, tmp_path, monkeypatch
):
    monkeypatch.setattr("models.segmenter.unet.fitting.CHECKPOINT_SECONDS", 0)
    steps, move_to = [], ScanPool.move_to

    def interrupted_once(pool, step):
        steps.append(step)
        if step == 2 and steps.count(2) == 1:
            raise HyoidError("interrupted")
        move_to(pool, step)

    monkeypatch.setattr(ScanPool, "move_to", interrupted_once)
    glands = only(rows[:3], "Gland_L", "Gland_R")
    with pytest.raises(HyoidError, match="interrupted"):
        train(tmp_path, glands, "--steps", 3)
    bundle = train(tmp_path, glands[::-1], "--steps", 3)
    assert (steps.count(1), steps[-1]) == (1, 2)
    assert bundle.manifest.settings["sites"] == []
    assert "Gland_L was NOT LEARNT" in bundle.contents[CARD].decode()
    assert "It did not learn Gland_L, Gland_R." in bundle.manifest.evaluation["headline"]


def test_a_budget_that_is_too_short_still_gives_a_model_and_says_so(rows, tmp_path, caplog):
    bundle = train(tmp_path, only(rows[:3], "GTVp"), "--minutes", 0.01)
    assert "--minutes 0.01 is too short" in caplog.text
    assert "These look like tumours or target volumes: GTVp" in caplog.text
    settings = bundle.manifest.settings
    assert (settings["labels"][0]["role"], settings["sites"]) == ("anatomy", list(Site))


def test_a_model_that_could_not_be_tested_is_kept_and_says_so(rows, tmp_path):
    nothing = Anatomy({}, {"larynx": "not found"})
    with mock.patch("node.analysis.exams.locate", lambda *_: nothing):
        bundle = train(tmp_path, only(rows[:3], "Gland_L"), "--steps", 1)
    assert bundle.manifest.evaluation["headline"].startswith("It was not tested")
    assert "no anatomy: larynx not found: row" in bundle.contents[CARD].decode()


def test_learning_gets_what_reading_and_the_test_leave(caplog):
    left = budget.minutes_to_learn(30, time.monotonic() - 120, test_seconds=90, structures=5)
    assert 25.5 < left < 30 - 2 - 1.5 and not caplog.text


def test_a_label_map_needs_its_numbers(rows, tmp_path):
    mapped = []
    for seed, row in enumerate(rows[:3]):
        shapes = contours(seed)
        labels = coarse((shapes["Gland_R"] + 2 * shapes["Gland_L"]).astype(np.uint8))
        path = save_nifti(labels, tmp_path / f"{seed}.nii")
        mapped.append(only([row])[0] | {"mask_Gland_L": path, "mask_Gland_R": path})
    with pytest.raises(HyoidError, match=r"under \[numbers\]"):
        train(tmp_path, mapped)
    with pytest.raises(HyoidError, match="Gland_L lies on the patient's right in nearly every"):
        train(tmp_path, mapped, manifest="numbers = {Gland_L = 1, Gland_R = 2}")
    bundle = train(tmp_path, mapped, "--steps", 1, manifest="numbers = {Gland_L = 2, Gland_R = 1}")
    numbers = {each["name"]: each["numbers"] for each in bundle.manifest.settings["labels"]}
    assert numbers == {"Gland_L": [2], "Gland_R": [1]}


@pytest.mark.parametrize(
    ("change", "manifest", "told"),
    [
        ({"patient_id": "one"}, "", r"(?s)has 1 usable patient\..*the same patient: rows 3, 4"),
        ({"site": "larynx"}, 'sites = "oropharynx"', r"(?s)0 usable.*the site is larynx"),
        ({"mask_eye": "", "mask_lens": "absent"}, "", "has a contour of eye, lens"),
        ({}, '[labels]\nGTVp = "primary"', "list the sites that it is for"),
        ({}, '[labels]\nGTV = "anatomy"', "not the cohort's. Did you mean 'GTVp'"),
        ({"mask_GTVp": "None"}, "", "'None' is unclear. Write absent"),
    ],
)
def test_a_cohort_or_manifest_that_cannot_work_is_refused(rows, tmp_path, change, manifest, told):
    with pytest.raises(HyoidError, match=told):
        train(tmp_path, [row | change for row in only(rows[:3], "GTVp")], manifest=manifest)


@pytest.mark.parametrize(
    ("name", "listed", "sites", "expected"),
    [
        ("ptv70", (), None, (Site.LARYNX,)),
        ("Lymph nodes", (), (), (Site.LARYNX,)),
        ("ptv70", ("ptv70",), (), ()),
        ("cervicalLN", (), None, (Site.LARYNX,)),
        ("LN", (), None, (Site.LARYNX,)),
        ("LN_Neck_II", (), None, ()),
        ("masseter", (), None, ()),
        ("nodal level II", (), None, ()),
    ],
)
def test_what_looks_like_a_tumour_needs_a_stated_cancer(name, listed, sites, expected):
    labels = [Label(name=name, role=Role.ANATOMY, numbers=())]
    stated = StatedPurpose(labels, listed, None, sites, "scan", False, "", "")
    assert SegmenterPurpose.of(stated, {Site.LARYNX}).sites == expected


@pytest.mark.parametrize(("patients", "most"), [(3, 2), (100, 13), (3000, 30)])
def test_each_structure_is_learnt_and_tested_and_a_large_cohorts_test_stays_small(patients, most):
    having = {"all": range(patients), "two": (1, 2), "one": (0,)}
    facts = [
        SimpleNamespace(leftward_mm=[name for name in having if row in having[name]])
        for row in range(patients)
    ]
    prepared = SimpleNamespace(facts=facts, cohort=SimpleNamespace(patient_id=str))
    tested = set(held_out_rows(prepared, range(patients), having, seed=0))
    assert min(patients // 10, 25) <= len(tested) <= most
    assert len(tested & {1, 2}) == 1 and 0 not in tested


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_the_command_learns_on_a_gpu(rows, tmp_path):
    torch.cuda.reset_peak_memory_stats()
    bundle = train(tmp_path, rows[:5], "--steps", 200, manifest=MANIFEST)
    assert torch.cuda.max_memory_allocated() > 2**24
    assert bundle.manifest.evaluation["structures"]["GTVp"]["median_dice"] > 0.7
