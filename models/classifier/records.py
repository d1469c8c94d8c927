"""The record models: the nearest known patients, and a logistic regression."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors

from models.classifier.record_vectors import RecordRow as RecordRow
from models.classifier.record_vectors import Vector, Vectoriser
from models.estimates import log_loss
from models.grid import Array

NEIGHBOURS = (1, 3, 5, 9, 15, 25, 45)
FREEDOMS = (0.3, 1.0, 3.0, 10.0)


class Learner(StrEnum):
    KNN = "knn"
    LOGISTIC = "logistic"


class KnownPatients(BaseModel):
    """All that the record models are made from. This is patient data."""

    rows: list[RecordRow]
    classes: list[int]
    class_count: int
    neighbours: int = 1
    freedom: float = 1.0
    """The inverse of the logistic regression's L2 penalty."""


class RecordModels:
    def __init__(self, known: KnownPatients) -> None:
        self.known = known
        self._vectoriser = Vectoriser(known.rows)
        vectors = self._vectoriser.known
        self._by_column, self._classes = sparse.csc_array(vectors), np.array(known.classes)
        self._squared_lengths = self._by_column.power(2).sum(1)
        self._knn = NearestNeighbors(n_neighbors=known.neighbours).fit(vectors)
        self._logistic = None
        if len(set(known.classes)) > 1:
            self._logistic = LogisticRegression(C=known.freedom, max_iter=1000, tol=1e-6)
            self._logistic.fit(vectors, known.classes)

    @classmethod
    def fit(cls, known: KnownPatients, rows: Sequence[RecordRow], classes: Array) -> Self:
        """With the settings that suit these validation patients best."""

        def best(learner: Learner, setting: str, values: Sequence[float]) -> dict[str, float]:
            def loss(value: float) -> float:
                tried = cls(known.model_copy(update={setting: value}))
                return log_loss(tried.predict(rows, learner), classes)

            return {setting: min(values, key=loss)}

        counts = [count for count in NEIGHBOURS if count <= len(known.rows)]
        chosen = best(Learner.KNN, "neighbours", counts) | best(
            Learner.LOGISTIC, "freedom", FREEDOMS
        )
        return cls(known.model_copy(update=chosen))

    def predict(self, rows: Sequence[RecordRow], learner: Learner) -> Array:
        return np.array([self._predict(self._vectoriser.vector(row), learner) for row in rows])

    def by_learner(self, row: RecordRow) -> dict[Learner, Array]:
        """Empty for a record with no word that they know."""
        vector = self._vectoriser.vector(row)
        return {each: self._predict(vector, each) for each in Learner if vector.has_words}

    def _predict(self, vector: Vector, learner: Learner) -> Array:
        if learner == Learner.LOGISTIC and (model := self._logistic):
            scores = model.coef_[:, vector.columns] @ vector.values + model.intercept_
            shares = special.softmax(np.append(0, scores) if len(scores) == 1 else scores)
            classes, weights = model.classes_, shares * len(self.known.rows)
        else:
            classes, weights = self._classes[self._nearest(vector)], None
        # Half a vote for every class: a few patients cannot rule one out.
        votes = np.bincount(classes, weights, self.known.class_count) + 0.5
        return np.asarray(votes / votes.sum())

    def _nearest(self, vector: Vector) -> Array:
        farness = self._squared_lengths - 2 * (self._by_column[:, vector.columns] @ vector.values)
        count = self.known.neighbours
        nearest = np.flatnonzero(farness < np.partition(farness, count - 1)[count - 1] + 1e-9)
        if len(nearest) == count:
            return nearest
        # Among patients who are equally near, a model was evaluated with scikit-learn's choice.
        return self._knn.kneighbors(self._vectoriser.matrix([vector.row]), return_distance=False)[0]
