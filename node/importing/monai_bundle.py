"""Converts a MONAI bundle: its inference config, its metadata and its weights."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors.torch import save

from models.bundle import WEIGHTS
from models.errors import HyoidError
from models.segmenter.monai.architectures import MonaiNetwork
from models.segmenter.monai.networks import require_same_weights
from models.segmenter.monai.plan import LabelRule, MonaiPlan, first_fault
from node.importing import monai_components as parts
from node.importing.checkpoints import read_checkpoint, tensors_in
from node.importing.conversion import ConvertedSegmenter
from node.importing.monai_config import BundleComponent, BundleConfig, inside
from node.importing.monai_conversion import converted

CONFIGS = ("configs/inference.json", "configs/inference.yaml", "configs/inference.yml")
USUAL_WEIGHTS = "models/model.pt"
USUAL_WRAPPERS = ("model", "state_dict", "model_state_dict", "net", "network")
"""The keys under which a checkpoint keeps the weights, if it holds more than them."""
BACKGROUND = ("background", "bg")
CUSTOM_EVALUATION = ("prepare_batch", "iteration_update", "mode")


class MonaiOptions(BaseModel):
    """The manifest's [monai] table. A usual bundle needs none of it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    config: str | None = None
    """The inference config, from the bundle's folder."""
    weights: str | None = None
    channels: dict[str, int] | None = None
    """The output channel of each structure, in place of the metadata's `channel_def`."""


def is_monai_bundle(source: Path) -> bool:
    return any((source / name).is_file() for name in (*CONFIGS, "configs/metadata.json"))


def convert(source: Path, options: MonaiOptions) -> ConvertedSegmenter:
    config = BundleConfig(source, _config_path(source, options))
    config.require_harmless(parts.is_known)
    workflow = _workflow(config)
    network = parts.network_of(workflow["network"])
    _require_one_ct(network, config.metadata)
    plan, orientation = _plan(workflow, network)
    channels = options.channels or _channels(config.metadata, plan.labelling)
    path, weights = _weights(source, config, options, network)
    facts = {
        "Network": f"{network.name}, {network.argument('spatial_dims')}D",
        "Weights": path.name,
    }
    for row, key in (("Bundle", "name"), ("Bundle version", "version")):
        if isinstance(text := config.metadata.get(key), str):
            facts[row] = " ".join(text.split())[:200]
    return converted("MONAI bundle", plan, {WEIGHTS: weights}, channels, orientation, facts)


def _config_path(source: Path, options: MonaiOptions) -> Path:
    if options.config:
        return source / options.config
    for name in CONFIGS:
        if (source / name).exists():
            return source / name
    raise HyoidError(
        f"{source} has no {CONFIGS[0]} or .yaml, which says how the model is run. If it has "
        'another name, add this to the manifest:\n\n[monai]\nconfig = "configs/NAME.json"'
    )


def _workflow(config: BundleConfig) -> dict[str, Any]:
    """What the evaluator is given. A bundle that has none uses MONAI's standard names."""
    evaluators = config.components("SupervisedEvaluator")
    if not evaluators:
        found = {name: config.get(name) for name in ("preprocessing", "inferer", "postprocessing")}
        return found | {"network": config.get("network") or config.get("network_def")}
    given = evaluators[0].arguments
    if len(evaluators) > 1:
        raise parts.refusal("config", "it has more than one evaluator")
    for name in CUSTOM_EVALUATION:
        if given.get(name) not in (None, "eval"):
            raise parts.refusal("SupervisedEvaluator", f"it has its own {name!r}")
    preprocessing = given.get("val_data_loader")
    for name in ("dataset", "transform"):
        if not isinstance(preprocessing, BundleComponent):
            raise parts.refusal("SupervisedEvaluator", "its data loader has no plain dataset")
        preprocessing = preprocessing.arguments.get(name)
    found = {name: given.get(name) for name in ("network", "inferer", "postprocessing")}
    return found | {"preprocessing": preprocessing, "keys": ("image", "pred")}


def _plan(workflow: dict[str, Any], network: MonaiNetwork) -> tuple[MonaiPlan, str | None]:
    before, after = (
        list(parts.flattened(workflow[name], name)) for name in ("preprocessing", "postprocessing")
    )
    if not before or not after:
        raise parts.refusal("config", "it needs both `preprocessing` and `postprocessing`")
    image, scores = workflow.get("keys") or (parts.keys_of(each[0])[0] for each in (before, after))
    if image not in parts.keys_of(before[0]) and "keys" in before[0].arguments:
        raise parts.refusal("preprocessing", f"it does not begin with the key {image!r}")
    preparation, orientation = parts.preparation_of(before, image)
    windows = parts.windows_of(workflow["inferer"])
    if (network.argument("spatial_dims") == 2) != (windows.slice_axis is not None):
        raise parts.refusal("inferer", "a 2D network needs a SliceInferer, and no other does")
    rule = parts.rule_of(after, scores, network.argument("out_channels"), before)
    try:
        plan = MonaiPlan(
            network=network, preparation=tuple(preparation), windows=windows, labelling=rule
        )
    except ValidationError as error:
        raise parts.refusal("preprocessing", first_fault(error)) from error
    return plan, orientation


