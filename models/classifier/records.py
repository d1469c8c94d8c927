"""The record models, which read notes, age, sex and site: KNN and logistic regression."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

import numpy as np
from pydantic import BaseModel
from scipy import sparse, special
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

from models.errors import HyoidError
from models.estimates import log_loss
from models.grid import Array

NEIGHBOURS = (1, 3, 5, 9, 15, 25, 45)
FREEDOMS = (0.3, 1.0, 3.0, 10.0)
FIELD_WEIGHT = 0.3
"""A note's vector has length 1; at full weight, sex alone would outweigh all of its words."""


class RecordRow(BaseModel):
    """What the record models read from one patient's chart."""

    notes: str
    age: float | None = None
    sex: str | None = None
    site: str | None = None


@dataclass(frozen=True)
class RecordVector:
    """The non-zero features of one row."""

    row: RecordRow
    columns: Array
    values: Array
    has_words: bool


class Vectoriser:
    """Turns a row into features: TF-IDF of the notes, with age, sex and site."""

    def __init__(self, rows: Sequence[RecordRow]) -> None:
        age = make_pipeline(SimpleImputer(keep_empty_features=True), MinMaxScaler(clip=True))
        self._features = ColumnTransformer(
            [
                ("notes", TfidfVectorizer(sublinear_tf=True, strip_accents="unicode"), 0),
                ("age", age, [1]),
                ("kinds", OneHotEncoder(handle_unknown="ignore"), [2, 3]),
            ],
            transformer_weights={"age": FIELD_WEIGHT, "kinds": FIELD_WEIGHT},
        )
        try:
            self.known = self._features.fit_transform(_table(rows))
        except ValueError as error:
            raise HyoidError("The notes hold no words to learn from.") from error
        words, (imputer, scaler), kinds = self._features.named_transformers_.values()
        self._split, self._words, self._idf = words.build_analyzer(), words.vocabulary_, words.idf_
        self._usual_age, self._ages = imputer.statistics_[0], (scaler.scale_[0], scaler.min_[0])
        known = ((field, kind) for field, each in enumerate(kinds.categories_) for kind in each)
        self._kinds = {kind: column for column, kind in enumerate(known, len(self._words) + 1)}

    def matrix(self, rows: Sequence[RecordRow]) -> Any:
        return self._features.transform(_table(rows))

    def vector(self, row: RecordRow) -> RecordVector:
        """The same as a row of `matrix`. With `matrix`, a prediction takes 7 times as long."""
        counts = Counter(map(self._words.get, self._split(row.notes)))
        del counts[None]
        words = np.array(list(counts), int)
        weights = (1 + np.log(list(counts.values()))) * self._idf[words]
        scale, offset = self._ages
        age = (self._usual_age if row.age is None else row.age) * scale + offset
        stated = enumerate((row.sex or "", row.site or ""))
        kinds = [self._kinds[kind] for kind in stated if kind in self._kinds]
        fields = FIELD_WEIGHT * np.array([min(max(age, 0), 1), *[1] * len(kinds)])
        return RecordVector(
            row,
            np.append(words, [len(self._words), *kinds]),
            np.append(weights / (np.linalg.norm(weights) or 1), fields),
            has_words=bool(counts),
        )


def _table(rows: Sequence[RecordRow]) -> Array:
    return np.array(
        [[r.notes, np.nan if r.age is None else r.age, r.sex or "", r.site or ""] for r in rows],
        dtype=object,
    )


class Learner(StrEnum):
    """The two kinds of record model."""

    KNN = "knn"
    LOGISTIC = "logistic"


class KnownPatients(BaseModel):
    """The training patients and the settings of the record models. This is patient data."""

    rows: list[RecordRow]
    classes: list[int]
    class_count: int
    neighbours: int = 1
    freedom: float = 1.0
    """The inverse of the logistic regression's L2 penalty."""


class RecordModels:
    """Both learners. They are fitted again from the known patients whenever they are loaded."""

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
        """Chooses the settings that do best on these validation patients."""

        def best(learner: Learner, setting: str, values: Sequence[float]) -> dict[str, float]:
            def loss(value: float) -> float:
                tried = cls(known.model_copy(update={setting: value}))
                return log_loss(tried.predict(rows, learner), classes)

            return {setting: min(values, key=loss)}

        counts = [count for count in NEIGHBOURS if count <= len(known.rows)]
        chosen = best(Learner.KNN, "neighbours", counts)
        chosen |= best(Learner.LOGISTIC, "freedom", FREEDOMS)
        return cls(known.model_copy(update=chosen))

    def predict(self, rows: Sequence[RecordRow], learner: Learner) -> Array:
        return np.array([self._predict(self._vectoriser.vector(row), learner) for row in rows])

    def by_learner(self, row: RecordRow) -> dict[Learner, Array]:
        """Each learner's probabilities. Empty if the notes have no word seen in training."""
        vector = self._vectoriser.vector(row)
        return {each: self._predict(vector, each) for each in Learner if vector.has_words}

    def _predict(self, vector: RecordVector, learner: Learner) -> Array:
        if learner == Learner.LOGISTIC and (model := self._logistic):
            # With `predict_proba`, a prediction takes 1.4 times as long.
            scores = model.coef_[:, vector.columns] @ vector.values + model.intercept_
            shares = special.softmax(np.append(0, scores) if len(scores) == 1 else scores)
            classes, weights = model.classes_, shares * len(self.known.rows)
        else:
            classes, weights = self._classes[self._nearest(vector)], None
        # Every class gets half a vote, so that a few patients cannot rule a class out.
        votes = np.bincount(classes, weights, self.known.class_count) + 0.5
        return np.asarray(votes / votes.sum())

    def _nearest(self, vector: RecordVector) -> Array:
        """Finds the neighbours. With `kneighbors`, a prediction takes 4 times as long."""
        distances = self._squared_lengths - 2 * (self._by_column[:, vector.columns] @ vector.values)
        count = self.known.neighbours
        nearest = np.flatnonzero(distances < np.partition(distances, count - 1)[count - 1] + 1e-9)
        if len(nearest) == count:
            return nearest
        # scikit-learn breaks ties, because stored models were evaluated with its choices.
        return self._knn.kneighbors(self._vectoriser.matrix([vector.row]), return_distance=False)[0]
