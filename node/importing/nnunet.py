"""Converts a results folder of nnU-Net v2."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from models.errors import HyoidError, listed
from models.segmenter.nnunet.network import distinct_weights, empty_unet, fold_file
from models.segmenter.nnunet.plan import MAX_FOLDS, NnUnetPlan, Precision
from node.importing import nnunet_plans as reading
from node.importing.checkpoints import SAVE_AGAIN, read_checkpoint, tensors_in
from node.importing.conversion import ConvertedSegmenter

PLANS, DATASET = "plans.json", "dataset.json"
AS_WRITTEN = "Ask its author for the checkpoint exactly as nnU-Net wrote it."
MAX_WEIGHT_BYTES = 4 * 2**30
"""Of all folds together."""
STANDARD_TRAINERS = re.compile(
    r"nnUNetTrainer(_?(\d+ep(ochs?)?|NoMirroring|onlyMirror01|NoDA|DA5|(DA)?(Seg)?[Oo]rd0|BN"
    r"|noDummy2DDA|NoDeepSupervision|CosAnneal|warmup|(Vanilla)?Ada[mn]|\den\d"
    r"|(Dice|DiceCE|CE|Topk10|DiceTopK10)Loss|LS01|noSmooth|probabilisticOversampling(_\d+)?))*"
)
"""The names of nnU-Net's own variants. They differ only in training, or in batch norm."""


