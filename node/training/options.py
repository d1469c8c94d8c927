"""What the user asked of a training run, and the plan and recipe that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handlers.contract.task import DEFAULT, Preset, Target, Task
from handlers.geometry.images import Modality
from models.classifier.calibration import Aims
from models.classifier.recipe import SIDES, SMALL, Head
from models.errors import HyoidError

FAMILIES = {
    "vgg16": "vgg16.tv_in1k",
    "vgg19": "vgg19.tv_in1k",
    "resnet": "resnet50.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenet": "mobilenetv1_100.ra4_e3600_r224_in1k",
    "swin": "swin_tiny_patch4_window7_224.ms_in1k",
    "maxvit": "maxvit_tiny_tf_224.in1k",
    "cait": "cait_xxs24_224.fb_dist_in1k",
    "densenet": "densenet121.ra_in1k",
    "xception": "legacy_xception.tf_in1k",
    "poolformer": "poolformer_s12.sail_in1k",
    "convnext": "convnext_tiny.fb_in1k",
}
"""The architectures that the papers name, and the timm model that stands for each."""
PRETRAINED_VIEWS, PRETRAINED_PIXELS, PRETRAINED_RATE = 16, 224, 3e-4
SIDES_PIXELS = 48
"""A side shows in the bulk of the neck, not in its detail."""


@dataclass(frozen=True)
class TrainOptions:
    """None leaves a value to the preset."""

    target: str | None = None
    preset: str = DEFAULT
    backbones: Sequence[str] = ()
    weights: Path | None = None
    epochs: int | None = None
    patience: int | None = None
    batch: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    split: str = "patient"
    folds: int | None = None
    coverage: float = 0.9
    sensitivity: float | None = None
    fusion: str = "mean"
    record_model: str | None = None
    patient_ids: bool = True
    credit: str = ""

    def aims(self, task: Task, target: Target, classes: Sequence[str]) -> Aims:
        positive = classes.index(target.positive) if target.positive in classes else None
        sensitivity = self.sensitivity or task.sensitivity
        return Aims(coverage=self.coverage, positive=positive, sensitivity=sensitivity)

    def resolved(self, task: Task, target: Target, classes: Sequence[str]) -> Preset:
        preset = task.presets[self.preset]
        plan: dict[str, Any] = {}
        recipe: dict[str, Any] = {}
        head = preset.recipe.head
        names = tuple(FAMILIES.get(name.lower(), name) for name in self.backbones)
        if names == (SMALL,) and self.preset == DEFAULT:
            recipe = {"backbones": names, "head": Head.ATTENTION, "probe_first": False}
            if task.modality == Modality.ENDOSCOPY:
                plan, recipe = {"pixels": 96}, recipe | {"learning_rate": 5e-3}
        elif names:
            if head == Head.COLLAGE or SMALL in names:
                raise HyoidError(f"--backbone {names[0]} does not go with this preset.")
            if head == Head.ATTENTION and len(names) > 1:
                raise HyoidError("Several backbones make an ensemble, which needs --preset paper.")
            recipe = {"backbones": names}
            if head == Head.ATTENTION:
                recipe["learning_rate"] = PRETRAINED_RATE
                plan = {
                    "count": min(preset.plan.count, PRETRAINED_VIEWS),
                    "pixels": PRETRAINED_PIXELS,
                }
        if target.is_free:  # nothing says that such a label is the same on either side
            recipe["augmentation"] = preset.recipe.augmentation.model_copy(update={"mirror": False})
            if head == Head.ATTENTION and tuple(name.lower() for name in classes) == SIDES:
                recipe["head"] = Head.SIDES
                plan.setdefault("pixels", SIDES_PIXELS)
        given = ("epochs", "patience", "batch", "learning_rate", "seed")
        recipe |= {name: getattr(self, name) for name in given if getattr(self, name) is not None}
        return Preset(preset.plan.model_copy(update=plan), preset.recipe.model_copy(update=recipe))
