"""What hyoid train says of a model's worth: before it starts, on the way and at the end."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
from driving import hyoid
from samples import changed, save_dicom
from toys import CLASSES, RECIPE, toy_patients

from handlers.catalogue import TASKS
from handlers.kinds.classifier import ClassifierKind
from handlers.kinds.classifier.building import Build, build_bundle
from handlers.kinds.classifier.split_plan import split_plan_for
from handlers.kinds.common.protocol import TrainingRun
from models.bundle import WEIGHTS
from models.classifier.training import TrainingSpec
from models.errors import HyoidError
from node.demo.nose import make_frame
from node.demo.scanner import photograph
from node.training.context import NodeContext

WORDS = [f"word{n}" for n in range(1600)]


def trained(folder, rows, *options):
    (table := folder / "cohort.csv").write_text("\n".join(["patient_id,label,age,notes", *rows]))
    hyoid("init", folder / "node")
    config = "--config", folder / "node/hyoid.toml"
    done = hyoid("train", "staging", "--cohort", table, "--out", folder / "m", *config, *options)
    report = folder / "m-evaluation"
    figures = json.loads((report / "evaluation.json").read_text())
    return done, figures, (report / "evaluation.html").read_text()


def noted(count, telling):
    """Each class has half of the words. `telling` is the share of a note that comes from them."""
    rng = np.random.default_rng(0)
    for n in range(count):
        words = [rng.choice(WORDS[n % 2 :: 2] if rng.random() < telling else WORDS) for _ in "1234"]
        yield f"p{n},T{n % 2 + 1},{rng.integers(40, 80)},{' '.join(words)}"


def test_a_model_that_learns_is_said_to_and_its_curve_rises(tmp_path):
    done, figures, page = trained(tmp_path, noted(300, telling=1), "--folds", 2)
    verdict, curve = figures["verdict"], figures["learning_curve"]
    assert verdict["result"] == "better" and figures["baseline"]["facts"] == ["age"]
    assert done.stdout.endswith(f"{verdict['text']}\n{verdict['next_step']}\n")
    assert verdict["text"] in (tmp_path / "m/model-card.md").read_text()
    assert page.index(verdict["text"]) < page.index("Accuracy") < page.index('"Learning curve"')
    assert curve["trend"] == "rising" and "likely to help" in verdict["next_step"]
    quarter, half, whole = curve["points"]
    assert whole["auc"]["n"] == 300 and quarter["auc"]["high"] < whole["auc"]["low"]
    said = ["right for 50%", "From age alone", "luck alone"]
    said += [f"Learning from {each['patients']} " for each in (quarter, half)]
    places = [done.stderr.index(each) for each in (*said, "After fold 1 of 2", "After fold 2 of 2")]
    assert places == sorted(places)


def test_labels_that_mean_nothing_are_no_better_than_chance(tmp_path):
    done, figures, page = trained(tmp_path, noted(200, telling=0), "--no-learning-curve")
    assert "no better than chance" in done.stdout.splitlines()[-2]
    assert figures["learning_curve"] is None and "Learning" not in done.stderr + page


def test_a_hopeless_cohort_is_named_before_any_image_is_read(tmp_path, capsys):
    rows = ["patient_id,path,label,sex"]
    for n in range(12):
        (tmp_path / f"{n}.png").write_text("not a picture")
        rows.append(f"p{n},{n}.png,{('NPC', 'AR')[n % 2]},{'mf'[n % 2]}")
    (table := tmp_path / "cohort.csv").write_text("\n".join(rows))
    kind, task = ClassifierKind(), TASKS["endoscopy"]
    run = TrainingRun(task, table, "m", tmp_path / "checkpoints")
    with pytest.raises(HyoidError, match="cannot be read"):
        kind.train(run, kind.options(backbone=["small"]), NodeContext())
    said = capsys.readouterr().err
    assert "From sex alone, the cross-validated AUC is 1.00" in said
    assert "too few in a class to show whether any model is better than chance" in said


def test_the_baseline_takes_age_and_sex_from_the_header(tmp_path):
    images = changed(photograph([make_frame(1, "normal")]), PatientAge="071Y", PatientSex="F")
    save_dicom(changed(images, PatientBirthDate=""), tmp_path / "one")
    (table := tmp_path / "cohort.csv").write_text("patient_id,path,label\np,one,normal")
    task = TASKS["endoscopy"]
    (patient,), _ = NodeContext().labelled(table, task).prepare(task.presets["default"].plan)
    assert (patient.age, patient.groups["sex"]) == (71, "female")


class Display:
    """Keeps the epoch at which each training began, and can interrupt one."""

    def __init__(self, stop_at=None):
        self.began_at, self._stop_at = [], stop_at

    @contextmanager
    def progress(self, description, total, may_resume=False):
        if len(self.began_at) == self._stop_at:
            raise KeyboardInterrupt
        counts = []
        yield counts.append
        self.began_at.append(counts[0])

    def each_with_progress(self, description, items):
        return iter(items)

    def say(self, text):
        pass


def test_the_curve_resumes_and_leaves_the_model_as_it_would_have_been(tmp_path):
    task, patients = TASKS["staging"], toy_patients(110)
    plan = task.presets["default"].plan
    spec = TrainingSpec(CLASSES, RECIPE.model_copy(update={"epochs": 2}))

    def built(display, **settings):
        build = Build("m", task, task.target("x", CLASSES), plan, spec, None, display, **settings)
        return build_bundle(build, patients, split_plan_for(patients, "patient", None, 0))

    with pytest.raises(KeyboardInterrupt):
        built(Display(stop_at=2), curve_seed=0, checkpoints=tmp_path)
    bundle, evaluation = built(resumed := Display(), curve_seed=0, checkpoints=tmp_path)
    assert resumed.began_at == [2, 2, 0] and len(evaluation.curve.points) == 3
    plain, _ = built(Display())
    assert bundle.contents[WEIGHTS] == plain.contents[WEIGHTS]
    assert bundle.manifest.settings == plain.manifest.settings
