"""A small model that nnU-Net itself plans and trains on OpenKBP.

`python nnunet_model.py OPENKBP WORK` trains it. It is a program because nnU-Net changes the
environment and PyTorch's settings.
"""

import fcntl
import gzip
import json
import multiprocessing.dummy
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import needs
import nibabel
import numpy as np

STRUCTURES = ("mandible", "parotid_left", "parotid_right", "ptv70")
"""Labels 1 to 4. Where two overlap, the earlier one is kept."""
DATASET = "Dataset901_OpenKBP"
SCANS, STEPS, EPOCHS = 16, 60, 8


def trained_nnunet(tmp_path_factory):
    """The results folder, trained once for all workers or all runs that set HYOID_TEST_NNUNET."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if os.environ.get("PYTEST_XDIST_WORKER") else own) / "nnunet-model"
    folder = Path(os.environ.get("HYOID_TEST_NNUNET", folder))
    openkbp = needs.data("openkbp")
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as work:
                done = subprocess.run(
                    [sys.executable, __file__, openkbp, work], capture_output=True, text=True
                )
                assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
                next(Path(work, "results", DATASET).iterdir()).rename(folder)
    return folder


def dice(ours, theirs, label):
    both = np.count_nonzero((ours == label) & (theirs == label))
    return 2 * both / (np.count_nonzero(ours == label) + np.count_nonzero(theirs == label))


def predicted(predictor, ct):
    """What nnU-Net reads from this file, predicts and writes, as an image on the file's grid."""
    reader, out = predictor.plans_manager.image_reader_writer_class(), ct.with_name("labels.nii.gz")
    image, properties = reader.read_images([str(ct)])
    reader.write_seg(predictor.predict_single_npy_array(image, properties), str(out), properties)
    return nibabel.Nifti1Image.from_bytes(gzip.decompress(out.read_bytes()))


def patients(folder):
    """Those that have every structure."""
    return [
        each
        for each in sorted(folder.iterdir())
        if all((each / f"{name}.nii.gz").exists() for name in STRUCTURES)
    ]


def labelled(patient, margin=8):
    """The CT and its label map, cut to the structures and a margin of so many voxels."""
    ct = nibabel.load(patient / "ct.nii.gz")
    labels = np.zeros(ct.shape, np.uint8)
    for number, name in reversed(list(enumerate(STRUCTURES, 1))):
        labels[np.asarray(nibabel.load(patient / f"{name}.nii.gz").dataobj) > 0] = number
    box = tuple(slice(max(at.min() - margin, 0), at.max() + margin) for at in labels.nonzero())
    return ct.slicer[box], nibabel.Nifti1Image(labels, ct.affine).slicer[box]


def write_dataset(openkbp, raw):
    for name in ("imagesTr", "labelsTr"):
        (raw / name).mkdir(parents=True)
    for patient in patients(openkbp / "train")[:SCANS]:
        ct, labels = labelled(patient)
        nibabel.save(ct, raw / "imagesTr" / f"{patient.name}_0000.nii")
        nibabel.save(labels, raw / "labelsTr" / f"{patient.name}.nii")
    dataset = {
        "channel_names": {"0": "CT"},
        "labels": {name: number for number, name in enumerate(("background", *STRUCTURES))},
        "numTraining": SCANS,
        "file_ending": ".nii",
        "overwrite_image_reader_writer": "NibabelIOWithReorient",
    }
    (raw / "dataset.json").write_text(json.dumps(dataset))
    return dataset


def train(openkbp, work):
    for name in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{name}"] = str(work / name)
    os.environ.update(nnUNet_n_proc_DA="1", nnUNet_compile="false")
    import torch
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
    from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerNoDA import (
        nnUNetTrainerNoDA,
    )

    dataset = write_dataset(openkbp, work / "raw" / DATASET)
    # Each process that nnU-Net starts would spend longer on its imports than on its work.
    with mock.patch("multiprocessing.get_context", lambda _: multiprocessing.dummy):
        extractor = planning.DatasetFingerprintExtractor(DATASET, 1)
        extractor.num_foreground_voxels_for_intensitystats = 10**5
        extractor.run()
        plans, _ = planning.plan_experiment_dataset(901)
        configuration = plans["configurations"]["3d_fullres"]
        configuration.update(patch_size=[24, 32, 40], batch_size=2, batch_dice=True)
        configuration["architecture"]["arch_kwargs"].update(
            n_stages=4,
            features_per_stage=[8, 16, 32, 64],
            kernel_sizes=[[3, 3, 3]] * 4,
            strides=[[1, 1, 1]] + [[2, 2, 2]] * 3,
            n_conv_per_stage=[1, 2, 2, 2],
            n_conv_per_stage_decoder=[1, 1, 1],
        )
        (work / "preprocessed" / DATASET / "nnUNetPlans.json").write_text(json.dumps(plans))
        planning.preprocess_dataset(901, configurations=["3d_fullres"], num_processes=[1])

        os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112 - nnU-Net's own name
        torch.set_num_threads(1)
        torch.manual_seed(0)
        np.random.seed(0)
        plans["continue_training"] = False
        trainer = nnUNetTrainerNoDA(plans, "3d_fullres", 0, dataset, torch.device("cpu"))
        trainer.num_epochs, trainer.num_iterations_per_epoch = EPOCHS, STEPS
        trainer.num_val_iterations_per_epoch, trainer.oversample_foreground_percent = 1, 1.0
        trainer.initialize()
        trainer.network.to(memory_format=torch.channels_last_3d)
        # nnU-Net's own SGD finds nothing in so few steps.
        trainer.optimizer = torch.optim.Adam(trainer.network.parameters(), trainer.initial_lr)
        trainer.lr_scheduler.optimizer = trainer.optimizer
        trainer.logger.plot_progress_png = lambda _: None
        trainer.run_training()


if __name__ == "__main__":
    train(*map(Path, sys.argv[1:]))
