"""What the user asked of a training run, and the views and recipe that follow from it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from handlers.contract.task import DEFAULT, WITH_A_BACKBONE, Preset, Target, Task
from handlers.geometry.images import Modality
from handlers.kinds.common.protocol import (
    TrainOptions,
)
from models.classifier.recipe import SIDES, SMALL, Head
from models.errors import HyoidError

log = logging.getLogger(__name__)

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
FOR_EPOCHS = ("epochs", "patience", "batch", "learning_rate")
SIDES_PIXELS = 48
"""A side shows in the bulk of the neck, not in its detail."""


class ClassifierOptions(TrainOptions):
    """The options of `hyoid train` for a classifier. None leaves a value to the preset."""

    preset: Literal["default", "paper"] = Field(
        default="default", description="Hyoid's recipe, or the paper's."
    )
    backbone: list[str] = Field(
        default=[], description="A pretrained timm model, or small. Repeat it for an ensemble."
    )
    weights: Path | None = Field(
        default=None, description="A folder with NAME.safetensors, so that nothing is downloaded."
    )
    split: Literal["patient", "site", "date"] = Field(
        default="patient", description="How the test patients are chosen."
    )
    folds: int | None = Field(
        default=None, ge=2, le=20, description="Cross-validate in this many folds."
    )
    epochs: int | None = Field(default=None, ge=1, description="The most passes over the patients.")
    patience: int | None = Field(
        default=None, ge=1, description="Stop after this many epochs of no gain."
    )
    batch: int | None = Field(
        default=None, ge=1, description="The batch size. Lower it to save memory."
    )
    learning_rate: float | None = Field(
        default=None, ge=1e-8, le=1, description="Replaces the preset's."
    )
    coverage: float = Field(
        default=0.9,
        ge=0.5,
        le=0.999,
        description="The share of answers that must include the true class.",
    )
    sensitivity: float | None = Field(default=None, ge=0.5, le=1, description="Sets the threshold.")
    target: str | None = Field(
        default=None, description='"stage group", "T category", or a name for another label.'
    )
    fusion: Literal["mean", "vote"] = Field(
        default="mean", description="How images and notes are joined."
    )
    record_model: Literal["knn", "logistic"] | None = Field(
        default=None, description="The model of the notes. By default, the better on validation."
    )
    no_learning_curve: bool = Field(
        default=False, description="Save time: do not also train on a quarter and on a half."
    )
    without_patient_ids: bool = Field(
        default=False, description="Count each row as a patient, and say so in every report."
    )

    def resolved(self, task: Task, target: Target, classes: Sequence[str]) -> Preset:
        """The question's preset, with these options applied."""
        preset = task.presets[self.preset]
        if preset.recipe.head == Head.ANATOMY:
            if not self.backbone:
                return self._without_epochs(preset)
            preset = task.presets[WITH_A_BACKBONE]
        plan: dict[str, Any] = {}
        recipe: dict[str, Any] = {}
        head = preset.recipe.head
        names = tuple(FAMILIES.get(name.lower(), name) for name in self.backbone)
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
        given = (*FOR_EPOCHS, "seed")
        recipe |= {name: getattr(self, name) for name in given if getattr(self, name) is not None}
        return Preset(preset.plan.model_copy(update=plan), preset.recipe.model_copy(update=recipe))

    def _without_epochs(self, preset: Preset) -> Preset:
        if given := [name for name in FOR_EPOCHS if getattr(self, name) is not None]:
            flags = ", ".join("--" + name.replace("_", "-") for name in given)
            log.warning("the default model is fitted in one step, so it has no use for %s", flags)
        return Preset(preset.plan, preset.recipe.model_copy(update={"seed": self.seed}))
