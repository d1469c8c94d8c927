"""Cross-validates the default CT classifier: python -m scripts.benchmarks.classifying TABLE ...

The tables are those of scripts/openkbp_labels.py. Each is learnt as `hyoid train staging --folds 5`
would learn it: without its contours, with them, and with its labels shuffled.
"""

import csv
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from handlers.catalogue import TASKS
from handlers.contract.task import DEFAULT
from handlers.kinds.classifier.split_plan import split_plan_for
from models.classifier.patient import TrainingPatient
from models.classifier.training import TrainingSpec, train_classifier
from models.estimates import proportion
from models.evaluation.metrics import mean_auc
from models.evaluation.outcomes import outcome_of
from models.grid import Array
from node.training.context import NodeContext

TASK, CLASSES, FOLDS = TASKS["staging"], ("a", "b"), 5


def auc(is_b: Array, scores: Array) -> str:
    estimate = mean_auc(is_b.astype(int), np.column_stack([-scores, scores]))
    return estimate.describe() if estimate else "not defined"


def cross_validated(spec: TrainingSpec, patients: Sequence[TrainingPatient], contours: bool) -> str:
    given = patients if contours else [replace(each, lesion=None) for each in patients]
    outcomes = []
    for split in split_plan_for(patients, "patient", FOLDS, seed=0).tested:
        model = train_classifier(spec, given, split)
        test = [each for each in patients if each.id in split.test]
        outcomes += [outcome_of(model, CLASSES, each, disturb=False) for each in test]
    answered = [each for each in outcomes if each.source]
    is_b = np.array([each.truth for each in answered])
    scores = np.array([each.verdict.probabilities[1] for each in answered])
    apart = np.array([each.patient.groups.get("group") == "validation" for each in answered])
    peaks = [peak for each in answered if (peak := each.peak_in_lesion)]
    return (
        f"AUC {auc(is_b, scores)}; in the validation split {auc(is_b[apart], scores[apart])}; "
        f"abstained on {len(outcomes) - len(answered)}; heatmap's peak in the target "
        f"{proportion([inside for inside, _ in peaks]).describe('.0%')}, "
        f"by chance {np.mean([chance for _, chance in peaks]):.0%}"
    )


def best_trivial(table: Path, patients: Sequence[TrainingPatient]) -> str:
    """It is chosen, with its direction, on the same patients, which flatters it."""
    with table.open(encoding="utf-8") as file:
        rows = {row["patient_id"]: row for row in csv.DictReader(file)}
    is_b = np.array([each.label == "b" for each in patients])
    found = [
        (auc(is_b, sign * np.array([float(rows[each.id][name]) for each in patients])), name)
        for name in rows[patients[0].id]
        if name.startswith("trivial_")
        for sign in (1, -1)
    ]
    return "AUC {}, from {}".format(*max(found))


def main(tables: Sequence[Path]) -> None:
    preset = TASK.presets[DEFAULT]
    spec = TrainingSpec(CLASSES, preset.recipe)
    for table in tables:
        patients, _ = NodeContext().labelled(table, TASK).prepare(preset.plan)
        labels = np.random.default_rng(0).permutation([each.label for each in patients]).tolist()
        shuffled = [replace(p, label=label) for p, label in zip(patients, labels, strict=True)]
        print(f"{table.stem}: {labels.count('a')} a, {labels.count('b')} b")
        print("  best trivial predictor:", best_trivial(table, patients))
        print("  without contours:", cross_validated(spec, patients, contours=False), flush=True)
        print("  with contours:", cross_validated(spec, patients, contours=True), flush=True)
        print("  shuffled:", cross_validated(spec, shuffled, contours=False), flush=True)


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:])))
