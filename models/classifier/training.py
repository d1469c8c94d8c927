"""Trains a whole classifier on one split of a cohort. It never uses the test patients."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from models.classifier.anatomy_fitting import KnownCells, fit_anatomy_network
from models.classifier.backbones import Pretrained
from models.classifier.calibration import Aims, Calibration
from models.classifier.fitting import Labelled, fit_network, log_shares
from models.classifier.fusion import Fusion, FusionRule
from models.classifier.model import OF_LEARNER, Classifier, PredictionSource, Tuning
from models.classifier.network import Network
from models.classifier.out_of_distribution import OutOfDistributionCheck
from models.classifier.patient import TrainingPatient
from models.classifier.reading import read_images
from models.classifier.recipe import Head, Recipe
from models.classifier.records import KnownPatients, Learner, RecordModels
from models.errors import HyoidError
from models.estimates import log_loss
from models.grid import Array
from models.scratch import Scratch
from models.splits import Split


@dataclass(frozen=True)
class TrainingSpec:
    """What to train."""

    classes: Sequence[str]
    recipe: Recipe | None
    """None for a model that reads only the chart."""
    aims: Aims = Aims()  # noqa: RUF009 - it is frozen
    learner: Learner | None = None
    """If None, the learner that does best on the validation patients is used."""
    rule: FusionRule = FusionRule.MEAN
    start: Pretrained = Pretrained()  # noqa: RUF009 - it is never changed
    scratch: Scratch = field(default_factory=Scratch, compare=False)
    known_cells: KnownCells = field(default_factory=KnownCells, init=False, compare=False)


def train_classifier(
    spec: TrainingSpec,
    patients: Sequence[TrainingPatient],
    split: Split,
    checkpoint: Path | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Classifier:
    def among(ids: Collection[str]) -> list[TrainingPatient]:
        return sorted((each for each in patients if each.id in ids), key=lambda each: each.id)

    parts = among(split.training), among(split.validation), among(split.calibration)
    return _Trainer(spec, *parts).train(checkpoint, on_progress)


class _Trainer:
    def __init__(
        self,
        spec: TrainingSpec,
        training: list[TrainingPatient],
        validation: list[TrainingPatient],
        calibration: list[TrainingPatient],
    ) -> None:
        self._spec = spec
        self._training, self._validation, self._calibration = training, validation, calibration
        self._held_out = validation + calibration
        self._logits: dict[str, dict[PredictionSource, Array]] = {
            each.id: {} for each in self._held_out
        }
        commonest = int(np.bincount(self._truth(training)).argmax())
        self._model = Classifier(Tuning(commonest_class=commonest), spec.recipe)

    def train(self, checkpoint: Path | None, on_progress: Callable[[float], None]) -> Classifier:
        has_records = self._fit_records()
        if self._spec.recipe is not None:
            self._fit_images(self._spec.recipe, checkpoint, on_progress)
            if has_records:
                self._fit_fusions()
        elif not has_records:
            raise HyoidError("There are too few patients with notes to train a record model.")
        return self._model

    def _fit_images(
        self, recipe: Recipe, checkpoint: Path | None, on_progress: Callable[[float], None]
    ) -> None:
        model, count = self._model, len(self._spec.classes)
        network, learnt = self._fit_network(recipe, checkpoint, on_progress)
        model.network = network
        unseen = []
        for patient in self._held_out:
            reading = read_images(network, recipe, patient.scans[0])
            self._logits[patient.id][PredictionSource.IMAGE] = reading.logits
            unseen.append(reading.features)
        model.out_of_distribution = OutOfDistributionCheck.fit(
            learnt, unseen[: len(self._validation)]
        )
        shares = log_shares(self._labelled(self._training), recipe, count)
        self._calibrate(PredictionSource.IMAGE, shares)

    def _fit_network(
        self, recipe: Recipe, checkpoint: Path | None, on_progress: Callable[[float], None]
    ) -> tuple[Network, list[Array]]:
        """The network, and each training patient's features for the out-of-distribution check."""
        spec, tuning = self._spec, self._model.tuning
        if recipe.head == Head.ANATOMY:
            on_progress(0)
            fitted = fit_anatomy_network(
                recipe, spec.classes, self._training, spec.known_cells, spec.scratch
            )
            tuning.contoured = fitted.contoured
            on_progress(recipe.epochs)
            return fitted.network, fitted.summaries
        training, validation = self._labelled(self._training), self._labelled(self._validation)
        network, progress = fit_network(
            recipe, len(spec.classes), training, validation, spec.start, checkpoint, on_progress
        )
        tuning.epochs_run, tuning.epoch_kept = progress.epoch, progress.best_epoch
        return network, [
            np.concatenate([read_images(network, recipe, scan).features for scan in each.scans])
            for each in self._training
        ]

    def _fit_records(self) -> bool:
        """Uses only patients with notes, as serving does. Returns False if there are too few."""
        training = [each for each in self._training if each.record and each.record.notes]
        validation = [each for each in self._validation if each.record and each.record.notes]
        if not (training and validation):
            return False
        known = KnownPatients(
            rows=[each.record for each in training if each.record],
            classes=self._truth(training).tolist(),
            class_count=len(self._spec.classes),
        )
        rows = [each.record for each in validation if each.record]
        records = RecordModels.fit(known, rows, self._truth(validation))
        if not any(map(records.by_learner, rows)):
            return False
        self._model.records = records
        for patient in self._held_out:
            self._logits[patient.id] |= self._model.record_logits(patient.record)
        losses = {learner: self._calibrate(source) for learner, source in OF_LEARNER.items()}
        self._model.tuning.learner = self._spec.learner or min(losses, key=losses.__getitem__)
        return True

    def _fit_fusions(self) -> None:
        model = self._model
        both = [each for each in self._validation if PredictionSource.KNN in self._logits[each.id]]
        pairs = np.array([model.image_and_record(self._logits[each.id]) for each in both])
        image, record = pairs.swapaxes(0, 1)
        model.tuning.fusions = [
            Fusion.fit(rule, image, record, self._truth(both)) for rule in FusionRule
        ]
        model.tuning.rule = self._spec.rule
        for logits in self._logits.values():
            logits |= model.fused_logits(logits)
        self._calibrate(PredictionSource.MEAN)
        self._calibrate(PredictionSource.VOTE)

    def _calibrate(self, source: PredictionSource, offsets: list[float] | None = None) -> float:
        """Calibrates one source, and returns its log loss on the validation patients."""

        def answers_of(part: list[TrainingPatient]) -> tuple[list[Array], Array]:
            answered = [each for each in part if source in self._logits[each.id]]
            return [self._logits[each.id][source] for each in answered], self._truth(answered)

        aims, (logits, truth) = self._spec.aims, answers_of(self._validation)
        fitted = Calibration.fit(logits, truth, aims, offsets)
        self._model.tuning.calibrations[source] = fitted.with_sets(
            *answers_of(self._calibration), aims.coverage
        )
        return log_loss(fitted.of_each(logits), truth)

    def _labelled(self, part: list[TrainingPatient]) -> Labelled:
        return [
            (scan, int(k)) for p, k in zip(part, self._truth(part), strict=True) for scan in p.scans
        ]

    def _truth(self, part: list[TrainingPatient]) -> Array:
        return np.array([self._spec.classes.index(each.label) for each in part], int)
