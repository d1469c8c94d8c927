"""The MONAI transforms that a plan may hold, with the arguments that each may have.

Each class has the name, the arguments and the defaults of MONAI's own.
"""

from typing import Annotated, Any, Literal

from monai import transforms
from pydantic import BaseModel, ConfigDict, Field

MAX_SIDE = 4096
MAX_CLASSES = 256

Size = Annotated[int, Field(ge=-1, le=MAX_SIDE)]
"""In voxels. With -1, an axis keeps its size."""
Sizes = Size | tuple[Size, Size, Size]
Margin = Annotated[int, Field(ge=0, le=512)]
Percent = Annotated[float, Field(ge=0, le=100)]
Millimetres = Annotated[float, Field(ge=-1, le=100)]
Sigma = Annotated[float, Field(ge=0, le=16)]
Channel = Annotated[int, Field(ge=0, lt=MAX_CLASSES)]
Connectivity = Annotated[int, Field(ge=1, le=3)]
PadMode = Literal["constant", "edge", "replicate", "reflect", "symmetric", "minimum", "mean"]


class PlanPart(BaseModel):
    """Refuses a setting that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class TransformStep(PlanPart):
    """One of MONAI's transforms."""

    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude={"name"})

    def build(self) -> Any:
        return getattr(transforms, type(self).__name__)(**self.arguments())


class IntensityStep(TransformStep):
    """Changes the values of voxels, and moves none."""


class ScaleIntensityRange(IntensityStep):
    """A window."""

    name: Literal["ScaleIntensityRange"] = "ScaleIntensityRange"
    a_min: float
    a_max: float
    b_min: float | None = None
    b_max: float | None = None
    clip: bool = False


class ScaleIntensityRangePercentiles(IntensityStep):
    """A window between two percentiles of the scan."""

    name: Literal["ScaleIntensityRangePercentiles"] = "ScaleIntensityRangePercentiles"
    lower: Percent
    upper: Percent
    b_min: float | None
    b_max: float | None
    clip: bool = False
    relative: bool = False


class ClipIntensityPercentiles(IntensityStep):
    """Limits the values to two percentiles of the scan."""

    name: Literal["ClipIntensityPercentiles"] = "ClipIntensityPercentiles"
    lower: Percent | None
    upper: Percent | None


class NormalizeIntensity(IntensityStep):
    """A z-score. The scan gives the mean and the standard deviation unless they are stated."""

    name: Literal["NormalizeIntensity"] = "NormalizeIntensity"
    subtrahend: float | None = None
    divisor: float | None = None
    nonzero: bool = False


class ScaleIntensity(IntensityStep):
    """Stretches the scan's own range of values."""

    name: Literal["ScaleIntensity"] = "ScaleIntensity"
    minv: float | None = 0.0
    maxv: float | None = 1.0
    factor: float | None = None


class ShiftIntensity(IntensityStep):
    """Adds a constant."""

    name: Literal["ShiftIntensity"] = "ShiftIntensity"
    offset: float


class ThresholdIntensity(IntensityStep):
    """Replaces the values on one side of a threshold."""

    name: Literal["ThresholdIntensity"] = "ThresholdIntensity"
    threshold: float
    above: bool = True
    cval: float = 0.0


class AdjustContrast(IntensityStep):
    """A gamma curve."""

    name: Literal["AdjustContrast"] = "AdjustContrast"
    gamma: Annotated[float, Field(gt=0, le=10)]


class GaussianSmooth(IntensityStep):
    """A blur."""

    name: Literal["GaussianSmooth"] = "GaussianSmooth"
    sigma: Sigma | tuple[Sigma, Sigma, Sigma]


class Spacing(TransformStep):
    """Resamples to a voxel size. With -1, an axis keeps its own."""

    name: Literal["Spacing"] = "Spacing"
    pixdim: Millimetres | Annotated[tuple[Millimetres, ...], Field(min_length=1, max_length=3)]
    mode: Literal["bilinear", "trilinear", "nearest"] = "bilinear"
    padding_mode: Literal["border", "zeros", "reflection"] = "border"
    align_corners: bool = False
    min_pixdim: tuple[Millimetres, Millimetres, Millimetres] | None = None
    max_pixdim: tuple[Millimetres, Millimetres, Millimetres] | None = None


