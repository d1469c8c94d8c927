"""hyoid train and hyoid evaluate, as a user runs them."""

import json
import re
import shutil
from datetime import date, timedelta
from functools import partial

import needs
import numpy as np
import pytest
import torch
from driving import analyze, hyoid
from PIL import Image
from samples import changed, nose_table, phantom, save_dicom, save_nifti

from handlers.catalogue import TASKS
from handlers.kinds.classifier.options import ClassifierOptions
from models.classifier import reading
from models.classifier.recipe import Head
from models.errors import HyoidError
from models.shipped import shipped_bundle
from node.cohort.classifier_table import Demands, read_cohort
from node.demo.nose import make_frame
from node.demo.records import fhir_resources
from node.demo.scanner import photograph, scan
from node.training.context import gather_patients
from node.training.preparing import Preparer
from scripts import endoscopy_table, hancock_table

QUICK = "--backbone", "small", "--epochs", 2


def figures(folder):
    return json.loads((folder / "evaluation.json").read_text())


def train(task, table, out, *options):
    hyoid("train", task, "--cohort", table, "--out", out, *options)
    return figures(out.with_name(f"{out.name}-evaluation"))


def evaluate(bundle, table, out, *options):
    done = hyoid("evaluate", bundle, "--cohort", table, "--out", out, "--json", *options)
    assert json.loads(done.stdout) == figures(out)
    return figures(out)


def preparer(task, cache):
    return Preparer(
        TASKS[task], TASKS[task].presets["default"].plan, shipped_bundle("locator"), cache
    )


@pytest.fixture
def network_inputs(monkeypatch):
    seen, as_input = [], reading.as_input
    monkeypatch.setattr(
        reading, "as_input", lambda *given: seen.append(as_input(*given)) or seen[-1]
    )
    return seen


@pytest.mark.parametrize(
    ("task", "labels", "site"),
    [
        ("staging", ("T1", "T3"), "larynx"),
        ("cartilage", ("yes", "no"), "larynx"),
        ("resectability", ("upfront", "borderline"), "buccal mucosa"),
        ("endoscopy", ("NPC", "normal"), "larynx"),
    ],
)
def test_training_and_serving_give_the_network_identical_tensors(
    phantom_cohort, nose_cohort, network_inputs, tmp_path, task, labels, site
):
    if task == "endoscopy":
        others = [nose_cohort.with_name(f"{n}-0.png") for n in range(1, 6)]
        study = photograph([make_frame(900, "normal")])
    else:
        others = [phantom_cohort.with_name(f"{n}.nii") for n in range(1, 6)]
        study = scan(phantom(0, "T1").ct, feet_first=True)
    folder = save_dicom(study, tmp_path / "study")
    rows = [f"p{n},{path},{labels[n % 2]}" for n, path in enumerate([folder, *others])]
    (tmp_path / "cohort.csv").write_text("\n".join(["patient_id,path,label", *rows]))
    train(task, tmp_path / "cohort.csv", tmp_path / "model", *QUICK)
    in_training = network_inputs.copy()
    network_inputs.clear()
    analyze(folder, tmp_path / "out", "--model", tmp_path / "model", "--site", site)
    (in_serving,) = network_inputs
    assert in_serving.std() > 0.1
    assert any(torch.equal(in_serving, each) for each in in_training)


def test_prepared_images_are_cached_encrypted_and_follow_their_source(tmp_path, monkeypatch):
    source, cache = save_nifti(phantom().ct, tmp_path / "neck.nii"), tmp_path / "cache"
    pixels = preparer("staging", cache).prepared(source, None).pixels
    (entry,) = cache.iterdir()
    assert pixels[12, 48, 30:60].tobytes() not in entry.read_bytes()

    monkeypatch.setattr("node.training.preparing.open_exam", None)
    again = preparer("staging", cache).prepared(shutil.copy(source, tmp_path / "moved.nii"), None)
    assert np.array_equal(again.pixels, pixels)
    ((name, thick),) = again.rescanned()
    assert name == "slices of 5 mm" and thick[:, :4, :4].std() < 0.9 * pixels[:, :4, :4].std()

    monkeypatch.undo()
    save_nifti(phantom(1, "T3").ct, source)
    assert not np.array_equal(preparer("staging", cache).prepared(source, None).pixels, pixels)


