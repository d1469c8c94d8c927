"""What nnU-Net learns from OpenKBP in a given time on a CPU.

    python scripts/benchmarks/nnunet_training.py OPENKBP OUT --minutes 30

The planner, preprocessing, augmentation, loss and predictor are nnU-Net's own. Its planned network
would make only a few dozen steps, so the network and the patch are smaller, the optimizer is Adam,
and the learning rate follows the time used. A second run with the same OUT reuses what is there.

It trains on one thread for the CPU time that two cores have in those minutes. That grants nnU-Net
perfect scaling, and other work on the machine does not change the result.
"""

import argparse
import json
import multiprocessing.dummy
import multiprocessing.pool
import os
import time
from pathlib import Path
from typing import Any
from unittest import mock

import nibabel
import numpy as np
import torch

from models import estimates

STRUCTURES = ("mandible", "parotid_left", "parotid_right", "spinal_cord", "brainstem")
DATASET = "Dataset902_OpenKBP"
CONFIGURATION = "3d_fullres"
PATCH = [48, 48, 48]
FEATURES = [16, 32, 64, 128]
LEARNING_RATE = 0.005
CORES = 2


def read(path: Path) -> Any:
    return nibabel.load(path)


def mask(patient: Path, name: str) -> Any:
    return np.asarray(read(patient / f"{name}.nii.gz").dataobj) > 0


def has(patient: Path, name: str) -> bool:
    return (patient / f"{name}.nii.gz").exists()


def write_ct(patient: Path, path: Path) -> None:
    """With the blank surroundings at 0, as published, so that nnU-Net crops them away."""
    ct = read(patient / "ct.nii.gz")
    nibabel.save(nibabel.Nifti1Image(np.asarray(ct.dataobj) + np.int16(1024), ct.affine), path)


def write_dataset(openkbp: Path, raw: Path) -> None:
    """nnU-Net would learn a missing contour as background, so every patient has all five."""
    patients = [
        each
        for each in sorted((openkbp / "train").iterdir())
        if all(has(each, name) for name in STRUCTURES)
    ]
    for name in ("imagesTr", "labelsTr"):
        (raw / name).mkdir(parents=True, exist_ok=True)
    for patient in patients:
        write_ct(patient, raw / "imagesTr" / f"{patient.name}_0000.nii")
        ct = read(patient / "ct.nii.gz")
        labels = np.zeros(ct.shape, np.uint8)
        for number, name in enumerate(STRUCTURES, 1):
            labels[mask(patient, name)] = number
        path = raw / "labelsTr" / f"{patient.name}.nii"
        nibabel.save(nibabel.Nifti1Image(labels, ct.affine), path)
    dataset = {
        "channel_names": {"0": "CT"},
        "labels": {name: number for number, name in enumerate(("background", *STRUCTURES))},
        "numTraining": len(patients),
        "file_ending": ".nii",
        "overwrite_image_reader_writer": "NibabelIOWithReorient",
    }
    (raw / "dataset.json").write_text(json.dumps(dataset))


def preprocess(prepared: Path) -> None:
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning

    extractor = planning.DatasetFingerprintExtractor(DATASET, CORES)
    extractor.num_foreground_voxels_for_intensitystats = 10**6
    extractor.run()
    plans, _ = planning.plan_experiment_dataset(902)
    configuration = plans["configurations"][CONFIGURATION]
    configuration.update(patch_size=PATCH, batch_size=2, batch_dice=True)
    stages = len(FEATURES)
    configuration["architecture"]["arch_kwargs"].update(
        n_stages=stages,
        features_per_stage=FEATURES,
        kernel_sizes=[[3, 3, 3]] * stages,
        strides=[[1, 1, 1]] + [[2, 2, 2]] * (stages - 1),
        n_conv_per_stage=[2] * stages,
        n_conv_per_stage_decoder=[1] * (stages - 1),
    )
    (prepared / "nnUNetPlans.json").write_text(json.dumps(plans))
    planning.preprocess_dataset(902, configurations=[CONFIGURATION], num_processes=[CORES])


