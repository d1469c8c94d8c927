"""Reads nnU-Net's plans.json and dataset.json. A name in them is looked up, and never imported."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from models.errors import HyoidError

Json = dict[str, Any]
Value = TypeVar("Value")

MAX_JSON_BYTES = 16 * 2**20
MAX_STAGES = 12
ORIENTATIONS = {
    "NibabelIOWithReorient": "RAS",
    "SimpleITKIOWithReorient": "RAS",
    "NibabelIO": None,
    "SimpleITKIO": None,
}
SCHEMES = {
    "CTNormalization": "ct",
    "ZScoreNormalization": "z-score",
    "RescaleTo01Normalization": "0 to 1",
    "NoNormalization": "none",
}
IS_RESIDUAL = {"PlainConvUNet": False, "ResidualEncoderUNet": True}
NORMS = {"InstanceNorm": "instance", "BatchNorm": "batch"}
NEGATIVE_SLOPES = {"LeakyReLU": 0.01, "ReLU": 0.0}
CT_NAMES = {"ct", "cect", "ncct", "cta"}
OTHER_MODALITIES = {"mr", "mri", "pet", "pt", "suv"}
SCHEME_NAMES = {"zscore", "nonorm", "rescale_to_0_1"}
"""A channel may be named after its normalisation, which says nothing of its modality."""
FAT_HU = -100


class NotConvertibleError(Exception):
    """The model uses something that Hyoid cannot reproduce. The message names it."""


def read_json(path: Path) -> Json:
    try:
        if not path.is_file():
            raise HyoidError(f"{path} is missing. Copy the whole results folder.")
        if path.stat().st_size > MAX_JSON_BYTES:
            raise HyoidError(f"{path} is larger than the limit of {MAX_JSON_BYTES // 2**20} MiB.")
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise HyoidError(f"{path} cannot be read as JSON. Copy it again.") from error
    if not isinstance(content, dict):
        raise HyoidError(f"{path} is not as nnU-Net v2 writes it. Copy it again.")
    return content


def orientation(plans: Json) -> str | None:
    return _known("image reader", plans["image_reader_writer"], ORIENTATIONS)


def require_one_ct(plans: Json, dataset: Json, is_stated: bool) -> None:
    channels = dataset.get("channel_names") or dataset.get("modality") or dataset["channel_names"]
    names = [str(each) for each in channels.values()]
    if len(names) != 1:
        raise NotConvertibleError(
            f"it reads {len(names)} channels ({str(names)[1:-1][:100]}), and Hyoid gives one CT."
        )
    name = names[0].casefold()
    words = set(re.findall("[a-z]+", name))
    if is_stated or (words & CT_NAMES and not words & OTHER_MODALITIES):
        return
    # MR and PET have no negative values, and an image that was normalised has only small ones.
    if name not in SCHEME_NAMES or _intensities(plans)["min"] > FAT_HU:
        raise NotConvertibleError(
            f"its channel is named {names[0][:60]!r}, and Hyoid runs only models for CT. "
            'If it was trained on CT in Hounsfield units, put `modality = "CT"` in the manifest.'
        )


def labels_and_outputs(dataset: Json) -> tuple[dict[str, tuple[int, ...]], Json]:
    """Each name's values in the label map, and the plan's fields for the network's outputs."""
    labels = {
        name: tuple(map(int, value if isinstance(value, list) else [value]))
        for name, value in dataset["labels"].items()
        if name != "ignore"
    }
    if labels.get("background") != (0,):
        raise NotConvertibleError("its labels do not have `background` as 0.")
    named = {name: numbers for name, numbers in labels.items() if any(numbers)}
    if any(0 in numbers for numbers in named.values()):
        raise NotConvertibleError("one of its regions includes the background.")
    if any(len(numbers) > 1 for numbers in labels.values()):
        return named, {"outputs": len(named), "region_labels": list(dataset["regions_class_order"])}
    numbers = {number for each in labels.values() for number in each}
    if not named or numbers != set(range(len(numbers))):
        raise NotConvertibleError("its labels are not numbered 0, 1, 2 and so on.")
    return named, {"outputs": len(numbers)}


