"""A classifier that was trained elsewhere, and is run from its ONNX file."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import torch
from scipy import special

from models import runtime
from models.classifier.calibration import Calibration
from models.classifier.imported_input import ImportedInput
from models.classifier.model import Classifier, Prediction, PredictionSource
from models.classifier.records import RecordRow
from models.errors import HyoidError
from models.grid import Array

ROUNDING = 2e-3
"""Probabilities from a network in half precision add up to 1 only this closely."""


class OutputForm(StrEnum):
    """What an imported classifier's numbers are."""

    LOGITS = "logits"
    PROBABILITIES = "probabilities"


@dataclass(kw_only=True)
class ImportedClassifier(Classifier):
    """It has no heatmap, no calibration and no check for unfamiliar images."""

    run: runtime.Network
    input: ImportedInput
    output: OutputForm
    class_of_output: tuple[int, ...]
    """Outputs of one class, such as T4a and T4b, are added up."""
    positive: int | None
    """The class whose highest probability in any pass counts. With None, passes are averaged."""

    @property
    def reads_images(self) -> bool:
        return True

    def predict(self, pixels: Array | None, record: RecordRow | None) -> Prediction:
        assert pixels is not None
        by_output = self._probabilities(self.outputs(pixels))
        by_class = by_output @ np.eye(max(self.class_of_output) + 1)[list(self.class_of_output)]
        verdicts = self._verdicts({PredictionSource.IMAGE: np.log(by_class.clip(1e-12))})
        return Prediction(verdicts, PredictionSource.IMAGE, familiar=np.ones(len(by_class), bool))

    def calibration(self, source: PredictionSource) -> Calibration:
        return Calibration(positive=self.positive)

    def outputs(self, pixels: Array) -> Array:
        """The network's own numbers, as (passes, outputs)."""
        batches = map(torch.from_numpy, self.input.batches(pixels))
        return np.array([self.run(batch).flatten().tolist() for batch in batches])

    def _probabilities(self, outputs: Array) -> Array:
        """A lone output is for the second of two classes."""
        if not np.isfinite(outputs).all():
            raise HyoidError("The model gave a number that is not finite.")
        is_lone = outputs.shape[1] == 1
        if self.output == OutputForm.LOGITS:
            logits = np.hstack([np.zeros_like(outputs), outputs]) if is_lone else outputs
            return np.asarray(special.softmax(logits, axis=1))
        probabilities = np.hstack([1 - outputs, outputs]) if is_lone else outputs
        if not are_probabilities(probabilities):
            raise HyoidError(
                "The model's outputs are not probabilities that add up to 1, as its manifest says. "
                'If they are logits, import it with output = "logits".'
            )
        return probabilities


def are_probabilities(rows: Array) -> bool:
    return bool(rows.min() > -ROUNDING and np.abs(rows.sum(1) - 1).max() < ROUNDING)
