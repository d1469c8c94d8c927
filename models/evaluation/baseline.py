"""What age, sex and site alone can predict. A model that does no better has added nothing."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from models.classifier.patient import TrainingPatient
from models.estimates import Estimate
from models.evaluation.metrics import auc_gain, mean_auc
from models.evaluation.outcomes import PatientOutcome
from models.grid import Array
from models.splits import Split

FACTS = {"age": "age", "sex": "sex", "tumour site": "tumour site", "site": "hospital"}
"""The keys of a patient's `groups` that the baseline reads, each with its name in a report."""
YEARS_A_UNIT = 10


class Baseline(BaseModel):
    """The baseline's test, beside the model's on the same patients."""

    facts: list[str]
    auc: Estimate
    model_gain: Estimate
    """The model's AUC minus the baseline's."""

    @classmethod
    def of(
        cls,
        patients: Sequence[TrainingPatient],
        classes: Sequence[str],
        splits: Sequence[Split],
        outcomes: Sequence[PatientOutcome],
    ) -> Self | None:
        """None if the patients differ in none of the facts, or the test has only one class."""
        if not (facts := facts_of(patients)):
            return None
        by_id = baseline_answers(patients, classes, splits)
        answered = [each for each in outcomes if each.source]
        truth = np.array([each.truth for each in answered])
        ours = np.array([each.verdict.probabilities for each in answered])
        theirs = np.array([by_id[each.patient.id] for each in answered])
        auc, gain = mean_auc(truth, theirs), auc_gain(truth, ours, theirs)
        return cls(facts=facts, auc=auc, model_gain=gain) if auc and gain else None


def facts_of(patients: Sequence[TrainingPatient]) -> list[str]:
    """The names of those in which the patients differ."""
    differ = {key for key in FACTS if len({each.groups.get(key) for each in patients}) > 1}
    if len({each.age for each in patients}) > 1:
        differ.add("age")
    return [name for key, name in FACTS.items() if key in differ]


def baseline_answers(
    patients: Sequence[TrainingPatient], classes: Sequence[str], splits: Sequence[Split]
) -> dict[str, Array]:
    """Each test patient's probabilities, from a logistic regression on the training patients."""
    patients = sorted(patients, key=lambda each: each.id)
    answers: dict[str, Array] = {}
    for split in splits:
        training = [each for each in patients if each.id in split.training]
        test = [each for each in patients if each.id in split.test]
        ages = [each.age for each in training if each.age is not None]
        usual_age, columns = float(np.mean(ages or [0])), DictVectorizer(sparse=False)
        # With unequal weights, each fold's class shares would push the pooled AUC below chance.
        model = LogisticRegression(class_weight="balanced", max_iter=1000).fit(
            columns.fit_transform([_features(each, usual_age) for each in training]),
            [classes.index(each.label) for each in training],
        )
        probabilities = np.zeros((len(test), len(classes)))
        probabilities[:, model.classes_] = model.predict_proba(
            columns.transform([_features(each, usual_age) for each in test])
        )
        answers |= {each.id: row for each, row in zip(test, probabilities, strict=True)}
    return answers


def _features(patient: TrainingPatient, usual_age: float) -> Mapping[str, float | str]:
    """Age counts in years and by its band, which lets its effect bend."""
    age = usual_age if patient.age is None else patient.age
    known = {key: patient.groups[key] for key in FACTS if key in patient.groups}
    return {"years": (age - usual_age) / YEARS_A_UNIT, **known}
