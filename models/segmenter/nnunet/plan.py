"""All that is needed to prepare a CT for one of nnU-Net's networks, and to run it.

Every list of axes is in the network's order: the file's axes reversed, and then transposed.
"""

from math import prod
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_FOLDS = 10
MAX_CLASSES = 1000
MAX_LAYER_VALUES = 2**30
"""In one layer's output for one patch. nnU-Net's largest preset has about 400 million."""

Count = Annotated[int, Field(ge=1, le=32)]
Features = Annotated[int, Field(ge=1, le=4096)]
Side = Annotated[int, Field(ge=1, le=4096)]
Stride = Annotated[int, Field(ge=1, le=8)]
Precision = Literal["auto", "float32"]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class UNetArchitecture(_Part):
    """A U-Net with a plain or a residual encoder. The first four lists have one entry a stage."""

    features: tuple[Features, ...] = Field(min_length=2, max_length=12)
    kernels: tuple[tuple[Literal[1, 3, 5, 7], ...], ...]
    strides: tuple[tuple[Stride, ...], ...]
    encoder_blocks: tuple[Count, ...]
    decoder_blocks: tuple[Count, ...]
    is_residual: bool = False
    has_bias: bool = True
    norm: Literal["instance", "batch"] = "instance"
    norm_epsilon: float = Field(default=1e-5, gt=0)
    is_norm_affine: bool = True
    negative_slope: float = 0.01
    """Of the leaky ReLU. With 0 it is a plain ReLU."""

    @model_validator(mode="after")
    def _has_whole_stages(self) -> Self:
        lists = self.features, self.kernels, self.strides, self.encoder_blocks
        if {*map(len, lists), len(self.decoder_blocks) + 1} != {len(self.features)}:
            raise ValueError("its lists have different numbers of stages")
        if set(self.strides[0]) != {1}:
            raise ValueError("its first stage has a stride")
        return self


class IntensityNormalisation(_Part):
    """How HU become the network's input. The numbers are used only by the scheme "ct"."""

    scheme: Literal["ct", "z-score", "masked z-score", "0 to 1", "none"] = "ct"
    low: float = -1024
    high: float = 3071
    mean: float = 0
    deviation: float = 1


class SplineOrders(_Part):
    """How one array is resampled. Thick slices are resampled in their plane, and then across."""

    order: int = Field(ge=0, le=5)
    order_across: int = Field(default=0, ge=0, le=5)
    is_separate: bool | None = None
    """None leaves it to `anisotropy`, the ratio of spacings above which slices count as thick."""
    anisotropy: float = 3


class NnUnetPlan(_Part):
    """The `plan` in the settings of a bundle whose pipeline is "nnunet"."""

    architecture: UNetArchitecture
    patch: tuple[Side, ...] = Field(min_length=2, max_length=3)
    spacing: tuple[Annotated[float, Field(ge=0.01, le=1000)], ...]
    """Like `patch`, it has two entries for a 2D network."""
    outputs: int = Field(ge=1, le=MAX_CLASSES)
    """The network's channels: one a label with the background, or one a region."""
    region_labels: tuple[Annotated[int, Field(ge=0, le=MAX_CLASSES)], ...] | None = None
    """For a model of regions, the label that each output paints, over those before it."""
    normalisation: IntensityNormalisation = IntensityNormalisation()
    transpose: tuple[int, int, int] = (0, 1, 2)
    ct_resampling: SplineOrders = SplineOrders(order=3)
    logit_resampling: SplineOrders = SplineOrders(order=1)
    folds: int = Field(default=1, ge=1, le=MAX_FOLDS)
    mirror_axes: tuple[int, ...] = ()
    step: float = Field(default=0.5, ge=0.1, le=1)
    """The largest distance between two patches, as a share of a patch."""
    precision: Precision = "auto"
    """On a CPU. "auto" uses bfloat16 where that is faster and keeps the labels."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        net, axes = self.architecture, len(self.patch)
        if any(len(each) != axes for each in (self.spacing, *net.kernels, *net.strides)):
            raise ValueError("its patch, spacing, kernels and strides have different axes")
        if sorted(self.transpose) != [0, 1, 2]:
            raise ValueError("its transpose is not an order of three axes")
        if len(set(self.mirror_axes) & set(range(axes))) != len(self.mirror_axes):
            raise ValueError("its mirroring axes are not axes of its patch")
        if any(side % prod(by) for side, *by in zip(self.patch, *net.strides, strict=True)):
            raise ValueError("its patch cannot be divided by its strides")
        if self.region_labels is not None and len(self.region_labels) != self.outputs:
            raise ValueError("regions_class_order does not have one label for each region")
        if max(self.logit_resampling.order, self.logit_resampling.order_across) > 1:
            raise ValueError("it resamples its probabilities with an order above 1")
        voxels = prod(self.patch)
        for features, stride in zip(net.features, net.strides, strict=True):
            voxels //= prod(stride)
            if voxels * max(features, self.outputs) > MAX_LAYER_VALUES:
                raise ValueError(f"one patch would need over {MAX_LAYER_VALUES:,} values a layer")
        return self

    @property
    def patch_3d(self) -> tuple[int, ...]:
        """A 2D network's patch is one slice deep."""
        return (1, *self.patch)[-3:]

    @property
    def runs_a_patch(self) -> int:
        return int(self.folds * 2 ** len(self.mirror_axes))
