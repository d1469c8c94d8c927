"""The record models, on TF-IDF of the notes with age, sex and site."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Self

import numpy as np
from pydantic import BaseModel
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

from models.errors import HyoidError
from models.estimates import log_loss
from models.grid import Array

FIELD_WEIGHT = 0.3
"""A note's vector has length 1; at full weight, sex alone would outweigh all of its words."""
NEIGHBOURS = (1, 3, 5, 9, 15, 25, 45)
FREEDOMS = (0.3, 1.0, 3.0, 10.0)


class Learner(StrEnum):
    KNN = "knn"
    LOGISTIC = "logistic"


class RecordRow(BaseModel):
    notes: str
    age: float | None = None
    sex: str | None = None
    site: str | None = None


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
            vectors = self._features.fit_transform(_table(known.rows))
        except ValueError as error:
            raise HyoidError("The notes hold no words to learn from.") from error
        self._knn = KNeighborsClassifier(known.neighbours).fit(vectors, known.classes)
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
        model, evidence = self._knn, self.known.neighbours
        if learner == Learner.LOGISTIC and self._logistic:
            model, evidence = self._logistic, len(self.known.rows)
        votes = np.zeros((len(rows), self.known.class_count))
        votes[:, model.classes_] = model.predict_proba(self._features.transform(_table(rows)))
        # Half a vote for every class: a few patients cannot rule one out.
        votes = votes * evidence + 0.5
        return votes / votes.sum(1, keepdims=True)

    def knows_words_of(self, row: RecordRow) -> bool:
        return bool(self._features.named_transformers_["notes"].transform([row.notes]).nnz)


def _table(rows: Sequence[RecordRow]) -> Array:
    return np.array(
        [[r.notes, np.nan if r.age is None else r.age, r.sex or "", r.site or ""] for r in rows],
        dtype=object,
    )
