"""The record model: nearest neighbours on TF-IDF of the notes, with age, sex and site."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

from models.grid import Array

FIELD_WEIGHT = 0.3
"""A note's vector has length 1; at full weight, sex alone would outweigh all of its words."""


class RecordRow(BaseModel):
    notes: str
    age: float | None = None
    sex: str | None = None
    site: str | None = None


class KnownPatients(BaseModel):
    """All that a nearest-neighbour model is. This is patient data."""

    rows: list[RecordRow]
    classes: list[int]
    class_count: int
    neighbours: int


class RecordModel:
    def __init__(self, known: KnownPatients) -> None:
        self.known = known
        age = make_pipeline(SimpleImputer(keep_empty_features=True), MinMaxScaler(clip=True))
        features = ColumnTransformer(
            [
                ("notes", TfidfVectorizer(sublinear_tf=True, strip_accents="unicode"), 0),
                ("age", age, [1]),
                ("kinds", OneHotEncoder(handle_unknown="ignore"), [2, 3]),
            ],
            transformer_weights={"age": FIELD_WEIGHT, "kinds": FIELD_WEIGHT},
        )
        self._pipeline = make_pipeline(features, KNeighborsClassifier(known.neighbours))
        self._pipeline.fit(_table(known.rows), known.classes)

    def predict(self, rows: Sequence[RecordRow]) -> Array:
        votes = np.zeros((len(rows), self.known.class_count))
        votes[:, self._pipeline.classes_] = self._pipeline.predict_proba(_table(rows))
        # Half a vote for every class: a few neighbours cannot rule one out.
        votes = votes * self.known.neighbours + 0.5
        return votes / votes.sum(1, keepdims=True)


def _table(rows: Sequence[RecordRow]) -> Array:
    return np.array(
        [[r.notes, np.nan if r.age is None else r.age, r.sex or "", r.site or ""] for r in rows],
        dtype=object,
    )
