"""A trained classifier: its networks, their fusion and their calibrations, as one answer."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from pydantic import BaseModel

from models.classifier.calibration import Calibration, Verdict, as_logits
from models.classifier.fusion import Fusion, FusionRule
from models.classifier.network import Network
from models.classifier.out_of_distribution import OutOfDistributionCheck
from models.classifier.reading import ImageReading, read_images
from models.classifier.recipe import Recipe
from models.classifier.records import Learner, RecordModels, RecordRow
from models.grid import Array


class PredictionSource(StrEnum):
    """The model, or the fusion of models, that an answer comes from."""

    IMAGE = "image"
    KNN = "record_knn"
    LOGISTIC = "record_logistic"
    MEAN = "fused_mean"
    VOTE = "fused_vote"


OF_LEARNER = {Learner.KNN: PredictionSource.KNN, Learner.LOGISTIC: PredictionSource.LOGISTIC}
OF_RULE = {FusionRule.MEAN: PredictionSource.MEAN, FusionRule.VOTE: PredictionSource.VOTE}


class Tuning(BaseModel):
    """The settings that were chosen with the held-out patients."""

    calibrations: dict[PredictionSource, Calibration] = {}
    learner: Learner | None = None
    rule: FusionRule | None = None
    fusions: list[Fusion] = []
    commonest_class: int = 0
    epochs_run: int = 0
    epoch_kept: int = 0
    contoured: int = 0
    """How many training patients' lesion contours the image model learnt from."""


@dataclass(frozen=True)
class Prediction:
    """One patient's verdict from each source, and what the heatmaps are made from."""

    verdicts: dict[PredictionSource, Verdict]
    source: PredictionSource | None
    """The source that gives the answer, or None if the model abstains."""
    reading: ImageReading | None = None
    familiar: Array | None = None
    """For each frame, whether it is like the training images. Only such frames count."""

    @property
    def verdict(self) -> Verdict | None:
        return self.verdicts[self.source] if self.source else None


@dataclass
class Classifier:
    """An image network, record models or both, with their calibrations."""

    tuning: Tuning
    recipe: Recipe | None = None
    network: Network | None = None
    out_of_distribution: OutOfDistributionCheck | None = None
    records: RecordModels | None = None

    @property
    def reads_images(self) -> bool:
        return self.network is not None

    def predict(self, pixels: Array | None, record: RecordRow | None) -> Prediction:
        logits = self.record_logits(record)
        source = OF_LEARNER[self.tuning.learner] if logits and self.tuning.learner else None
        if self.network is None or self.recipe is None or pixels is None:
            return Prediction(self._verdicts(logits), source)

        reading = read_images(self.network, self.recipe, pixels)
        familiar = np.asarray(np.isfinite(reading.logits).all(1))
        if self.out_of_distribution:
            familiar &= self.out_of_distribution.knows(reading.features)
        if not familiar.any():
            return Prediction({}, None, reading, familiar)
        logits[PredictionSource.IMAGE] = reading.logits[familiar]
        logits |= self.fused_logits(logits)
        source = (
            OF_RULE[self.tuning.rule] if source and self.tuning.rule else PredictionSource.IMAGE
        )
        return Prediction(self._verdicts(logits), source, reading, familiar)

    def heatmaps(self, prediction: Prediction) -> Array | None:
        """Heatmaps for the chosen class. A frame's brightness follows its probability."""
        verdict, reading = prediction.verdict, prediction.reading
        if verdict is None or reading is None or prediction.familiar is None:
            return None
        calibration = self.calibration(PredictionSource.IMAGE)
        by_frame = calibration.by_frame(reading.logits)[:, verdict.choice]
        maps = reading.grad_cam(verdict.choice, np.where(prediction.familiar, by_frame, 0))
        return maps if maps.any() else None

    def calibration(self, source: PredictionSource) -> Calibration:
        return self.tuning.calibrations.get(source) or Calibration()

    def record_logits(self, record: RecordRow | None) -> dict[PredictionSource, Array]:
        answers = self.records.by_learner(record) if self.records and record else {}
        return {OF_LEARNER[learner]: as_logits(each) for learner, each in answers.items()}

    def fused_logits(self, logits: dict[PredictionSource, Array]) -> dict[PredictionSource, Array]:
        if (pair := self.image_and_record(logits)) is None:
            return {}
        return {OF_RULE[each.rule]: as_logits(each.fuse(*pair)) for each in self.tuning.fusions}

    def image_and_record(self, logits: dict[PredictionSource, Array]) -> tuple[Array, Array] | None:
        """The two models' probabilities, calibrated so that they can be fused fairly."""
        source = self.tuning.learner and OF_LEARNER[self.tuning.learner]
        if not source or source not in logits or PredictionSource.IMAGE not in logits:
            return None
        image = self.calibration(PredictionSource.IMAGE).probabilities(
            logits[PredictionSource.IMAGE]
        )
        return image, self.calibration(source).probabilities(logits[source])

    def _verdicts(self, logits: dict[PredictionSource, Array]) -> dict[PredictionSource, Verdict]:
        return {source: self.calibration(source).verdict(each) for source, each in logits.items()}
