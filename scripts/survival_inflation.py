"""How two shortcuts inflate six-class accuracy: python scripts/survival_inflation.py TABLE

TABLE is one that survival_tables.py wrote, with its `recurrence` column. Only patients whose class
is known take part. Each figure is from 5-fold cross-validation, with Wilson's interval.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.svm import SVC

from handlers.kinds.survival import SurvivalOptions
from handlers.kinds.survival.facts import outcomes_of
from handlers.kinds.survival.training import FOLDS, settings_for, usable_inputs
from models.estimates import Estimate, proportion
from models.grid import Array
from models.survival.fitting import SurvivalRecipe, fit_network
from models.survival.inputs import Encoder, Input, Row
from models.survival.networks import FuzzyNet
from models.survival.outcomes import UNKNOWN_CLASS, Outcomes, class_probabilities
from models.survival.validation import forest
from node.cohort.survival_table import read_followed
from node.cohort.table import read_table

RECURRENCE = Input(name="recurrence", kind="ordered", levels=("0", "1"))
RECIPE = SurvivalRecipe(members=5, penalties=(1,))
MODELS = ("fuzzy network", "RBF SVM", "10-tree forest", "majority class")
WAYS = {
    "neither": (False, None),
    "recurrence as an input": (True, None),
    "oversampled after the split": (False, "after"),
    "oversampled before the split": (False, "before"),
    "recurrence, and oversampled before": (True, "before"),
}


def oversampled(patients: Array, classes: Array, random: np.random.Generator) -> Array:
    """Repeats patients until every class is as large as the largest."""
    groups = [patients[classes[patients] == each] for each in np.unique(classes[patients])]
    largest = max(map(len, groups))
    return np.concatenate([patients, *(random.choice(g, largest - len(g)) for g in groups)])


def predictions(taught: Array, outcomes: Outcomes, tested: Array) -> list[Array]:
    network, _ = fit_network(FuzzyNet, taught, outcomes, RECIPE)
    by_network = network.curves(tested).mean(dim=0).numpy()
    return [
        class_probabilities(by_network).argmax(axis=1),
        SVC(kernel="rbf").fit(taught, outcomes.classes).predict(tested),
        forest(0).fit(taught, outcomes.classes).predict(tested),
    ]


def accuracies(
    inputs: list[Input], rows: list[Row], outcomes: Outcomes, oversampling: str | None
) -> list[Estimate]:
    random, classes = np.random.default_rng(0), outcomes.classes
    patients = np.flatnonzero(classes != UNKNOWN_CLASS)
    if oversampling == "before":
        patients = oversampled(patients, classes, random)
    folds, right = random.permutation(len(patients)) % FOLDS, []
    for fold in range(FOLDS):
        taught, tested = patients[folds != fold], patients[folds == fold]
        if oversampling == "after":
            taught = oversampled(taught, classes, random)
        columns = Encoder.fit(inputs, [rows[k] for k in taught.tolist()]).encode(rows)
        predicted = predictions(columns[taught], outcomes[taught], columns[tested])
        predicted.append(np.full(len(tested), np.bincount(classes[patients]).argmax()))
        right.append(np.array(predicted) == classes[tested])
    return [proportion(each) for each in np.hstack(right)]


def inflation(table: Path) -> dict[str, list[Estimate]]:
    cohort = [each for each in read_followed(table) if not each.facts.is_metastatic]
    settings = settings_for(cohort, SurvivalOptions())
    written = read_table(table, ("patient_id", RECURRENCE.name))
    recurred = {row.cells["patient_id"]: row.cells[RECURRENCE.name] for row in written}
    rows: list[Row] = [
        {**settings.row(each.facts), RECURRENCE.name: (recurred[each.written_id],)}
        for each in cohort
    ]
    inputs, outcomes = usable_inputs(settings.moment, rows), outcomes_of(cohort)
    return {
        way: accuracies(inputs + [RECURRENCE] * has_recurrence, rows, outcomes, oversampling)
        for way, (has_recurrence, oversampling) in WAYS.items()
    }


if __name__ == "__main__":
    print(f"| | rows | {' | '.join(MODELS)} |\n{'|---' * (len(MODELS) + 2)}|")
    for way, found in inflation(Path(sys.argv[1])).items():
        cells = " | ".join(f"{each.value:.2f} ({each.interval()})" for each in found)
        print(f"| {way} | {found[0].n} | {cells} |")
