"""Fits a staging model to prepared patients, and measures it on some that it has not seen."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from handlers.staging.handler import StagingEvaluation
from models.errors import HyoidError
from models.estimates import Estimate, log_loss, proportion
from models.fusion import best_image_weight, fuse
from models.grid import Array
from models.neighbours import KnownPatients, RecordModel, RecordRow
from models.slices.fitting import SliceRecipe, fit_network, predict
from models.slices.network import SliceNetwork
from models.splits import held_out_patients

HELD_OUT_SHARE = 0.15
FEWEST_IN_A_CLASS = 3
NEIGHBOURS = (1, 3, 5, 9, 15, 25)


@dataclass(frozen=True)
class Example:
    patient_id: str
    label: str
    slices: Array
    record: RecordRow


@dataclass(frozen=True)
class Fitted:
    classes: list[str]
    record_model: RecordModel | None
    image_weight: float | None
    evaluation: StagingEvaluation
    split_sizes: tuple[int, ...]


def classes_in(labels: list[str]) -> list[str]:
    counts = Counter(labels)
    if len(counts) < 2 or min(counts.values()) < FEWEST_IN_A_CLASS:
        found = ", ".join(f"{label}: {count}" for label, count in sorted(counts.items())[:20])
        raise HyoidError(
            f"Training needs two or more classes, each with at least {FEWEST_IN_A_CLASS} usable "
            f"patients. There are: {found or 'none'}."
        )
    return sorted(counts)


def split_by_patient(examples: list[Example], seed: int) -> tuple[list[Example], ...]:
    """Training, validation and test: about 70, 15 and 15 % of each class."""
    labels = {example.patient_id: example.label for example in examples}
    test = held_out_patients(labels, HELD_OUT_SHARE, seed)
    rest = {patient: label for patient, label in labels.items() if patient not in test}
    validation = held_out_patients(rest, HELD_OUT_SHARE / (1 - HELD_OUT_SHARE), seed)
    ordered = sorted(examples, key=lambda example: example.patient_id)
    parts = set(rest) - validation, validation, test
    return tuple([each for each in ordered if each.patient_id in part] for part in parts)


def fit_staging(
    network: SliceNetwork,
    examples: list[Example],
    recipe: SliceRecipe,
    data: str,
    on_epoch: Callable[[int], None],
) -> Fitted:
    classes = classes_in([example.label for example in examples])
    training, validation, test = splits = split_by_patient(examples, recipe.seed)

    def truth(part: list[Example]) -> Array:
        return np.array([classes.index(example.label) for example in part])

    def images(part: list[Example]) -> Array:
        return np.stack([example.slices for example in part])

    def accuracy(probabilities: Array, part: list[Example]) -> Estimate:
        return proportion(list(probabilities.argmax(1) == truth(part)))

    fit_network(
        network,
        (images(training), truth(training)),
        (images(validation), truth(validation)),
        recipe,
        on_epoch,
    )
    commonest = np.bincount(truth(training)).argmax()
    evaluation = StagingEvaluation(
        data=data,
        image=accuracy(predict(network, images(test)), test),
        majority=proportion(list(truth(test) == commonest)),
    )
    sizes = tuple(map(len, splits))

    # Serving fuses only where there are notes, so only such patients fit and test the fusion.
    training, validation, test = ([each for each in part if each.record.notes] for part in splits)
    if not (training and validation and test):
        return Fitted(classes, None, None, evaluation, sizes)
    record_model = _best_record_model(
        KnownPatients(
            rows=_records(training),
            classes=truth(training).tolist(),
            class_count=len(classes),
            neighbours=1,
        ),
        _records(validation),
        truth(validation),
    )
    weight = best_image_weight(
        predict(network, images(validation)),
        record_model.predict(_records(validation)),
        truth(validation),
    )
    from_record = record_model.predict(_records(test))
    evaluation.record = accuracy(from_record, test)
    evaluation.fused = accuracy(fuse(predict(network, images(test)), from_record, weight), test)
    return Fitted(classes, record_model, weight, evaluation, sizes)


def _best_record_model(known: KnownPatients, rows: list[RecordRow], truth: Array) -> RecordModel:
    counts = [count for count in NEIGHBOURS if count <= len(known.rows)]
    try:
        models = [RecordModel(known.model_copy(update={"neighbours": count})) for count in counts]
    except ValueError as error:
        raise HyoidError("The notes hold no words to learn from: remove that column.") from error
    return min(models, key=lambda model: log_loss(model.predict(rows), truth))


def _records(examples: list[Example]) -> list[RecordRow]:
    return [example.record for example in examples]
