from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
import torch
from toys import CLASSES, RECIPE, toy_patients

from handlers.kinds.classifier.split_plan import split_plan_for
from models.classifier.backbones import Pretrained
from models.classifier.fitting import fit_network
from models.classifier.patient import TrainingPatient
from models.classifier.training import TrainingSpec, train_classifier
from models.errors import HyoidError
from models.evaluation.outcomes import outcome_of
from models.evaluation.summary import Evaluator


def cross_validated(patients, folds=3):
    outcomes = []
    for split in split_plan_for(patients, "patient", folds, seed=0).tested:
        model = train_classifier(TrainingSpec(CLASSES, RECIPE), patients, split)
        tested = [each for each in patients if each.id in split.test]
        outcomes += [outcome_of(model, CLASSES, each, disturb=False) for each in tested]
    return Evaluator(CLASSES, "lesion").summary(outcomes)


def labelled(patients):
    return [(each.pixels, CLASSES.index(each.label)) for each in patients]


def fit(recipe=RECIPE, checkpoint=None, on_progress=lambda _: None, validation=None):
    training, validation = (
        labelled(toy_patients(24)),
        validation or labelled(toy_patients(6, seed=1)),
    )
    return fit_network(recipe, 2, training, validation, Pretrained(), checkpoint, on_progress)


def same_weights(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def test_true_labels_are_learnt_and_shuffled_ones_give_chance():
    patients = toy_patients(150)
    learnt = cross_validated(patients)
    assert learnt.auc.low > 0.95 and learnt.beats_guessing
    assert learnt.sets.coverage.high > learnt.sets.promised

    labels = np.random.default_rng(0).permutation([each.label for each in patients])
    shuffled = cross_validated(
        [replace(p, label=str(k)) for p, k in zip(patients, labels, strict=True)]
    )
    assert shuffled.auc.low < 0.5 < shuffled.auc.high
    assert not shuffled.beats_guessing
    assert shuffled.sets.indeterminate.value > 0.5
    assert shuffled.sets.coverage.high > shuffled.sets.promised


def test_a_rare_class_is_not_ignored():
    summary = cross_validated(toy_patients(160, every=10), folds=2)
    assert summary.sensitivity.value > 0.8 and summary.specificity.value > 0.9


def test_the_test_patients_have_no_part_in_the_model():
    patients = toy_patients(40)
    split = split_plan_for(patients, "patient", None, 0).final
    spoilt = [replace(p, label="?", scans=()) if p.id in split.test else p for p in patients]
    one, other = (
        train_classifier(TrainingSpec(CLASSES, RECIPE), each, split) for each in (patients, spoilt)
    )
    assert one.tuning == other.tuning and same_weights(one.network, other.network)


def test_a_seed_decides_the_weights():
    assert same_weights(fit()[0], fit()[0])
    assert not same_weights(fit()[0], fit(RECIPE.model_copy(update={"seed": 1}))[0])


def test_an_interrupted_run_resumes_and_ends_as_an_unbroken_one(tmp_path):
    def interrupt(epochs):
        if epochs > 4.5:
            raise KeyboardInterrupt

    checkpoint, done = tmp_path / "run", []
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=checkpoint, on_progress=interrupt)
    resumed, _ = fit(checkpoint=checkpoint, on_progress=done.append)
    assert done[0] >= 1
    assert same_weights(resumed, fit()[0])

    for recipe in (
        RECIPE.model_copy(update={"seed": 1}),
        RECIPE,
    ):  # another run's, then half a file
        done.clear()
        fit(recipe, checkpoint, done.append)
        assert done[0] < 1
        checkpoint.write_bytes(checkpoint.read_bytes()[:1000])


def test_training_stops_when_validation_no_longer_gains():
    opposite = [(pixels, 1 - k) for pixels, k in labelled(toy_patients(6, seed=1))]
    recipe = RECIPE.model_copy(update={"epochs": 40, "patience": 3, "schedule": "plateau"})
    _, progress = fit(recipe, validation=opposite)
    assert progress.epoch == progress.best_epoch + 3 < 15


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_trains_in_mixed_precision():
    kinds = set()

    def note(module, _, output):
        if isinstance(module, torch.nn.Conv2d) and module.training and output.is_cuda:
            kinds.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(note):
        assert cross_validated(toy_patients(90)).auc.value > 0.95
    assert kinds and kinds <= {torch.bfloat16, torch.float16}


@pytest.mark.parametrize(
    ("by", "folds"),
    [("patient", None), ("patient", 5), ("site", None), ("site", 3), ("date", None)],
)
@pytest.mark.parametrize("seed", range(5))
def test_no_patient_crosses_a_split(by, folds, seed):
    rng = np.random.default_rng(seed)
    patients = [
        TrainingPatient(
            f"p{n}",
            "abc"[n % 3],
            site_id=f"s{rng.integers(5)}",
            study_date=date(2024, 1, 1) + timedelta(int(rng.integers(30))),
        )
        for n in range(rng.integers(60, 120))
    ]
    design = split_plan_for(patients, by, folds, seed)
    assert design == split_plan_for(patients[::-1], by, folds, seed)
    for split in design.tested:
        parts = split.training, split.validation, split.calibration, split.test
        assert all(parts)
        assert sorted(each for part in parts for each in part) == sorted(p.id for p in patients)
        tested = [each for each in patients if each.id in split.test]
        rest = [each for each in patients if each.id not in split.test]
        if by == "site":
            assert {each.site_id for each in tested}.isdisjoint(each.site_id for each in rest)
        if by == "date":
            assert min(each.study_date for each in tested) > max(each.study_date for each in rest)
    if folds:
        assert sorted(each for s in design.tested for each in s.test) == sorted(
            p.id for p in patients
        )


def test_a_split_that_takes_a_class_away_is_refused():
    patients = [TrainingPatient(f"p{n}", "ab"[n < 4], site_id=str(n < 4)) for n in range(20)]
    with pytest.raises(HyoidError, match="fewer than 2 patients to learn from in: b"):
        split_plan_for(patients, "site", None, 0)
