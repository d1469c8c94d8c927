"""Whether predicted survival came near enough to what was observed."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from models.estimates import Estimate

CALIBRATED_YEARS = (2, 5)
SMALL_ERROR, LARGEST_ERROR = 0.05, 0.10
LEAST_FOLLOWED = 10
RISK_GROUPS = ("higher risk", "intermediate risk", "lower risk")


class CalibrationGroup(BaseModel):
    """Some patients' mean predicted survival, and their Kaplan-Meier estimate."""

    years: int
    predicted: float
    observed: Estimate
    followed: int | None = None
    """The patients who were still under follow-up at that time. None in older bundles."""

    @property
    def error(self) -> float:
        return self.predicted - self.observed.value

    @property
    def is_shown_wrong(self) -> bool:
        """Large cohorts have narrow intervals, so a small error never counts."""
        is_outside = not self.observed.low <= self.predicted <= self.observed.high
        return is_outside and abs(self.error) > SMALL_ERROR

    @property
    def is_acceptable(self) -> bool:
        """Small cohorts have wide intervals, so a large error never passes."""
        return not self.is_shown_wrong and abs(self.error) <= LARGEST_ERROR

    def describe(self) -> str:
        return (
            f"{self.years}-year survival was predicted as {self.predicted:.0%} and was "
            f"{self.observed.describe('.0%')}"
        )

    def describe_error(self) -> str:
        direction = "low" if self.error < 0 else "high"
        return f"{self.years}-year survival was {100 * abs(self.error):.0f} points too {direction}"


def calibration_fault(overall: Sequence[CalibrationGroup]) -> str:
    """Why a whole cohort's calibration is not acceptable, or "" if it is."""
    checked = [each for each in overall if (each.followed or 0) >= LEAST_FOLLOWED]
    if faults := [each.describe_error() for each in reversed(checked) if not each.is_acceptable]:
        return f"its {', and its '.join(faults)}"
    if unchecked := set(CALIBRATED_YEARS) - {each.years for each in checked}:
        return (
            f"fewer than {LEAST_FOLLOWED} patients were followed alive for {min(unchecked)} years"
        )
    return ""


def risk_group(curve: np.ndarray, groups: Sequence[CalibrationGroup]) -> str:
    """Which third of a cohort this curve falls in, judged by the cohort's equal-sized groups."""
    years = max(CALIBRATED_YEARS[::-1], key=[each.years for each in groups].count)
    means = [each.predicted for each in groups if each.years == years]
    thirds = np.interp((1 / 3, 2 / 3), (np.arange(len(means)) + 0.5) / len(means), means)
    return RISK_GROUPS[int(np.searchsorted(thirds, curve[years - 1]))]
