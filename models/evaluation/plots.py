"""The pictures of an evaluation, as PNG files in memory."""

import io
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from models.estimates import Estimate, proportion
from models.evaluation.bland_altman import BlandAltman
from models.evaluation.chance import CHANCE_AUC
from models.grid import Array

if TYPE_CHECKING:  # it imports torch, which the console does without
    from models.evaluation.summary import Summary

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a label may hold a dollar sign
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
MOST_BINS, PATIENTS_A_BIN = 10, 15
MOST_CURVES, MOST_POINTS = 10, 40
_ONE_AT_A_TIME = threading.Lock()  # matplotlib's settings are global


def confusion_matrix(classes: Sequence[str], confusion: list[list[int]]) -> bytes:
    counts, places = np.array(confusion), range(len(classes))
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    is_wordy = max(map(len, classes)) * len(places) > 40
    with drawing(size=6.4 if is_wordy else 4.6) as (axes, png):
        axes.imshow(shares, "Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
        slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if is_wordy else {}
        axes.set_xticks(places, classes, **slant)
        axes.set_yticks(places, classes)
        axes.set(xlabel="The model's answer", ylabel="The truth")
    return png.getvalue()


def roc_curves(summary: "Summary", truth: Array, probabilities: Array) -> bytes:
    """Readers are points, for the class that sensitivity speaks of."""
    shown = [summary.positive] if len(summary.classes) == 2 else summary.classes[:MOST_CURVES]
    with drawing(size=4.6) as (axes, png):
        axes.plot((0, 1), (0, 1), ":", color="grey")
        for k, name in enumerate(summary.classes):
            if name in shown and (auc := summary.by_class[name].auc):
                false_positives, true_positives, _ = roc_curve(truth == k, probabilities[:, k])
                axes.plot(false_positives, true_positives, label=f" {name}: {auc.value:.2f}")
        for name, each in summary.readers.items():
            rates = each.reader.by_class.get(summary.positive or "")
            if rates and rates.sensitivity and rates.specificity:
                point = 1 - rates.specificity.value, rates.sensitivity.value
                axes.plot(*point, "D", label=f"reader {name}")
        axes.set(xlabel="1 - specificity", ylabel="Sensitivity", aspect="equal")
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="lower right", fontsize=8, frameon=False)
    return png.getvalue()


def calibration_plot(
    classes: Sequence[str], positive: str | None, truth: Array, probabilities: Array
) -> bytes:
    """Bins of equal size, each with Wilson's interval."""
    if len(classes) == 2 and positive in classes:
        claimed, name = np.full(len(truth), classes.index(positive)), positive
    else:
        claimed, name = probabilities.argmax(1), "the likeliest class"
    stated = probabilities[np.arange(len(truth)), claimed]
    bins = min(len(truth), max(2, min(MOST_BINS, len(truth) // PATIENTS_A_BIN)))
    parts = np.array_split(np.argsort(stated), bins)
    seen = [proportion((truth == claimed)[part]) for part in parts]
    centres = [stated[part].mean() for part in parts]
    with drawing(size=4.6) as (axes, png):
        axes.plot((0, 1), (0, 1), ":", color="grey")
        axes.vlines(centres, [each.low for each in seen], [each.high for each in seen], alpha=0.4)
        axes.plot(centres, [each.value for each in seen], "o-")
        axes.set(
            xlabel=f"Stated probability of {name}", ylabel="How often it was so", aspect="equal"
        )
    return png.getvalue()


def learning_curve(by_patients: Mapping[int, Estimate], baseline: float | None) -> bytes:
    """The AUC at each size. `baseline` is the AUC from age, sex and site alone."""
    sizes, aucs = list(by_patients), list(by_patients.values())
    with drawing(size=4.6) as (axes, png):
        axes.vlines(sizes, [each.low for each in aucs], [each.high for each in aucs], alpha=0.4)
        axes.plot(sizes, [each.value for each in aucs], "o-", label="the model")
        if baseline is not None:
            axes.axhline(baseline, color="C1", linestyle="--", label="the baseline")
        axes.axhline(CHANCE_AUC, color="grey", linestyle=":", label="chance")
        axes.set_xticks(sizes)
        axes.set(xlabel="Patients learnt from", ylabel="AUC on the test patients")
        axes.set(xlim=(0, 1.1 * sizes[-1]), ylim=(min(0.3, axes.get_ylim()[0]), 1.02))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, fontsize=8, frameon=False)
    return png.getvalue()


def running_accuracy(is_right: Sequence[bool], expected: Estimate | None) -> bytes:
    """Patient by patient, with Wilson's interval, over that of an evaluation."""
    counts = np.unique(np.linspace(1, len(is_right), MOST_POINTS).round().astype(int))
    so_far = [proportion(is_right[:count]) for count in counts]
    with drawing(size=4.6) as (axes, png):
        if expected:
            axes.axhspan(expected.low, expected.high, color="0.9", label="in its evaluation")
        axes.vlines(
            counts, [each.low for each in so_far], [each.high for each in so_far], alpha=0.4
        )
        axes.plot(counts, [each.value for each in so_far], ".-", label="live")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlabel="Patients with pathology", ylabel="Accuracy so far", ylim=(-0.03, 1.03))
        axes.set_xlim(0, len(is_right) + 1)
        axes.legend(loc="lower right", fontsize=8, frameon=False)
    return png.getvalue()


def bland_altman(pairs: Array, error: BlandAltman, size: str) -> bytes:
    """`pairs` is (n, 2): the contour's size and the model's."""
    with drawing(size=3.6) as (axes, png):
        axes.axhline(0, color="0.8", linewidth=0.8)
        for line, style in (
            (error.bias, "-"),
            (error.lower_limit, "--"),
            (error.upper_limit, "--"),
        ):
            axes.axhline(line.value, color="0.3", linestyle=style, linewidth=1)
        axes.plot(pairs.mean(axis=1), pairs[:, 1] - pairs[:, 0], "o", alpha=0.6)
        axes.set(title=size[0].upper() + size[1:], xlabel="Mean of both")
        axes.set_ylabel("Model minus contour")
    return png.getvalue()


@contextmanager
def drawing(size: float) -> Iterator[tuple[Axes, io.BytesIO]]:
    """The file is filled when the block ends."""
    with _ONE_AT_A_TIME, matplotlib.rc_context(STYLE):
        figure, png = Figure((size, size), dpi=150), io.BytesIO()
        yield figure.subplots(), png
        figure.savefig(png, format="png", bbox_inches="tight")