def test_rows_that_the_node_would_not_assess_are_left_out_with_the_reason(
    phantom_cohort, tmp_path, cache_home
):
    plain = save_dicom(changed(scan(phantom().ct), ContrastBolusAgent="NONE"), tmp_path / "plain")
    day, paths = date(2024, 3, 1), [phantom_cohort.with_name(f"{n}.nii") for n in range(1, 6)]
    (tmp_path / "cohort.csv").write_text(
        "patient_id,path,label,study_date,surgery_date,age,site,t,operation\n"
        f"a,{paths[0]},yes,{day},{day + timedelta(42)},60,larynx,pT4a,Total\n"
        f"b,{paths[1]},yes,{day},{day + timedelta(43)}\n"
        f"c,{paths[2]},no,{day},{day - timedelta(1)}\n"
        f"d,{paths[3]},no,,,17\n"
        f"e,{paths[4]},no,,,,hypopharynx\n"
        f"f,{plain},no\n"
    )
    task = TASKS["cartilage"]
    cohort = read_cohort(tmp_path / "cohort.csv", task, Demands())
    cached = preparer("cartilage", cache_home / "hyoid/prepared")
    (patient,), left_out = gather_patients(cohort, task, task.sites, cached)
    assert (patient.groups["T category"], patient.groups["operation"]) == ("T4", "Total")
    assert left_out == {
        "the operation was not within 42 days after the scan": [3, 4],
        "the patient is under 18": [5],
        "the site is hypopharynx, and the model is only for larynx": [6],
        "the scan was made without contrast": [7],
    }


def test_unreadable_repeated_and_misplaced_images_are_named_before_training(
    nose_cohort, phantom_cohort, tmp_path
):
    (tmp_path / "broken.jpg").write_text("not a picture")
    Image.open(nose_cohort.with_name("0-0.png")).resize((512, 384)).save(tmp_path / "copy.jpg")
    extra = [tmp_path / "broken.jpg", tmp_path / "copy.jpg", phantom_cohort.with_name("0.nii")]
    table = nose_cohort.with_name("faulty.csv")
    table.write_text(
        nose_cohort.read_text() + "".join(f"\nx{n},{p},AR" for n, p in enumerate(extra))
    )
    with pytest.raises(HyoidError) as raised:
        train("endoscopy", table, tmp_path / "model", *QUICK)
    causes = r"62: .*cannot be read.*\n.*63: the same image as row 2.*\n.*64: .*reads endoscopy"
    assert re.search(causes, str(raised.value))
    assert not list(tmp_path.glob("model*"))


def test_weights_that_cannot_be_had_stop_training_before_it_starts(nose_cohort, tmp_path):
    with pytest.raises(HyoidError, match=r"swin.*safetensors does not exist"):
        train("endoscopy", nose_cohort, tmp_path / "model", "--weights", tmp_path)


def test_a_label_that_has_a_side_is_never_mirrored():
    task = TASKS["staging"]
    for labels, head in ((["Left", "Right"], Head.SIDES), (["left", "midline"], Head.ATTENTION)):
        for preset, backbone in (("default", ["small"]), ("paper", [])):
            recipe = (
                ClassifierOptions(preset=preset, backbone=backbone)
                .resolved(task, task.target(None, labels), labels)
                .recipe
            )
            assert not recipe.augmentation.mirror
            assert preset == "paper" or recipe.head == head


def test_the_default_ct_model_is_the_same_whatever_its_labels_are_called(caplog):
    task, options = TASKS["staging"], ClassifierOptions(epochs=3)
    sided, plain = (
        options.resolved(task, task.target(None, e), e) for e in (["left", "right"], "ab")
    )
    assert sided == plain and plain.recipe.head == Head.ANATOMY
    assert "no use for --epochs" in caplog.text


def test_a_split_by_site_tests_on_whole_sites_and_by_date_on_the_latest(nose_cohort, tmp_path):
    by_site = train("endoscopy", nose_cohort, tmp_path / "a", *QUICK, "--split", "site")
    assert len(by_site["subgroups"]["site"]) == 1
    by_date = train("endoscopy", nose_cohort, tmp_path / "b", *QUICK, "--split", "date")
    assert [each["row"] for each in by_date["patients"]] == [54, 56, 58, 60]
    assert not list(tmp_path.glob("*.checkpoints"))