def _format_of(metadata: Mapping[str, Any], side: str, usual: str) -> Mapping[str, Any]:
    """What the metadata says of the network's input or output."""
    match metadata:
        case {"network_data_format": dict(sides)} if isinstance(found := sides.get(side), dict):
            described = found.get(usual, next(iter(found.values()), None))
            return described if isinstance(described, dict) else {}
    return {}


def _require_one_ct(network: MonaiNetwork, metadata: Mapping[str, Any]) -> None:
    if (count := network.argument("in_channels")) != 1:
        raise HyoidError(
            f"The bundle's network takes {count} input channels. Hyoid gives a segmenter one CT "
            "series, so use a model that was trained on CT alone."
        )
    modality = str(_format_of(metadata, "inputs", "image").get("modality") or "n/a")
    if "ct" not in modality.lower() and modality.lower() != "n/a":
        raise HyoidError(
            f"The bundle's metadata says that it is for {modality[:40]!r}. Hyoid gives a "
            "segmenter a CT, so use a model that was trained on CT."
        )


def _channels(metadata: Mapping[str, Any], rule: LabelRule) -> dict[str, int]:
    """From `channel_def`, but only if it accounts for every channel of the network."""
    given = _format_of(metadata, "outputs", "pred").get("channel_def")
    given = given if isinstance(given, dict) else {}
    names = [str(given.get(str(number), "")).strip() for number in range(len(given) + 1)]
    if rule.threshold is None:
        names[0] = BACKGROUND[0]
    names = names if names[-1] else names[:-1]
    if len(names) == rule.classes + 1 and rule.threshold is not None:
        # It lists the values of a label map, whose background has no channel.
        names = names[1:] if names[0].lower() in ("", *BACKGROUND) else names
    channels = {name: n for n, name in enumerate(names) if name.lower() not in BACKGROUND}
    is_distinct = len(channels) == sum(name.lower() not in BACKGROUND for name in names)
    if len(names) != rule.classes or not all(names) or not channels or not is_distinct:
        example = "tumour = 1, node = 2" if rule.threshold is None else "tumour = 0, node = 1"
        raise HyoidError(
            f"The bundle's metadata does not name each of the network's {rule.classes} output "
            "channels once. Add the channel of each structure to the manifest, counting from 0:"
            f"\n\n[monai]\nchannels = {{ {example} }}"
        )
    return channels


def _weights(
    source: Path, config: BundleConfig, options: MonaiOptions, network: MonaiNetwork
) -> tuple[Path, bytes]:
    outline = network.outline()
    loaders = [each.arguments for each in config.components("CheckpointLoader")]
    loaded = config.loaded_weights()
    named = [each.get("load_path") for each in loaders] + [name for name, _ in loaded]
    path = source / (options.weights or _weights_name(named))
    if not path.exists():
        raise HyoidError(
            f"{path} is missing. Download the whole bundle with its weights, or name them in the "
            'manifest:\n\n[monai]\nweights = "models/NAME.pt"'
        )
    saved = read_checkpoint(inside(source, path))
    # A checkpoint can hold a second copy, such as a running average, so the loader's key is first.
    keys = [key for _, key in loaded] + [
        key
        for each in loaders
        if isinstance(targets := each.get("load_dict"), dict)
        for key, target in targets.items()
        if isinstance(target, BundleComponent) and target.name == network.name
    ]
    wrapped = (saved.get(key) for key in (*keys, *USUAL_WRAPPERS))
    weights = tensors_in(next((each for each in wrapped if isinstance(each, Mapping)), saved), path)
    wanted = outline.state_dict()
    if any(each.get("strict") is False for each in loaders):
        weights = {name: value for name, value in weights.items() if name in wanted}
    require_same_weights(outline, weights)
    # Layers can share a tensor, which safetensors does not allow.
    copies = {
        name: value.to(wanted[name].dtype, copy=True, memory_format=torch.contiguous_format)
        for name, value in weights.items()
    }
    return path, save(copies)


def _weights_name(named: list[Any]) -> str:
    if not named:
        return USUAL_WEIGHTS
    if not isinstance(named[0], str) or any(each != named[0] for each in named):
        raise HyoidError(
            "Hyoid cannot tell which weights the bundle loads. Name them in the manifest:"
            f'\n\n[monai]\nweights = "{USUAL_WEIGHTS}"'
        )
    path = PurePosixPath(named[0])
    # Configs often hold a path on their author's machine.
    return f"models/{path.name}" if path.is_absolute() else str(path)