def plan_fields(plans: Json, configuration: str, has_batch_norm: bool) -> Json:
    """The fields of an `NnUnetPlan` that plans.json decides."""
    chosen = _with_inherited(plans["configurations"], configuration)
    if previous := chosen.get("previous_stage"):
        raise NotConvertibleError(
            f"{configuration!r} is a cascade, which needs the result of {str(previous)[:60]!r}. "
            "Import a configuration that runs alone, such as 3d_fullres."
        )
    _known("preprocessor", chosen["preprocessor_name"], {"DefaultPreprocessor": True})
    _known("label manager", plans.get("label_manager", "LabelManager"), {"LabelManager": True})
    forward, backward = plans["transpose_forward"], plans["transpose_backward"]
    if [forward[axis] for axis in backward] != [0, 1, 2]:
        raise NotConvertibleError("its transpose_backward does not undo its transpose_forward.")
    architecture = _architecture(chosen) if "architecture" in chosen else _old_architecture(chosen)
    return {
        "architecture": architecture | ({"norm": "batch"} if has_batch_norm else {}),
        "patch": chosen["patch_size"],
        "spacing": chosen["spacing"],
        "transpose": forward,
        "normalisation": _normalisation(plans, chosen),
        "ct_resampling": _resampling(chosen, "resampling_fn_data"),
        "logit_resampling": _resampling(chosen, "resampling_fn_probabilities"),
    }


def _known(what: str, name: object, table: Mapping[str, Value]) -> Value:
    if not isinstance(name, str) or name not in table:
        raise NotConvertibleError(
            f"Hyoid does not have its {what}, {str(name)[:120]!r}. It has {', '.join(table)}."
        )
    return table[name]


def _class_name(dotted: object, package: str) -> str:
    """The name without its module, if that is in the package. Modules move between versions."""
    name = str(dotted)
    return name.rpartition(".")[2] if name.startswith(f"{package}.") else name


def _require_no_other(what: str, settings: Json, **harmless: object) -> None:
    """A setting that was not read could change the result, unless it has its usual value."""
    for key, value in settings.items():
        if key not in harmless or harmless[key] not in (value, ...):
            raise NotConvertibleError(
                f"Hyoid cannot follow the setting {key[:60]!r} = {value!r:.60} of its {what}."
            )


def _with_inherited(configurations: Json, name: str) -> Json:
    merged: Json = {}
    seen: set[str] = set()
    while name not in seen:
        seen.add(name)
        merged = configurations[name] | merged
        if "inherits_from" not in configurations[name]:
            return merged
        name = configurations[name]["inherits_from"]
    raise NotConvertibleError(f"its configuration {name[:60]!r} inherits from itself.")