def test_evaluate_reports_on_each_unseen_patient_in_one_page(nose_bundle, tmp_path):
    table = nose_table(tmp_path, range(100, 124))
    mislabelled = re.sub(r"(mrn100,[^,]+),AR,", r"\1,RHI,", table.read_text())
    table.write_text(mislabelled)
    found = evaluate(nose_bundle, table, tmp_path / "report")
    assert found["abstained"]["n"] == len(found["patients"]) == 24  # of 48 rows
    answered = [each for each in found["patients"] if each["label"]]
    right = sum(each["label"] == each["truth"] for each in answered)
    assert found["accuracy"]["value"] == right / len(answered) > 0.8
    assert set(found["subgroups"]) == {"age", "sex", "site"}
    assert (
        found["readers"]["a"]["reader"]["by_class"]["nasopharyngeal carcinoma"]["sensitivity"][
            "value"
        ]
        < 0.7
    )
    assert {name.split()[0] for name in found["robustness"]} == {
        "blur",
        "saturation",
        "rotation",
        "brightness",
    }

    page = (tmp_path / "report/evaluation.html").read_text()
    sources = re.findall(r'(?:src|href)="(.{10})', page)
    assert len(sources) >= 8 and set(sources) == {"data:image"}
    assert "Wrong</b>, row 2" in page and "&lt;b&gt;site 0" in page
    card = (tmp_path / "report/model-card.md").read_text()
    assert card.count("## Results") == 2
    for text in (
        page,
        card,
        json.dumps(found),
        *(p.read_text() for p in nose_bundle.glob("*.json")),
    ):
        assert not re.search(r"\bmrn\d+\b", re.sub(r'"data:[^"]+"', "", text))


def test_evaluate_refuses_patients_that_the_model_was_trained_on(
    nose_bundle, nose_cohort, tmp_path
):
    with pytest.raises(HyoidError, match="trained on 24 of these patients"):
        evaluate(nose_bundle, nose_cohort, tmp_path / "report")
    renamed = nose_cohort.with_name("renamed.csv")
    renamed.write_text(nose_cohort.read_text().replace("mrn", "other"))
    with pytest.raises(HyoidError, match="trained on 24 of these patients"):
        evaluate(nose_bundle, renamed, tmp_path / "report")
    new_images = nose_table(tmp_path, range(200, 230))
    new_images.write_text(re.sub(r"mrn20?(\d+)", r"MRN\1", new_images.read_text()))
    with pytest.raises(HyoidError, match="trained on 24 of these patients"):
        evaluate(nose_bundle, new_images, tmp_path / "report")
    assert not (tmp_path / "report").exists()

    held_out = figures(nose_bundle.with_name("nose-evaluation"))["patients"]
    assert (
        evaluate(nose_bundle, nose_cohort, tmp_path / "report", "--unseen-only")["patients"]
        == held_out
    )
    with pytest.raises(HyoidError, match="model's own folder"):
        evaluate(nose_bundle, nose_cohort, nose_bundle, "--unseen-only")


def test_a_cts_evaluation_tries_noise_and_thicker_slices_and_judges_heatmaps(
    staging_bundle, tmp_path
):
    unseen = phantom()
    is_lesion = np.linalg.norm(unseen.ct.positions() - unseen.lesion.centre, axis=-1) < 15
    save_nifti(unseen.ct.with_values(is_lesion.astype(np.uint8)), tmp_path / "mask.nii")
    save_dicom(changed(scan(unseen.ct), Manufacturer="Acme"), tmp_path / "ct")
    (tmp_path / "new.csv").write_text("patient_id,path,label,mask_lesion\nnew,ct,T3,mask.nii")
    found = evaluate(staging_bundle, tmp_path / "new.csv", tmp_path / "report")
    assert {"noise of 30 HU", "slices of 5 mm"} <= set(found["robustness"])
    assert list(found["subgroups"]["scanner"]) == ["Acme"]
    assert 0.003 < found["heatmap_peaks"]["by_chance"]["value"] < 0.015

    prepared = partial(preparer("cartilage", tmp_path / "cache").prepared, tmp_path / "ct")
    empty = save_nifti(
        unseen.ct.with_values(np.zeros_like(is_lesion, np.uint8)), tmp_path / "0.nii"
    )
    assert prepared(empty).lesion is None
    with pytest.raises(HyoidError, match="Check that it is not the CT"):
        prepared(save_nifti(unseen.ct, tmp_path / "ct.nii"))
    unsigned = unseen.ct.with_values((unseen.ct.values + 2000).astype(np.uint16))
    with pytest.raises(HyoidError, match="covers nearly all of the neck"):
        prepared(save_nifti(unsigned, tmp_path / "unsigned.nii"))


def test_a_record_under_a_second_id_is_neither_learnt_twice_nor_scored(tmp_path):
    def table(name, rows):
        lines = [f"{i},T{n % 2 + 1},{40 + n},{note} for {n} weeks now" for i, n, note in rows]
        (tmp_path / name).write_text("\n".join(["patient_id,label,age,notes", *lines]))
        return tmp_path / name

    hyoid("init", tmp_path / "node")
    config = "--config", tmp_path / "node/hyoid.toml"
    rows = [(f"a{n}", n, "Hoarse") for n in range(20)]
    twice = table("twice.csv", [*rows, ("b3", 3, "HOARSE ")])
    found = train("staging", twice, tmp_path / "model", "--folds", 2, *config)
    assert (found["n"], *found["left_out"].values()) == (20, [22])
    later = table("later.csv", [("c1", 5, "hoarse"), ("c2", 30, "Hoarse")])
    with pytest.raises(
        HyoidError, match=r"(?s)1 of these patients, going by their images or notes.*row 2"
    ):
        evaluate(tmp_path / "model", later, tmp_path / "report", *config)


