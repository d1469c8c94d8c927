"""The pictures of a survival model's evaluation, as PNG files in memory."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import PercentFormatter

from models.evaluation.plots import drawing
from models.grid import Array
from models.survival.calibration import CALIBRATED_YEARS, CalibrationGroup
from models.survival.metrics import kaplan_meier
from models.survival.outcomes import YEAR_ENDS, Outcomes, risk

THIRDS = {"lowest risk": "#2166ac", "middle": "#b8860b", "highest risk": "#b2182b"}


def calibration_plot(groups: Sequence[CalibrationGroup]) -> bytes:
    with drawing(size=4.6) as (axes, png):
        axes.plot((0, 1), (0, 1), ":", color="grey")
        for years, marker in zip(CALIBRATED_YEARS, "so", strict=True):
            if theirs := [each for each in groups if each.years == years]:
                predicted, seen = [e.predicted for e in theirs], [e.observed for e in theirs]
                values = [each.value for each in seen]
                (line,) = axes.plot(predicted, values, f"{marker}-", label=f"at {years} years")
                ends = [each.low for each in seen], [each.high for each in seen]
                axes.vlines(predicted, *ends, color=line.get_color(), alpha=0.4)
        axes.set(xlabel="Predicted survival", ylabel="Observed survival", aspect="equal")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        if groups:
            axes.legend(loc="lower right", fontsize=9, frameon=False)
    return png.getvalue()


def kaplan_meier_plot(curves: Array, outcomes: Outcomes) -> bytes:
    """The patients in thirds by predicted risk: what happened to each, and what was predicted."""
    thirds = np.array_split(np.argsort(risk(curves), kind="stable"), len(THIRDS))
    with drawing(size=4.6) as (axes, png):
        for (name, colour), third in zip(THIRDS.items(), thirds, strict=True):
            if len(third):
                fitted = kaplan_meier(outcomes.months[third], outcomes.died[third])
                years, alive = fitted.timeline / 12, fitted.survival_function_.iloc[:, 0]
                axes.step(years, alive, where="post", color=colour, label=f"{name}, n={len(third)}")
                low, high = fitted.confidence_interval_.to_numpy().T
                axes.fill_between(years, low, high, step="post", color=colour, alpha=0.12, lw=0)
                predicted = [1, *curves[third].mean(axis=0)]
                axes.plot([0, *YEAR_ENDS / 12], predicted, "--", color=colour, lw=1)
        axes.set(xlabel="Years", ylabel="Alive", xlim=(0, YEAR_ENDS[-1] / 12), ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="lower left", fontsize=9, frameon=False)
    return png.getvalue()
