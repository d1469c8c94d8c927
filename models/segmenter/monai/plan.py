"""All that is needed to run a MONAI or ONNX segmenter. It is checked at import and at each load."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from models.segmenter.monai.architectures import MonaiNetwork
from models.segmenter.monai.steps import (
    MAX_CLASSES,
    Channel,
    CleaningStep,
    PlanPart,
    PreparingStep,
    Size,
)

ONNX_FILE = "model.onnx"
MAX_OVERLAPPING = 12
"""Channels with a threshold each. The label map needs a number for every combination of them."""

Overlap = Annotated[float, Field(ge=0, le=0.95)]
Spread = Annotated[float, Field(ge=0.01, le=10)]
Cleaning = Annotated[
    tuple[Annotated[CleaningStep, Field(discriminator="name")], ...], Field(max_length=8)
]


class SlidingWindow(PlanPart):
    """The settings of MONAI's SlidingWindowInferer. By default, one window covers the scan."""

    roi_size: tuple[Size, Size, Size] = (-1, -1, -1)
    overlap: Overlap | tuple[Overlap, Overlap, Overlap] = 0.25
    mode: Literal["constant", "gaussian"] = "constant"
    sigma_scale: Spread | tuple[Spread, Spread, Spread] = 0.125
    padding_mode: Literal["constant", "reflect", "replicate", "circular"] = "constant"
    cval: float = 0.0
    slice_axis: Literal[0, 1, 2] | None = None
    """For a 2D network: the axis along which it takes one slice at a time."""

    @model_validator(mode="after")
    def _takes_one_slice(self) -> Self:
        if self.slice_axis is not None and self.roi_size[self.slice_axis] != 1:
            raise ValueError("a 2D network takes one slice at a time")
        return self


class LabelRule(PlanPart):
    """How the network's scores become labels on the scan's own grid."""

    classes: Annotated[int, Field(ge=1, le=MAX_CLASSES)]
    activation: Literal["softmax", "sigmoid"] | None = None
    threshold: float | None = None
    """Each channel is then a mask of its own. With None, the highest score wins."""
    unlabelled: tuple[Channel, ...] = ()
    """With a threshold: the channels that are no structure, such as the background."""
    resampled: Literal["labels", "probabilities", "scores"] = "probabilities"
    """What is brought back to the scan's grid. Scores are the values before the activation."""
    cleaning_before: Cleaning = ()
    """On the network's grid."""
    cleaning_after: Cleaning = ()

    @model_validator(mode="after")
    def _can_be_followed(self) -> Self:
        if self.classes == 1 and (self.threshold is None or self.activation == "softmax"):
            raise ValueError("a network with one output channel needs a sigmoid and a threshold")
        if self.threshold is not None and self.classes > MAX_OVERLAPPING:
            raise ValueError(
                f"its {self.classes} channels can overlap, and Hyoid can keep at most "
                f"{MAX_OVERLAPPING} such channels apart"
            )
        if self.cleaning_before and self.resampled != "labels":
            raise ValueError("only labels can be cleaned")
        return self

    def combinations(self) -> list[int]:
        """With a threshold: the set of channels, as bits, that each label number stands for.

        The channels on their own come first, so they get the numbers 1, 2, 3 and so on.
        """
        unlabelled = sum(1 << channel for channel in set(self.unlabelled))
        sets = [bits for bits in range(1 << self.classes) if not bits & unlabelled]
        return sorted(sets, key=int.bit_count)

    def numbers(self, channel: int) -> tuple[int, ...]:
        """The values of the label map that belong to this output channel."""
        if self.threshold is None:
            return (channel,)
        return tuple(n for n, bits in enumerate(self.combinations()) if bits >> channel & 1)


class MonaiPlan(PlanPart):
    """The `plan` in the bundle's settings."""

    network: MonaiNetwork | None
    """None for an ONNX model."""
    channels_last: bool = False
    """An ONNX model from TensorFlow has its channels on the last axis."""
    preparation: Annotated[
        tuple[Annotated[PreparingStep, Field(discriminator="name")], ...], Field(max_length=24)
    ]
    windows: SlidingWindow
    labelling: LabelRule

    def stored(self) -> dict[str, Any]:
        """With every default written out, but for the network's, which MONAI supplies."""
        network = self.network and self.network.model_dump(mode="json", exclude_unset=True)
        return self.model_dump(mode="json") | {"network": network}


def first_fault(error: ValidationError) -> str:
    """The setting that is wrong, and why."""
    fault = error.errors()[0]
    where = ".".join(part for part in map(str, fault["loc"]) if part.isidentifier())[:80]
    if fault["type"] == "extra_forbidden":
        return f"Hyoid does not support the argument {where!r}"
    why = fault["msg"].removeprefix("Value error, ")[:300]
    return f"{where}: {why}" if where else why