def test_real_histories_beat_the_majority_and_knn_stands_beside_logistic(tmp_path):
    hancock_table.write_table(needs.data("clinical/hancock"), tmp_path / "hancock.csv")
    hyoid("init", tmp_path / "node")
    config = "--config", tmp_path / "node/hyoid.toml"
    options = "--folds", 5, "--no-learning-curve", *config
    found = train("staging", tmp_path / "hancock.csv", tmp_path / "model", *options)
    assert found["n"] == 525 and found["gain_over_majority"]["low"] > 0
    assert found["baseline"]["facts"] == ["age", "sex", "tumour site"]
    assert found["auc"]["value"] > found["verdict"]["auc_by_luck"]
    assert found["sets"]["coverage"]["low"] < 0.9 < found["sets"]["coverage"]["high"]
    page = (tmp_path / "model-evaluation/evaluation.html").read_text()
    assert "(KNN)" in page and "logistic regression" in page

    neck = save_nifti(phantom().ct, tmp_path / "neck.nii")
    (study,) = analyze(
        neck, tmp_path / "out", "--model", tmp_path / "model", "--site", "larynx", *config
    )
    assert study["findings"] == []  # it reads notes alone, and there are none
    resources = fhir_resources("T3", 0)
    saved = tmp_path / "record.json"
    saved.write_text(
        json.dumps({"resourceType": "Bundle", "entry": [{"resource": r} for r in resources]})
    )
    dicom = save_dicom(scan(phantom().ct), tmp_path / "ct")
    (study,) = analyze(
        dicom, tmp_path / "out", "--model", tmp_path / "model", "--fhir-bundle", saved, *config
    )
    assert study["findings"][0]["inputs"].startswith("Chart only: 1 note")
    with pytest.raises(HyoidError, match="trained on 525"):
        evaluate(tmp_path / "model", tmp_path / "hancock.csv", tmp_path / "again", *config)


def test_real_endoscopy_is_learnt_from_pretrained_weights(tmp_path, monkeypatch):
    """A light backbone for one epoch, and no robustness test. The manual has the full run."""
    monkeypatch.setattr("models.evaluation.outcomes.disturbed", lambda *_: ())
    table, small = tmp_path / "noses.csv", ("--backbone", "resnet18.a1_in1k", "--epochs", 1)
    endoscopy_table.write_table(needs.data("endoscopy"), table)
    with pytest.raises(HyoidError, match="patient_id"):
        train("endoscopy", table, tmp_path / "model", *small)
    found = train(
        "endoscopy",
        table,
        tmp_path / "model",
        *small,
        "--without-patient-ids",
        "--folds",
        2,
        "--no-learning-curve",
    )
    assert found["accuracy"]["low"] > 1 / 7 and found["auc"]["low"] > 0.6
    assert "79 images without patient ids" in (tmp_path / "model/model-card.md").read_text()


def test_a_model_trained_on_notes_is_encrypted_with_the_nodes_key(phantom_cohort, tmp_path):
    header, *rows = phantom_cohort.read_text().splitlines()
    table = phantom_cohort.with_name("with-notes.csv")
    table.write_text("\n".join([f"{header},notes", *(f"{row},odynophagia" for row in rows)]))
    train = "train", "staging", "--cohort", table, "--out", tmp_path / "model", "--epochs", 1
    with pytest.raises(HyoidError, match="Give --config"):
        hyoid(*train)

    for site in ("ours", "theirs"):
        hyoid("init", tmp_path / site)
    printed = hyoid(*train, "--fusion", "vote", "--config", tmp_path / "ours/hyoid.toml").stdout
    assert "| images and notes |" in printed and "Fusion: a weighted vote" in printed
    assert "does not show that the model does better" in printed
    assert not any(b"odynophagia" in path.read_bytes() for path in (tmp_path / "model").iterdir())

    run = phantom_cohort.with_name("0.nii"), tmp_path / "out", "--model", tmp_path / "model"
    with pytest.raises(HyoidError, match="is encrypted"):
        analyze(*run)
    with pytest.raises(HyoidError, match="another site's key"):
        analyze(*run, "--config", tmp_path / "theirs/hyoid.toml")
    assert analyze(*run, "--config", tmp_path / "ours/hyoid.toml", "--site", "larynx")[0][
        "findings"
    ]
