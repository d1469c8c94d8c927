"""The paper's two classifiers. They can learn only from patients whose class is known."""

from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC

from models.grid import Array
from models.survival.outcomes import CLASSES, UNKNOWN_CLASS, curves_from_classes

CALIBRATION_FOLDS = 3


def svm() -> Any:
    return CalibratedClassifierCV(SVC(kernel="rbf"), cv=CALIBRATION_FOLDS, ensemble=False)


def forest(seed: int) -> Any:
    return RandomForestClassifier(10, criterion="entropy", random_state=seed)


def classifier_curves(classifier: Any, columns: Array, classes: Array, tested: Array) -> Array:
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
