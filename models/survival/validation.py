"""Nested cross-validation: everything is learnt or chosen again inside each fold."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC

from models.grid import Array
from models.survival.fitting import SurvivalRecipe, fit_network
from models.survival.inputs import Input, Row
from models.survival.model import SurvivalModel
from models.survival.networks import DenseNet
from models.survival.outcomes import (
    CLASSES,
    UNKNOWN_CLASS,
    YEAR_ENDS,
    Outcomes,
    curves_from_classes,
)

CALIBRATION_FOLDS = 3
DENSE, SVM, FOREST = "dense", "svm", "forest"
WITHHELD = {"without_t": ("t",), "without_n": ("n",), "without_t_and_n": ("t", "n")}
"""Inputs to test the model without: a later AJCC edition's T and N do not always convert."""


def out_of_fold_curves(
    inputs: Sequence[Input],
    rows: Sequence[Row],
    outcomes: Outcomes,
    folds: Array,
    recipe: SurvivalRecipe,
    advance: Callable[[float], None],
) -> dict[str, Array]:
    """Each model's curves for every patient, from the fold that left that patient out."""
    curves: dict[str, Array] = defaultdict(lambda: np.zeros((len(rows), len(YEAR_ENDS))))
    for done, fold in enumerate(np.unique(folds), 1):
        learnt, tested = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        taught, unseen = [rows[k] for k in learnt.tolist()], [rows[k] for k in tested.tolist()]
        model = SurvivalModel.fit(inputs, taught, outcomes[learnt], recipe, with_intervals=False)
        columns = model.fitted.encoder.encode(taught), model.fitted.encoder.encode(unseen)
        found = curves_with_withheld(model, unseen) | _comparator_curves(
            *columns, outcomes[learnt], recipe
        )
        for name, each in found.items():
            curves[name][tested] = each
        advance(done)
    return dict(curves)


def curves_with_withheld(model: SurvivalModel, rows: Sequence[Row]) -> dict[str, Array]:
    def without(names: Sequence[str]) -> Array:
        fewer = [{k: v for k, v in row.items() if k not in names} for row in rows]
        return model.survival(fewer)

    return model.curves(rows) | {label: without(names) for label, names in WITHHELD.items()}


def _comparator_curves(
    taught: Array, unseen: Array, outcomes: Outcomes, recipe: SurvivalRecipe
) -> dict[str, Array]:
    dense, _ = fit_network(DenseNet, taught, outcomes, recipe)
    svm = CalibratedClassifierCV(SVC(kernel="rbf"), cv=CALIBRATION_FOLDS, ensemble=False)
    return {
        DENSE: dense.curves(unseen).mean(dim=0).numpy(),
        SVM: _classifier_curves(svm, taught, outcomes.classes, unseen),
        FOREST: _classifier_curves(forest(recipe.seed), taught, outcomes.classes, unseen),
    }


def forest(seed: int) -> Any:
    return RandomForestClassifier(10, criterion="entropy", random_state=seed)


def _classifier_curves(classifier: Any, columns: Array, classes: Array, tested: Array) -> Array:
    """For the paper's classifiers, which can learn only from patients whose class is known."""
    seen, counts = np.unique(classes[classes != UNKNOWN_CLASS], return_counts=True)
    common = seen[counts >= CALIBRATION_FOLDS]
    probabilities = np.zeros((len(tested), len(CLASSES)))
    if len(common) > 1:
        usable = np.isin(classes, common)
        classifier.fit(columns[usable], classes[usable])
        probabilities[:, classifier.classes_] = classifier.predict_proba(tested)
    else:
        probabilities[:, seen[counts.argmax()]] = 1
    return curves_from_classes(probabilities)