def _architecture(chosen: Json) -> Json:
    dotted, axes = chosen["architecture"]["network_class_name"], len(chosen["patch_size"])
    name = _class_name(dotted, "dynamic_network_architectures")
    is_residual = _known("network", name, IS_RESIDUAL)
    given = dict(chosen["architecture"]["arch_kwargs"])
    if (stages := given.pop("n_stages")) > MAX_STAGES:
        raise NotConvertibleError(f"it has {stages} stages, and the limit is {MAX_STAGES}.")

    def layer(key: str, table: Mapping[str, Value]) -> Value:
        return _known(key, _class_name(given.pop(key, None), "torch.nn"), table)

    def repeated(value: Any, count: int) -> Any:
        return [value] * count if isinstance(value, int) else value

    def by_axis(key: str) -> list[Any]:
        return [repeated(each, axes) for each in repeated(given.pop(key), stages)]

    layer("conv_op", {f"Conv{axes}d": True})
    norm, nonlinearity = (dict(given.pop(f"{k}_kwargs", None) or {}) for k in ("norm_op", "nonlin"))
    kind = layer("norm_op", {f"{name}{axes}d": kind for name, kind in NORMS.items()})
    blocks = "n_blocks_per_stage" if is_residual else "n_conv_per_stage"
    architecture = {
        "is_residual": is_residual,
        "features": repeated(given.pop("features_per_stage"), stages),
        "kernels": by_axis("kernel_sizes"),
        "strides": by_axis("strides"),
        "encoder_blocks": repeated(given.pop(blocks), stages),
        "decoder_blocks": repeated(given.pop("n_conv_per_stage_decoder"), stages - 1),
        "has_bias": given.pop("conv_bias", False),
        "norm": kind,
        "norm_epsilon": norm.pop("eps", 1e-5),
        "is_norm_affine": norm.pop("affine", kind == "batch"),
        "negative_slope": nonlinearity.pop("negative_slope", layer("nonlin", NEGATIVE_SLOPES)),
    }
    _require_no_other("norm", norm, momentum=..., track_running_stats=...)
    _require_no_other("nonlinearity", nonlinearity, inplace=...)
    # Dropout does nothing once training is over.
    if given.get("dropout_op"):
        layer("dropout_op", dict.fromkeys(("Dropout", f"Dropout{axes}d")))
    _require_no_other(
        "network",
        given,
        dropout_op=None,
        dropout_op_kwargs=...,
        deep_supervision=...,
        nonlin_first=False,
        bottleneck_channels=None,
        stem_channels=None,
    )
    return architecture


def _old_architecture(chosen: Json) -> Json:
    """As nnU-Net wrote it before version 2.3. TotalSegmentator's models have this form."""
    blocks = chosen["n_conv_per_stage_encoder"]
    base, most = int(chosen["UNet_base_num_features"]), chosen["unet_max_num_features"]
    return {
        "is_residual": _known("network", chosen["UNet_class_name"], IS_RESIDUAL),
        "features": [min(base * 2**stage, most) for stage in range(len(blocks[:MAX_STAGES]))],
        "kernels": chosen["conv_kernel_sizes"],
        "strides": chosen["pool_op_kernel_sizes"],
        "encoder_blocks": blocks,
        "decoder_blocks": chosen["n_conv_per_stage_decoder"],
    }


def _intensities(plans: Json) -> Any:
    older = plans.get("foreground_intensity_properties_by_modality")
    return (older or plans["foreground_intensity_properties_per_channel"])["0"]


def _normalisation(plans: Json, chosen: Json) -> Json:
    scheme = _known("normalisation", chosen["normalization_schemes"][0], SCHEMES)
    if scheme == "z-score" and chosen["use_mask_for_norm"][0]:
        return {"scheme": "masked z-score"}
    if scheme != "ct":
        return {"scheme": scheme}
    keys = {"low": "percentile_00_5", "high": "percentile_99_5", "mean": "mean", "deviation": "std"}
    return {ours: _intensities(plans)[theirs] for ours, theirs in keys.items()}


def _resampling(chosen: Json, key: str) -> Json:
    functions = {"resample_data_or_seg_to_shape": False, "resample_torch_fornnunet": True}
    is_torch, given = _known("resampling", chosen[key], functions), dict(chosen[f"{key}_kwargs"])
    orders = {
        "order": 1 if is_torch else given.pop("order", 3),
        "order_across": 0 if is_torch else given.pop("order_z", 0),
        "is_separate": given.pop("force_separate_z", None if is_torch else False),
        "anisotropy": given.pop("separate_z_anisotropy_threshold", 3),
    }
    _require_no_other(
        "resampling",
        given,
        is_seg=False,
        mode="linear",
        aniso_axis_mode="nearest-exact",
        memefficient_seg_resampling=...,
        num_threads=...,
    )
    return orders
