"""A record as numbers: TF-IDF of the notes, with age, sex and site."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

from models.errors import HyoidError
from models.grid import Array

FIELD_WEIGHT = 0.3
"""A note's vector has length 1; at full weight, sex alone would outweigh all of its words."""


class RecordRow(BaseModel):
    notes: str
    age: float | None = None
    sex: str | None = None
    site: str | None = None


@dataclass(frozen=True)
class Vector:
    row: RecordRow
    columns: Array
    values: Array
    has_words: bool


class Vectoriser:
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

    def vector(self, row: RecordRow) -> Vector:
        """Its row of `matrix`, in a tenth of the time: scikit-learn mostly checks its input."""
        counts = Counter(map(self._words.get, self._split(row.notes)))
        del counts[None]
        words = np.array(list(counts), int)
        weights = (1 + np.log(list(counts.values()))) * self._idf[words]
        scale, offset = self._ages
        age = (self._usual_age if row.age is None else row.age) * scale + offset
        stated = enumerate((row.sex or "", row.site or ""))
        kinds = [self._kinds[kind] for kind in stated if kind in self._kinds]
        fields = FIELD_WEIGHT * np.array([min(max(age, 0), 1), *[1] * len(kinds)])
        return Vector(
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
