"""Turns the network, transforms and inferer of a MONAI bundle into the parts of a plan."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from models.errors import HyoidError
from models.segmenter.monai import steps
from models.segmenter.monai.architectures import NETWORKS, MonaiNetwork
from models.segmenter.monai.plan import LabelRule, SlidingWindow, first_fault
from node.importing.monai_config import BundleComponent
from node.importing.monai_expressions import ForegroundRule, NotUnderstood

Part = TypeVar("Part", bound=BaseModel)

PREPARING = {each.__name__: each for each in get_args(steps.PreparingStep)}
CLEANING = {each.__name__: each for each in get_args(steps.CleaningStep)}
HOUSEKEEPING = {
    *("AddChannel", "CastToType", "DeleteItems", "EnsureChannelFirst", "EnsureType", "Identity"),
    *("SaveImage", "ToDevice", "ToNumpy", "ToTensor"),
}
"""These move or store the data, and change no value unless they are given a `dtype`."""
TRANSFORMS = {
    *(*PREPARING, *CLEANING, *HOUSEKEEPING),
    *("Activations", "AsDiscrete", "Invert", "LoadImage", "Orientation"),
}
INFERERS = {"SimpleInferer", "SliceInferer", "SlidingWindowInferer", "SlidingWindowInfererAdapt"}
SCAFFOLDING = {
    *("CacheDataset", "CheckpointLoader", "Compose", "DataLoader", "Dataset", "GarbageCollector"),
    *("MeanDice", "MetricsSaver", "StatsHandler", "SupervisedEvaluator", "ThreadDataLoader"),
}

WITHOUT_EFFECT = {
    *("keys", "allow_missing_keys", "lazy", "channel_wise", "ensure_same_shape", "dtype"),
    *("meta_keys", "meta_key_postfix", "source_key", "start_coord_key", "end_coord_key"),
}
"""On a single image of one channel. `dtype` and `source_key` are checked on their own."""
ONLY_AS_DEFAULT = {
    **dict.fromkeys(("diagonal", "scale_extent", "recompute_affine", "by_measure"), False),
    **dict.fromkeys(("channel_indices", "anti_aliasing_sigma", "other", "post_func"), None),
    **{"rounding": None, "labels": [["L", "R"], ["P", "A"], ["I", "S"]], "dim": 0},
}
ONE_FOR_EACH_KEY = {
    *("mode", "padding_mode", "align_corners", "dtype", "method", "anti_aliasing", "orig_keys"),
    *("sigmoid", "softmax", "argmax", "to_onehot", "threshold", "nearest_interp"),
}
FLOATS = (None, "float", "float32", "float64", "double")
READERS = (None, "itkreader", "nibabelreader", "nrrdreader", "pydicomreader")
LOADING = {"reader", "image_only", "ensure_channel_first", "simple_keys", "overwriting"}
INFERER_SPEED = {
    *("sw_batch_size", "device", "sw_device", "progress", "cache_roi_weight_map", "cpu_thresh"),
    *("buffer_steps", "buffer_dim"),
}
RENAMED_ARGUMENTS = {"dimensions": "spatial_dims", "pos_embed": "proj_type"}
"""From older versions of MONAI."""


def is_known(name: str) -> bool:
    is_transform = name in TRANSFORMS or name.removesuffix("d") in TRANSFORMS
    return is_transform or name in {*NETWORKS, *INFERERS, *SCAFFOLDING}


def refusal(name: str, why: str) -> HyoidError:
    return HyoidError(
        f"The bundle's {name} cannot be converted: {why}. Export the network as ONNX, and import "
        "that with its preparation in the manifest."
    )


def network_of(component: Any) -> MonaiNetwork:
    if not isinstance(component, BundleComponent) or component.name not in NETWORKS:
        raise refusal("network", f"it is not one of {', '.join(NETWORKS)}")
    arguments = {RENAMED_ARGUMENTS.get(name, name): v for name, v in component.arguments.items()}
    # These change how a network trains, or were only checked, and never change its result.
    for name in ("use_checkpoint", "save_attn", *["img_size"] * (component.name == "SwinUNETR")):
        arguments.pop(name, None)
    _require_understood(component.name, arguments)
    return _part(MonaiNetwork, component.name, {"name": component.name, "arguments": arguments})


def windows_of(component: Any) -> SlidingWindow:
    if component is None:
        return SlidingWindow()
    if not isinstance(component, BundleComponent) or component.name not in INFERERS:
        raise refusal("inferer", f"it is not one of {', '.join(sorted(INFERERS))}")
    arguments = {name: v for name, v in component.arguments.items() if name not in INFERER_SPEED}
    _require_understood(component.name, arguments)
    if component.name != "SimpleInferer":
        size, is_2d = arguments.get("roi_size"), component.name == "SliceInferer"
        sizes = size if isinstance(size, list) else [size] * (2 if is_2d else 3)
        sizes = [-1 if each in (None, 0) else each for each in sizes]
        if is_2d:
            axis = arguments["slice_axis"] = arguments.pop("spatial_dim", 0)
            sizes.insert(axis if axis in (0, 1, 2) else 0, 1)
        arguments["roi_size"] = sizes
    return _part(SlidingWindow, component.name, arguments)


def flattened(transforms: Any, what: str) -> Iterator[BundleComponent]:
    if isinstance(transforms, list):
        for each in transforms:
            yield from flattened(each, what)
    elif isinstance(transforms, NotUnderstood):
        _require_understood(what, {"transforms": transforms})
    elif isinstance(transforms, BundleComponent) and transforms.name == "Compose":
        rest = dict(transforms.arguments)
        yield from flattened(rest.pop("transforms", None), what)
        # A lazy Compose resamples once for several steps, which gives other values.
        _require_none_left(
            "Compose", {name: v for name, v in rest.items() if v}, "map_items", "log_stats"
        )
    elif isinstance(transforms, BundleComponent):
        yield transforms
    elif transforms is not None:
        raise refusal(what, "it is not a list of transforms")


def preparation_of(
    transforms: list[BundleComponent], key: Any
) -> tuple[list[steps.PreparingStep], str | None]:
    """The steps for the image, and the orientation that they turn it to."""
    found: list[steps.PreparingStep] = []
    orientation = None
    for name, given in _applied_to(transforms, key):
        if given.get("dtype") not in FLOATS or given.get("source_key", key) != key:
            raise refusal(name, "its `dtype` must be a float, and any `source_key` the image")
        arguments = _with_effect(name, given) if name not in HOUSEKEEPING else {}
        if name == "LoadImage":
            reader = arguments.get("reader")
            if (reader.lower() if isinstance(reader, str) else reader) not in READERS:
                raise refusal(name, f"Hyoid does not know the reader {str(reader)[:60]!r}")
            _require_none_left(name, arguments, *LOADING)
        elif name == "Orientation":
            orientation = _orientation(arguments, found, orientation)
        elif name in PREPARING:
            found.append(_part(PREPARING[name], name, _in_our_words(name, arguments)))
        elif name not in HOUSEKEEPING:
            raise refusal(name, "it cannot come before the network")
    return found, orientation


def rule_of(
    transforms: list[BundleComponent], key: Any, classes: int, preparation: list[BundleComponent]
) -> LabelRule:
    """Follows the postprocessing in its order."""
    rule: dict[str, Any] = {"classes": classes, "activation": None, "resampled": "labels"}
    cleaning: dict[str, list[Any]] = {"cleaning_before": [], "cleaning_after": []}
    is_inverted = is_discrete = is_one_hot = False
    for name, given in _applied_to(transforms, key):
        if name in HOUSEKEEPING:
            if name != "SaveImage" and not is_discrete and given.get("dtype") not in FLOATS:
                raise refusal(name, "it rounds the scores before they are labels")
            continue
        if name == "Invert":
            if is_inverted or list(flattened(given.get("transform"), name)) != preparation:
                raise refusal(name, "it must undo the whole preprocessing, once")
            is_inverted = True
            rule["resampled"] = _resampled(given, rule, is_discrete, preparation)
            continue
        arguments = _with_effect(name, given)
        if name in CLEANING and is_discrete:
            if is_one_hot and name == "RemoveSmallObjects":
                raise refusal(name, "it follows `to_onehot`")
            arguments.pop("is_onehot", None)  # the number of channels tells
            stage = "cleaning_after" if is_inverted else "cleaning_before"
            cleaning[stage].append(_part(CLEANING[name], name, arguments))
        elif name == "Activations" and not is_discrete:
            _require_none_left(name, arguments, "sigmoid", "softmax")
            for activation in filter(arguments.get, ("sigmoid", "softmax")):
                if rule["activation"]:
                    raise refusal(name, "the scores go through two activations")
                rule["activation"] = activation
        elif name == "AsDiscrete":
            _require_none_left(name, arguments, "argmax", "threshold", "to_onehot")
            threshold, is_argmax = arguments.get("threshold"), bool(arguments.get("argmax"))
            if (is_argmax and threshold is not None) or (
                is_discrete and (is_argmax or threshold is not None)
            ):
                raise refusal(name, "it turns labels into other labels")
            if not is_discrete:
                if not is_argmax and threshold is None:
                    raise refusal(name, "it has neither `argmax` nor a `threshold`")
                is_discrete, rule["threshold"] = True, threshold
            is_one_hot |= bool(arguments.get("to_onehot"))
        else:
            raise refusal(name, "Hyoid cannot follow it at this place in the postprocessing")
    if not is_discrete:
        if not rule["activation"]:
            raise refusal("postprocessing", "it does not say how the scores become labels")
        rule["threshold"] = 0.5 if rule["activation"] == "sigmoid" else None
    return _part(LabelRule, "postprocessing", rule | cleaning)


def keys_of(transform: BundleComponent) -> list[Any]:
    keys = transform.arguments.get("keys")
    return keys if isinstance(keys, list) else [keys]


def _applied_to(
    transforms: list[BundleComponent], key: Any
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The transforms that act on this key, each with its arguments for that key."""
    for transform in transforms:
        name, arguments = transform.name, dict(transform.arguments)
        _require_understood(
            name, {n: v for n, v in arguments.items() if n in ("keys", "_disabled_")}
        )
        if name not in TRANSFORMS:
            name, keys = name.removesuffix("d"), keys_of(transform)
            if name not in TRANSFORMS:
                raise refusal(transform.name, "it is not a transform")
            if key not in keys:
                continue
            for each in ONE_FOR_EACH_KEY & arguments.keys():
                if isinstance(values := arguments[each], list) and len(values) == len(keys):
                    arguments[each] = values[keys.index(key)]
        yield name, arguments


