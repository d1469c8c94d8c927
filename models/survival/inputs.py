"""Turns what is known of a patient into numbers, and imputes the missing values."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from models.grid import Array

Value = float | tuple[str, ...]
"""A number, or every level that the value could be."""
Row = Mapping[str, Value]
"""One patient's values by input name. An unknown value is left out."""

SITE, ANY_SITE = "site", "any"
LEAST_IN_A_SITE = 10
QUANTILES = np.linspace(0.025, 0.975, 20)
UNSEEN_SHARE = 1e-4
"""The share that is assumed for a level that no patient with that tumour site had."""
IMPLIED_BY_N0: Row = {"positive_nodes": 0.0, "extranodal_extension": ("negative",)}


def with_implied(row: Row) -> Row:
    """Adds the values that N0 implies, unless the row states them."""
    return {**IMPLIED_BY_N0, **row} if row.get("n") == ("N0",) else row


class Input(BaseModel, frozen=True):
    """One input of a survival model."""

    name: str
    kind: Literal["number", "count", "ordered", "unordered"]
    levels: tuple[str, ...] = ()

    def columns(self, value: float | str) -> list[float]:
        """An ordered level sets a column for each step up to it, so neighbours stay alike."""
        if not isinstance(value, str):
            return [value**0.5 if self.kind == "count" else value]
        if self.kind == "unordered":
            return [float(value == level) for level in self.levels]
        return [float(self.levels.index(value) >= step) for step in range(1, len(self.levels))]


Shares = list[tuple[float | str, float]]


class Encoder(BaseModel):
    """Turns rows into centred and scaled columns, with the usual values of the training cohort."""

    inputs: tuple[Input, ...]
    usual: dict[str, dict[str, Shares]]
    """By input and site: the levels, or evenly spaced quantiles, and the share of each."""
    centre: list[float] = []
    spread: list[float] = []

    @classmethod
    def fit(cls, inputs: Sequence[Input], rows: Sequence[Row]) -> Self:
        whole = list(map(with_implied, rows))
        encoder = cls(inputs=tuple(inputs), usual={i.name: _usual(i, whole) for i in inputs})
        table = encoder._table(rows)
        is_number = [not i.levels for i in inputs for _ in encoder._expected(i, {})]
        encoder.centre = table.mean(axis=0).tolist()
        # Two SDs match the step of a 0/1 column. Those are not scaled, or rare levels would grow.
        encoder.spread = np.where(is_number, 2 * table.std(axis=0) + 1e-6, 1).tolist()
        return encoder

    def encode(self, rows: Sequence[Row]) -> Array:
        """A missing value becomes the mean of its possible values at the patient's tumour site."""
        return (self._table(rows) - self.centre) / self.spread

    def levels(self, name: str) -> tuple[str, ...]:
        """The levels of an input. An input that the model lacks has one level, with no name."""
        return next((each.levels for each in self.inputs if each.name == name), ("",))

    def at_every_stage(self, rows: Sequence[Row]) -> Array:
        """(patients, T levels, N levels, columns): each patient as if they had each T and N."""
        by_n = [self.encode([{**row, "n": (n,)} for row in rows]) for n in self.levels("n")]
        by_t = self.encode([{"t": (t,)} for t in self.levels("t")])
        is_t = [i.name == "t" for i in self.inputs for _ in self._expected(i, {})]
        return np.where(is_t, by_t[None, :, None], np.stack(by_n, axis=1)[:, None])

    def shares(self, name: str, rows: Sequence[Row]) -> Array:
        """(patients, levels): how common each level is at the patient's site. None is zero."""
        usual = self.usual.get(name, {})
        at_site = (dict(usual.get(_site(row)) or usual.get(ANY_SITE, [])) for row in rows)
        return np.array([[s.get(k, UNSEEN_SHARE) for k in self.levels(name)] for s in at_site])

    def chances(self, name: str, rows: Sequence[Row]) -> Array:
        """(patients, levels): the chance of each level, among those that a row leaves possible."""
        levels = self.levels(name)
        possible = np.array([np.isin(levels, row.get(name, ())) for row in rows])
        shares = self.shares(name, rows) * (possible | ~possible.any(axis=1, keepdims=True))
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    def completed(self, row: Row, random: np.random.Generator) -> Row:
        """Fills each missing value with a random draw from patients with the same tumour site."""
        filled, row = {}, with_implied(row)
        for each in self.inputs:
            values, shares = zip(*self._candidates(each, row), strict=True)
            drawn = values[random.choice(len(values), p=np.divide(shares, sum(shares)))]
            filled[each.name] = (drawn,) if isinstance(drawn, str) else drawn
        return filled

    def _table(self, rows: Sequence[Row]) -> Array:
        """Encodes each distinct value once, which saves 30 % of the time to predict a cohort."""
        known: dict[tuple[str, str, Value | None], list[float]] = {}

        def columns(each: Input, row: Row) -> list[float]:
            if (key := (each.name, _site(row), row.get(each.name))) not in known:
                known[key] = self._expected(each, row)
            return known[key]

        whole = map(with_implied, rows)
        return np.array([[c for each in self.inputs for c in columns(each, row)] for row in whole])

    def _expected(self, each: Input, row: Row) -> list[float]:
        values, shares = zip(*self._candidates(each, row), strict=True)
        if len(values) == 1:
            return each.columns(values[0])
        return list(np.average([each.columns(value) for value in values], 0, shares))

    def _candidates(self, each: Input, row: Row) -> Shares:
        value = row.get(each.name)
        if isinstance(value, float | int):
            return [(value, 1)]
        if value and len(value) == 1:
            return [(value[0], 1)]
        for site in (_site(row), ANY_SITE):
            usual = self.usual[each.name].get(site, [])
            if possible := [(v, share) for v, share in usual if value is None or v in value]:
                return possible
        return [(level, 1) for level in value or each.levels] or [(0.0, 1)]


def _site(row: Row) -> str:
    site = row.get(SITE)
    return site[0] if isinstance(site, tuple) else ANY_SITE


def _usual(each: Input, rows: Sequence[Row]) -> dict[str, Shares]:
    usual: dict[str, Shares] = {}
    for site in sorted({ANY_SITE, *map(_site, rows)}):
        values = [r[each.name] for r in rows if each.name in r and site in (ANY_SITE, _site(r))]
        exact = [v[0] for v in values if isinstance(v, tuple) and len(v) == 1]
        if len(exact) >= LEAST_IN_A_SITE:
            usual[site] = [(level, n / len(exact)) for level, n in sorted(Counter(exact).items())]
        elif len(values) >= LEAST_IN_A_SITE and not each.levels:
            quantiles = np.quantile(np.array(values), QUANTILES).round(1)
            usual[site] = [(float(value), 1 / len(QUANTILES)) for value in quantiles]
    return usual