class Resize(TransformStep):
    """Resamples to a number of voxels."""

    name: Literal["Resize"] = "Resize"
    spatial_size: Sizes
    size_mode: Literal["all", "longest"] = "all"
    mode: Literal["area", "bilinear", "trilinear", "nearest", "nearest-exact"] = "area"
    align_corners: bool | None = None
    anti_aliasing: bool = False


class PadStep(TransformStep):
    """Adds voxels around the scan."""

    mode: PadMode = "constant"
    value: float = 0.0

    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude={"name"} if self.mode == "constant" else {"name", "value"})


class SpatialPad(PadStep):
    """Pads to at least a size."""

    name: Literal["SpatialPad"] = "SpatialPad"
    spatial_size: Sizes
    method: Literal["symmetric", "end"] = "symmetric"


class DivisiblePad(PadStep):
    """Pads to a multiple of `k`."""

    name: Literal["DivisiblePad"] = "DivisiblePad"
    k: Sizes
    method: Literal["symmetric", "end"] = "symmetric"


class BorderPad(PadStep):
    """Pads by a number of voxels."""

    name: Literal["BorderPad"] = "BorderPad"
    spatial_border: Margin | Annotated[tuple[Margin, ...], Field(min_length=1, max_length=6)]


class ResizeWithPadOrCrop(PadStep):
    """Pads or crops around the centre to exactly a size."""

    name: Literal["ResizeWithPadOrCrop"] = "ResizeWithPadOrCrop"
    spatial_size: Sizes
    method: Literal["symmetric", "end"] = "symmetric"


class CropForeground(PadStep):
    """Crops to the voxels whose values are over `above`, which stands for MONAI's `select_fn`."""

    name: Literal["CropForeground"] = "CropForeground"
    above: float = 0.0
    margin: Margin | tuple[Margin, Margin, Margin] = 0
    allow_smaller: bool = False
    k_divisible: Sizes = 1

    def arguments(self) -> dict[str, Any]:
        arguments = super().arguments()
        above = arguments.pop("above")
        return arguments | {"select_fn": lambda image: image > above}


class CenterSpatialCrop(TransformStep):
    """Crops around the centre."""

    name: Literal["CenterSpatialCrop"] = "CenterSpatialCrop"
    roi_size: Sizes


class KeepLargestConnectedComponent(TransformStep):
    """Removes all but the largest parts of each label."""

    name: Literal["KeepLargestConnectedComponent"] = "KeepLargestConnectedComponent"
    applied_labels: Channel | tuple[Channel, ...] | None = None
    independent: bool = True
    connectivity: Connectivity | None = None
    num_components: Annotated[int, Field(ge=1, le=1000)] = 1


class FillHoles(TransformStep):
    """Fills the holes that a label encloses."""

    name: Literal["FillHoles"] = "FillHoles"
    applied_labels: Channel | tuple[Channel, ...] | None = None
    connectivity: Connectivity | None = None


class RemoveSmallObjects(TransformStep):
    """Removes the parts that have few voxels."""

    name: Literal["RemoveSmallObjects"] = "RemoveSmallObjects"
    min_size: Annotated[int, Field(ge=0)] = 64
    connectivity: Connectivity = 1
    independent_channels: bool = True


PreparingStep = (
    ScaleIntensityRange
    | ScaleIntensityRangePercentiles
    | ClipIntensityPercentiles
    | NormalizeIntensity
    | ScaleIntensity
    | ShiftIntensity
    | ThresholdIntensity
    | AdjustContrast
    | GaussianSmooth
    | Spacing
    | Resize
    | SpatialPad
    | DivisiblePad
    | BorderPad
    | ResizeWithPadOrCrop
    | CropForeground
    | CenterSpatialCrop
)
CleaningStep = KeepLargestConnectedComponent | FillHoles | RemoveSmallObjects
