"""A model's figures as pictures."""

from enum import StrEnum

from node.monitoring.figures import LiveFigures
from node.monitoring.watch import Watch


class Plot(StrEnum):
    ACCURACY = "accuracy"
    CALIBRATION = "calibration"
    CONFUSION = "confusion"


def draw(chart: Plot, watch: Watch, figures: LiveFigures) -> bytes:
    """A PNG. The figures must have a patient with pathology."""
    from models.evaluation import plots  # matplotlib is slow to load, and seldom needed

    match chart:
        case Plot.ACCURACY:
            is_right = [each.label == each.truth for each in figures.paired]
            return plots.running_accuracy(is_right, watch.evaluated.accuracy)
        case Plot.CALIBRATION:
            arrays = figures.truths, figures.probabilities
            return plots.calibration_plot(figures.classes, watch.positive, *arrays)
        case Plot.CONFUSION:
            return plots.confusion_matrix(figures.classes, figures.confusion)
