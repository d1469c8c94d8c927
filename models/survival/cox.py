"""Ridge Cox regression. lifelines fits it; what is kept is a few numbers."""

import warnings
from typing import Self

import numpy as np
from pydantic import BaseModel

from models.grid import Array
from models.survival.outcomes import YEAR_ENDS, Outcomes

PENALTIES = (1, 4, 16, 64)
INNER_FOLDS = 4


class Cox(BaseModel):
    """A fitted Cox model."""

    coefficients: list[float]
    baseline: list[float]
    """The cumulative hazard at each year's end, where every column is 0."""
    penalty: float

    @classmethod
    def fit(cls, columns: Array, outcomes: Outcomes, penalty: float) -> Self:
        import pandas as pd
        from lifelines import CoxPHFitter
        from lifelines.exceptions import ConvergenceWarning

        spread = columns.std(axis=0)
        varies = spread > 1e-6
        table = pd.DataFrame(columns[:, varies]).rename(columns=str)
        # lifelines standardises the columns and scales its penalty by the patients: undo both.
        strengths = penalty / len(outcomes) / spread[varies] ** 2
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = CoxPHFitter(penalizer=strengths).fit(
                table.assign(months=outcomes.months, died=outcomes.died), "months", "died"
            )
        coefficients = np.zeros(columns.shape[1])
        coefficients[varies] = fitted.params_
        steps = fitted.predict_cumulative_hazard(table.iloc[:1] * 0).iloc[:, 0]
        baseline = steps.reindex(YEAR_ENDS, method="ffill").fillna(0)
        return cls(coefficients=list(coefficients), baseline=list(baseline), penalty=penalty)

    @classmethod
    def tuned(cls, columns: Array, outcomes: Outcomes, seed: int) -> Self:
        """Fits with the penalty that ranks patients best in an inner cross-validation."""
        from lifelines.utils import concordance_index

        fold = np.random.default_rng(seed).permutation(len(outcomes)) % INNER_FOLDS

        def concordance(penalty: float) -> float:
            scores = np.zeros(len(outcomes))
            for k in range(INNER_FOLDS):
                model = cls.fit(columns[fold != k], outcomes[fold != k], penalty)
                scores[fold == k] = columns[fold == k] @ model.coefficients
            return float(concordance_index(outcomes.months, -scores, outcomes.died))

        return cls.fit(columns, outcomes, max(PENALTIES, key=concordance))

    def curves(self, columns: Array) -> Array:
        return np.exp(-np.outer(np.exp(columns @ self.coefficients), self.baseline))
