"""How well a model's answers agree with the truth. A figure that is undefined is None."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from handlers.contract.evidence import PredictionOutcome
from models.estimates import Estimate, median, proportion
from models.grid import Array


@dataclass(frozen=True)
class LiveFigures:
    """A model's accuracy, calibration and abstention over a set of studies."""

    studies: Sequence[PredictionOutcome]
    paired: Sequence[PredictionOutcome]
    """One for each patient who has both an answer and the truth."""
    known_classes: Sequence[str]

    @cached_property
    def classes(self) -> list[str]:
        """A truth that the model never learnt counts against it."""
        unlearnt = {str(each.truth) for each in self.paired} - set(self.known_classes)
        return [*self.known_classes, *sorted(unlearnt)]

    @property
    def abstention(self) -> Estimate | None:
        return _share([each.label is None for each in self.studies])

    @property
    def outline_counts(self) -> dict[str, int]:
        """What became of each study, for a model that gives outlines."""
        answered = [each for each in self.studies if each.label]
        outlined = sum(bool(each.volumes_ml) for each in answered)
        return {
            "outlined": outlined,
            "nothing_outlined": len(answered) - outlined,
            "abstained": len(self.studies) - len(answered),
        }

    @property
    def nothing_outlined(self) -> Estimate | None:
        return _share([not each.volumes_ml for each in self.studies if each.label])

    def volumes_ml(self, name: str) -> list[float]:
        """A structure's volume in each study with an answer. It is 0 where it was not outlined."""
        return [each.volumes_ml.get(name, 0.0) for each in self.studies if each.label]

    def median_ml(self, name: str) -> Estimate | None:
        volumes = [ml for ml in self.volumes_ml(name) if ml]
        return median(volumes) if volumes else None

    @property
    def indeterminate(self) -> Estimate | None:
        return _share([len(each.possible) > 1 for each in self.studies if each.label])

    @property
    def accuracy(self) -> Estimate | None:
        return _share([each.label == each.truth for each in self.paired])

    @property
    def coverage(self) -> Estimate | None:
        return _share([each.truth in (each.label, *each.possible) for each in self.paired])

    @property
    def overconfidence(self) -> Estimate | None:
        """The mean probability that it gave its answers, less their accuracy."""
        if (accuracy := self.accuracy) is None:
            return None
        stated = float(np.mean([each.probabilities[str(each.label)] for each in self.paired]))
        value, low, high = (stated - n for n in (accuracy.value, accuracy.high, accuracy.low))
        return Estimate(value=value, low=low, high=high, n=accuracy.n)

    @property
    def sensitivities(self) -> dict[str, Estimate | None]:
        return {
            name: _share([each.label == name for each in self.paired if each.truth == name])
            for name in self.classes
        }

    @property
    def truths(self) -> Array:
        return np.array([self.classes.index(str(each.truth)) for each in self.paired])

    @property
    def probabilities(self) -> Array:
        return np.array([[e.probabilities.get(c, 0.0) for c in self.classes] for e in self.paired])

    @property
    def confusion(self) -> list[list[int]]:
        pairs = [(each.truth, each.label) for each in self.paired]
        return [[pairs.count((truth, label)) for label in self.classes] for truth in self.classes]


def _share(hits: Sequence[bool]) -> Estimate | None:
    return proportion(hits) if hits else None
