"""The few held-out figures that a bundle carries, and that every report repeats."""

from pydantic import BaseModel

from models.classifier.model import PredictionSource
from models.estimates import Estimate


class HeldOutFigures(BaseModel):
    """The test figures for one way of answering, such as from the images alone."""

    accuracy: Estimate
    majority: float
    """The accuracy of always giving the commonest class, on the same patients."""
    beats_guessing: bool
    positive: str | None = None
    sensitivity: Estimate | None = None
    specificity: Estimate | None = None


class Performance(BaseModel):
    """A classifier's test figures, for each way that it can answer."""

    data: str
    """Such as "held-out patients"."""
    by_source: dict[PredictionSource, HeldOutFigures]

    def describe(self, source: PredictionSource) -> str:
        if (figures := self.by_source.get(source)) is None:
            return f"NOT measured: no {self.data} were answered in this way."
        doubt = "" if figures.beats_guessing else ", NOT shown to beat guessing"
        words = (
            f"Accuracy on {self.data}: {figures.accuracy.describe('.0%')}{doubt}; "
            f"the commonest class scores {figures.majority:.0%}."
        )
        if figures.sensitivity and figures.specificity:
            words += (
                f" For {figures.positive}, sensitivity {figures.sensitivity.describe('.0%')} and "
                f"specificity {figures.specificity.describe('.0%')}."
            )
        return words
