"""Converts an ONNX segmenter. The file holds only the network, so the manifest gives the rest."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from models.errors import HyoidError
from models.onnx_files import OnnxModel, described
from models.segmenter.monai import steps
from models.segmenter.monai.plan import ONNX_FILE, LabelRule, MonaiPlan, SlidingWindow, first_fault
from node.importing.conversion import ConvertedSegmenter
from node.importing.monai_conversion import converted

Positive = Annotated[float, Field(gt=0)]
Voxels = Annotated[tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=2, max_length=3)]

EXAMPLES = {
    "channels": "{ tumour = 1, node = 2 }  # the output channel of each structure, from 0",
    "activation": '"softmax"  # or "sigmoid", if each channel is a mask of its own',
    "spacing_mm": '[1.0, 1.0, 1.0]  # the voxel size that it learnt, or "scan" for no resampling',
    "intensity": '"window"  # scaled to 0-1; or "z-score"; or "hu" for no scaling',
    "window_hu": "[-200, 300]  # lower and higher values are clipped",
    "patch": "[96, 96, 96]  # the size of its input; two numbers for a 2D network",
}


class OnnxOptions(BaseModel):
    """The manifest's [onnx] table. Sizes are in the order of the network's own axes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    channels: dict[str, int] | None = None
    """The output channel of each structure."""
    activation: Literal["softmax", "sigmoid"] | None = None
    gives_probabilities: bool = False
    """The activation is part of the file. This is needed only if it is not the last operation."""
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5
    spacing_mm: (
        Annotated[tuple[Positive, ...], Field(min_length=2, max_length=3)] | Literal["scan"] | None
    ) = None
    resize: Voxels | None = None
    """For a network that takes the whole scan or slice, stretched to this size."""
    intensity: Literal["window", "z-score", "hu"] | None = None
    window_hu: tuple[float, float] | None = None
    scaled_to: tuple[float, float] = (0.0, 1.0)
    mean: float | None = None
    std: Positive | None = None
    patch: Voxels | None = None
    overlap: float = 0.5
    blending: Literal["gaussian", "constant"] = "gaussian"

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.window_hu and self.window_hu[0] >= self.window_hu[1]:
            raise ValueError("window_hu is the lowest and the highest value, not level and width")
        if isinstance(self.spacing_mm, tuple) and not all(
            0.05 <= n <= 100 for n in self.spacing_mm
        ):
            raise ValueError("spacing_mm must be in millimetres, from 0.05 to 100")
        if (self.mean is None) != (self.std is None):
            raise ValueError("give both mean and std, or neither")
        if self.mean is not None and self.intensity == "hu":
            raise ValueError('mean and std have no use with intensity = "hu"')
        if "scaled_to" in self.model_fields_set and self.intensity != "window":
            raise ValueError('scaled_to needs intensity = "window"')
        return self


def convert(path: Path, options: OnnxOptions) -> ConvertedSegmenter:
    model = OnnxModel.read(path)
    sizes, channels_last = _input_layout(model)
    _require_keys(options, is_patch_fixed=None not in sizes)
    patch = options.patch or options.resize or tuple(size or 0 for size in sizes)
    shape = (*patch, 1) if channels_last else (1, *patch)
    scores = model.fixed((model.input_shape[0] or 1, *shape)).output_shapes[0]
    if not model.gives_floats or len(scores) != len(model.input_shape):
        raise HyoidError(
            "The ONNX model does not give a score for each class and voxel: its first output is "
            f"{described(scores)}{'' if model.gives_floats else ' whole numbers'}. A segmenter "
            "must be exported without its last argmax."
        )
    try:
        plan = MonaiPlan(
            network=None,
            channels_last=channels_last,
            preparation=(*_resampling(options, len(patch)), *_scaling(options)),
            windows=SlidingWindow(
                roi_size=(patch[0], patch[1], patch[2] if len(patch) == 3 else 1),
                overlap=options.overlap,
                mode=options.blending,
                slice_axis=2 if len(patch) == 2 else None,
            ),
            labelling=_rule(model, options, scores[-1 if channels_last else 1] or 0),
        )
    except ValidationError as error:
        raise HyoidError(
            f"The ONNX model cannot be run as described: {first_fault(error)}. "
            "Correct the manifest's [onnx] table."
        ) from error
    facts = {"Network": f"{len(patch)}D, from an ONNX file"}
    return converted("ONNX", plan, {ONNX_FILE: model.content}, options.channels or {}, None, facts)


def _input_layout(model: OnnxModel) -> tuple[tuple[int | None, ...], bool]:
    """The size of a patch, and whether the channel comes after it."""
    shape = model.input_shape
    if len(shape) in (4, 5):
        if shape[1] == 1:
            return shape[2:], False
        if shape[-1] == 1:
            return shape[1:-1], True
        if shape[1] is None:
            return shape[2:], False
    raise HyoidError(
        f"The ONNX model takes {described(shape)}. Hyoid gives a segmenter one channel of CT: "
        "batch x 1 x two or three sizes."
    )


def _require_keys(options: OnnxOptions, is_patch_fixed: bool) -> None:
    needed = {
        "spacing_mm": not options.resize,
        "window_hu": options.intensity in ("window", None),
        "patch": not is_patch_fixed and not options.resize,
    }
    missing = [key for key in EXAMPLES if needed.get(key, True) and not getattr(options, key)]
    if missing:
        lines = "".join(f"\n{key} = {EXAMPLES[key]}" for key in missing)
        raise HyoidError(
            "An ONNX file does not say how its input is prepared. Add these keys to the manifest, "
            f"with the values that the model was trained with:\n\n[onnx]{lines}"
        )


def _resampling(options: OnnxOptions, dimensions: int) -> list[steps.PreparingStep]:
    """A 2D network's slices stay where they are, unless a third size is given."""
    resampling: list[steps.PreparingStep] = []
    for key in ("spacing_mm", "resize"):
        if isinstance(sizes := getattr(options, key), tuple):
            if len(sizes) < dimensions:
                raise HyoidError(f"The ONNX model is 3D, so `{key}` needs three numbers.")
            three = (sizes[0], sizes[1], sizes[2] if len(sizes) == 3 else -1)
            resampling.append(
                steps.Spacing(pixdim=three)
                if key == "spacing_mm"
                else steps.Resize(spatial_size=three, mode="trilinear")
            )
    return resampling


def _scaling(options: OnnxOptions) -> list[steps.PreparingStep]:
    scaling: list[steps.PreparingStep] = []
    if window := options.window_hu:
        low, high = options.scaled_to if options.intensity == "window" else window
        scaling.append(
            steps.ScaleIntensityRange(
                a_min=window[0], a_max=window[1], b_min=low, b_max=high, clip=True
            )
        )
    if options.intensity == "z-score" or options.mean is not None:
        scaling.append(steps.NormalizeIntensity(subtrahend=options.mean, divisor=options.std))
    return scaling


def _rule(model: OnnxModel, options: OnnxOptions, classes: int) -> LabelRule:
    """A second sigmoid would put every voxel over the threshold, so it is never applied twice."""
    if model.activation and model.activation.removeprefix("log_") != options.activation:
        raise HyoidError(
            f'The manifest has activation = "{options.activation}", but the ONNX model ends in '
            f"a {model.activation}. Correct the manifest."
        )
    is_applied = options.gives_probabilities or model.activation == options.activation
    return LabelRule(
        classes=classes,
        activation=None if is_applied else options.activation,
        threshold=options.threshold if options.activation == "sigmoid" else None,
    )