def _with_effect(name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    kept = {
        each: value
        for each, value in arguments.items()
        if each not in WITHOUT_EFFECT
        and not (each in ONLY_AS_DEFAULT and value in (None, ONLY_AS_DEFAULT[each]))
    }
    _require_understood(name, kept)
    return kept


def _in_our_words(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    if isinstance(rule := arguments.get("select_fn"), ForegroundRule):
        arguments["above"] = rule.above
        del arguments["select_fn"]
    if "constant_values" in arguments:  # NumPy's name for it
        arguments["value"] = arguments.pop("constant_values")
    for each in {"subtrahend", "divisor"} & arguments.keys():
        if isinstance(values := arguments[each], list) and len(values) == 1:
            arguments[each] = values[0]
    if name == "Spacing" and isinstance(mode := arguments.get("mode"), str):
        arguments["mode"] = mode.lower()
    return arguments


def _orientation(
    arguments: dict[str, Any], before: list[steps.PreparingStep], earlier: str | None
) -> str:
    """Hyoid turns the scan first, which is right unless an earlier step tells the axes apart."""
    _require_none_left("Orientation", arguments, "axcodes", "as_closest_canonical")
    codes = "RAS" if arguments.get("as_closest_canonical") else arguments.get("axcodes")
    codes = "".join(map(str, codes)) if isinstance(codes, list) else str(codes)
    axes = [next((n for n, ends in enumerate(("LR", "PA", "IS")) if c in ends), -1) for c in codes]
    if sorted(axes) != [0, 1, 2] or earlier not in (None, codes):
        raise refusal("Orientation", f"{codes[:20]!r} is not the one orientation of a 3D scan")
    sizes = [v for step in before for v in step.arguments().values() if isinstance(v, tuple)]
    # Until then the axes are the file's, and those of an axial CT are in the order x, y, z.
    if not earlier and axes != [0, 1, 2] and any(len(set(each)) > 1 for each in sizes):
        raise refusal("Orientation", "it swaps axes that an earlier transform treats differently")
    return codes


def _resampled(
    given: dict[str, Any],
    rule: dict[str, Any],
    is_discrete: bool,
    preparation: list[BundleComponent],
) -> str:
    """What an Invertd brings back. Taking the nearest score gives the nearest label."""
    unused = ("transform", "orig_keys", "orig_meta_keys", "to_tensor", "device")
    arguments = _with_effect("Invert", {n: v for n, v in given.items() if n not in unused})
    _require_none_left("Invert", arguments, "nearest_interp")
    if arguments.get("nearest_interp", True):
        return "labels"
    if not is_discrete:
        return "probabilities" if rule["activation"] else "scores"
    if any(each.name.removesuffix("d") in ("Spacing", "Resize") for each in preparation):
        raise refusal("Invert", "it blends label numbers, as `nearest_interp` is false")
    return "labels"


def _require_understood(name: str, arguments: Mapping[str, Any]) -> None:
    for argument, value in arguments.items():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, NotUnderstood):
                raise refusal(
                    name, f"its {argument[:40]!r} is {each.text[:120]!r}, which Hyoid does not run"
                )


def _require_none_left(name: str, arguments: Mapping[str, Any], *known: str) -> None:
    if unknown := sorted(arguments.keys() - set(known)):
        raise refusal(name, f"Hyoid does not support the argument {unknown[0][:40]!r}")


def _part(kind: type[Part], name: str, arguments: Mapping[str, Any]) -> Part:
    try:
        return kind.model_validate(arguments)
    except ValidationError as error:
        raise refusal(name, first_fault(error)) from error
