"""The last step of importing a MONAI bundle or an ONNX segmenter, which run in the same way."""

from collections.abc import Mapping

import numpy as np

from models.errors import HyoidError
from models.segmenter.monai.pipeline import load
from models.segmenter.monai.plan import LabelRule, MonaiPlan
from models.segmenter.monai.steps import Spacing
from node.importing.conversion import ConvertedSegmenter


def converted(
    framework: str,
    plan: MonaiPlan,
    files: Mapping[str, bytes],
    channels: Mapping[str, int],
    orientation: str | None,
    facts: Mapping[str, str],
) -> ConvertedSegmenter:
    """Loads the model once, which checks the sizes of its input and output."""
    _require_channels(channels, plan.labelling)
    if plan.labelling.threshold is not None:
        unlabelled = tuple(sorted(set(range(plan.labelling.classes)) - set(channels.values())))
        rule = plan.labelling.model_copy(update={"unlabelled": unlabelled})
        plan = plan.model_copy(update={"labelling": rule})
    load(plan.stored(), files)
    labels = {name: plan.labelling.numbers(channel) for name, channel in channels.items()}
    facts = {**facts, **_described(plan)}
    return ConvertedSegmenter(framework, "monai", plan.stored(), files, labels, orientation, facts)


def _require_channels(channels: Mapping[str, int], rule: LabelRule) -> None:
    first = 1 if rule.threshold is None else 0
    for name, channel in channels.items():
        if not first <= channel < rule.classes:
            background = " Channel 0 is the background." if first else ""
            raise HyoidError(
                f"{name!r} is given channel {channel}, but the network's structures are in "
                f"channels {first} to {rule.classes - 1}.{background} Correct `channels`."
            )
    if len(set(channels.values())) < len(channels):
        raise HyoidError("Two names have the same channel. Correct `channels`.")


def _described(plan: MonaiPlan) -> dict[str, str]:
    spacings = [step.pixdim for step in plan.preparation if isinstance(step, Spacing)]
    spacing = [f"{mm:g} mm" if mm > 0 else "as scanned" for mm in np.ravel(spacings[-1:])]
    patch = [str(size) if size > 0 else "all" for size in plan.windows.roi_size]
    rule = plan.labelling
    cleaning = [step.name for step in (*rule.cleaning_before, *rule.cleaning_after)]
    decision = "highest score" if rule.threshold is None else f"{rule.threshold:g} or more"
    return {
        "Spacing": " x ".join(spacing) or "as scanned",
        "Patch": f"{' x '.join(patch)} voxels",
        "Preparation": ", ".join(step.name for step in plan.preparation) or "none",
        "Labels from": ", ".join(filter(None, [rule.activation, decision, *cleaning])),
    }
