"""Agreement between two ways of measuring the same things, after Bland and Altman."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
from pydantic import BaseModel

from models.estimates import Estimate, bootstrap
from models.grid import Array

DEVIATIONS = 1.96


class BlandAltman(BaseModel):
    """The second measurement minus the first. About 95% of differences lie between the limits."""

    pairs: int
    bias: Estimate
    lower_limit: Estimate
    upper_limit: Estimate

    @classmethod
    def of(cls, patients: Sequence[Array]) -> Self | None:
        """Each patient has (pairs, 2), and is resampled whole. None with under two patients."""
        if len(patients) < 2:
            return None
        differences = [each[:, 1] - each[:, 0] for each in patients]
        moments = np.array([(len(each), each.sum(), each @ each) for each in differences])

        def line(deviations: float, samples: Array) -> Array:
            count, total, squares = moments[samples].sum(axis=1).T
            variance = (squares - total**2 / count).clip(0) / (count - 1)
            return np.asarray(total / count + deviations * np.sqrt(variance))

        bias, lower, upper = (
            bootstrap(partial(line, each), len(patients)) for each in (0, -DEVIATIONS, DEVIATIONS)
        )
        assert bias and lower and upper
        return cls(
            pairs=sum(map(len, differences)), bias=bias, lower_limit=lower, upper_limit=upper
        )
