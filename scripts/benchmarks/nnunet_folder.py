"""A results folder as nnU-Net writes it, with weights that are not trained."""

import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

Json = dict[str, Any]


def default_plans(
    features: Sequence[int] = (32, 64, 128, 256, 320, 320), patch: Sequence[int] = (128, 128, 128)
) -> Json:
    """With the defaults, it has the network that nnU-Net plans for a large scan of 1 mm voxels."""
    stages, axes = len(features), len(patch)
    resampling = {"is_seg": False, "order": 3, "order_z": 0, "force_separate_z": None}
    configuration = {
        "data_identifier": "unused",
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": list(patch),
        "spacing": [1.0] * axes,
        "normalization_schemes": ["CTNormalization"],
        "use_mask_for_norm": [False],
        "resampling_fn_data": "resample_data_or_seg_to_shape",
        "resampling_fn_data_kwargs": resampling,
        "resampling_fn_seg": "resample_data_or_seg_to_shape",
        "resampling_fn_seg_kwargs": resampling | {"is_seg": True, "order": 1},
        "resampling_fn_probabilities": "resample_data_or_seg_to_shape",
        "resampling_fn_probabilities_kwargs": resampling | {"order": 1},
        "architecture": {
            "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
            "arch_kwargs": {
                "n_stages": stages,
                "features_per_stage": list(features),
                "conv_op": f"torch.nn.modules.conv.Conv{axes}d",
                "kernel_sizes": [[3] * axes] * stages,
                "strides": [[1] * axes] + [[2] * axes] * (stages - 1),
                "n_conv_per_stage": [2] * stages,
                "n_conv_per_stage_decoder": [2] * (stages - 1),
                "conv_bias": True,
                "norm_op": f"torch.nn.modules.instancenorm.InstanceNorm{axes}d",
                "norm_op_kwargs": {"eps": 1e-5, "affine": True},
                "dropout_op": None,
                "dropout_op_kwargs": None,
                "nonlin": "torch.nn.LeakyReLU",
                "nonlin_kwargs": {"inplace": True},
            },
            "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
        },
    }
    intensities = {"percentile_00_5": -900, "percentile_99_5": 1200, "mean": 60, "std": 250}
    return {
        "dataset_name": "Dataset001_Untrained",
        "plans_name": "nnUNetPlans",
        "image_reader_writer": "NibabelIOWithReorient",
        "transpose_forward": [0, 1, 2],
        "transpose_backward": [0, 1, 2],
        "label_manager": "LabelManager",
        "foreground_intensity_properties_per_channel": {"0": intensities | {"min": -1000}},
        "configurations": {"3d_fullres" if axes == 3 else "2d": configuration},
    }


def default_dataset() -> Json:
    labels = {"background": 0, "GTVp": 1, "GTVn": 2}
    return {"channel_names": {"0": "CT"}, "labels": labels, "file_ending": ".nii.gz"}


def write_results(
    folder: Path,
    plans: Json,
    dataset: Json,
    folds: Sequence[object] = (0,),
    mirror_axes: tuple[int, ...] | None = None,
    trainer: str = "nnUNetTrainer",
) -> Path:
    """Writes the last of the plans' configurations. nnU-Net's own trainer builds the network."""
    from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    manager, name = PlansManager(copy.deepcopy(plans)), list(plans["configurations"])[-1]
    outputs = manager.get_label_manager(dataset).num_segmentation_heads
    build = recursive_find_trainer_class_by_name(trainer).build_network_architecture
    for seed, fold in enumerate(folds):
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            weights = build(manager, manager.get_configuration(name), 1, outputs).state_dict()
            for value in weights.values():
                if value.ndim == 1:  # or a mistake in a bias or a norm would change nothing
                    value += 0.1 * torch.rand_like(value)
        checkpoint = {
            "network_weights": weights,
            "trainer_name": trainer,
            "init_args": {"configuration": name},
            "inference_allowed_mirroring_axes": mirror_axes,
        }
        (folder / f"fold_{fold}").mkdir(parents=True)
        torch.save(checkpoint, folder / f"fold_{fold}" / "checkpoint_final.pth")
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps(dataset))
    return folder


def load_predictor(
    folder: Path, folds: Sequence[object] | None = None, device: str = "cpu", **options: Any
) -> Any:
    """nnU-Net's own predictor."""
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(device=torch.device(device), allow_tqdm=False, **options)
    predictor.initialize_from_trained_model_folder(str(folder), folds)
    return predictor