def train(prepared: Path, cpu_seconds: float, mixed_precision: bool) -> None:
    from nnunetv2.training.nnUNetTrainer.variants.data_augmentation import (
        nnUNetTrainerNoMirroring as variants,
    )

    # The augmentation stays in this process, so that its time is counted.
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112 - nnU-Net's own name
    torch.manual_seed(0)
    np.random.seed(0)
    plans = json.loads((prepared / "nnUNetPlans.json").read_text()) | {"continue_training": False}
    dataset = json.loads((prepared / "dataset.json").read_text())
    trainer = variants.nnUNetTrainerNoMirroring(
        plans, CONFIGURATION, "all", dataset, torch.device("cpu")
    )
    trainer.on_train_start()
    torch.set_num_threads(1)
    network = trainer.network.to(memory_format=torch.channels_last_3d).train()
    trainer.optimizer = optimizer = torch.optim.Adam(network.parameters())

    print(f"Training on {dataset['numTraining']} patients from {time.ctime()}", flush=True)
    start, cpu_start, losses = time.monotonic(), time.process_time(), []
    while (done := (time.process_time() - cpu_start) / cpu_seconds) < 1:
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - done) ** 0.9
        batch = next(trainer.dataloader_train)
        # The trainer's own step uses mixed precision only on a GPU.
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed_precision):
            outputs = network(batch["data"])
        loss = trainer.loss([each.float() for each in outputs], batch["target"])
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 12)
        optimizer.step()
        losses.append(loss.item())
        if len(losses) % 100 == 0:
            print(f"{done:.0%}: step {len(losses)}, loss {np.mean(losses[-100:]):.3f}", flush=True)
    wall, cpu = time.monotonic() - start, time.process_time() - cpu_start
    print(f"{len(losses)} steps in {wall:.0f} s, with {cpu:.0f} CPU seconds", flush=True)
    trainer.on_train_end()


def evaluate(openkbp: Path, results: Path, scratch: Path) -> None:
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(use_mirroring=False, device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(results), ["all"])
    reader = predictor.plans_manager.image_reader_writer_class()
    scores: dict[str, list[float]] = {name: [] for name in STRUCTURES}
    scratch.mkdir(exist_ok=True)
    for patient in sorted((openkbp / "validation").iterdir()):
        ct, predicted = scratch / "ct.nii", scratch / f"{patient.name}.nii.gz"
        write_ct(patient, ct)
        image, properties = reader.read_images([str(ct)])
        labels = predictor.predict_single_npy_array(image, properties)
        reader.write_seg(labels, str(predicted), properties)
        labels = np.asarray(read(predicted).dataobj)
        for number, name in enumerate(STRUCTURES, 1):
            if has(patient, name):
                found, truth = labels == number, mask(patient, name)
                scores[name].append(2 * (found & truth).sum() / (found.sum() + truth.sum()))
    medians = {name: estimates.median(values) for name, values in scores.items()}
    for name, median in medians.items():
        print(f"{name}: median Dice {median.describe('.3f')}")
    print(f"Mean of the medians: {np.mean([each.value for each in medians.values()]):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("openkbp", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--float32", action="store_true", help="for a CPU without bfloat16")
    args = parser.parse_args()
    for name in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{name}"] = str(args.out / name)
    os.environ.update(nnUNet_n_proc_DA=str(CORES), nnUNet_compile="false")
    prepared = args.out / "preprocessed" / DATASET
    results = (
        args.out / "results" / DATASET / f"nnUNetTrainerNoMirroring__nnUNetPlans__{CONFIGURATION}"
    )
    # Each process that nnU-Net starts would spend longer on its imports than on its work.
    with mock.patch("multiprocessing.get_context", lambda _: multiprocessing.dummy):
        if not (prepared / "done").exists():
            write_dataset(args.openkbp, args.out / "raw" / DATASET)
            preprocess(prepared)
            (prepared / "done").touch()
        if not (results / "fold_all" / "checkpoint_final.pth").exists():
            train(prepared, args.minutes * 60 * CORES, mixed_precision=not args.float32)
    evaluate(args.openkbp, results, args.out / "predicted")


if __name__ == "__main__":
    main()