class NnUnetOptions(BaseModel):
    """The manifest's keys for an nnU-Net model. The defaults are those of nnU-Net's predictor."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    configuration: str | None = None
    """Such as "3d_fullres". It chooses among the models in a Dataset folder."""
    folds: tuple[int | Literal["all"], ...] | None = Field(default=None, min_length=1)
    checkpoint: str = Field(default="checkpoint_final.pth", pattern=r"^\w[\w.-]*$")
    mirroring: bool = True
    """Along the axes that the model was trained to allow, if there are any."""
    step: float = Field(default=0.5, ge=0.1, le=1)
    precision: Precision = "auto"
    modality: Literal["CT"] | None = None
    """States that the model reads CT in HU, where the name of its channel does not."""


@dataclass(frozen=True)
class _Fold:
    """What one checkpoint holds."""

    path: Path
    trainer: str
    configuration: str
    mirror_axes: tuple[int, ...]
    weights: dict[str, torch.Tensor]


def is_nnunet(source: Path) -> bool:
    return bool(_model_folders(source)) or (source / "plans.pkl").is_file()


def convert(source: Path, options: NnUnetOptions) -> ConvertedSegmenter:
    """`source` is a Trainer__Plans__configuration folder, or a Dataset folder that holds one."""
    folder = _chosen_folder(source, options.configuration)
    plans, dataset = reading.read_json(folder / PLANS), reading.read_json(folder / DATASET)
    paths = _checkpoints(folder, options)
    first = _read_fold(paths[0])
    if options.configuration not in (None, first.configuration):
        raise HyoidError(
            f"{folder} holds the configuration {first.configuration!r}, "
            f"but the manifest asks for {options.configuration!r}."
        )
    try:
        reading.require_one_ct(plans, dataset, is_stated=options.modality == "CT")
        orientation = reading.orientation(plans)
        labels, outputs = reading.labels_and_outputs(dataset)
        # nnUNetTrainerBN changes the norm and leaves the plans as they were.
        has_batch_norm = any(name.endswith(".running_mean") for name in first.weights)
        plan = NnUnetPlan(
            **reading.plan_fields(plans, first.configuration, has_batch_norm),
            **outputs,
            folds=len(paths),
            mirror_axes=first.mirror_axes if options.mirroring else (),
            step=options.step,
            precision=options.precision,
        )
    except reading.NotConvertibleError as error:
        raise HyoidError(f"{folder} cannot be imported: {error}") from error
    except ValidationError as error:
        faults = [
            f"{'.'.join(map(str, each['loc'])) or 'plan'}: "
            + each["msg"].removeprefix("Value error, ")
            for each in error.errors()
        ]
        raise HyoidError(f"{folder} has a plan that Hyoid cannot run:{listed(faults)}") from error
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise HyoidError(
            f"{PLANS} or {DATASET} in {folder} is not as nnU-Net v2 writes it: {fault[:200]}. "
            "Copy the results folder again."
        ) from error
    return ConvertedSegmenter(
        framework="nnU-Net v2",
        pipeline="nnunet",
        plan=plan.model_dump(mode="json"),
        files=_weight_files(plan, first, paths),
        labels=labels,
        orientation=orientation,
        facts=_facts(plan, first, paths, plans["image_reader_writer"]),
    )


def _model_folders(source: Path) -> list[Path]:
    if (source / PLANS).is_file():
        return [source]
    # Folders of cross-validation results and ensembles have plans too, but no folds.
    found = (each.parent for each in sorted(source.glob(f"*/{PLANS}")))
    return [each for each in found if any(each.glob("fold_*"))]


def _chosen_folder(source: Path, configuration: str | None) -> Path:
    if not (folders := _model_folders(source)):
        if (source / "plans.pkl").is_file():
            raise HyoidError(f"{source} is from nnU-Net v1. Hyoid imports only nnU-Net v2.")
        raise HyoidError(f"{source} has no {PLANS}. Give a results folder of nnU-Net v2.")
    if len(folders) == 1:
        return folders[0]
    if len(chosen := [each for each in folders if each.name.endswith(f"__{configuration}")]) != 1:
        raise HyoidError(
            f"{source} holds several models. Give one of their folders, or choose one with "
            f"`configuration` in the manifest:{listed([each.name for each in folders])}"
        )
    return chosen[0]


def _checkpoints(folder: Path, options: NnUnetOptions) -> list[Path]:
    """As nnU-Net does, this takes every numbered fold. It takes fold_all if there is no other."""
    found = (each.parent.name[5:] for each in folder.glob(f"fold_*/{options.checkpoint}"))
    numbered = sorted(int(each) for each in found if each.isdecimal())
    folds = dict.fromkeys(options.folds or numbered or ("all",))
    if len(folds) > MAX_FOLDS:
        raise HyoidError(
            f"The limit is {MAX_FOLDS} folds. Choose some with `folds` in the manifest."
        )
    paths = [folder / f"fold_{fold}" / options.checkpoint for fold in folds]
    if missing := [each for each in paths if not each.exists()]:
        there = sorted(str(each.relative_to(folder)) for each in folder.glob("fold_*/*.pth"))
        lacked = (
            missing[0].relative_to(folder) if options.folds else f"fold with {options.checkpoint}"
        )
        raise HyoidError(
            f"{folder} has no {lacked}. Set `folds` and `checkpoint` in the manifest to "
            f"what it has:{listed(there or ['no checkpoint'])}"
        )
    return paths


def _read_fold(path: Path) -> _Fold:
    try:
        saved = read_checkpoint(path)
    except HyoidError as error:  # weights alone would not say how nnU-Net runs them
        raise HyoidError(str(error).replace(SAVE_AGAIN, AS_WRITTEN)) from error
    arguments, trainer = saved.get("init_args"), saved.get("trainer_name")
    configuration = arguments.get("configuration") if isinstance(arguments, Mapping) else None
    if not isinstance(trainer, str) or not isinstance(configuration, str):
        raise HyoidError(
            f"{path} is not from nnU-Net v2: it names no trainer or configuration. {AS_WRITTEN}"
        )
    if not isinstance(axes := saved.get("inference_allowed_mirroring_axes"), list | tuple | None):
        raise HyoidError(f"{path} is not from nnU-Net v2: its mirroring axes are not a list.")
    weights = distinct_weights(tensors_in(saved.get("network_weights"), path))
    return _Fold(path, trainer[:100], configuration[:100], tuple(axes or ()), weights)


def _weight_files(plan: NnUnetPlan, first: _Fold, paths: list[Path]) -> dict[str, bytes]:
    expected = distinct_weights(empty_unet(plan).state_dict())
    if (size := len(paths) * sum(each.nbytes for each in expected.values())) > MAX_WEIGHT_BYTES:
        raise HyoidError(
            f"The folds have {size / 2**30:.1f} GiB of weights, and the limit is "
            f"{MAX_WEIGHT_BYTES // 2**30} GiB. Choose fewer with `folds` in the manifest."
        )
    files: dict[str, bytes] = {}
    for index, path in enumerate(paths):
        fold = _read_fold(path) if index else first
        if (fold.trainer, fold.configuration) != (first.trainer, first.configuration):
            raise HyoidError(f"{path} is from another trainer or configuration than {first.path}.")
        _require_same_network(fold, expected)
        files |= fold_file(index, fold.weights)
    return files


def _require_same_network(fold: _Fold, expected: Mapping[str, torch.Tensor]) -> None:
    found = fold.weights
    faults = [f"{name[:100]!r} is not in the planned network" for name in found.keys() - expected]
    for name, wanted in expected.items():
        if name not in found:
            faults.append(f"{name!r} is missing")
        elif found[name].shape != wanted.shape:
            faults.append(f"{name!r} is {list(found[name].shape)}, not {list(wanted.shape)}")
    if faults:
        raise HyoidError(
            f"The weights in {fold.path} do not fit the network in {PLANS} and {DATASET}. If the "
            f"trainer {fold.trainer!r} builds a network of its own, Hyoid cannot import it."
            + listed(sorted(faults))
        )
    if not all(each.isfinite().all() for each in found.values()):
        raise HyoidError(f"{fold.path} has weights that are not finite. Its training failed.")


def _facts(plan: NnUnetPlan, first: _Fold, paths: list[Path], reader: str) -> dict[str, str]:
    net, trainer = plan.architecture, first.trainer
    if not STANDARD_TRAINERS.fullmatch(trainer):
        trainer += (
            ". This is not one of nnU-Net's own trainers. Its weights fit the planned network, "
            "but any other change that it makes to prediction is not applied."
        )
    facts = {
        "Network": f"{len(plan.patch)}D U-Net with a {'residual' if net.is_residual else 'plain'} "
        f"encoder, {len(net.features)} stages and {net.norm} norm",
        "Trainer": trainer,
        "Configuration": first.configuration,
        "Folds": f"{', '.join(each.parent.name[5:] for each in paths)} ({first.path.name})",
        "Spacing": " x ".join(f"{mm:.3g}" for mm in plan.spacing) + " mm",
        "Patch": f"{' x '.join(map(str, plan.patch))} voxels, in steps of {plan.step:g} of a patch",
        "Normalisation": plan.normalisation.scheme,
        "Mirroring": f"axes {', '.join(map(str, plan.mirror_axes))}"
        if plan.mirror_axes
        else "none",
        "Precision on a CPU": plan.precision,
        "Image reader": reader,
    }
    folder = first.path.parents[1]
    if any(folder.glob("postprocessing.pkl")) or any(folder.glob("*/postprocessing.pkl")):
        facts["Postprocessing"] = (
            "postprocessing.pkl is not applied, because loading it would run code. "
            "nnU-Net's own predictor does not apply it either."
        )
    return facts
