"""A record as numbers: TF-IDF of the notes, with age, sex and site."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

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
    columns: Array
    values: Array
    has_words: bool


class Vectoriser:
    """scikit-learn's own transformers take four times as long to check one row as to read it."""

    def __init__(self, rows: Sequence[RecordRow]) -> None:
        try:
            words = TfidfVectorizer(strip_accents="unicode").fit(row.notes for row in rows)
        except ValueError as error:
            raise HyoidError("The notes hold no words to learn from.") from error
        self._split, self._words, self._idf = words.build_analyzer(), words.vocabulary_, words.idf_
        ages = [row.age for row in rows if row.age is not None] or [0.0]
        self._usual_age, self._youngest, self._span = np.mean(ages), min(ages), np.ptp(ages) or 1
        kinds = sorted({kind for row in rows for kind in _kinds_of(row)})
        self._kinds = {kind: column for column, kind in enumerate(kinds, len(self._words) + 1)}

    def vector(self, row: RecordRow) -> Vector:
        counts = Counter(map(self._words.get, self._split(row.notes)))
        del counts[None]
        words = np.array(list(counts), int)
        weights = (1 + np.log(list(counts.values()))) * self._idf[words]
        age = ((self._usual_age if row.age is None else row.age) - self._youngest) / self._span
        kinds = [self._kinds[kind] for kind in _kinds_of(row) if kind in self._kinds]
        fields = FIELD_WEIGHT * np.array([min(max(age, 0), 1), *[1] * len(kinds)])
        return Vector(
            np.append(words, [len(self._words), *kinds]),
            np.append(weights / (np.linalg.norm(weights) or 1), fields),
            has_words=bool(counts),
        )

    def matrix(self, vectors: Sequence[Vector]) -> sparse.csr_matrix:
        values = np.concatenate([each.values for each in vectors])
        columns = np.concatenate([each.columns for each in vectors])
        starts = np.cumsum([0, *(len(each.columns) for each in vectors)])
        shape = len(vectors), len(self._words) + 1 + len(self._kinds)
        return sparse.csr_matrix((values, columns, starts), shape).sorted_indices()


def _kinds_of(row: RecordRow) -> tuple[tuple[str, str], ...]:
    return ("sex", row.sex or ""), ("site", row.site or "")
