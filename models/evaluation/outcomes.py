"""What a classifier says of each unseen patient, also when their images are disturbed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter
from scipy import ndimage

from models.classifier.calibration import Verdict
from models.classifier.model import OF_LEARNER, OF_RULE, Classifier, PredictionSource
from models.classifier.patient import TrainingPatient
from models.grid import AIR_HU, Array
from models.scratch import Kept, Scratch

TISSUE_HU = -500


@dataclass(frozen=True)
class PatientOutcome:
    """A classifier's answers for one test patient, and the truth."""

    patient: TrainingPatient
    truth: int
    guess: int
    """The commonest class among the training patients."""
    source: PredictionSource | None
    verdicts: dict[PredictionSource, Verdict]
    chosen: dict[str, PredictionSource]
    """Which source stands for "record", and which for "fused"."""
    promised_coverage: float | None
    if_disturbed: dict[str, int | None] = field(default_factory=dict)
    """The class chosen; None where the model abstained."""
    strongest: tuple[int, Kept] | None = None
    """The view with the most attention, and its map."""

    @property
    def verdict(self) -> Verdict:
        assert self.source is not None
        return self.verdicts[self.source]

    @property
    def is_right(self) -> bool:
        return self.source is not None and self.verdict.choice == self.truth

    @property
    def peak_in_lesion(self) -> tuple[bool, float] | None:
        """Whether it is, and the chance that a pixel of tissue picked blindly would be."""
        if self.patient.lesion is None or self.source is None:
            return None
        lesion, pixels = np.asarray(self.patient.lesion), np.asarray(self.patient.scans[0])
        is_inside = (
            self.strongest is not None
            and lesion[self.strongest[0]].flat[np.asarray(self.strongest[1]).argmax()]
        )
        return bool(is_inside), float(lesion[pixels > TISSUE_HU].mean())


def outcome_of(
    model: Classifier,
    classes: Sequence[str],
    patient: TrainingPatient,
    disturb: bool = True,
    scratch: Scratch | None = None,
) -> PatientOutcome:
    prediction = model.predict(as_scanned := patient.pixels, patient.record)
    strongest = None
    if (maps := model.heatmaps(prediction)) is not None:
        view = int(maps.max((1, 2)).argmax())
        strongest = view, (scratch or Scratch()).keep(np.array(maps[view]))
    if_disturbed = {}
    if disturb and as_scanned is not None and model.reads_images and prediction.source:
        for name, pixels in (*disturbed(as_scanned, patient.row), *patient.rescanned()):
            verdict = model.predict(pixels, patient.record).verdict
            if_disturbed[name] = verdict.choice if verdict else None
    tuning = model.tuning
    chosen = {"record": OF_LEARNER[tuning.learner]} if tuning.learner else {}
    return PatientOutcome(
        patient=patient,
        truth=classes.index(patient.label),
        guess=tuning.commonest_class,
        source=prediction.source,
        verdicts=prediction.verdicts,
        chosen=chosen | ({"fused": OF_RULE[tuning.rule]} if tuning.rule else {}),
        promised_coverage=model.calibration(prediction.source).coverage
        if prediction.source
        else None,
        if_disturbed=if_disturbed,
        strongest=strongest,
    )


Disturbed = Iterator[tuple[str, Array]]


def disturbed(pixels: Array, seed: int) -> Disturbed:
    """Each with its description. Pixels are as prepared, so sizes are in the model's pixels."""
    return _photos(pixels) if pixels.ndim == 4 else _slices(pixels, seed)


def _photos(rgb: Array) -> Disturbed:
    def each(change: Callable[..., Image.Image], amount: float) -> Array:
        return np.stack([np.asarray(change(Image.fromarray(frame), amount)) for frame in rgb])

    for radius in (1, 3):
        yield (
            f"blur of {radius} px",
            each(lambda i, r: i.filter(ImageFilter.GaussianBlur(r)), radius),
        )
    for name, enhancer in (
        ("saturation", ImageEnhance.Color),
        ("brightness", ImageEnhance.Brightness),
    ):
        for factor in (0.7, 1.3):
            yield f"{name} x {factor}", each(lambda i, f, how=enhancer: how(i).enhance(f), factor)
    for degrees in (15, 90):
        yield (
            f"rotation by {degrees}°",
            each(lambda i, d: i.rotate(d, Image.Resampling.BILINEAR), degrees),
        )


def _slices(hu: Array, seed: int) -> Disturbed:
    hu = hu.astype(np.float32)
    yield "blur of 1 px", ndimage.gaussian_filter(hu, (0, 1, 1))
    for degrees in (5, 15):
        yield (
            f"rotation by {degrees}°",
            ndimage.rotate(hu, degrees, (1, 2), False, order=1, cval=AIR_HU),
        )
    for shift in (-20, 20):
        yield f"brightness {shift:+} HU", hu + shift
    noise = np.random.default_rng(seed).standard_normal(hu.shape, np.float32)
    for deviation in (10, 30):
        yield f"noise of {deviation} HU", hu + deviation * noise
